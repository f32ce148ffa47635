"""A limit that the API does not publish, and shows only by bare 429s."""

import asyncio
import math
import random
from collections.abc import Callable
from functools import partial

from figures import Figure
from outage import judge
from outage.api import LATENCY, Attempt, Bucket, Limit, Response, Window
from outage.stage import Workloads, arrivals, gets, play

LIMIT = 10
SETTLED, END = 10, 40


async def throttle(limit: Limit, attempt: Attempt) -> Response:
    status = 200 if limit.take(attempt.at) else 429
    await asyncio.sleep(LATENCY)
    return Response(status)


async def doubling(seed: int, *, kind: Callable[[int, float], Limit], guards: int) -> list[Figure]:
    """The traffic doubles with the limit, so that there is still something to hold back."""
    found_by, end, span = END + 60, END + 80, 5
    limit = kind(LIMIT, 1)

    async def behave(attempt: Attempt) -> Response:
        limit.size = LIMIT if attempt.at < END else 2 * LIMIT
        return await throttle(limit, attempt)

    calls = gets(arrivals(random.Random(seed), (2 * LIMIT, END), (4 * LIMIT, end)))
    api = await play(behave, calls, guards=guards)

    def statuses(start: float, stop: float) -> list[int | None]:
        return [attempt.status for attempt in api.between(start, stop)]

    found = (
        second - END
        for second in range(END + span, end + 1)
        if statuses(second - span, second).count(200) >= 0.85 * 2 * LIMIT * span
    )
    return [
        *judge.within_limit(statuses(SETTLED, END), LIMIT * (END - SETTLED)),
        Figure("doubling found after, s", min(found, default=math.inf), at_most=found_by - END),
        *judge.within_limit(statuses(found_by, end), 2 * LIMIT * (end - found_by), "then "),
    ]


async def one_account(seed: int) -> list[Figure]:
    rng, limit = random.Random(seed), Bucket(LIMIT, 1)

    def is_limited(attempt: Attempt) -> bool:
        return attempt.request.headers["Authorization"] == "Bearer limited"

    async def behave(attempt: Attempt) -> Response:
        if is_limited(attempt):
            return await throttle(limit, attempt)
        await asyncio.sleep(LATENCY)
        return Response()

    limited = gets(arrivals(rng, (2 * LIMIT, END)), headers={"Authorization": "Bearer limited"})
    other = gets(arrivals(rng, (50, END)), len(limited), headers={"Authorization": "Bearer other"})
    api = await play(behave, limited + other)
    statuses = [attempt.status for attempt in api.between(SETTLED, END) if is_limited(attempt)]
    return [
        *judge.within_limit(statuses, LIMIT * (END - SETTLED)),
        Figure("other's calls failed", judge.failed(other), at_most=0),
        *judge.undelayed(other, "other's "),
    ]


WORKLOADS: Workloads = {
    "hidden-bucket": partial(doubling, kind=Bucket, guards=1),
    "hidden-window": partial(doubling, kind=Window, guards=1),
    "hidden-bucket-fleet": partial(doubling, kind=Bucket, guards=3),
    "hidden-window-fleet": partial(doubling, kind=Window, guards=3),
    "hidden-account": one_account,
}
