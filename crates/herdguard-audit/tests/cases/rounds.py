"""Counts and clocks that look like bounds and are none, each beside one that is."""

import asyncio
import random
import time

import requests


def rests_on_the_third(url):
    attempts = 0
    while True:  # expect: unbounded-retry
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            attempts += 1
            if attempts == 3:
                time.sleep(60 * random.random())
                continue
            time.sleep(random.random())


def stops_after_the_third(url):
    attempts = 0
    last = False
    while True:
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            if last:
                raise
            attempts += 1
            if attempts == 3:
                last = True
            time.sleep(random.random())


def cools_down(url):
    attempts = 0
    while True:
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            attempts += 1
            time.sleep(random.random())
            if attempts >= 3:
                attempts = 0  # expect: counter-reset


def skips_a_page(url):
    attempts = 0
    page = 0
    while True:
        try:
            return requests.get(url, params=page, timeout=5)
        except requests.ConnectionError:
            attempts += 1
            time.sleep(random.random())
            if attempts >= 3:
                page += 1
                attempts = 0


def times_each_attempt(url):
    while True:  # expect: unbounded-retry
        start = time.time()
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            if time.time() - start > 30:
                raise
            time.sleep(random.random())


def times_them_all(url):
    start = time.time()
    while True:
        now = time.time()
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            if now - start > 30:
                raise
            time.sleep(random.random())


async def in_a_timed_block(session, url):
    async with asyncio.timeout(30):
        while True:
            reply = await session.get(url)
            if reply.status_code != 503:
                return reply
            await asyncio.sleep(random.random())


async def around_a_timed_block(session, url):
    while True:  # expect: unbounded-retry
        async with asyncio.timeout(30):
            reply = await session.get(url)
        if reply.status_code != 503:
            return reply
        await asyncio.sleep(random.random())


def until_it_is_stopped(url, stop):
    while not stop.is_set():  # expect: unbounded-retry?
        try:
            return requests.get(url, timeout=5)
        except requests.ConnectionError:
            time.sleep(random.random())


def calls_in_the_condition(url):
    while (reply := requests.get(url, timeout=5)).status_code == 503:  # expect: unbounded-retry
        time.sleep(random.random())
    return reply


class Shop:
    @staticmethod
    def load(url):  # expect: unbounded-retry
        reply = requests.get(url, timeout=5)
        if reply.status_code == 503:
            time.sleep(random.random())
            return Shop.load(url)
        return reply
