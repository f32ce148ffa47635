"""What callers and the API see while one guard gives way to the next."""

import contextlib
import http.client
import itertools
import random
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from figures import Figure, Workloads
from fleet_workloads import sleep_until
from harness import load
from harness.client import Answer, KeepAlive, call
from harness.guard import Guard, wait_for_fleet
from harness.handlers import by_path, is_whole_stream, reply, stream_until
from harness.mock import MockApi, reserve_port
from harness.quotas import monthly
from harness.redis_server import RedisServer
from harness.stamps import StampingApi

STREAMS = 8
RATE, BURST, CONCURRENCY, QUOTA = 20, 4, 4, 200
SLOT_SECONDS = 0.2

# The main traffic has each kind of limit, and room to spare in all of them.
ROOMY = {"rate": {"limit": "400/s", "burst": 100}, "concurrency": 64, "quota": monthly(100_000)}

# For each upstream: the requests a second, and the refusal that is due if they pass its limit.
OFFERED = {"main": 200, "paced": 40, "narrow": 40, "metered": 25, "streams": 5}
DUE = {"paced": "rate", "narrow": "concurrency", "metered": "quota", "streams": "concurrency"}

_BROKEN = (OSError, http.client.HTTPException)


@dataclass(frozen=True)
class Result:
    upstream: str
    began: float
    ended: float
    failed: bool


class Client:
    """Makes each call on a new connection or on a pooled one, and never retries."""

    def __init__(self, url: str, stack: contextlib.ExitStack) -> None:
        self._url, self._stack = url, stack
        self._idle: deque[KeepAlive] = deque()

    def call(self, upstream: str, number: int) -> Result:
        get: Callable[[str], Answer] = self._pooled if number % 2 else partial(call, self._url)
        began = time.monotonic()
        try:
            answer = get(f"/{upstream}/orders/{number}")
            failed = answer.status != 200 and answer.refused != DUE.get(upstream, "")
        except _BROKEN:
            failed = True
        return Result(upstream, began, time.monotonic(), failed)

    def _pooled(self, target: str) -> Answer:
        try:
            kept = self._idle.popleft()
        except IndexError:
            kept = self._stack.enter_context(KeepAlive(self._url))
        try:
            return kept.call(target)
        finally:
            self._idle.append(kept)


def play(url: str, offered: Mapping[str, int], seconds: float, seed: int) -> list[Result]:
    rng, start = random.Random(seed), time.monotonic()
    schedule = sorted(
        (at, name) for name in offered for at in load.poisson(offered[name], seconds, rng)
    )
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(128) as pool:
        client, calls = Client(url, stack), []
        for number, (offset, upstream) in enumerate(schedule):
            sleep_until(start + offset)
            calls.append(pool.submit(client.call, upstream, number))
        return [each.result() for each in calls]


