"""Figures that several workloads share. With nothing to count, each misses its target."""

import math
from collections.abc import Iterable, Sequence

from figures import Figure
from outage.stage import Call

# A figure's bounds are inclusive, and percentages have one decimal place.
UNDER_TEN = 9.9
# Room for a busy machine. A queue for a rate or a slot soon makes a longer wait.
UNNOTICED_MS = 250


def percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 1) if whole else 0


def quantile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(share * len(ordered)) - 1] if ordered else math.inf


def ms(seconds: float) -> float:
    return round(1000 * seconds, 0)


def served(calls: Sequence[Call]) -> float:
    return percent(sum(call.served for call in calls), len(calls))


def failed(calls: Iterable[Call]) -> int:
    return sum(not call.served for call in calls)


def within_limit(statuses: Sequence[int | None], allowed: float, when: str = "") -> list[Figure]:
    """For the attempts in a span, in which the API would have served `allowed`."""
    accepted = statuses.count(200)
    rejected = percent(len(statuses) - accepted, len(statuses)) if statuses else math.inf
    return [
        Figure(f"{when}attempts rejected, %", rejected, at_most=UNDER_TEN),
        Figure(f"{when}limit served, %", percent(accepted, allowed), at_least=85),
    ]


def undelayed(calls: Sequence[Call], whose: str = "") -> list[Figure]:
    """The time from a caller to the API, and the benchmark's own lag, which may explain a miss."""
    waits = [call.reached - call.sent for call in calls if call.reached < math.inf]
    return [
        Figure(f"{whose}median wait, ms", ms(quantile(waits, 0.5))),
        Figure(f"{whose}longest wait, ms", ms(quantile(waits, 1)), at_most=UNNOTICED_MS),
        Figure("benchmark's longest lag, ms", ms(max(call.sent - call.due for call in calls))),
    ]
