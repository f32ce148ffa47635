"""A batch at 30 calls a second and a checkout at 2, under a limit of 10."""

import asyncio
import contextlib
import math
import random
import time
from functools import partial

from figures import Figure
from harness import load
from harness.guard import Guard, wait_for_fleet
from harness.handlers import reply
from harness.mock import MockApi
from harness.redis_server import RedisServer

LIMIT = 10
RATES = {"batch": 30, "checkout": 2}
LATENCY = 0.02
CALLER_TIMEOUT = 10

TOKENS = {name: f"{name}-token" for name in RATES}
CALLERS = {
    "checkout": {"token": TOKENS["checkout"], "priority": "high"},
    "batch": {"token": TOKENS["batch"], "priority": "low"},
}


def p99(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.99 * len(values)) - 1] if values else math.inf


def share(seed: int, *, quick: bool, priorities: bool, batch_guards: int) -> list[Figure]:
    """With no `batch_guards`, both call one guard. Otherwise checkout has a guard of its own."""
    seconds, rng = 10 if quick else 60, random.Random(seed)
    with contextlib.ExitStack() as stack:
        api = stack.enter_context(MockApi(reply(delay=LATENCY), None))
        config: dict[str, object] = {"upstreams": {"api": {"url": api.url, "rate": f"{LIMIT}/s"}}}
        if priorities:
            config["callers"] = CALLERS
        if batch_guards:
            config["store"] = stack.enter_context(RedisServer()).url
        guards = [stack.enter_context(Guard(config)) for _ in range(1 + batch_guards)]
        urls = [guard.url for guard in guards]
        if batch_guards:
            wait_for_fleet(guards)

        offsets = {
            f"/{name}/{number}": offset
            for name, rate in RATES.items()
            for number, offset in enumerate(load.poisson(rate, seconds, rng))
        }
        schedule = []
        for path in sorted(offsets, key=offsets.__getitem__):
            name = path.split("/")[1]
            url = rng.choice(urls[1:] or urls) if name == "batch" else urls[0]
            named = {"Herdguard-Token": TOKENS[name]} if priorities else {"Herdguard-Caller": name}
            schedule.append((offsets[path], f"{url}/api{path}", named))
        start = time.monotonic()
        statuses = asyncio.run(load.play(schedule, start, CALLER_TIMEOUT))

    asked = sum(path.startswith("/checkout/") for path in offsets)
    served = [call for call in api.ledger if call.path.startswith("/checkout/")]
    waits = [1000 * (call.at - start - offsets[call.path]) for call in served]
    used = sum(call.at < start + seconds for call in api.ledger) / (LIMIT * seconds)
    # Only one guard with priorities has the tighter targets.
    is_strict = priorities and not batch_guards
    return [
        Figure("checkout calls", asked),
        Figure("checkout served, %", 100 * len(served) / asked, at_least=100 if is_strict else 95),
        Figure("its wait at p99, ms", round(p99(waits), 0), at_most=250 if is_strict else None),
        Figure("limit used, %", 100 * used, at_least=95 if is_strict else None, at_most=102),
        Figure("requests unanswered", statuses.count(None), at_most=0),
    ]


WORKLOADS = {
    "priorities": partial(share, priorities=True, batch_guards=0),
    "names": partial(share, priorities=False, batch_guards=0),
    "fleet-priorities": partial(share, priorities=True, batch_guards=1),
    "fleet-names": partial(share, priorities=False, batch_guards=1),
    "outnumbered-priorities": partial(share, priorities=True, batch_guards=3),
    "outnumbered-names": partial(share, priorities=False, batch_guards=3),
}
