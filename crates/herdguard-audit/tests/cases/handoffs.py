import logging
import random

import requests
from celery import shared_task

from .session import SignsIn, backoff, bump_tries

log = logging.getLogger(__name__)


class Courier(SignsIn):
    def on_response(self, response):
        if response.status_code == 401:
            self.login()  # expect: unbounded-retry
        return response

    def on_first_denial(self, response, is_second):
        if response.status_code == 401 and not is_second:
            self.login()
        return response

    def on_denial(self, response):
        if response.status_code == 401:
            self.clear_token()
        return response

    def deliver(self, parcel):
        response = requests.put(parcel.url, timeout=5)
        if response.status_code >= 500:
            self.queue.put(parcel)  # expect: unbounded-retry

    def deliver_twice(self, parcel):
        response = requests.put(parcel.url, timeout=5)
        if response.status_code >= 500 and not parcel.retried:
            parcel.retried = True
            self.queue.put(parcel)

    def deliver_or_park(self, parcel):
        response = requests.put(parcel.url, timeout=5)
        if response.status_code >= 500:
            self.dead_letter_queue.put(parcel)


def limit_is_only_logged(job, queue):
    job.attempts += 1
    if job.attempts >= 10:  # expect: unbounded-retry
        log.error("giving up on %s", job)
    queue.put(job)


def limit_ends_it(job, queue):
    job.attempts += 1
    if job.attempts >= 10:
        log.error("giving up on %s", job)
        return
    queue.put(job)


def count_never_moves(task, queue):
    if task.retry_count < 5:  # expect: unbounded-retry
        queue.put(task)


def count_moves_elsewhere(task, queue):
    if task.retry_number < 5:
        task.note_retry()
        queue.put(task)


def count_is_moved_by_a_helper(task, queue):
    if task.tries < 5:
        bump_tries(task)
        queue.put(task)


def parks_at_the_limit(task, dead_letter_queue):
    if task.retries >= 5:
        dead_letter_queue.put(task)


@shared_task(bind=True)
def sync(self, order):  # expect: unbounded-retry
    try:
        requests.get(order.url, timeout=5).raise_for_status()
    except requests.ConnectionError:
        sync.apply_async((order,), countdown=random.uniform(0, backoff(self)))
