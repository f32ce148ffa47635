"""A guard that is killed again and again must still spare an API that is in trouble."""

import asyncio
import contextlib
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from figures import Figure, Workloads
from fleet_workloads import sleep_until, spread
from harness import load
from harness.guard import Guard
from harness.handlers import reply
from harness.mock import MockApi, reserve_port
from harness.redis_server import RedisServer
from workloads import CALLER_TIMEOUT

REQUESTS = 1000
SECONDS = 20
KILL_EVERY = 2
LATENCY = 0.05


@contextlib.contextmanager
def guarding(api: MockApi, shared: bool) -> Iterator[Guard]:
    """On a fixed port, so that the callers find it again."""
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(RedisServer()).url if shared else "data"
        port = stack.enter_context(reserve_port()).getsockname()[1]
        config = {"store": store, "upstreams": {"api": {"url": api.url}}}
        yield stack.enter_context(Guard(config, ["--listen", str(port)]))


def call_through_kills(guard: Guard, seed: int) -> tuple[Figure, int]:
    """How many requests were answered, and in how many of the guard's lives its alert fired."""
    rng = random.Random(seed)
    schedule = spread(load.scatter(REQUESTS, 0, SECONDS, rng), [guard.url], rng)
    start, alerted = time.monotonic(), 0
    with ThreadPoolExecutor(1) as pool:
        playing = pool.submit(asyncio.run, load.play(schedule, start, CALLER_TIMEOUT))
        for offset in range(KILL_EVERY, SECONDS + 1, KILL_EVERY):
            sleep_until(start + offset)
            alerted += "firing" in guard.alerts("breaker-open")
            guard.kill()
            guard.start()
    # A guard that was slow to start would spare the API just by being down.
    answered = REQUESTS - playing.result().count(None)
    return Figure("requests answered", answered, at_least=0.8 * REQUESTS), alerted


def dead_api(seed: int, *, shared: bool) -> list[Figure]:
    with MockApi(reply(503, delay=LATENCY), None) as api, guarding(api, shared) as guard:
        answered, alerted = call_through_kills(guard, seed)
    return [
        Figure("calls", len(api.ledger), at_most=35),
        Figure("lives in which breaker-open fired", alerted, at_least=1),
        answered,
    ]


def paused_api(seed: int, *, shared: bool) -> list[Figure]:
    slow_down = reply(429, headers={"Retry-After": "600"}, delay=LATENCY)
    with MockApi(slow_down, None) as api, guarding(api, shared) as guard:
        guard.call("/api/orders/1000")
        answered, _ = call_through_kills(guard, seed)
    return [Figure("calls", len(api.ledger), at_least=1, at_most=1), answered]


WORKLOADS: Workloads = {
    "crashes-sqlite": partial(dead_api, shared=False),
    "crashes-redis": partial(dead_api, shared=True),
    "crashes-429-sqlite": partial(paused_api, shared=False),
    "crashes-429-redis": partial(paused_api, shared=True),
}
