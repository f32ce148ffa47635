"""Faults that last a while. Each is kept up until it is seen to bite, however busy the machine."""

import contextlib
import copy
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from harness.disks import SizeLimit
from harness.footprint import descriptor_limit, heap_mib
from harness.guard import Guard
from harness.redis_server import RedisServer
from harness.waiting import wait_for
from soaking.api import Api, Certificates
from soaking.callers import SERVED, Callers
from soaking.ledger import Ledger
from soaking.senders import JOBS, NEW_JOB, TENANTS
from soaking.settings import OVER_TLS, UNLIMITED

# The rest of the run is the life of one process, in which a leak can add up.
_KILLING_SHARE = 0.3
# Each kill wastes a lease, and too much waste would hide an overshoot of the quota.
_LONGEST_KILLING = 60
_WARM_UP = 2.0
_RECENT_CALLS = 2000

Fault = Callable[[], None]


@dataclass
class Faults:
    ledger: Ledger
    api: Api
    certificates: Certificates
    callers: Callers
    guard: Guard
    config: dict[str, Any]
    redis: RedisServer | None
    idle_descriptors: int
    # Ends the guards that take over.
    stack: contextlib.ExitStack

    # Those that the last process lived through, and its memory before the first of them.
    survived: set[str] = field(default_factory=set)
    warm_mib: float = 0
    # The guard's status once the last process had read its counts.
    first_status: dict[str, Any] = field(default_factory=dict)
    # When a process was started after each kill.
    starts: list[float] = field(default_factory=list)
    stopping: threading.Event = field(default_factory=threading.Event)
    # A signal must not reach a process that is starting, nor a start find a broken file.
    _process: threading.Lock = field(default_factory=threading.Lock)
    # No call from this number on went to an earlier process.
    _first_call: int = 0

    @property
    def _of_the_machine(self) -> dict[str, Fault]:
        """One at a time: a count is lost by design if Redis and every guard lose it together."""
        if self.redis:
            store = {"Redis killed": self._kill_redis, "Redis frozen": self._freeze_redis}
        else:
            store = {"disk full": self._fill_disk}
        return {**store, "descriptors run out": self._run_out_of_descriptors}

    @property
    def _of_the_rest(self) -> dict[str, Fault]:
        return {
            "reload": self._reload,
            "reload of a broken file": self._reload_broken,
            "certificates go bad": self._show_bad_certificates,
            "outage": self._take_api_down,
        }

    @property
    def names(self) -> list[str]:
        return [*self._of_the_machine, *self._of_the_rest]

    def run(self, seed: int, seconds: float) -> None:
        start = time.monotonic()
        self._rng = random.Random(f"{seed} lengths")
        rngs = [random.Random(f"{seed} {track}") for track in ("machine", "rest")]
        tracks = [self._of_the_machine, self._of_the_rest]

        self.stopping.wait(1)
        self._strike("kill -9", self._kill_guard)
        self.stopping.wait(1)
        self._strike("--replace", self.replace_guard)
        restarts = {"kill -9": self._kill_guard, "--replace": self.replace_guard}
        killing = [tracks[0] | restarts, tracks[1]]
        self._mix(killing, rngs, start + min(_KILLING_SHARE * seconds, _LONGEST_KILLING), wanted=[])
        self._strike("kill -9", self._kill_guard)

        self.first_status = wait_for(self._status_with_counts, "the guard to read its counts")
        self.ledger.last_start = self.starts[-1]
        self.survived.clear()
        self.stopping.wait(_WARM_UP)
        self.warm_mib = heap_mib(self.guard)
        self._mix(tracks, rngs, start + seconds, wanted=self.names)

    def _status_with_counts(self) -> Any:
        status = self.guard.status()
        spends = [spend for each in [status, *status["upstreams"]] for spend in each["spend"]]
        return all(spend["used"] for spend in spends) and status

    def _mix(
        self,
        tracks: Sequence[dict[str, Fault]],
        rngs: Sequence[random.Random],
        end: float,
        wanted: Sequence[str],
    ) -> None:
        """The tracks run side by side. Each goes on past `end` until it has tried the `wanted`."""

        def play(faults: dict[str, Fault], rng: random.Random) -> None:
            order: list[str] = []
            tries = 0
            while not self.stopping.is_set():
                missing = (faults.keys() & wanted) - self.survived
                if time.monotonic() > end and (not missing or tries >= 3 * len(faults)):
                    return
                order = order or rng.sample(sorted(faults), len(faults))
                name, tries = order.pop(), tries + 1
                try:
                    self._strike(name, faults[name])
                except BaseException:
                    self.stopping.set()
                    raise
                self.stopping.wait(rng.uniform(0.5, 1.5))

        with ThreadPoolExecutor() as pool:
            list(pool.map(play, tracks, rngs))

    def _strike(self, name: str, fault: Fault) -> None:
        with contextlib.suppress(_Missed):
            fault()
            self.ledger.note(name)
            self.survived.add(name)

    def _keep_up(self, has_bitten: Callable[[], object]) -> None:
        _wait_or_miss(has_bitten)
        self.stopping.wait(self._rng.uniform(0.3, 1.0))

    def _store_is_healthy(self) -> bool:
        return bool(self.guard.status()["store"]["healthy"])

    def _lose_store(self, lose: Fault, mend: Fault) -> None:
        lose()
        try:
            self._keep_up(lambda: not self._store_is_healthy())
        finally:
            mend()
            wait_for(self._store_is_healthy, "the guard to find its store again")

    def _kill_redis(self) -> None:
        assert self.redis
        _wait_or_miss(self._knows_every_label)
        self._lose_store(self.redis.kill, self.redis.start)

    def _knows_every_label(self) -> bool:
        """A guard can restore only the counts of labels that have called it."""
        calls = self.ledger.calls
        jobs = [job for job in JOBS if job != NEW_JOB or self.ledger.last_start]
        return {*TENANTS, *jobs} <= {
            call.sender.tenant or call.sender.job
            for call in calls[max(self._first_call, len(calls) - _RECENT_CALLS) :]
            if call.upstream in ("vault", "agent") and call.result in (SERVED, "quota", "spend")
        }

    def _freeze_redis(self) -> None:
        assert self.redis
        self._lose_store(self.redis.freeze, self.redis.thaw)

    def _fill_disk(self) -> None:
        disk = SizeLimit()
        self._lose_store(lambda: disk.spoil(self.guard), lambda: disk.mend(self.guard))

    def _run_out_of_descriptors(self) -> None:
        before = len(self.guard.log)
        most = self.idle_descriptors + 4
        with self.ledger.excusing(UNLIMITED), descriptor_limit(self.guard, most):
            self._keep_up(lambda: "Too many open files" in self.guard.log[before:])

    def _kill_guard(self) -> None:
        with self._process, self.ledger.excusing(UNLIMITED):
            self.check_process()
            self.callers.era += 1
            self.guard.kill()
            # A new process starts with a full burst, which this is long enough to have earned.
            time.sleep(0.3)
            self.starts.append(time.monotonic())
            self.guard.start()
            self.guard.listener("admin")
            self.callers.era += 1
            self._first_call = len(self.ledger.calls)

    def replace_guard(self) -> None:
        """Unlike a kill, it excuses no call."""
        with self._process:
            self.check_process()
            old, new = self.guard, self.stack.enter_context(self.guard.twin("--replace"))
            new.listener("admin")
            self.guard = new
        code = old.wait()
        self._first_call = len(self.ledger.calls)
        self._check_log(old)
        if code != 0:
            raise RuntimeError(f"the guard that was replaced ended with {code}:\n{old.log[-4000:]}")

    def _check_log(self, guard: Guard) -> None:
        log = guard.log
        if "panicked" in log:
            self.ledger.charge("panics", log[log.index("panicked") :][:500])

    def check_process(self) -> None:
        self._check_log(self.guard)
        if self.guard.process.poll() is not None:
            raise RuntimeError(f"the guard ended by itself:\n{self.guard.log[-4000:]}")

    def _reload(self) -> None:
        """Changes a policy of every upstream, and adds or removes one."""
        retry, upstreams = self.config["defaults"]["retry"], self.config["upstreams"]
        retry["base"] = "30ms" if retry["base"] == "20ms" else "20ms"
        if not upstreams.pop("spare", None):
            upstreams["spare"] = copy.deepcopy(upstreams["early"])
        with self._process:
            self.guard.write_config(self.config)
            # With no descriptor to spare, it cannot read the file.
            _wait_or_miss(self.guard.reload)

    def _reload_broken(self) -> None:
        with self._process:
            self.guard.write_config({"upstreams": {"plain": {"uri": "?"}}})
            taken = self.guard.reload()
            self.guard.write_config(self.config)
        if taken:
            raise RuntimeError("the guard took a broken file")

    def _show_bad_certificates(self) -> None:
        try:
            with self.ledger.excusing(OVER_TLS):
                for context in self.certificates.bad:
                    self.certificates.shown = context
                    self._wait_for_another("bad certificate")
        finally:
            self.certificates.shown = None

    def _wait_for_another(self, event: str) -> None:
        before = self.ledger.happened[event]
        _wait_or_miss(lambda: self.ledger.happened[event] > before)

    def _take_api_down(self) -> None:
        name, calls, first = self._rng.choice(UNLIMITED), self.ledger.calls, len(self.ledger.calls)
        self.api.down.update([name, "cached", "first"])
        try:
            with self.ledger.excusing([name]):
                self._keep_up(
                    lambda: any((c.upstream, c.result) == (name, "breaker") for c in calls[first:])
                )
        finally:
            self.api.down.clear()


class _Missed(Exception):
    """A fault that showed no effect, and so does not count."""


def _wait_or_miss(probe: Callable[[], object]) -> None:
    try:
        wait_for(probe, "the fault to bite", 10)
    except TimeoutError:
        raise _Missed from None