class Streams:
    """An API, and streams from it that last until `finish`. They take all of its slots."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._gate, self._pool = threading.Event(), stack.enter_context(ThreadPoolExecutor(STREAMS))
        handler = by_path({"/stream": stream_until(self._gate)}, otherwise=reply())
        self.api = stack.enter_context(MockApi(handler, tls=None))
        self.upstream = {
            "url": self.api.url,
            "concurrency": STREAMS,
            "wait": "100ms",
            "loops": "off",
        }

    def open(self, url: str) -> None:
        self._calls = [self._pool.submit(call, url, "/streams/stream") for _ in range(STREAMS)]
        self.api.wait_for_calls(STREAMS)

    def finish(self) -> Figure:
        self._gate.set()
        whole = [not it.exception() and is_whole_stream(it.result().body) for it in self._calls]
        return Figure("streams broken", whole.count(False), at_most=0)


@contextlib.contextmanager
def first_guard(store: str, upstreams: Mapping[str, object]) -> Iterator[Guard]:
    with contextlib.ExitStack() as stack:
        location = stack.enter_context(RedisServer()).url if store == "redis" else "data"
        listen, admin = (stack.enter_context(reserve_port()).getsockname()[1] for _ in range(2))
        config = {"listen": listen, "admin": admin, "store": location, "upstreams": upstreams}
        guard = stack.enter_context(Guard(config, any_ports=False))
        wait_for_fleet([guard])
        yield guard


def replace(seed: int, *, store: str) -> list[Figure]:
    seconds, moments = 12, (3, 6, 9)
    with contextlib.ExitStack() as stack:
        main, paced, metered = (stack.enter_context(StampingApi(0.02)) for _ in range(3))
        narrow, streams = stack.enter_context(StampingApi(SLOT_SECONDS)), Streams(stack)
        rate = {"limit": f"{RATE}/s", "burst": BURST}
        upstreams = {
            "main": {"url": main.url, **ROOMY},
            "paced": {"url": paced.url, "rate": rate, "wait": "100ms"},
            "narrow": {"url": narrow.url, "concurrency": CONCURRENCY, "wait": "100ms"},
            "metered": {"url": metered.url, "quota": monthly(QUOTA)},
            "streams": streams.upstream,
        }
        guards = [stack.enter_context(first_guard(store, upstreams))]
        streams.open(guards[0].url)
        start = time.monotonic()
        pool = stack.enter_context(ThreadPoolExecutor(1))
        traffic = pool.submit(play, guards[0].url, OFFERED, seconds, seed)
        for moment in moments:
            sleep_until(start + moment)
            guards.append(stack.enter_context(guards[0].twin("--replace")))
            guards[-1].listener("admin")
        results = traffic.result()
        broken = streams.finish()
        unclean = sum(guard.wait() != 0 for guard in guards[:-1])
    waits = [each.ended - each.began for each in results if each.upstream == "main"]
    return [
        Figure("requests", len(results)),
        Figure("requests failed", sum(each.failed for each in results), at_most=0),
        broken,
        Figure("most calls in a second", load.peak(paced.arrivals), at_most=RATE + BURST),
        Figure("most calls at once", load.peak(narrow.arrivals, SLOT_SECONDS), at_most=CONCURRENCY),
        Figure("calls past the streams' slots", len(streams.api.ledger) - STREAMS, at_most=0),
        Figure("calls, of the quota", len(metered.arrivals), at_least=0.9 * QUOTA, at_most=QUOTA),
        Figure("old guards that ended badly", unclean, at_most=0),
        Figure("longest answer, ms", round(1000 * max(waits))),
    ]


def stop_and_start(seed: int, *, store: str) -> list[Figure]:
    with contextlib.ExitStack() as stack:
        main, streams = stack.enter_context(StampingApi()), Streams(stack)
        upstreams = {"main": {"url": main.url, **ROOMY}, "streams": streams.upstream}
        old = stack.enter_context(first_guard(store, upstreams))
        streams.open(old.url)
        pool = stack.enter_context(ThreadPoolExecutor(1))
        traffic = pool.submit(play, old.url, {"main": OFFERED["main"]}, 6, seed)
        time.sleep(2)
        old.signal(signal.SIGTERM)
        stack.enter_context(old.twin()).listener("admin")
        results = traffic.result()
        broken = streams.finish()
    failed = [each for each in results if each.failed]
    errors = max(each.ended for each in failed) - failed[0].began if failed else 0
    served = sorted(each.ended for each in results if not each.failed)
    gap = max(later - earlier for earlier, later in itertools.pairwise(served))
    return [
        Figure("requests failed", len(failed)),
        Figure("first error to last, ms", round(1000 * errors), at_most=1000),
        Figure("longest time with none served, ms", round(1000 * gap), at_most=1000),
        broken,
    ]


WORKLOADS: Workloads = {
    "replace-sqlite": partial(replace, store="sqlite"),
    "replace-redis": partial(replace, store="redis"),
    "stop-start-sqlite": partial(stop_and_start, store="sqlite"),
    "stop-start-redis": partial(stop_and_start, store="redis"),
}
