import random
import time

import requests


def poll_status(url):
    attempts = 0
    while attempts < 5:  # expect: no-backoff retries-client-errors
        try:
            response = requests.get(url, timeout=3)
            if response.status_code == 200:
                return response.json()
            attempts += 1
        except requests.RequestException:
            attempts = 0  # expect: counter-reset


def undone(url):
    used = 0
    while used < 3:  # expect: unbounded-retry
        used += 1
        try:
            return requests.get(url, timeout=3)
        except requests.ConnectionError:
            used -= 1
            time.sleep(random.random())


def half_undone(url):
    used = 0
    while used < 3:
        used += 1
        try:
            return requests.get(url, timeout=3)
        except requests.ConnectionError:
            used -= 0.5
            time.sleep(random.random())
