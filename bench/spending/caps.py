"""How near to its cap a mock that bills honestly is paid."""

import contextlib
import itertools
import time
from collections.abc import Iterable
from decimal import Decimal
from functools import partial

from figures import Figure, Workloads
from harness.llm.api import Llm
from harness.llm.callers import post, run_agent
from harness.llm.spending import capped_fleet, spend_cap, spend_figure
from harness.llm.wire import Step
from harness.redis_server import RedisServer
from harness.waiting import wait_for

CAP = Decimal(10)
CALLERS = 200
AGENT_CAP = Decimal(50)
PAGE = "No such file or directory. " * 150


def share(paid: Decimal, cap: Decimal, at_least: float | None = None) -> Figure:
    return Figure("paid, % of the cap", float(100 * paid / cap), at_least, at_most=100)


def error_of(used: Iterable[Decimal], paid: Decimal) -> Figure:
    billionths = max(abs(each - paid) for each in used) * 10**9
    return Figure("status less ledger, billionths", float(billionths), at_most=0)


def crowd(seed: int, *, guards: int, shared: bool, at_least: float) -> list[Figure]:
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(RedisServer()).url if shared else "data"
        outcome = spend_cap(CAP, store, guards=guards, callers=CALLERS, seed=seed)
    results = outcome.results
    return [
        Figure("calls served", results[200]),
        share(outcome.paid, CAP, at_least),
        error_of(outcome.used, outcome.paid),
        Figure("left reserved", float(max(outcome.reserved)), at_most=0),
        Figure("other failures", results.total() - results[200] - results["spend"], at_most=0),
    ]


def kills(seed: int, *, shared: bool) -> list[Figure]:
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(RedisServer()).url if shared else "data"
        guards = 3 if shared else 1
        outcome = spend_cap(CAP, store, guards=guards, callers=CALLERS, kills=5, seed=seed)
    in_time = sum(paid < outcome.paid for paid in outcome.paid_at_kills)
    return [Figure("kills with money left", in_time, at_least=5), share(outcome.paid, CAP)]


def stuck_agent(_seed: int) -> list[Figure]:
    llm = Llm(latency=0.05)
    with capped_fleet(llm, AGENT_CAP, "data", 1) as [guard]:
        start = time.monotonic()
        steps = itertools.repeat(Step("read_file", {"path": "config.toml"}, PAGE), 1000)
        last = run_agent(partial(post, guard.url), steps)[-1]
        wait_for(lambda: guard.alerts("agent-loop"), "the alert")
        seconds = time.monotonic() - start
    return [
        Figure("refused as a loop", last.refused == "loop", at_least=1),
        Figure("calls", len(llm.bills), at_most=10),
        Figure("paid of 50 USD", float(llm.paid)),
        Figure("seconds to the alert", seconds),
    ]


def runaway_agent(_seed: int) -> list[Figure]:
    """Its results change, so only the cap can stop it."""
    llm = Llm()
    with capped_fleet(llm, AGENT_CAP, "data", 1) as [guard]:
        steps = (Step("read_file", {}, f"{number}: {PAGE}") for number in range(1000))
        last = run_agent(partial(post, guard.url), steps)[-1]
        used = spend_figure(guard, "used")
    return [
        Figure("refused for spend", last.refused == "spend", at_least=1),
        Figure("calls", len(llm.bills)),
        share(llm.paid, AGENT_CAP, at_least=95),
        error_of([used], llm.paid),
    ]


WORKLOADS: Workloads = {
    "callers": partial(crowd, guards=1, shared=False, at_least=95),
    "fleet": partial(crowd, guards=12, shared=True, at_least=90),
    "kills-sqlite": partial(kills, shared=False),
    "kills-redis": partial(kills, shared=True),
    "stuck-agent": stuck_agent,
    "runaway-agent": runaway_agent,
}
