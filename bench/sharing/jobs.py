"""Many jobs spend at once, each until it is refused, at a mock that bills each job."""

import asyncio
import contextlib
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

from figures import Figure
from harness.guard import Guard, wait_for_fleet
from harness.llm.api import Llm
from harness.llm.billing import MODEL, MODEL_PRICES
from harness.llm.callers import varied_usage
from harness.llm.formats import CHAT
from harness.llm.wire import Request
from harness.mock import Exchange, MockApi, reserve_port
from harness.redis_server import RedisServer
from sharing.client import Pool

JOB_CAP = Decimal(2)
LATENCY = 0.05
CALLER_TIMEOUT = 30
LONGEST_RUN = 300
KILLS = 3

# One job in this many runs away, with several calls at once.
RUNAWAY_EVERY = 100
RUNAWAY_CALLS = 8


@dataclass(frozen=True)
class Shape:
    """The total for each job that there is, and the output tokens that a call asks for."""

    total_per_job: Decimal
    tokens: int
    runaway_tokens: int


# 50 USD for 1,000 jobs. The runaways reach their caps, and the total then stops the rest.
TOTAL_BINDS = Shape(Decimal("0.05"), tokens=300, runaway_tokens=8000)
# Every job reaches its cap, at up to 0.18 USD a call.
JOBS_BIND = Shape(2 * JOB_CAP, tokens=16_000, runaway_tokens=16_000)


def daily(limit: Decimal) -> dict[str, object]:
    """In a time zone where the day does not end during the run."""
    zone = "UTC" if datetime.now(UTC).hour < 23 else "Asia/Tokyo"
    return {"limit": str(limit), "currency": "USD", "per": "day", "timezone": zone}


class Ledger:
    """An account for each job."""

    def __init__(self, jobs: int, seed: int) -> None:
        usage = varied_usage(seed)
        self.accounts = [Llm(usage, latency=LATENCY) for _ in range(jobs)]

    async def __call__(self, exchange: Exchange) -> None:
        await self.accounts[int(exchange.request.headers["X-Account"])](exchange)

    @property
    def paid(self) -> Decimal:
        return sum((account.paid for account in self.accounts), Decimal(0))


async def run_job(
    job: int, tokens: int, pools: Sequence[Pool], rng: random.Random, results: Counter[str | int]
) -> None:
    """Each call goes to any of the guards, so that they all draw on the job's cap."""
    result: str | int = 200
    while result != "spend":
        await asyncio.sleep(0 if result == 200 else rng.uniform(0.1, 0.3))
        ask = CHAT.request(prompt=f"Step {rng.random()}", model=MODEL, cap=tokens)
        headers = {**ask.headers, "Herdguard-Job": f"job-{job}", "X-Account": str(job)}
        request = Request(f"/api{ask.target}", ask.body, headers)
        result = await rng.choice(pools).post(request, CALLER_TIMEOUT)
        results[result] += 1


def kill_and_start(guard: Guard) -> None:
    guard.kill()
    guard.start()
    guard.listener("calls")


async def run_all(
    fleet: Sequence[Guard], ledger: Ledger, shape: Shape, kill_at: Sequence[Decimal], seed: int
) -> tuple[Counter[str | int], list[Decimal]]:
    """Gives the calls' results, and what had been paid at each kill."""
    rng, paid_at_kills = random.Random(seed), []
    results: Counter[str | int] = Counter()
    with contextlib.ExitStack() as stack:
        pools = [stack.enter_context(Pool(guard.url)) for guard in fleet]
        jobs = range(len(ledger.accounts))
        callers = [(job, shape.tokens) for job in jobs if job % RUNAWAY_EVERY]
        callers += [(job, shape.runaway_tokens) for job in jobs[::RUNAWAY_EVERY]] * RUNAWAY_CALLS
        crowd = asyncio.gather(*(run_job(*caller, pools, rng, results) for caller in callers))
        async with asyncio.timeout(LONGEST_RUN):
            for amount in kill_at:
                while ledger.paid < amount and not crowd.done():
                    await asyncio.sleep(0.02)
                paid_at_kills.append(ledger.paid)
                await asyncio.to_thread(kill_and_start, rng.choice(fleet))
            await crowd
    return results, paid_at_kills


def spend(seed: int, *, quick: bool, shape: Shape, shared: bool, kills: bool) -> list[Figure]:
    jobs, rng = 100 if quick else 1000, random.Random(seed)
    ledger, total = Ledger(jobs, seed), jobs * shape.total_per_job
    most = min(total, jobs * JOB_CAP)
    # They fall in the first third of the money, as each may lose what was reserved.
    steps = [Decimal(number + rng.uniform(0.3, 1)) for number in range(KILLS if kills else 0)]
    kill_at = [most * step / (3 * KILLS) for step in steps]
    with contextlib.ExitStack() as stack:
        api = stack.enter_context(MockApi(ledger, None))
        config = {
            "store": stack.enter_context(RedisServer()).url if shared else "data",
            "spend": daily(total),
            "each": {"job": {"spend": f"{JOB_CAP} USD"}},
            "upstreams": {"api": {"url": api.url, "model_prices": MODEL_PRICES}},
        }
        # Fixed ports, so that the jobs find a guard again.
        reserved = [stack.enter_context(reserve_port()) for _ in range(3 if shared else 1)]
        flags = [["--listen", str(each.getsockname()[1])] for each in reserved]
        fleet = [stack.enter_context(Guard(config, each)) for each in flags]
        wait_for_fleet(fleet)
        results, paid_at_kills = asyncio.run(run_all(fleet, ledger, shape, kill_at, seed))

    paid = [float(100 * account.paid / JOB_CAP) for account in ledger.accounts]
    figures = [
        Figure("calls served", results[200], at_least=jobs),
        Figure("most by a job, % of its cap", max(paid), at_most=100),
        Figure("least by a job, % of its cap", min(paid)),
        Figure("paid, % of the total's cap", float(100 * ledger.paid / total), at_most=100),
    ]
    if kills:
        in_time = sum(paid < ledger.paid for paid in paid_at_kills)
        return [*figures, Figure("kills with money left", in_time, at_least=KILLS)]
    expected = results[200] + results["spend"] + results["store"]
    return [
        *figures,
        Figure("paid, % of what the caps allow", float(100 * ledger.paid / most), at_least=90),
        Figure("refused for the store", results["store"], at_most=0),
        Figure("other failures", results.total() - expected, at_most=0),
    ]


WORKLOADS = {
    f"{name}-{store}{suffix}": partial(spend, shape=shape, shared=store == "redis", kills=kills)
    for name, shape in {"jobs": TOTAL_BINDS, "job-caps": JOBS_BIND}.items()
    for store in ("sqlite", "redis")
    for suffix, kills in {"": False, "-kills": True}.items()
}
