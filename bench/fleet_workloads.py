"""A fleet's promises, each played once on real sockets against a Redis of its own."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from figures import Figure, Workloads
from harness import load
from harness.guard import Guard, wait_for_fleet
from harness.quotas import monthly, spend_through_kills
from harness.redis_server import RedisServer
from harness.stamps import StampingApi, timed_get
from workloads import CALLER_TIMEOUT, LATENCY, outage_offsets

GUARDS = 12
RATE = {"limit": "60/s", "burst": 6}

Act = Callable[[RedisServer], None]


@contextlib.contextmanager
def fleet(
    upstreams: Mapping[str, object], size: int = GUARDS
) -> Iterator[tuple[RedisServer, list[str]]]:
    """A Redis, and the URLs of guards that know of each other."""
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(RedisServer())
        config = {"store": redis.url, "upstreams": upstreams}
        guards = [stack.enter_context(Guard(config)) for _ in range(size)]
        wait_for_fleet(guards)
        yield redis, [guard.url for guard in guards]


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.monotonic()))


def spread(
    offsets: Sequence[float], urls: Sequence[str], rng: random.Random, *, lopsided: bool = False
) -> list[tuple[float, str]]:
    """Gives each request to a guard at random. If `lopsided`, the first guard gets half."""
    weights = [len(urls) - 1 if lopsided else 1] + [1] * (len(urls) - 1)
    chosen = zip(offsets, rng.choices(urls, weights, k=len(offsets)), strict=True)
    return [(offset, f"{url}/api/orders/{number}") for number, (offset, url) in enumerate(chosen)]


def flood(urls: Sequence[str], start: float, seconds: float, seed: int) -> int:
    rng = random.Random(seed)
    schedule = spread(load.poisson(300, seconds, rng), urls, rng, lopsided=True)
    return asyncio.run(load.play(schedule, start, CALLER_TIMEOUT)).count(None)


def rate(seed: int) -> list[Figure]:
    seconds = 15
    with StampingApi(LATENCY) as api, fleet({"api": {"url": api.url, "rate": RATE}}) as (_, urls):
        start = time.monotonic()
        unanswered = flood(urls, start, seconds, seed)
    used = len(api.between(start, start + seconds)) / seconds
    return [
        Figure("most calls in a second", load.peak(api.arrivals), at_most=66),
        Figure("calls/s", round(used, 1), at_least=57),
        Figure("requests unanswered", unanswered, at_most=0),
    ]


def longest_answer(
    urls: Sequence[str], upstream: str, start: float, seconds: int, seed: int
) -> int:
    """In milliseconds, over 25 requests a second to guards picked at random."""
    rng = random.Random(f"{upstream} {seed}")
    with ThreadPoolExecutor(32) as pool:
        waits = []
        for number, offset in enumerate(load.poisson(25, seconds, rng)):
            sleep_until(start + offset)
            waits.append(pool.submit(timed_get, rng.choice(urls), f"/{upstream}/{number}"))
        return round(1000 * max(wait.result()[1] for wait in waits))


def store_outage(seed: int, *, fail: Act, mend: Act) -> list[Figure]:
    seconds, down, up, settled = 20, 4, 12, 15
    with StampingApi(LATENCY) as api, StampingApi() as instant:
        # A call to the last two never queues for a turn, so all that it waits for is the store.
        upstreams = {
            "api": {"url": api.url, "rate": RATE},
            "unqueued": {"url": instant.url, "rate": RATE, "wait": "0s"},
            "unlimited": {"url": instant.url},
        }
        with fleet(upstreams) as (redis, urls), ThreadPoolExecutor(3) as pool:
            start = time.monotonic()
            unanswered = pool.submit(flood, urls, start, seconds, seed)
            unqueued = pool.submit(longest_answer, urls, "unqueued", start, seconds, seed)
            unlimited = pool.submit(longest_answer, urls, "unlimited", start, seconds, seed)
            sleep_until(start + down)
            fail(redis)
            sleep_until(start + up)
            mend(redis)

    def flow(first: int, last: int) -> float:
        return round(len(api.between(start + first, start + last)) / (last - first), 1)

    return [
        Figure("most calls in a second", load.peak(api.arrivals), at_most=66),
        Figure("calls/s while it is down", flow(down, up), at_least=30),
        Figure("calls in the leanest second", min(flow(at, at + 1) for at in range(seconds))),
        Figure("calls/s once it is back", flow(settled, seconds), at_least=57),
        Figure("longest wait, wait: 0s, ms", unqueued.result(), at_most=250),
        Figure("longest wait, no rate, ms", unlimited.result(), at_most=250),
        Figure("requests unanswered", unanswered.result(), at_most=0),
    ]


def kills(seed: int, *, shared: bool) -> list[Figure]:
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(RedisServer()).url if shared else "data"
        kills, calls = spend_through_kills(store, 3 if shared else 1, seed)
    return [
        Figure("kills with quota left", sum(at < calls for at in kills), at_least=5),
        Figure("calls", calls, at_least=940, at_most=1000),
    ]


def outage(seed: int, *, guards: int, most_calls: int) -> list[Figure]:
    rng = random.Random(seed)
    with StampingApi(LATENCY) as api, fleet({"api": {"url": api.url}}, guards) as (_, urls):
        start = time.monotonic()
        down, up = start + 3, start + 13
        api.status_at = lambda at: 503 if down <= at < up else 200
        schedule = spread(outage_offsets(rng), urls, rng)
        statuses = asyncio.run(load.play(schedule, start, CALLER_TIMEOUT))
    return [
        Figure("calls in the outage", len(api.between(down, up)), at_most=most_calls),
        Figure("requests failed", len(statuses) - statuses.count(200)),
        Figure("peak calls/s after", load.peak(at for at in api.arrivals if at >= up)),
    ]


def work_done(redis: RedisServer) -> tuple[int, int, float]:
    """Scripts run, microseconds in them, and the whole process's CPU in microseconds."""
    lines = [line for name, line in redis.info("commandstats").items() if "_eval" in name]
    stats = [dict(field.split("=") for field in line.split(",")) for line in lines]
    calls, micros = (sum(int(stat[key]) for stat in stats) for key in ("calls", "usec"))
    return calls, micros, 1e6 * redis.cpu_seconds()


