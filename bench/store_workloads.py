"""Redis must not become the outage, whether it holds a large configuration or is down for long."""

import asyncio
import contextlib
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from figures import Figure, Workloads
from fleet_workloads import sleep_until
from harness import load
from harness.client import Connection, call
from harness.guard import Guard, wait_for_fleet
from harness.quotas import monthly
from harness.redis_server import RedisServer
from harness.stamps import StampingApi, timed_get
from harness.waiting import wait_for
from workloads import CALLER_TIMEOUT

UPSTREAMS = 300
ROUTES = 20
SETTLE = 5

QUOTA = 100_000
USED = 40_000
# Requests a second, for each guard.
USUAL_RATES = (7, 2.5, 0.5)


@contextlib.contextmanager
def wide_guard(quotas: bool) -> Iterator[tuple[RedisServer, Guard]]:
    limits = {"quota": monthly(1_000_000)} if quotas else {}
    routes = [{"name": f"r{number}", "path": f"/r{number}", **limits} for number in range(ROUTES)]
    with StampingApi() as api, RedisServer() as redis:
        upstream = {"url": api.url, "routes": routes}
        upstreams = {f"api{number}": upstream for number in range(UPSTREAMS)}
        with Guard({"store": redis.url, "upstreams": upstreams}) as guard:
            guard.listener("admin")
            time.sleep(SETTLE)
            yield redis, guard


def scrape(admin_url: str, moment: float) -> float:
    """Seconds from when the scrape was due until its last byte."""
    sleep_until(moment)
    answer = call(admin_url, "/metrics")
    if answer.status != 200:
        raise RuntimeError(f"a scrape got {answer.status}")
    return time.monotonic() - moment


def scraped(seed: int, *, quotas: bool) -> list[Figure]:
    seconds, rng = 20, random.Random(seed)
    with (
        wide_guard(quotas) as (_, guard),
        ThreadPoolExecutor(2) as scrapers,
        ThreadPoolExecutor(64) as callers,
    ):
        url, start = guard.url, time.monotonic()
        moments = [start + number / 2 for number in range(2 * seconds)]
        scrapes = scrapers.map(partial(scrape, guard.admin_url), moments)
        calls = []
        for number, offset in enumerate(load.scatter(50 * seconds, 0, seconds, rng)):
            sleep_until(start + offset)
            target = f"/api{rng.randrange(UPSTREAMS)}/r{rng.randrange(ROUTES)}/{number}"
            calls.append(callers.submit(timed_get, url, target))
        statuses, waits = zip(*(each.result() for each in calls), strict=True)
        slowest_scrape = max(scrapes)
    p99 = statistics.quantiles(waits, n=100)[-1]
    return [
        Figure("requests refused or failed", len(statuses) - statuses.count(200), at_most=0),
        Figure("p99 wait, ms", round(1000 * p99, 1), at_most=25),
        Figure("waits over 100 ms, %", 100 * sum(wait > 0.1 for wait in waits) / len(waits)),
        Figure("slowest scrape, ms", round(1000 * slowest_scrape)),
    ]


def idle(_seed: int) -> list[Figure]:
    seconds = 60
    with wide_guard(quotas=True) as (redis, guard):
        before = redis.cpu_seconds()
        time.sleep(seconds)
        return [
            Figure("Redis cores", (redis.cpu_seconds() - before) / seconds, at_most=0.05),
            Figure("store-down alerts", guard.alerts("store-down").count("firing"), at_most=0),
            Figure("store is healthy", guard.status()["store"]["healthy"], at_least=1),
        ]


def usual_traffic(guards: Sequence[Guard], seconds: int, rng: random.Random) -> int:
    """Returns how many requests were not served."""
    schedule = sorted(
        (offset, f"{guard.url}/api/orders/{rng.getrandbits(32)}")
        for guard, rate in zip(guards, USUAL_RATES, strict=True)
        for offset in load.poisson(rate, seconds, rng)
    )
    statuses = asyncio.run(load.play(schedule, time.monotonic(), CALLER_TIMEOUT))
    return len(statuses) - statuses.count(200)


def flood(guards: Sequence[Guard], requests: int) -> int:
    """Sends that many over kept connections, in two minutes at most. Returns how many it sent."""
    urls = [guard.url for guard in guards] * 8
    deadline = time.monotonic() + 120

    def send(url: str, numbers: range) -> int:
        with Connection(url) as connection:
            for sent, number in enumerate(numbers):
                if time.monotonic() > deadline:
                    return sent
                connection.request(f"/api/flood/{number}")
                connection.answer()
        return len(numbers)

    shares = [range(first, requests, len(urls)) for first in range(len(urls))]
    with ThreadPoolExecutor(len(urls)) as pool:
        return sum(pool.map(send, urls, shares))


def miscount(guard: Guard, used: int) -> int:
    """How far the guard's count is from `used`, once idle leases have had time to go back."""

    def error() -> int:
        return abs(int(guard.status()["upstreams"][0]["quotas"][0]["used"]) - used)

    with contextlib.suppress(TimeoutError):
        wait_for(lambda: error() == 0, "the count to be right", 30)
    return error()


def long_outage(seed: int) -> list[Figure]:
    rng, left = random.Random(seed), QUOTA - USED
    with contextlib.ExitStack() as stack:
        api, redis = stack.enter_context(StampingApi()), stack.enter_context(RedisServer())
        upstream = {"url": api.url, "quota": monthly(QUOTA)}
        config = {"store": redis.url, "upstreams": {"api": upstream}}
        guards = [stack.enter_context(Guard(config)) for _ in USUAL_RATES]
        wait_for_fleet(guards)
        guards[0].command("quota", "set", "api", str(USED)).check_returncode()
        usual_traffic(guards, 30, rng)

        redis.ask("SAVE")
        redis.kill()
        refused = usual_traffic(guards, 300, rng)
        flooded = flood(guards, left * 3 // 2)

        redis.start(from_snapshot=True)
        wait_for_fleet(guards)
        used = USED + len(api.arrivals)
        # A newcomer knows only what Redis tells it.
        guards.append(stack.enter_context(Guard(config)))
        wait_for_fleet(guards)
        error = max(miscount(guard, used) for guard in guards)
    return [
        Figure("usual requests refused or failed", refused, at_most=0),
        Figure("requests in the flood", flooded, at_least=left),
        Figure("units used after the flood", used, at_most=QUOTA),
        Figure("error in the count afterwards", error, at_most=0),
    ]


WORKLOADS: Workloads = {
    "wide-scraped": partial(scraped, quotas=False),
    "wide-scraped-quotas": partial(scraped, quotas=True),
    "wide-idle": idle,
    "redis-down-5m": long_outage,
}
