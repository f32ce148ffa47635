"""Bounds that only control flow shows, each beside the code that mends it."""

import random
import time

import requests


def pause():
    time.sleep(random.random())


def signs_in_again(url):  # expect: unbounded-retry
    reply = requests.get(url, timeout=5)
    if reply.status_code == 401:
        login()
        return signs_in_again(url)
    return reply


def signs_in_once(url, again=True):
    reply = requests.get(url, timeout=5)
    if reply.status_code == 401 and again:
        login()
        return signs_in_once(url, again=False)
    return reply


def signs_in_if_asked(url, renew=False):
    reply = requests.get(url, timeout=5)
    if reply.status_code == 401 and renew:
        login()
        return signs_in_if_asked(url)
    return reply


def drops_its_count(url, retries=3):
    try:
        return requests.get(url, timeout=5)
    except requests.ConnectionError:
        retries -= 1
        if retries == 0:
            raise
        pause()
        return drops_its_count(url)  # expect: counter-reset


def passes_its_count(url, retries=3):
    try:
        return requests.get(url, timeout=5)
    except requests.ConnectionError:
        retries -= 1
        if retries == 0:
            raise
        pause()
        return passes_its_count(url, retries)


def one_status_escapes(url):
    attempt = 0
    while True:  # expect: unbounded-retry
        reply = requests.get(url, timeout=5)
        if reply.status_code < 500:
            return reply
        attempt += 1
        if attempt > 3 and reply.status_code != 503:
            return reply
        pause()


def has_more_tries(left):
    left -= 1
    return left > 0


def a_helper_counts_a_copy(url):
    left = 3
    while True:  # expect: unbounded-retry
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            if not has_more_tries(left):
                raise
            pause()


def exits_at_the_limit(url):
    failures = 0
    while True:
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            failures += 1
            if failures > 3:
                exit(1)
            pause()


def pages(url):
    while url:  # expect: unbounded-retry
        reply = requests.get(url, timeout=5)
        if reply.status_code == 429:
            pause()
            continue
        yield reply.json()
        url = reply.links.get("next")


def an_error_with_a_status(shop_client):
    while True:  # expect: unbounded-retry
        try:
            return shop_client.orders()
        except ShopError as error:
            if error.status != 503:
                raise
            pause()


class Courier:
    def track(self, url):  # expect: unbounded-retry
        reply = requests.get(url, timeout=5)
        return self.settle(reply, url)

    def settle(self, reply, url):
        if reply.status_code == 503:
            pause()
            return self.track(url)
        return reply


@app.task
def enqueues_itself(url):  # expect: unbounded-retry
    try:
        requests.get(url, timeout=5)
    except requests.ConnectionError:
        enqueues_itself.apply_async(args=[url], countdown=30)


@app.task
def enqueues_itself_thrice(url, attempt=0):
    try:
        requests.get(url, timeout=5)
    except requests.ConnectionError:
        if attempt < 3:
            enqueues_itself_thrice.apply_async(args=[url, attempt + 1], countdown=30)


def agent(model, history):
    while True:  # expect: unbounded-retry
        answer = model.chat.completions.create(messages=history).choices[0].message
        if not answer.tool_calls:
            return answer
        history.append(run(answer.tool_calls))


def agent_with_a_bound(model, history):
    steps = 0
    while steps < 20:
        steps += 1
        answer = model.chat.completions.create(messages=history).choices[0].message
        if not answer.tool_calls:
            return answer
        history.append(run(answer.tool_calls))


def a_branch_caps_the_delay(url):
    delay = 1
    for attempt in range(20):
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            time.sleep(delay * random.random())
            if delay < 30:
                delay *= 2


def a_second_assignment_is_no_cap(url, hurry):
    delay = 1
    if hurry:
        delay = 0.1
    for attempt in range(20):
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            time.sleep(delay * random.random())  # expect: uncapped-backoff
            delay *= 2


def backs_off_around_anything(ledger):
    for attempt in range(4):
        try:
            return ledger.balance()
        except Exception:
            time.sleep(2**attempt)  # expect: no-jitter


class Shop:
    def __init__(self):
        self.web = self.connect()

    def connect(self):
        return requests.Session()

    def stock(self, url):
        return self.web.get(url)  # expect: no-timeout


def asks_a_model(url, prompt):
    for attempt in range(3):  # expect: unsafe-retry?
        try:
            return requests.post(url, json=prompt, timeout=5)
        except requests.ConnectionError:
            pause()


class Bank:
    def rates(self, url):
        reply = requests.get(url, timeout=5)
        if reply.status_code == 401 and not self.renewed:
            self.renew()
            return self.rates(url)
        return reply

    def renew(self):
        self.renewed = True

    def fees(self, url):
        reply = requests.get(url, timeout=5)
        if reply.status_code == 401 and self.key is None:
            self.key = login()
            return self.fees(url)
        return reply


def says_that_it_retries(url):
    while True:  # expect: unbounded-retry?
        rows = requests.get(url, timeout=5).json()
        if rows:
            return rows
        print("no rows, retrying")
        pause()


def forgets_to_count(radio):
    found = None
    tries = 0
    while found is None and tries < 4:  # expect: unbounded-retry
        found = radio.scan()


def an_empty_answer_is_not_counted(url):
    attempts = 0
    while attempts < 4:  # expect: unbounded-retry?
        rows = requests.get(url, timeout=5).json()
        if not rows:
            continue
        if rows[0]:
            return rows
        attempts += 1


def wait_for_export(url):
    while True:  # expect: unbounded-retry?
        reply = requests.get(url, timeout=5)
        if reply.status_code != 429:
            return reply
        pause()
