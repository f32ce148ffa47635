"""One soak, from starting its parts to the verdict."""

import asyncio
import contextlib
import logging
import random
import tempfile
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from figures import Figure, row
from harness.footprint import descriptors
from harness.guard import Guard, wait_for_fleet
from harness.mock import reserve_port
from harness.redis_server import RedisServer
from harness.waiting import PATIENCE, until
from soaking import caps, judge, sabotage, settings
from soaking.api import Api, Certificates
from soaking.callers import Callers
from soaking.faults import Faults
from soaking.ledger import Ledger

STORES = ("redis", "sqlite")
_CALLS_AFTERWARDS = 750
_MOST_CALLS_AFTERWARDS = 10_000

# A full disk sends no signal, and the log goes through a pipe so that it is spared.
_WRAPPER = ["bash", "-c", 'trap "" XFSZ; exec "$@" > >(exec cat) 2>&1', "bash"]


@dataclass(frozen=True)
class Verdict:
    figures: list[Figure]
    results: dict[str, Counter[str]]
    evidence: list[str]

    @property
    def missed(self) -> set[str]:
        return {figure.name for figure in self.figures if not figure.met}

    def __str__(self) -> str:
        rows = [row([figure]) for figure in self.figures]
        for name, results in self.results.items():
            rows.append(
                f"  {name}: " + ", ".join(f"{n} {what}" for what, n in results.most_common())
            )
        return "\n".join([*rows, *self.evidence])


def soak(store: str, seconds: float, seed: int, sabotages: Collection[str] = ()) -> Verdict:
    """The faults last `seconds`, or until the last process has met each of them."""
    # It warns of each write to a peer that has vanished.
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    return asyncio.run(_soak(store, seconds, seed, sabotages))


async def _soak(store: str, seconds: float, seed: int, sabotages: Collection[str]) -> Verdict:
    ledger, limits, rng = Ledger(), settings.limits_for(seconds), random.Random(seed)
    async with contextlib.AsyncExitStack() as stack:
        faults = await _start(stack, ledger, store, limits, sabotages)
        stack.callback(faults.callers.hang_up)
        striking = asyncio.create_task(asyncio.to_thread(faults.run, seed, seconds))
        if "mislabel" in sabotages:
            stack.callback(asyncio.create_task(sabotage.mislabel(faults, limits)).cancel)
        try:
            await faults.callers.play(rng, striking.done)
        finally:
            faults.stopping.set()
            await asyncio.wait([striking])
            faults.check_process()
        striking.result()
        figures = await _play_on(ledger, faults.callers, rng)

        await caps.spend_the_parts(ledger, faults.callers, limits)
        if "overcharge" in sabotages:
            await asyncio.to_thread(sabotage.overcharge, faults.guard, limits)
        figures += await caps.of_the_charges(faults, limits)
        leaked = sabotage.leak(ledger, faults.callers) if "leak" in sabotages else []
        async with asyncio.timeout(PATIENCE):
            await until(lambda: faults.api.holding.total() == len(leaked))
        figures += await judge.of_the_process(faults)
        faults.api.release.set()
        await asyncio.gather(*leaked)
        faults.api.release.clear()
        figures += await caps.spend_the_whole(faults, limits)
        figures += caps.of_the_limits(ledger, limits)
        figures += await judge.of_the_permits(faults)
        # Last, since a new process would hide what the old one had leaked.
        extra = sabotage.FORGOTTEN if "forget" in sabotages else 0
        figures += await caps.spend_through_a_handover(faults, limits, extra)
        faults.check_process()

    results: dict[str, Counter[str]] = {name: Counter() for name in settings.OFFERED}
    for call in ledger.calls:
        results[call.upstream][call.result] += 1
    return Verdict(
        [*judge.of_the_ledger(ledger), *figures, *judge.of_the_faults(faults)],
        results,
        [f"  {name}: {each}" for name, cases in ledger.offences.items() for each in cases[:3]],
    )


async def _play_on(ledger: Ledger, callers: Callers, rng: random.Random) -> list[Figure]:
    """Counted in calls, so that a starved machine also has traffic clear of the long faults."""
    first = len(ledger.calls)

    def is_over() -> bool:
        made = len(ledger.calls) - first
        has_bitten = all(figure.met for figure in judge.of_the_mix(ledger))
        return made >= (_CALLS_AFTERWARDS if has_bitten else _MOST_CALLS_AFTERWARDS)

    await callers.play(rng, is_over)
    return judge.of_the_mix(ledger)


async def _start(
    stack: contextlib.AsyncExitStack,
    ledger: Ledger,
    store: str,
    limits: settings.Limits,
    sabotages: Collection[str],
) -> Faults:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="herdguard-soak-")))
    certificates = Certificates(folder, ledger)
    api = Api(ledger, certificates)
    await stack.enter_async_context(api.serving())
    redis = stack.enter_context(RedisServer()) if store == "redis" else None
    location = redis.url if redis else "data"
    config = settings.configuration(api.urls, certificates.authority.ca_file, location, limits)
    sabotage.loosen(config, sabotages, certificates)
    sabotage.miscount(config, sabotages, limits)
    sabotage.misdirect(config, sabotages)

    # A fixed port, so that the callers find the next process.
    port = stack.enter_context(reserve_port()).getsockname()[1]
    guard = stack.enter_context(Guard(config, ["--listen", str(port)], wrapper=_WRAPPER))
    wait_for_fleet([guard])
    counts = []
    # The least of a few, since the connection that asked for the status may still be open.
    for _ in range(10):
        await asyncio.sleep(0.03)
        counts.append(descriptors(guard))
    callers = Callers(ledger, await stack.enter_async_context(sabotage.front(port, sabotages)))
    later = stack.enter_context(contextlib.ExitStack())
    return Faults(ledger, api, certificates, callers, guard, config, redis, min(counts), later)
