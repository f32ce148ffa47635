"""Retries as application code has them: around SDKs, in classes, and with imported helpers."""

import asyncio
import logging
import random
import time
import urllib.request

import aiohttp
import boto3
import httpx
import requests
from botocore.exceptions import ClientError
from slack_sdk import WebClient
from twilio.rest import Client

from . import limits
from .limits import give_up_after, next_delay, rest, still_allowed

log = logging.getLogger(__name__)
s3 = boto3.client("s3")
table = boto3.resource("dynamodb").Table("orders")
sms = Client()


def store(key, body):
    while True:  # expect: unbounded-retry
        try:
            s3.put_object(Bucket="invoices", Key=key, Body=body)
            break
        except Exception as e:
            log.warning("put failed: %s", e)
            time.sleep(1)  # expect: no-backoff no-jitter


def save(item):
    while True:  # expect: unbounded-retry no-backoff
        try:
            return table.put_item(Item=item)
        except ClientError:
            continue


def throttled(item):
    while True:  # expect: unbounded-retry no-backoff
        try:
            return table.put_item(Item=item)
        except ClientError as e:
            if e.response["Error"]["Code"] != "ThrottlingException":
                raise


def text(to):
    while True:  # expect: unbounded-retry no-backoff
        try:
            return sms.messages.create(to=to, body="on its way")
        except Exception:
            pass


def unknown_sdk(warehouse, order):
    while True:  # expect: unbounded-retry
        try:
            return warehouse.reserve(order)
        except Exception:
            log.exception("could not reserve, retrying")
            time.sleep(5)  # expect: no-backoff no-jitter


class Notifier:
    def __init__(self):
        self.slack = WebClient()
        self.http = httpx.AsyncClient(timeout=5)
        self.max_retries = 5

    def announce(self, message):
        sent = False
        while not sent:  # expect: unbounded-retry no-backoff
            try:
                self.slack.chat_postMessage(channel="#ops", text=message)
                sent = True
            except Exception:
                log.exception("no luck")

    async def rates(self, url):
        for attempt in range(self.max_retries):  # expect: retries-client-errors
            try:
                response = await self.http.get(url)
                response.raise_for_status()
                return response.json()
            except httpx.HTTPError:
                if attempt == self.max_retries - 1:
                    raise
                await asyncio.sleep(2**attempt)  # expect: no-jitter


async def quote(url):
    async with aiohttp.ClientSession() as session:
        while True:  # expect: unbounded-retry retries-client-errors
            async with session.get(url) as response:
                if response.status == 200:
                    return await response.json()
            await asyncio.sleep(1)  # expect: no-backoff no-jitter


def until_ok(url):
    response = requests.get(url, timeout=5)
    while response.status_code != 200:  # expect: unbounded-retry retries-client-errors
        time.sleep(3)  # expect: no-backoff no-jitter
        response = requests.get(url, timeout=5)
    return response


def forgets_to_count(url):
    retries = 0
    while retries < 3:  # expect: unbounded-retry retries-client-errors
        try:
            return urllib.request.urlopen(url, timeout=5).read()
        except Exception:
            time.sleep(random.uniform(1, 2))


def retrying(function):
    def wrapper(*args):
        while True:  # expect: unbounded-retry
            try:
                return function(*args)
            except Exception:
                time.sleep(1)  # expect: no-backoff no-jitter

    return wrapper


def honours_the_hint(url):
    for attempt in range(5):
        response = requests.get(url, timeout=5)
        if response.status_code != 429:
            return response
        time.sleep(float(response.headers.get("Retry-After", 1)) + random.random())


def imported_delay(url):
    for attempt in range(5):
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            time.sleep(next_delay(attempt))


def imported_wait(url):
    for n in range(5):
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            rest(n)


def imported_bound_that_raises(url):
    n = 0
    while True:
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            n += 1
            limits.enforce(n)


def imported_bound_in_a_test(url, job):
    while still_allowed(job):
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            time.sleep(limits.spread())


def imported_generator(url):
    for pause in give_up_after(5):
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            time.sleep(pause)


def imported_constant_is_no_jitter(url):
    for _ in range(limits.TRIES):
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            time.sleep(limits.PAUSE)  # expect: no-backoff no-jitter


def drain(sqs):
    while True:
        try:
            for message in sqs.receive_message(QueueUrl="orders")["Messages"]:
                print(message)
        except ClientError:
            time.sleep(5)


def ask_for_a_number():
    while True:
        try:
            return int(input("How many? "))
        except Exception:
            print("Try again")


def take_the_lock(path):
    while True:
        try:
            return path.open("x")
        except OSError:
            time.sleep(0.1)


def reloads_a_changed_page(page):
    while True:
        try:
            return download(page)
        except PageMovedError:
            continue


def takes_the_next_number(db_client, row):
    for _ in range(5):
        try:
            return db_client.rows.insert(row)
        except Exception as e:
            if DuplicateKeyError is not None and isinstance(e, DuplicateKeyError):
                continue
            raise


def sign_in(url):
    for attempt in range(3):
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            rest(attempt)


def signs_in_between_attempts(url):
    for attempt in range(3):
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            sign_in(url)
            rest(attempt)


