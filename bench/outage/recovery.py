"""The end of an outage: an API that comes back cold, and probes that stand in for callers."""

import asyncio
import math
import random
from collections.abc import Callable
from functools import partial

from figures import Figure
from outage import judge
from outage.api import Attempt, Response, down_between, healthy
from outage.stage import Workloads, arrivals, gets, play, posts

COLD, WARM = 0.4, 0.05
WARM_AFTER = 200
MOST_WHILE_COLD = 10
CRASH = 3
HEALTH = "/health"


class ColdStart:
    """Answers 503 while it is down. A crash fails the calls in progress, and keeps the count."""

    def __init__(self, down: float, up: float, latency: Callable[[int], float]) -> None:
        self.crashes = 0
        self.warm_at = math.inf
        self._down, self._up, self._latency = down, up, latency
        self._served = 0
        self._crashed = asyncio.Event()

    async def __call__(self, attempt: Attempt) -> Response:
        if attempt.at < self._down or self._served >= WARM_AFTER:
            await asyncio.sleep(WARM)
            return Response()
        if attempt.at < self._up:
            return Response(503)
        if attempt.at_once > MOST_WHILE_COLD:
            self.crashes += 1
            self._up = attempt.at + CRASH
            self._crashed.set()
            self._crashed = asyncio.Event()
            return Response(503)
        latency = self._latency(self._served)
        try:
            await asyncio.wait_for(self._crashed.wait(), latency)
        except TimeoutError:
            self._served += 1
            if self._served == WARM_AFTER:
                self.warm_at = attempt.at + latency
            return Response()
        return Response(503)


def warming(served: int) -> float:
    return COLD + (WARM - COLD) * served / WARM_AFTER


def flat(_served: int) -> float:
    return COLD


async def cold(seed: int, *, latency: Callable[[int], float]) -> list[Figure]:
    down, up, judged, end = 5, 15, 35, 45
    api = ColdStart(down, up, latency)
    calls = gets(arrivals(random.Random(seed), (60, end)))
    await play(api, calls)
    late = [call for call in calls if call.due >= judged]
    return [
        Figure("crashes", api.crashes, at_most=2),
        Figure("warm after, s", round(api.warm_at - up, 1)),
        Figure("served from 20 s after, %", judge.served(late), at_least=95),
    ]


async def orders(seed: int, *, seconds: int) -> list[Figure]:
    down, up = 20, 20 + seconds
    settings = {"breaker": {"wait": "12m", "probe": HEALTH}, "timeout": {"total": "13m"}}
    calls = posts(arrivals(random.Random(seed), (1, up + 20)))
    api = await play(down_between(down, up), calls, settings, patience=120)
    # The first call to be held back shows that the breaker is open.
    held = (call.due for call in calls if call.due >= down and call.reached - call.sent > 1)
    opened = min(held, default=math.inf)
    sent = [it.request.target for it in api.attempts if it.request.method == "POST"]
    return [
        Figure("orders", len(calls)),
        # The breaker's window, so that one that never opens cannot pass.
        Figure(
            "failed before the breaker opened",
            judge.failed(call for call in calls if call.due < opened),
            at_most=20,
        ),
        Figure(
            "failed once it was open",
            judge.failed(call for call in calls if call.due >= opened),
            at_most=0,
        ),
        Figure("orders sent twice", len(sent) - len(set(sent)), at_most=0),
        Figure("probes", len(api.attempts) - len(sent)),
    ]


async def false_health(seed: int) -> list[Figure]:
    down, up, judged, end = 5, 65, 85, 95
    failing, well = down_between(down, up), healthy()

    async def behave(attempt: Attempt) -> Response:
        return await (well if attempt.request.path == HEALTH else failing)(attempt)

    times = arrivals(random.Random(seed), (50, end))
    calls = gets(times)
    probed, plain = await asyncio.gather(
        play(behave, calls, {"breaker": {"probe": HEALTH}}), play(behave, gets(times))
    )
    paths = [attempt.request.path for attempt in probed.between(down, up)]
    probes, usual = paths.count(HEALTH), len(plain.between(down, up))
    late = [call for call in calls if call.due >= judged]
    return [
        Figure("calls in the outage, no probe", usual, at_least=1),
        Figure("calls in the outage, with it", len(paths) - probes),
        Figure("times as many", (len(paths) - probes) / max(usual, 1), at_most=3),
        Figure("probes in the outage", probes, at_least=1),
        # So that few calls cannot be bought with a breaker that stays open.
        Figure("served from 20 s after, %", judge.served(late), at_least=95),
    ]


WORKLOADS: Workloads = {
    "orders-10m": partial(orders, seconds=600),
    "orders-1m": partial(orders, seconds=60),
    "false-health": false_health,
    "cold-warming": partial(cold, latency=warming),
    "cold-flat": partial(cold, latency=flat),
}
ON_REQUEST = ["orders-10m"]
