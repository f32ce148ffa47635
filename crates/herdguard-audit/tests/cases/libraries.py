import backoff
import requests
import stripe
from celery import shared_task
from openai import OpenAI
from requests.adapters import HTTPAdapter
from tenacity import retry, stop_after_attempt, wait_exponential, wait_fixed
from tenacity import wait_random_exponential
from urllib3.util import Retry

llm = OpenAI()
plain_llm = OpenAI(max_retries=0)
WAIT = wait_random_exponential(max=8)

session = requests.Session()
careful = Retry(total=4, backoff_factor=0.5, backoff_jitter=0.5)
session.mount("https://", HTTPAdapter(max_retries=careful))
Retry()  # expect: no-backoff
HTTPAdapter(max_retries=3)  # expect: no-backoff
Retry(total=None, backoff_factor=1)  # expect: unbounded-retry no-jitter
Retry(3, backoff_factor=1, backoff_jitter=1, status_forcelist=[404])  # expect: retries-client-errors
Retry(3, backoff_factor=1, backoff_jitter=1, allowed_methods=None)  # expect: unsafe-retry
Retry(3, respect_retry_after_header=False)  # expect: no-backoff ignores-retry-after


@retry  # expect: unbounded-retry no-backoff
def bare(): ...


@retry(wait=wait_exponential())  # expect: unbounded-retry no-jitter uncapped-backoff
def exponential(): ...


@retry(stop=stop_after_attempt(3), wait=wait_fixed(2))  # expect: no-backoff no-jitter
def fixed(): ...


@retry(stop=stop_after_attempt(3), wait=WAIT)  # expect: stacked-retries=9
def ask():
    return llm.chat.completions.create(model="m", messages=[])


@retry(stop=stop_after_attempt(3), wait=WAIT)
def ask_once():
    return plain_llm.chat.completions.create(model="m", messages=[])


@retry(stop=stop_after_attempt(2), wait=WAIT)
def read(url):
    return session.get(url, timeout=5)


@shared_task(autoretry_for=(OSError,), retry_backoff=True)  # expect: stacked-retries=40
def three_layers(url):
    return read(url)


@backoff.on_exception(backoff.expo, OSError)  # expect: unbounded-retry uncapped-backoff
def endless(): ...


@backoff.on_exception(backoff.expo, OSError, max_tries=4, jitter=None)  # expect: no-jitter
def in_step(): ...


@backoff.on_exception(backoff.expo, OSError, max_tries=5)  # expect: stacked-retries=15
def refund(charge):
    return stripe.Refund.create(charge=charge)


@shared_task(bind=True, max_retries=None)  # expect: unbounded-retry no-backoff no-jitter
def task(self):
    raise self.retry()


@shared_task
def never_retried(): ...

other.Retry(max_retries=3)
payments = stripe.StripeClient(KEY)


@backoff.on_exception(backoff.expo, OSError, max_tries=5)
def refund_through_a_client(charge):
    return payments.v1.refunds.create({"charge": charge})


Retry(redirect=5, connect=0, read=0)


@retry(stop=stop_after_attempt(3), retry=retry_if_exception_type(PermissionError))
def remove_a_file(): ...