class EitherLayer:
    def __init__(self, adapter_retry):
        self.session = requests.Session()
        if adapter_retry:
            policy = urllib3.Retry(3, backoff_factor=1, backoff_jitter=1)
            self.session.mount("https://", HTTPAdapter(max_retries=policy))

    def read(self, url):
        for attempt in range(self.own_attempts):
            try:
                return self.session.get(url, timeout=5)
            except requests.ConnectionError:
                rest(attempt)


def ensure_shop_up(url):
    for _ in range(30):
        if requests.get(url, timeout=5).status_code == 200:
            return
        time.sleep(2)


def poll_export(url):
    for _ in range(30):
        if requests.get(url, timeout=5).status_code == 200:
            return
        time.sleep(2)


def poll_courier(url):
    while True:  # expect: unbounded-retry? no-backoff
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            continue


class Patient(limits.Waiter):
    def read(self, url):
        while True:
            try:
                return requests.get(url, timeout=5)
            except requests.Timeout:
                self.wait(reason=url)


def asks_for_the_password(url):
    while True:
        response = requests.get(url, auth=("me", getpass()), timeout=5)
        if response.ok:
            return response


def steps_by_ten(url):
    for seconds in range(10, 40, 10):  # expect: stacked-retries=9
        try:
            return sign_in(url)
        except requests.Timeout:
            time.sleep(seconds * random.random())


urllib3.Retry(
    3,
    backoff_factor=1,
    backoff_jitter=1,
    status_forcelist=[status for status in TRANSIENT if status != 429],
    respect_retry_after_header=False,
)


def counts_bytes_afresh(url):
    for attempt in range(3):
        received = 0
        try:
            for chunk in requests.get(url, timeout=5):
                received += len(chunk)
            return
        except requests.ConnectionError:
            if received > 100:
                raise
            rest(attempt)


def export(url):
    while True:
        try:
            return urllib.request.urlopen(url, timeout=5)
        except OSError:
            print("Waiting for the export to finish")
            time.sleep(5)


def halves_the_batch(url, rows):
    try:
        return requests.put(url, json=rows, timeout=5)
    except requests.RequestException:
        first, second = split(rows)
        return halves_the_batch(url, first), halves_the_batch(url, second)


def rotates_keys(url, keys):
    response = requests.get(url, timeout=5)
    while response.status_code == 429:
        shuffle(keys)
        response = requests.get(url, headers={"key": keys.pop(0)}, timeout=5)


class Accounts:
    def switch(self):
        self.current = self.spare.get()
        return self.current

    def read(self, url):
        while True:
            try:
                return requests.get(url, timeout=5)
            except requests.ConnectionError:
                if not self.switch():
                    raise
                time.sleep(random.random())


def a_generator_counts_and_waits(url, schedule):
    while True:
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            next(schedule)


def renews_a_token(url):
    for attempt in range(2):
        try:
            return requests.get(url, timeout=5)
        except Exception as ex:
            if "expired" not in str(ex):
                raise


def start(shop_client):
    for _ in range(30):
        try:
            return shop_client.healthcheck()
        except ConnectionError:
            time.sleep(1)


def retries_only_the_reading(url):
    for attempt in range(3):
        response = sign_in(url)
        try:
            return response.content
        except requests.ConnectionError:
            rest(attempt)


def an_imported_handler_may_wait(url):
    for _ in range(3):
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError as e:
            process_exception(e)


def until_it_exists(url):
    for _ in range(60):
        response = requests.get(url, timeout=5)
        if response.status_code != 404:
            return response
        time.sleep(1)


def first_that_answers(ids):
    for i in range(len(ids)):
        try:
            return fetch_item(ids[i])
        except Exception:
            continue


def another_address(url):
    try:
        return requests.get(url, timeout=5)
    except requests.ConnectionError:
        return another_address(url.replace("eu.", "us."))


def next_message(socket_client):
    while True:
        try:
            return socket_client.receive(timeout=1)
        except TimeoutError:
            continue


def a_helper_raises(url):
    while True:
        response = requests.get(url, timeout=5)
        if response.ok:
            return response
        raise_api_error(response)


def pages_until_an_empty_one(url):
    while True:
        response = requests.get(url, timeout=5)
        if response.status_code == 204:
            return
        yield response.json()
        url = response.links["next"]["url"]


def remove(url):
    while True:  # expect: unbounded-retry no-backoff retries-client-errors
        if requests.delete(url, timeout=5).status_code == 204:
            return


def a_closure_counts(url):
    failures = 0

    def note():
        nonlocal failures
        failures += 1

    while failures < 3:
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            note()
            time.sleep(random.random())


def politely(url):
    time.sleep(random.uniform(1, 3))
    return requests.get(url, timeout=5)


def the_call_keeps_its_own_pace(url):
    for _ in range(3):
        try:
            return politely(url)
        except requests.ConnectionError:
            continue


def the_handler_sorts_statuses(url):
    for attempt in range(3):
        try:
            if send_request(url).status_code == 200:
                return
        except ApiError as error:
            if not is_transient(error):
                raise
        rest(attempt)


def todays_report(reports_client):
    while True:
        try:
            return reports_client.latest()
        except ApiError as error:
            if error.reason != "NotReady":
                raise
            time.sleep(60)
