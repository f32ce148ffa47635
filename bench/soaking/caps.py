"""Spends each quota and cap to its end, and holds it against what the API counted and billed."""

import asyncio
import time
from collections import Counter
from decimal import Decimal
from typing import Any

from figures import Figure
from harness.guard import Guard
from harness.waiting import PATIENCE
from soaking.callers import SERVED, Callers
from soaking.chat import TYPICAL
from soaking.ledger import Ledger
from soaking.senders import JOBS, NOBODY, TENANTS, Sender
from soaking.settings import MILLION, Limits

# The last calls race for what is left.
_SIDE_BY_SIDE = 4


async def _exhaust(
    ledger: Ledger, callers: Callers, upstream: str, sender: Sender, calls: int
) -> None:
    """`calls` is about how many the whole limit allows."""
    refusals, deadline = 0, time.monotonic() + PATIENCE + calls / 100

    async def spend() -> None:
        nonlocal refusals
        while refusals < 10 * _SIDE_BY_SIDE and time.monotonic() < deadline:
            result = await callers.make(ledger.add(upstream, sender))
            refusals = refusals + 1 if result in ("quota", "spend") else 0
            await asyncio.sleep(0 if result == SERVED else 0.02)

    await asyncio.gather(*(spend() for _ in range(_SIDE_BY_SIDE)))


async def spend_the_parts(ledger: Ledger, callers: Callers, limits: Limits) -> None:
    """A count that was lost shows only once the rest of its limit has been asked for."""
    parts = [
        *((name, NOBODY, limit) for name, limit in limits.quotas.items()),
        *(("vault", Sender(tenant=tenant), limits.tenant) for tenant in TENANTS),
        *(("agent", Sender(job=job), limits.job // TYPICAL.bill) for job in JOBS),
        ("llm", NOBODY, limits.llm // TYPICAL.bill),
    ]
    for upstream, sender, calls in parts:
        await _exhaust(ledger, callers, upstream, sender, calls)


def _millionths(spends: list[dict[str, Any]], key: str) -> float:
    return float(sum(Decimal(spend[key]) for spend in spends) * MILLION)


def reserved(status: dict[str, Any]) -> float:
    return sum(_millionths(each["spend"], "reserved") for each in [status, *status["upstreams"]])


async def spend_the_whole(
    ledger: Ledger, callers: Callers, guard: Guard, limits: Limits
) -> list[Figure]:
    """The cap over all upstreams has room left. A reservation that leaked unseen would hold it."""
    used = _millionths((await asyncio.to_thread(guard.status))["spend"], "used")
    before = sum(call.billed for call in ledger.calls)
    await _exhaust(ledger, callers, "agent", NOBODY, limits.overall // TYPICAL.bill)
    spent = sum(call.billed for call in ledger.calls) - before
    room, unspent = limits.overall - used, max(0, limits.overall - used - spent)
    return [
        Figure("millionths billed and not counted", max(0, before - used), at_most=0),
        Figure("calls that the cap had room for", room // TYPICAL.bill, at_least=10),
        # The last one does not fit, as the guard's estimate of its input is above the bill.
        Figure("of those, not let through", unspent // TYPICAL.bill, at_most=1),
    ]


def of_the_limits(ledger: Ledger, limits: Limits) -> list[Figure]:
    sent: Counter[str] = Counter()
    tenants: Counter[str] = Counter()
    billed: Counter[str] = Counter()
    jobs: Counter[str] = Counter()
    for call in ledger.calls:
        sent[call.upstream] += len(call.arrivals)
        tenants[call.sender.tenant] += len(call.arrivals) if call.upstream == "vault" else 0
        billed[call.upstream] += call.billed
        jobs[call.sender.job] += call.billed
    kinds = {
        ("attempts", "a quota"): [(sent[name], limit) for name, limit in limits.quotas.items()],
        ("attempts", "a tenant's quota"): [(tenants[name], limits.tenant) for name in TENANTS],
        ("millionths", "an upstream's cap"): [(billed["llm"], limits.llm)],
        ("millionths", "a job's cap"): [(jobs[name], limits.job) for name in JOBS],
        ("millionths", "the overall cap"): [(billed.total(), limits.overall)],
    }
    figures = []
    for (unit, kind), counts in kinds.items():
        over = max(0, *(count - limit for count, limit in counts))
        share = min(count / limit for count, limit in counts)
        figures += [
            Figure(f"{unit} over {kind}", over, at_most=0),
            Figure(f"share of {kind} used", share, at_least=0.8),
        ]
    return figures
