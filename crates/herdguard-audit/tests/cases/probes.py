import random
import time

import requests


def claims(base):
    while True:  # expect: unbounded-retry
        try:
            return requests.get(base + "/healthcare/claims", timeout=3)
        except requests.ConnectionError:
            time.sleep(random.random())


def orders(base):
    while True:  # expect: unbounded-retry
        try:
            return requests.get(base + "/ready-orders", timeout=3)
        except requests.ConnectionError:
            time.sleep(random.random())


def mark_order_ready(base):
    while True:  # expect: unbounded-retry
        try:
            return requests.get(base, timeout=3)
        except requests.ConnectionError:
            time.sleep(random.random())


def keep_alive(base):
    while True:  # expect: unbounded-retry
        try:
            return requests.get(base, timeout=3)
        except requests.ConnectionError:
            time.sleep(random.random())


def start(base):
    while True:
        try:
            return requests.get(f"{base}/healthz?full=1", timeout=3)
        except requests.ConnectionError:
            time.sleep(random.random())


def boot(base):
    while True:
        try:
            return requests.get(base + "/health-check/db", timeout=3)
        except requests.ConnectionError:
            time.sleep(random.random())


def is_ready(base):
    while True:
        try:
            return requests.get(base, timeout=3)
        except requests.ConnectionError:
            time.sleep(random.random())


def ensure_alive(base):
    while True:
        try:
            return requests.get(base, timeout=3)
        except requests.ConnectionError:
            time.sleep(random.random())