def store_load(seed: int, *, guards: int, offered: int, limit: str) -> list[Figure]:
    seconds, rng = 6, random.Random(seed)
    with StampingApi() as api:
        upstream = {"url": api.url, "rate": limit, "quota": monthly(10_000_000)}
        with fleet({"api": upstream}, guards) as (redis, urls), ThreadPoolExecutor(1) as pool:
            offsets = load.poisson(offered, 2 + seconds, rng) if offered else []
            start = time.monotonic()
            traffic = load.play(spread(offsets, urls, rng), start, CALLER_TIMEOUT)
            playing = pool.submit(asyncio.run, traffic)
            sleep_until(start + 2)
            before = work_done(redis)
            sleep_until(start + 2 + seconds)
            after = work_done(redis)
            playing.result()
    syncs, in_scripts, in_all = (new - old for old, new in zip(before, after, strict=True))
    return [
        Figure("calls/s", round(len(api.between(start + 2, start + 2 + seconds)) / seconds)),
        Figure("syncs/s per guard", round(syncs / seconds / guards, 1)),
        Figure("script time per sync, us", round(in_scripts / syncs)),
        Figure("Redis CPU per sync, us", round(in_all / syncs)),
    ]


WORKLOADS: Workloads = {
    "rate": rate,
    "redis-killed": partial(store_outage, fail=RedisServer.kill, mend=RedisServer.start),
    "redis-frozen": partial(store_outage, fail=RedisServer.freeze, mend=RedisServer.thaw),
    "kills-sqlite": partial(kills, shared=False),
    "kills-redis": partial(kills, shared=True),
    "outage": partial(outage, guards=GUARDS, most_calls=60),
    "outage-60": partial(outage, guards=60, most_calls=40),
    "load-idle": partial(store_load, guards=GUARDS, offered=0, limit="60/s"),
    "load-busy": partial(store_load, guards=2, offered=600, limit="10000/s"),
    "load-saturated": partial(store_load, guards=GUARDS, offered=300, limit="60/s"),
}
