import random
import time

import requests


def bad_gateway(url):
    while True:  # expect: unbounded-retry
        response = requests.get(url, timeout=3)
        if response.status_code != 502:
            return response
        time.sleep(random.random())


def gateway_timeout(url):
    while True:  # expect: unbounded-retry
        response = requests.get(url, timeout=3)
        if response.status_code != 504:
            return response
        time.sleep(random.random())


def lists_not_found(url):
    for attempt in range(4):  # expect: retries-client-errors
        response = requests.get(url, timeout=3)
        if response.status_code in (404, 500):
            time.sleep(random.uniform(0, min(8, 2**attempt)))
            continue
        return response


def adds_bad_request(url):
    for attempt in range(4):  # expect: retries-client-errors
        response = requests.get(url, timeout=3)
        if response.status_code >= 500 or response.status_code == 400:
            time.sleep(random.uniform(0, min(8, 2**attempt)))
            continue
        return response


def lists_only_outages(url):
    for attempt in range(4):  # expect: ignores-retry-after
        response = requests.get(url, timeout=3)
        if response.status_code in (429, 500, 502, 503, 504):
            time.sleep(random.uniform(0, min(8, 2**attempt)))
            continue
        return response


def waits_to_be_created(url):
    for attempt in range(4):
        response = requests.get(url, timeout=3)
        if response.status_code == 404:
            time.sleep(random.uniform(0, min(8, 2**attempt)))
            continue
        return response


def corrects_a_bad_request(url, params):
    for attempt in range(4):
        response = requests.get(url, params=params, timeout=3)
        if response.status_code == 400:
            params = without_filters(params)
        elif response.status_code < 500:
            return response
        time.sleep(random.uniform(0, min(8, 2**attempt)))


def asks_a_busy_interpreter(url, program):
    for attempt in range(4):
        response = requests.post(url, data=program, timeout=3)
        if response.status_code == 504:
            time.sleep(random.uniform(0, min(8, 2**attempt)))
            continue
        return response
