"""Plays each open-loop incident twice, enforcing and observing, and compares the calls that were
refused with `would_refuse`. It also enforces what `suggest` writes.

Exits with 0 if every run meets every target, 1 on a miss, and 2 if it could not run.
"""

import asyncio
import math
import random
import re
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from figures import Figure, Workloads, main
from harness import load
from harness.client import call
from harness.guard import Guard
from harness.handlers import reply
from harness.messages import Fields
from harness.mock import Exchange, Handler, MockApi
from workloads import CALLER_TIMEOUT, ENDPOINTS, LATENCY, bearer, down_between, outage_offsets

# Longer than a call can wait for a limit, so that every shadow has had its answer.
SETTLE = 1.5


@dataclass(frozen=True)
class Incident:
    # Each call's offset, path and headers.
    schedule: list[tuple[float, str, Fields]]
    # Given the time at which the traffic starts.
    api: Callable[[float], Handler]
    policy: Mapping[str, object] = field(default_factory=dict)


def orders(offsets: list[float]) -> list[tuple[float, str, Fields]]:
    return [(offset, f"/orders/{number}", ()) for number, offset in enumerate(offsets)]


def ten_seconds_down(start: float) -> Handler:
    return down_between(start + 3, start + 13)


def outage(rng: random.Random, policy: Mapping[str, object] | None = None) -> Incident:
    return Incident(orders(outage_offsets(rng)), ten_seconds_down, policy or {})


def outage_spread(rng: random.Random) -> Incident:
    schedule: list[tuple[float, str, Fields]] = [
        (offset, f"{rng.choice(ENDPOINTS)}/{number}", bearer(rng.randrange(200)))
        for number, offset in enumerate(outage_offsets(rng))
    ]
    return Incident(schedule, ten_seconds_down)


def account_limit(rng: random.Random) -> Incident:
    paths = [path for _ in range(3) for path in rng.sample(ENDPOINTS, len(ENDPOINTS))]
    schedule: list[tuple[float, str, Fields]] = [
        (number / 8, f"{path}/{number}", bearer(account))
        for number, path in enumerate(paths)
        for account in ("limited", "other")
    ]

    async def handle(start: float, exchange: Exchange) -> None:
        at = exchange.request.at - start
        await asyncio.sleep(LATENCY)
        if at >= 4.9 and exchange.request.headers["Authorization"].endswith("limited"):
            await exchange.respond(429, headers={"Retry-After": str(math.ceil(30 - at))})
        else:
            await exchange.respond(200)

    return Incident(schedule, lambda start: partial(handle, start))


def flaky(rng: random.Random) -> Incident:
    async def handle(exchange: Exchange) -> None:
        await asyncio.sleep(LATENCY)
        await exchange.respond(503 if rng.random() < 0.3 else 200)

    return Incident(orders(load.poisson(200, 20, rng)), lambda _: handle)


def over_limit(rng: random.Random, policy: Mapping[str, object]) -> Incident:
    return Incident(orders(load.poisson(50, 20, rng)), lambda _: reply(delay=0.3), policy)


def hidden_limit(rng: random.Random) -> Incident:
    def api(start: float) -> Handler:
        full_at = start

        async def handle(exchange: Exchange) -> None:
            nonlocal full_at
            at = exchange.request.at
            has_room = full_at - at < 1
            full_at = max(full_at, at) + has_room / 10
            await asyncio.sleep(LATENCY)
            await exchange.respond(200 if has_room else 429)

        return handle

    return Incident(orders(load.poisson(20, 40, rng)), api)


def play(incident: Incident, mode: str) -> tuple[int, int, int]:
    """The calls that the API got, those that were refused, and those that would have been."""
    with MockApi(reply(), None) as api:
        upstream = {"url": api.url, "mode": mode, **incident.policy}
        with Guard({"upstreams": {"api": upstream}}) as guard:
            base, start = f"{guard.url}/api", time.monotonic()
            api.handler = incident.api(start)
            schedule = [(at, base + path, headers) for at, path, headers in incident.schedule]
            asyncio.run(load.play(schedule, start, CALLER_TIMEOUT))
            time.sleep(SETTLE)
            metrics = call(guard.admin_url, "/metrics").body.decode()
            refused = re.findall(r"^herdguard_refusals_total\S+ (\d+)", metrics, re.M)
            would_refuse = guard.status()["upstreams"][0]["would_refuse"]
    return len(api.ledger), sum(map(int, refused)), would_refuse


def compare(make: Callable[[random.Random], Incident], seed: int) -> list[Figure]:
    _, refused, _ = play(make(random.Random(seed)), "enforce")
    incident = make(random.Random(seed))
    sent, refused_observing, would_refuse = play(incident, "observe")
    return [
        Figure("refused, enforcing", refused),
        Figure("would_refuse", would_refuse),
        Figure("difference, %", 100 * abs(would_refuse - refused) / max(refused, 1), at_most=15),
        Figure("refused, observing", refused_observing, at_most=0),
        Figure("calls per request, observing", sent / len(incident.schedule), 1, 1),
    ]


def suggest(seed: int) -> list[Figure]:
    """Observes 10 calls a second, and enforces what is suggested on those and on a loop."""
    rng, seconds = random.Random(seed), 65
    usual, loop = load.poisson(10, seconds, rng), load.poisson(100, 30, rng)

    def send(guard: Guard, offsets: list[float]) -> list[int | None]:
        schedule = [(at, f"{guard.url}/api{path}") for at, path, _ in orders(offsets)]
        return asyncio.run(load.play(schedule, time.monotonic(), CALLER_TIMEOUT))

    with MockApi(reply(), None) as api, tempfile.TemporaryDirectory() as folder:
        suggested = Path(folder, "suggested.yaml")
        with Guard({"upstreams": {"api": api.url}}, ["--observe"]) as guard:
            send(guard, usual)
            suggested.write_text(guard.command("suggest").stdout)
        with Guard(None, ["--config", str(suggested)]) as guard:
            replayed, looped = send(guard, usual), send(guard, loop)
    return [
        Figure("usual calls refused", len(usual) - replayed.count(200), at_most=0),
        Figure("loop first refused after, s", loop[looped.index(429)], at_most=30),
        Figure("loop refused, %", 100 * looped.count(429) / len(loop), at_least=30),
    ]


INCIDENTS: Mapping[str, Callable[[random.Random], Incident]] = {
    "outage": outage,
    "outage-wait": partial(outage, policy={"breaker": {"wait": "25s"}}),
    "outage-spread": outage_spread,
    "account-429": account_limit,
    "flaky": flaky,
    "rate": partial(over_limit, policy={"rate": "30/s"}),
    "concurrency": partial(over_limit, policy={"concurrency": 10}),
    "hidden-limit": hidden_limit,
}
WORKLOADS: Workloads = {
    **{name: partial(compare, make) for name, make in INCIDENTS.items()},
    "suggest": suggest,
}

if __name__ == "__main__":
    main(__doc__, WORKLOADS, jobs=3)
