"""Spends each quota and cap to its end, and holds it against what the API counted and billed."""

import asyncio
import time
from collections import Counter
from decimal import Decimal
from typing import Any

from figures import Figure
from harness.waiting import PATIENCE
from soaking.callers import KILLED, LEFT, SERVED, Callers
from soaking.chat import TYPICAL
from soaking.faults import Faults
from soaking.ledger import Call, Ledger
from soaking.senders import JOBS, NEW_JOB, NOBODY, TENANTS, Sender
from soaking.settings import METERED, MILLION, Limits, cap

# The last calls race for what is left.
_SIDE_BY_SIDE = 4
_LEASE_LIFE = 6.0
# Slow answers spend this in about a second, which is long enough for a new guard to start.
_HANDOVER_ROOM = 16 * TYPICAL.bill


async def _exhaust(
    ledger: Ledger, callers: Callers, upstream: str, sender: Sender, calls: int, act: str = "answer"
) -> None:
    """`calls` is about how many the whole limit allows."""
    refusals, deadline = 0, time.monotonic() + PATIENCE + calls / 100

    async def spend() -> None:
        nonlocal refusals
        while refusals < 10 * _SIDE_BY_SIDE and time.monotonic() < deadline:
            call = ledger.add(upstream, sender)
            call.acts = (act,)
            result = await callers.make(call)
            # The faults are over, so nothing but the cap can have turned it away.
            if went_round := call.hosts[:1] == ["second"]:
                ledger.charge("calls that went round a spent cap", call)
            refusals = refusals + 1 if went_round or result in ("quota", "spend") else 0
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


def used(status: dict[str, Any], upstream: str = "") -> float:
    """Of the upstream's cap, or of the overall one."""
    owners = {"": status} | {each["name"]: each for each in status["upstreams"]}
    return _millionths(owners[upstream]["spend"], "used")


def _most_charged(call: Call, host: str = "") -> int:
    """The bill of the attempt that was served, and the reservation of each that was lost or cut."""
    if call.upstream not in METERED or not (chat := call.model_call):
        return 0
    # An error is free, unless the caller left before it came.
    charges = [
        0 if act == "503" and call.result != LEFT else chat.reservation
        for act in (call.acts * len(call.hosts))[: len(call.hosts)]
    ]
    if call.result == SERVED and charges:
        charges[-1] = chat.bill
    # It may have left on a connection that the API had just closed.
    if call.result in ("reset", "timeout") and not charges:
        return chat.reservation
    return sum(charge for charge, at in zip(charges, call.hosts, strict=True) if host in ("", at))


async def of_the_charges(faults: Faults, limits: Limits) -> list[Figure]:
    """From the start of the last process until the parts are spent."""
    ledger, status = faults.ledger, await asyncio.to_thread(faults.guard.status)
    # What a killed guard had leased or reserved shows as used only once its lease has lapsed.
    kills = sum(at > ledger.last_start - _LEASE_LIFE for at in faults.starts)
    calls = ledger.of_the_last_process()
    calls += [call for call in ledger.calls if call.result == KILLED]
    over = 0.0
    for name, host, limit in (("", "", limits.overall), ("llm", "plain", limits.llm)):
        owed = sum(_most_charged(call, host) for call in calls if name in ("", call.upstream))
        owed += kills * (limit // 200 + 2 * TYPICAL.bill)
        over = max(over, used(status, name) - used(faults.first_status, name) - owed)
    # The status shows neither what a job has used nor what it has reserved.
    held = limits.job - sum(_most_charged(call) for call in calls if call.sender.job == NEW_JOB)
    return [
        Figure("millionths counted and not owed", over, at_most=0),
        Figure("calls withheld from a job", max(0, held) // TYPICAL.bill, at_most=1),
    ]


def _bill(ledger: Ledger) -> int:
    return sum(call.billed for call in ledger.calls)


async def spend_the_whole(faults: Faults, limits: Limits) -> list[Figure]:
    """The cap over all upstreams has room left. A reservation that leaked unseen would hold it."""
    ledger, counted = faults.ledger, used(await asyncio.to_thread(faults.guard.status))
    before, room = _bill(ledger), limits.overall - counted
    await _exhaust(ledger, faults.callers, "agent", NOBODY, limits.overall // TYPICAL.bill)
    unspent = max(0, room - (_bill(ledger) - before))
    return [
        Figure("millionths billed and not counted", max(0, before - counted), at_most=0),
        Figure("calls that the cap had room for", room // TYPICAL.bill, at_least=10),
        # The last one does not fit, as the guard's estimate of its input is above the bill.
        Figure("of those, not let through", unspent // TYPICAL.bill, at_most=1),
    ]


async def spend_through_a_handover(faults: Faults, limits: Limits, extra: int) -> list[Figure]:
    """Raises the spent cap by a few calls, which an old guard and a new one then race for.

    A sabotage gives the new one `extra`.
    """
    ledger, callers, limit = faults.ledger, faults.callers, limits.overall + _HANDOVER_ROOM
    faults.guard.write_config(faults.config | {"spend": cap(limit)})
    await asyncio.to_thread(faults.guard.reload)
    before, room = _bill(ledger), limit - used(await asyncio.to_thread(faults.guard.status))
    faults.guard.write_config(faults.config | {"spend": cap(limit + extra)})
    replacing = asyncio.create_task(asyncio.to_thread(faults.replace_guard))
    await _exhaust(ledger, callers, "agent", NOBODY, 0, "slow answer")
    # The old guard waits for its idle connections, and then gives back its lease.
    callers.hang_up()
    await replacing
    await _exhaust(ledger, callers, "agent", NOBODY, 0)
    left = (room - (_bill(ledger) - before)) // TYPICAL.bill
    return [Figure("calls left over by a handover", left, at_least=0, at_most=1)]


def of_the_limits(ledger: Ledger, limits: Limits) -> list[Figure]:
    sent: Counter[str] = Counter()
    tenants: Counter[str] = Counter()
    billed: Counter[str] = Counter()
    jobs: Counter[str] = Counter()
    for call in ledger.calls:
        sent[call.upstream] += len(call.arrivals)
        tenants[call.sender.tenant] += len(call.arrivals) if call.upstream == "vault" else 0
        billed[call.upstream] += call.billed - call.billed_by_fallback
        billed["second"] += call.billed_by_fallback
        jobs[call.sender.job] += call.billed
    # What the new job falls short by has a stricter check of its own.
    jobs[NEW_JOB] = max(jobs[NEW_JOB], limits.job)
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
