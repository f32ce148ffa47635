"""The verdict, from the ledger and from what the guard holds once the traffic has stopped."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable

from figures import Figure
from harness.footprint import descriptors, heap_mib, open_files
from harness.waiting import PATIENCE
from soaking import access, caps
from soaking.callers import CUT, KILLED, SERVED
from soaking.faults import Faults
from soaking.ledger import ACTS, MANNERS, Call, Ledger
from soaking.settings import (
    ATTEMPTS,
    BURST,
    CONCURRENCY,
    HELD,
    OFFERED,
    RATE,
    TOKEN_RATE,
    UNLIMITED,
)

# For tables that fill up to their bounds, and for what the allocator keeps.
MEMORY_MARGIN = 16

OFFENCES = (
    "unsafe POSTs sent twice",
    "calls with too many attempts",
    "another's responses",
    "another's cached answers",
    "spliced responses",
    "spliced requests",
    "sent past a bad certificate",
    "calls dropped",
    "responses cut short",
    "calls left hanging",
    "calls that went round a spent cap",
    *access.OFFENCES,
    "panics",
)
_EVENTS = (
    *ACTS,
    *MANNERS,
    "an unsafe POST failed",
    "a connection kept alive",
    "kill -9",
    "--replace",
)
# The traffic goes on until each has happened this often, before any limit is spent on purpose.
WANTED = {
    "llm refused: spend": 5,
    "agent refused: spend": 5,
    "local refused: tokens": 5,
    "a model's answer from a fallback": 1,
    "a model's plain answer": 20,
    "a model's stream": 20,
    "vault refused: quota": 5,
    "vault refused: forbidden": 5,
    "a quoted key was masked": 20,
    "a stale answer": 5,
    "a joined answer": 5,
    "a fallback's answer": 5,
    "one with a fallback failed": 2,
}
_SPANS = (0.1, 0.25, 0.5, 1, 2, 5, 20, 120)


def most_within(spans: Iterable[tuple[float, float, int]], length: float) -> int:
    """The greatest weight of these spans that fit whole in any window of that length.

    An attempt left the guard after its call began and before the API read it. Counting only such
    spans means that an API that reads late, in bunches, can never show a burst that was not sent.
    """
    edges = []
    for began, read, weight in spans:
        if read - length <= began:
            edges += [(read - length, weight), (began, -weight)]
    return max(itertools.accumulate(step for _, step in sorted(edges)), default=0)


def of_the_ledger(ledger: Ledger) -> list[Figure]:
    calls = ledger.calls
    for call in calls:
        if call.is_unsafe and len(call.arrivals) > 1:
            ledger.charge("unsafe POSTs sent twice", call)
        if len(call.arrivals) > ATTEMPTS:
            ledger.charge("calls with too many attempts", call)
        if call.result == CUT and not call.may_be_cut:
            ledger.charge("responses cut short", call)
    paced = [
        (call.began, at, 1) for call in calls if call.upstream == "paced" for at in call.arrivals
    ]
    over_rate = max(most_within(paced, span) - (RATE * span + BURST) for span in _SPANS)
    results = Counter(call.result for call in calls)
    sound = [call for call in calls if call.is_sound and call.upstream in UNLIMITED]
    clear = [
        call
        for call in sound
        if call.result != KILLED and call.number not in ledger.excused[call.upstream]
    ]
    served = [call for call in calls if call.result == SERVED]
    kinds = Counter((call.upstream, call.http2) for call in served)
    every_kind = itertools.product(UNLIMITED, (False, True))
    return [
        Figure("calls", len(calls)),
        Figure("attempts over the rate", max(0, over_rate), at_most=0),
        Figure("tokens over the rate", _tokens_over_the_rate(ledger), at_most=0),
        *(Figure(name, len(ledger.offences[name]), at_most=0) for name in OFFENCES),
        Figure("refused for the rate", results["rate"], at_least=10),
        Figure("share of the rate, at its peak", most_within(paced, 2) / (2 * RATE), at_least=0.5),
        Figure("refused for a quota", results["quota"], at_least=10),
        Figure("served by a retry", sum(len(call.arrivals) > 1 for call in served), at_least=5),
        Figure("share of sound calls served", _share_served(sound), at_least=0.25),
        Figure("the same, clear of long faults", _share_served(clear), at_least=0.85),
        Figure("served, of the rarest kind", min(kinds[kind] for kind in every_kind), at_least=1),
    ]


def _tokens_over_the_rate(ledger: Ledger) -> float:
    """Allows two bursts more, as calls in progress have taken only what they were likely to use."""
    spans = [
        (call.began, call.arrivals[-1], chat.prompt_tokens + chat.completion_tokens)
        for call in ledger.of_the_last_process()
        if call.upstream == "local" and call.result == SERVED and (chat := call.model_call)
    ]
    return max(0, *(most_within(spans, span) - TOKEN_RATE * (span + 3) for span in _SPANS))


def _share_served(calls: list[Call]) -> float:
    return sum(call.result == SERVED for call in calls) / max(1, len(calls))


def of_the_mix(ledger: Ledger) -> list[Figure]:
    return [Figure(name, ledger.happened[name], at_least=least) for name, least in WANTED.items()]


def of_the_faults(faults: Faults) -> list[Figure]:
    happened, missed = faults.ledger.happened, sorted({*faults.names} - faults.survived)
    if missed:
        faults.ledger.charge("faults the last process missed", ", ".join(missed))
    return [
        *(Figure(f"times: {name}", happened[name], at_least=1) for name in _EVENTS),
        *(Figure(f"times: {name}", happened[name], at_least=1) for name in faults.names),
        Figure("faults the last process missed", len(missed), at_most=0),
    ]


async def _settle(is_settled: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not await asyncio.to_thread(is_settled) and time.monotonic() < deadline:
        await asyncio.sleep(0.1)


async def of_the_permits(faults: Faults) -> list[Figure]:
    """Asks each upstream for one slot more than it has: a count can read zero with a slot lost."""
    api, guard = faults.api, faults.guard

    def is_full() -> bool:
        waiting = {each["name"]: each["waiting"] for each in guard.status()["upstreams"]}
        return all(
            api.holding[name] + waiting[name] > CONCURRENCY and api.holding[name] >= CONCURRENCY
            for name in OFFERED
        )

    async with asyncio.TaskGroup() as group:
        for name in [*OFFERED] * (CONCURRENCY + 1):
            call = faults.ledger.add(name)
            # The money is spent, and a call that is not to a model needs none.
            call.method, call.model_call = "GET", None
            group.create_task(faults.callers.make(call, HELD))
        await _settle(is_full)
        wrong = sum(abs(api.holding[name] - CONCURRENCY) for name in OFFERED)
        api.release.set()
    return [Figure("permits lost or gained", wrong, at_most=0)]


async def of_the_process(faults: Faults) -> list[Figure]:
    """The API closes nothing to help: each connection that is left is the guard's to close."""
    guard = faults.guard

    def measure() -> list[Figure]:
        # Before the status is asked for, as that takes a connection.
        extra, grown = (
            descriptors(guard) - faults.idle_descriptors,
            heap_mib(guard) - faults.warm_mib,
        )
        status = guard.status()
        busy = sum(each["in_flight"] + each["waiting"] for each in status["upstreams"])
        return [
            Figure("calls still in the guard", busy, at_most=0),
            Figure("millionths still reserved", caps.reserved(status), at_most=0),
            Figure("descriptors over the baseline", extra, at_most=0),
            Figure("MiB at the baseline", faults.warm_mib),
            Figure("MiB over the baseline", grown, at_most=MEMORY_MARGIN),
        ]

    figures: list[Figure] = []

    def is_back() -> bool:
        figures[:] = measure()
        return all(figure.met for figure in figures)

    faults.callers.hang_up()
    await _settle(is_back)
    if not all(figure.met for figure in figures):
        faults.ledger.charge(
            "still open", f"{open_files(guard)[:40]}; the API is {faults.api.urls}"
        )
    return figures
