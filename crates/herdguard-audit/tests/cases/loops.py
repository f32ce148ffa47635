import itertools
import random
import time

import requests

MAX_ATTEMPTS = 5


def full_jitter(attempt):
    return random.uniform(0, min(8, 0.5 * 2**attempt))


def pause(attempt):
    time.sleep(full_jitter(attempt))


def runaway(url):
    attempts = 0
    while attempts < MAX_ATTEMPTS:  # expect: no-backoff retries-client-errors
        try:
            response = requests.get(url, timeout=5)
            if response.status_code == 200:
                return response.json()
            attempts += 1
        except requests.RequestException:
            attempts = 0  # expect: counter-reset


def runaway_while_polling(url):
    polls = 0
    while polls < 10:
        try:
            if requests.get(url, timeout=5).json()["state"] == "delivered":
                return True
            polls += 1
        except requests.ConnectionError:
            polls = 0  # expect: counter-reset
        pause(polls)


def mended(url):
    for attempt in range(MAX_ATTEMPTS):
        try:
            response = requests.get(url, timeout=5)
            if response.status_code < 500:
                return response
        except requests.RequestException:
            pass
        pause(attempt)


def forever(url):
    while True:  # expect: unbounded-retry
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            time.sleep(2)  # expect: no-backoff no-jitter


def branch_that_never_counts(url):
    attempt = 0
    while attempt < 3:  # expect: unbounded-retry ignores-retry-after
        response = requests.get(url, timeout=5)
        if response.status_code == 429:
            pause(attempt)
            continue
        if response.status_code < 500:
            return response
        attempt += 1
        pause(attempt)


def doubling(url):
    delay = 1
    for _ in range(20):
        try:
            return requests.get(url, timeout=5)
        except requests.Timeout:
            time.sleep(delay)  # expect: no-jitter uncapped-backoff
            delay *= 2


def counted_forever(url):
    for attempt in itertools.count():  # expect: unbounded-retry retries-client-errors
        try:
            response = requests.get(url, timeout=5)
            response.raise_for_status()
            return response
        except Exception:
            pause(attempt)


def charge(order):
    for attempt in range(3):  # expect: unsafe-retry
        try:
            return requests.post("https://pay.example/charges", json=order)  # expect: no-timeout
        except requests.Timeout:
            pause(attempt)


def recursive(url):  # expect: unbounded-retry no-backoff
    try:
        return requests.get(url, timeout=5)
    except requests.ConnectionError:
        return recursive(url)


def recursive_with_a_count(url, attempt=0):
    try:
        return requests.get(url, timeout=5)
    except requests.ConnectionError:
        if attempt >= 3:
            raise
        pause(attempt)
        return recursive_with_a_count(url, attempt + 1)


def ends_on_a_flag(url):
    done = False
    while not done:  # expect: unbounded-retry no-backoff
        try:
            requests.get(url, timeout=5)
            done = True
        except requests.ConnectionError:
            continue


def pages(url):
    while url:
        page = requests.get(url, timeout=5)
        page.raise_for_status()
        yield page.json()
        url = page.json().get("next")


def consume(queue):
    while True:
        job = queue.get()
        try:
            requests.post(job.url, timeout=5)
        except requests.RequestException:
            time.sleep(1)


def poll(url):
    while True:
        response = requests.get(url, timeout=5)
        if response.json()["done"]:
            return
        time.sleep(5)


def failover(mirrors):
    for mirror in mirrors:
        try:
            return requests.get(mirror, timeout=5)
        except requests.RequestException:
            continue


def reset_after_progress(url, sink):
    failures = 0
    while failures < 5:
        before = sink.tell()
        try:
            sink.write(requests.get(url, timeout=5).content)
            return
        except requests.ConnectionError:
            if sink.tell() > before:
                failures = 0
            failures += 1
            pause(failures)


def reset_after_success(url):
    failures = 0
    while failures < 5:
        try:
            yield requests.get(url, timeout=5)
            failures = 0
        except requests.ConnectionError:
            failures += 1


def stop_if_spent(count):
    if count > 3:
        raise RuntimeError("no more attempts")


def bound_in_a_helper(url):
    count = 0
    while True:
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            count += 1
            stop_if_spent(count)
            pause(count)


def bound_by_a_deadline(url, limit):
    while time.monotonic() < limit:
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            time.sleep(random.uniform(1, 3))


def until_healthy(base):
    while True:
        if requests.get(base + "/health", timeout=1).status_code == 200:
            return
        time.sleep(0.2)


def flag_that_never_changes(order):
    sent = False
    while not sent:  # expect: unbounded-retry no-backoff
        try:
            call_api(order)
            sent = True
        except Exception:
            sent = False


def falls_back(url, options):
    try:
        return requests.get(url, params=options, timeout=5)
    except Exception as error:
        if isinstance(error, BadRequestError):
            return falls_back(url, {})
        raise


def a_metric_is_no_bound(url):
    while True:  # expect: unbounded-retry no-backoff
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            metrics.retries.inc()


def reset_unless_stalled(url, sink):
    stalls = 0
    while stalls < 5:
        before = sink.tell()
        try:
            return sink.fill(requests.get(url, timeout=5))
        except requests.ConnectionError:
            if sink.tell() == before:
                stalls += 1
            else:
                stalls = 0
            pause(stalls)


def corrects_the_request(url, fields):
    for _ in range(2):
        try:
            return requests.post(url, json=fields, timeout=5)
        except Exception as e:
            if "unknown field" not in str(e):
                raise
            fields = {}


def repeats_only_a_conflict(url):
    for _ in range(3):
        response = requests.post(url, timeout=5)
        if response.status_code != 409:
            return response
