"""Calls that are answered without the API: by the cache, or by a fallback."""

import math
import random
from functools import partial

from figures import Figure
from outage import judge
from outage.api import RESET, down_between, healthy
from outage.stage import Call, Stage, Workloads, arrivals, gets, play, posts

DOWN, END = 5, 25


async def joined(_seed: int) -> list[Figure]:
    """The first caller hangs up once the others are waiting, and before the API answers."""
    first = Call(0, "/report", hangs_up_after=4)
    others = [Call(0.5, "/report") for _ in range(999)]
    api = await play(healthy(lambda _: 6), [first, *others], {"cache": "on"})
    waiting = sum(call.sent < first.ended <= call.ended for call in others)
    return [
        Figure("waiting when the first hung up", waiting, at_least=len(others)),
        Figure("calls", len(api.attempts), at_most=1),
        Figure("others served", len(others) - judge.failed(others), at_least=len(others)),
    ]


async def stale(seed: int, *, status: int) -> list[Figure]:
    """200 URLs are fetched once. In the outage, 40 GETs a second repeat one and 10 are new."""
    rng = random.Random(seed)
    before = gets(number / 50 for number in range(200))
    seen = [Call(DOWN + at, rng.choice(before).target) for at in arrivals(rng, (40, END - DOWN))]
    new = gets((DOWN + at for at in arrivals(rng, (10, END - DOWN))), len(before))
    settings = {"cache": {"stale": "1h"}}
    api = await play(down_between(DOWN, math.inf, status), before + seen + new, settings)
    return [
        Figure("GETs seen before", len(seen)),
        Figure("of those, failed", judge.failed(seen), at_most=0),
        Figure("new GETs given a 200", sum(call.status == 200 for call in new), at_most=0),
        Figure("calls in the outage", len(api.between(DOWN, END))),
    ]


async def fallback(seed: int, *, status: int) -> list[Figure]:
    """A POST is safe to send on only if the first API never saw it."""
    rng = random.Random(seed)
    reads = gets(arrivals(rng, (40, END)))
    writes = posts(arrivals(rng, (10, END)), len(reads))
    async with Stage() as stage:
        api, url = await stage.serve(down_between(DOWN, math.inf, status))
        other, other_url = await stage.serve(healthy())
        stage.guard({"api": {"url": url, "fallback": "other"}, "other": other_url})
        await stage.play(reads + writes)
    tried, sent_on = ({it.request.target for it in each.attempts} for each in (api, other))
    unsent = [call for call in writes if call.target not in tried]
    twice = sum(call.target in tried and call.target in sent_on for call in writes)
    return [
        Figure("GETs in the outage", sum(call.due >= DOWN for call in reads)),
        Figure("GETs failed", judge.failed(reads), at_most=0),
        Figure("POSTs the first API never saw", len(unsent), at_least=1),
        Figure("of those, failed", judge.failed(unsent), at_most=0),
        Figure("POSTs sent to both", twice, at_most=0),
        Figure("sent on before the outage", len(other.between(0, DOWN)), at_most=0),
    ]


WORKLOADS: Workloads = {
    "stale-503": partial(stale, status=503),
    "stale-reset": partial(stale, status=RESET),
    "fallback-503": partial(fallback, status=503),
    "fallback-reset": partial(fallback, status=RESET),
    "joined": joined,
}
