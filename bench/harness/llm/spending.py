"""Spends a cap to its end with a crowd, on one guard or a fleet, and through crashes."""

import contextlib
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from harness.guard import Guard, wait_for_fleet
from harness.llm.api import Llm
from harness.llm.billing import MODEL_PRICES, budget
from harness.llm.callers import Crowd, varied_usage
from harness.mock import MockApi, reserve_port
from harness.waiting import wait_for

LATENCY = 0.05


@dataclass(frozen=True)
class Outcome:
    """`paid` is the API's ledger. `used` and `reserved` are what each guard's status came to."""

    paid: Decimal
    used: list[Decimal]
    reserved: list[Decimal]
    results: Counter[str | int]
    paid_at_kills: list[Decimal]


def spend_figure(guard: Guard, name: str) -> Decimal:
    return Decimal(guard.status()["upstreams"][0]["spend"][0][name])


@contextlib.contextmanager
def capped_fleet(llm: Llm, cap: Decimal, store: str, size: int) -> Iterator[list[Guard]]:
    with contextlib.ExitStack() as stack:
        api = stack.enter_context(MockApi(llm, None))
        upstream = {"url": api.url, "spend": budget(cap), "model_prices": MODEL_PRICES}
        config = {"store": store, "upstreams": {"api": upstream}}
        # Fixed ports, so that the callers find a guard again.
        ports = [stack.enter_context(reserve_port()).getsockname()[1] for _ in range(size)]
        fleet = [stack.enter_context(Guard(config, ["--listen", str(port)])) for port in ports]
        wait_for_fleet(fleet)
        yield fleet


def spend_cap(
    cap: Decimal, store: str, *, guards: int, callers: int, kills: int = 0, seed: int
) -> Outcome:
    """The kills fall in the first half of the cap, as each may lose what was reserved."""
    rng = random.Random(seed)
    llm = Llm(varied_usage(seed), latency=LATENCY)
    paid_at_kills = []
    with capped_fleet(llm, cap, store, guards) as fleet:
        with Crowd([guard.url for guard in fleet], callers, seed) as crowd:

            def wait_for_paid(amount: Decimal) -> None:
                wait_for(lambda: llm.paid >= amount or crowd.has_ended, f"{amount} to be paid", 45)

            for number in range(kills):
                wait_for_paid(cap * Decimal(number + rng.uniform(0.3, 1)) / (2 * kills))
                victim = rng.choice(fleet)
                victim.kill()
                paid_at_kills.append(llm.paid)
                victim.start()
                victim.listener("calls")
            results = crowd.wait()

        def figures(name: str) -> list[Decimal]:
            return [spend_figure(guard, name) for guard in fleet]

        def is_settled() -> bool:
            return set(figures("used")) == {llm.paid} and not any(figures("reserved"))

        if not kills:
            # The outcome shows it if they never agree.
            with contextlib.suppress(TimeoutError):
                wait_for(is_settled, "the status to equal the ledger")
        return Outcome(llm.paid, figures("used"), figures("reserved"), results, paid_at_kills)
