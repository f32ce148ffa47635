"""Results and counts that pass through a flag, a key or a helper."""

import random
import time
import uuid

import requests


def pause(attempt=1):
    time.sleep(random.uniform(0, min(8, 2**attempt)))


def keeps_the_result_in_a_flag(url):
    done = False
    while not done:  # expect: unbounded-retry
        reply = requests.get(url, timeout=5)
        done = reply.status_code != 503
        pause()


def counts_beside_the_flag(url):
    done, tries = False, 0
    while not done and tries < 4:
        reply = requests.get(url, timeout=5)
        done = reply.status_code != 503
        tries += 1
        pause(tries)


def counts_only_after_a_success(url):
    done, tries = False, 0
    while not done or tries < 4:  # expect: unbounded-retry
        reply = requests.get(url, timeout=5)
        done = reply.status_code != 503
        tries += 1
        pause(tries)


def nothing_on_failure(url):
    try:
        return requests.get(url, timeout=5).json()
    except requests.ConnectionError:
        return None


def waits_for_something(url):
    found = None
    while found is None:  # expect: unbounded-retry
        found = nothing_on_failure(url)
        pause()
    return found


def reads_the_status_from_a_key(url, retries=0):  # expect: unbounded-retry
    body = requests.get(url, timeout=5).json()
    if body["status"] == 401:
        return reads_the_status_from_a_key(url, retries + 1)
    return body


def retries_an_odd_status(url):  # expect: unbounded-retry
    reply = requests.get(url, timeout=5)
    if reply.status_code == 521:
        pause()
        return retries_an_odd_status(url)
    return reply


def counts_in_a_dictionary(url, options):
    reply = requests.get(url, timeout=5)
    if reply.status_code == 503:
        copy = options or {}
        left = copy.pop("left", 5)
        if left:
            pause(left)
            copy["left"] = left - 1
            return counts_in_a_dictionary(url, options=copy)
    return reply


def keeps_a_flag_in_a_key(url, **options):
    has_retried = options.get("retried")
    options.pop("retried", None)
    reply = requests.get(url, timeout=5, **options)
    if has_retried is None and reply.status_code == 401:
        options["retried"] = True
        return keeps_a_flag_in_a_key(url, **options)
    return reply


def counts_in_a_key(url, **options):
    reply = requests.get(url, timeout=5)
    if reply.status_code != 401 or (options.get("round") or 1) == 3:
        return reply
    if options.get("round"):
        options["round"] += 1
    else:
        options["round"] = 2
    return counts_in_a_key(url, **options)


def drops_the_flag_unread(url, **options):  # expect: unbounded-retry
    options.pop("retried", None)
    reply = requests.get(url, timeout=5, **options)
    if options.get("retried") is None and reply.status_code == 401:
        options["retried"] = True
        return drops_the_flag_unread(url, **options)
    return reply


class Rotating(Accounts):
    def copy(self, url):
        reply = requests.get(url, timeout=5)
        if reply.status_code == 403:
            if self.switch_count >= self.accounts:
                raise PermissionError(url)
            self.use_another_account()
            return self.copy(url)
        return reply


def makes_a_key_for_each_attempt(url):
    for attempt in range(4):  # expect: unsafe-retry
        try:
            return requests.post(url, headers={"Idempotency-Key": str(uuid.uuid4())}, timeout=5)
        except requests.Timeout:
            pause(attempt)


def makes_its_key_once(url):
    key = str(uuid.uuid4())
    for attempt in range(4):
        try:
            return requests.post(url, headers={"Idempotency-Key": key}, timeout=5)
        except requests.Timeout:
            pause(attempt)


def fills_in_a_models_prompt(url, prompt):
    while True:  # expect: unbounded-retry
        try:
            return requests.get(url, params={"q": prompt.format(day=1)}, timeout=5)
        except requests.Timeout:
            pause()


def asks_for_a_password(url):
    while True:
        reply = requests.get(url, auth=("me", Prompt.ask("Password")), timeout=5)
        if reply.status_code != 401:
            return reply


def may_ask_for_a_password(url):
    while True:  # expect: unbounded-retry?
        reply = requests.get(url, timeout=5)
        if reply.status_code != 401:
            return reply
        prompt_for_password()


def opens_a_socket(sock, address):
    while True:  # expect: unbounded-retry
        try:
            return sock.connect(address)
        except OSError:
            pause()
