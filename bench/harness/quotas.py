"""A quota to test with, and a way to spend it through crashes."""

import contextlib
import random
from datetime import UTC, datetime

from harness.callers import Callers
from harness.guard import Guard
from harness.mock import reserve_port
from harness.stamps import StampingApi
from harness.waiting import wait_for


def monthly(limit: int, **keys: object) -> dict[str, object]:
    """A quota whose period neither began nor ends within days of now."""
    reset_day = 1 if 8 <= datetime.now(UTC).day <= 22 else 15
    return {"limit": limit, "per": "month", "reset_day": reset_day, **keys}


def spend_through_kills(store: str, guards: int, seed: int) -> tuple[list[int], int]:
    """Spends a quota of 1,000 with six callers, and kills and restarts a guard five times.

    Returns how many calls had reached the API at each kill, and how many did in all.
    """
    rng = random.Random(seed)
    with contextlib.ExitStack() as stack:
        api = stack.enter_context(StampingApi(latency=0.01))
        config = {"store": store, "upstreams": {"api": {"url": api.url, "quota": monthly(1000)}}}
        # Fixed ports, so that the callers find a guard again.
        ports = [stack.enter_context(reserve_port()).getsockname()[1] for _ in range(guards)]
        fleet = [stack.enter_context(Guard(config, ["--listen", str(port)])) for port in ports]
        urls = [guard.url for guard in fleet]
        kills = []

        def wait_for_calls(count: int) -> None:
            wait_for(lambda: len(api.arrivals) >= count, f"{count} calls", 45)

        with Callers([urls[number % guards] for number in range(6)]):
            for number in range(5):
                wait_for_calls(150 * number + rng.randrange(50, 150))
                victim = rng.choice(fleet)
                victim.kill()
                kills.append(len(api.arrivals))
                victim.start()
                victim.listener("calls")
            wait_for(
                lambda: all(guard.call("/api/last").refused == "quota" for guard in fleet),
                "the quota to run out",
                45,
            )
    return kills, len(api.arrivals)
