"""An API that has lost capacity, and healthy ones that are only slow."""

import asyncio
import heapq
import math
import random
import statistics
from functools import partial

from figures import Figure
from outage import judge
from outage.api import LATENCY, Attempt, Response, healthy
from outage.stage import Workloads, arrivals, gets, play, posts


class Workers:
    """Serves in the order of arrival, and queues without bound. At `falls`, only `left` remain."""

    def __init__(self, workers: int, falls: float, left: int) -> None:
        self._free_at = [0.0] * workers
        self._falls, self._left = falls, left

    async def __call__(self, attempt: Attempt) -> Response:
        if attempt.at >= self._falls:
            del self._free_at[self._left :]
        # Worked out in advance, so that a late timer costs the API no capacity.
        ends = max(attempt.at, self._free_at[0]) + LATENCY
        heapq.heapreplace(self._free_at, ends)
        await asyncio.sleep(ends - attempt.at)
        return Response()


async def shrunk(seed: int) -> list[Figure]:
    falls, settled, end, left = 10, 40, 70, 4
    calls = gets(arrivals(random.Random(seed), (100, end)))
    api = await play(Workers(20, falls, left), calls, patience=40)
    done = sum(call.served and settled <= call.ended < end for call in calls)
    attempts = api.between(settled, end)
    latencies = [attempt.ended - attempt.at for attempt in attempts] or [math.inf]
    late = [call for call in calls if call.due >= settled]
    waits = [call.ended - call.sent for call in late if call.served]
    refusals = [call.ended - call.sent for call in late if not call.served]
    capacity = left / LATENCY * (end - settled)
    return [
        Figure("capacity served, %", judge.percent(done, capacity), at_least=90),
        Figure("mean latency at the API, ms", judge.ms(statistics.mean(latencies)), at_most=299),
        Figure("its p99, ms", judge.ms(judge.quantile(latencies, 0.99))),
        Figure("most at once, settled", max((it.at_once for it in attempts), default=0)),
        Figure("most at once, ever", max((it.at_once for it in api.attempts), default=0)),
        Figure("callers served, %", judge.served(late)),
        Figure("their median time, ms", judge.ms(judge.quantile(waits, 0.5))),
        Figure("their p99, ms", judge.ms(judge.quantile(waits, 0.99))),
        Figure("median time to fail, ms", judge.ms(judge.quantile(refusals, 0.5))),
    ]


async def slowed(seed: int) -> list[Figure]:
    slows, end = 10, 60
    calls = gets(arrivals(random.Random(seed), (40, end)))
    api = await play(healthy(lambda attempt: LATENCY if attempt.at < slows else 8), calls)
    waits = (call.reached - call.sent for call in calls if call.served)
    return [
        Figure("requests", len(calls)),
        Figure("requests failed", judge.failed(calls), at_most=0),
        Figure("longest wait, ms", judge.ms(judge.quantile(waits, 1))),
        Figure("most at once", max((it.at_once for it in api.attempts), default=0)),
    ]


async def varied(seed: int, *, burst_rate: int) -> list[Figure]:
    """Ten calls a second, and `burst_rate` for the last 5 s of every 30.

    The traffic outlasts the slowest call. It does not wait for those that the API still has at
    the end, as they have passed the guard.
    """
    rng = random.Random(seed)
    phases = [it for end in range(30, 151, 30) for it in ((10, end - 5), (burst_rate, end))]
    calls = posts(arrivals(rng, *phases))
    latencies = {call.target: 0.01 * (120 / 0.01) ** rng.random() for call in calls}
    api = await play(healthy(lambda it: latencies[it.request.target]), calls, patience=3)
    over = (call for call in calls if call.ended < math.inf or call.reached == math.inf)
    return [
        Figure("requests", len(calls)),
        Figure("requests failed", judge.failed(over), at_most=0),
        Figure("most at once", max((it.at_once for it in api.attempts), default=0)),
        *judge.undelayed(calls),
    ]


WORKLOADS: Workloads = {
    "varied": partial(varied, burst_rate=10),
    "varied-bursts": partial(varied, burst_rate=100),
    "shrunk": shrunk,
    "slowed": slowed,
}
