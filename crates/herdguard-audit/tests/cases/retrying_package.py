from retrying import retry


@retry(wait_random_max=1000)  # expect: unbounded-retry
def rates(bank):
    return bank.rates()


@retry(stop_max_attempt_number=3, wait_fixed=1000)  # expect: no-backoff no-jitter
def fees(bank):
    return bank.fees()
