"""Libraries that do not stop, or that retry inside another."""

import random
import time

from anthropic import Anthropic
from openai import OpenAI
from retry import retry
from urllib3 import Retry

Retry(None, connect=2, read=2, status_forcelist=[503], backoff_factor=1, backoff_jitter=1)  # expect: unbounded-retry
Retry(None, connect=2, read=2, status=2, status_forcelist=[503], backoff_factor=1, backoff_jitter=1)


@retry(delay=1, jitter=(0, 1))  # expect: unbounded-retry
def rates(bank):
    return bank.rates()


@retry(tries=2, delay=1, jitter=(0, 1))  # expect: stacked-retries=6
def summary(text):
    return Anthropic().messages.create(messages=text)


class Writer:
    def __init__(self):
        self.client = OpenAI()


class Indexer:
    def __init__(self):
        self.client = Together()

    def index(self, text):
        for attempt in range(3):
            try:
                return self.client.embeddings.create(input=text)
            except Exception:
                time.sleep(random.random())
