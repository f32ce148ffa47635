"""Programs to drill. The first argument names one."""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable

import urllib3

BASE = os.environ["HERDGUARD_DRILL_URL"]
URL = f"{BASE}/v1/track/1"


def get(url: str = URL, timeout: float | None = 5) -> int:
    return urllib3.request("GET", url, retries=False, timeout=timeout).status


def once() -> None:
    response = urllib3.request("GET", f"{URL}?api_key={os.environ.get('KEY')}", retries=False)
    print("answer:", response.status, response.data.decode())


def reads_a_field() -> None:
    print(urllib3.request("GET", URL, retries=False).json()["position"])


def retries_once() -> None:
    urllib3.request("GET", URL, retries=urllib3.Retry(1, status_forcelist=[400]))


def urllib3_good() -> None:
    retry = urllib3.Retry(4, backoff_factor=0.2, backoff_jitter=0.3, status_forcelist=[429, 503])
    urllib3.request("GET", URL, retries=retry, timeout=1)


def urllib3_bad() -> None:
    retry = urllib3.Retry(
        5, status_forcelist=[400, 429, 503], allowed_methods=None, respect_retry_after_header=False
    )
    urllib3.request("POST", URL, retries=retry)


def with_tenacity(good: bool) -> None:
    import tenacity

    def call() -> None:
        if get() != 200:
            raise RuntimeError("bad status")

    if good:
        wait = tenacity.wait_exponential(0.2) + tenacity.wait_random(0, 0.3)
        tenacity.Retrying(stop=tenacity.stop_after_attempt(4), wait=wait)(call)
    else:
        tenacity.Retrying(wait=tenacity.wait_fixed(0.1))(call)


def with_openai(good: bool) -> None:
    import openai

    client = openai.OpenAI(base_url=f"{BASE}/v1", api_key="test")
    if good:
        client.with_options(timeout=1, max_retries=3).get("/models", cast_to=object)
    else:
        client.post("/chat/completions", cast_to=object, body={"model": "any"})


def counter_reset(url: str = URL) -> None:
    tries = 0
    while tries < 3:
        try:
            if get(url, timeout=0.2) == 200:
                return
            tries += 1
        except urllib3.exceptions.HTTPError:
            tries = 0
        time.sleep(0.05)


def queue_worker() -> None:
    for order in itertools.count():
        counter_reset(f"{BASE}/v1/track/{order}")
        time.sleep(0.3)


def poller() -> None:
    while True:
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            get()
        time.sleep(0.15)


SUBJECTS: dict[str, Callable[[], None]] = {
    "once": once,
    "reads-a-field": reads_a_field,
    "retries-once": retries_once,
    "urllib3-good": urllib3_good,
    "urllib3-bad": urllib3_bad,
    "tenacity-good": lambda: with_tenacity(good=True),
    "tenacity-bad": lambda: with_tenacity(good=False),
    "openai-good": lambda: with_openai(good=True),
    "openai-bad": lambda: with_openai(good=False),
    "counter-reset": counter_reset,
    "queue-worker": queue_worker,
    "poller": poller,
}

if __name__ == "__main__":
    try:
        SUBJECTS[sys.argv[1]]()
    except Exception as error:
        sys.exit(f"gave up: {error}")
