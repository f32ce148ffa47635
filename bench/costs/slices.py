"""Runs several loads by turns, so that each meets the same moods of a shared machine."""

import random
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from costs.servers import CONFIGS, Proxy, on_core, tool
from harness.waiting import PATIENCE, wait_for

SLICE = 0.05
CONNECTIONS = 64
WARM_UP = 1.0

# A load that its driver has lost ends by itself.
_LONGEST = "3600s"


@dataclass(frozen=True)
class Load:
    """`traffic` is for load.lua. With `refused`, the proxy must turn the requests down."""

    proxy: Proxy
    traffic: Sequence[str] = ("get",)
    refused: bool = False
    connections: int = CONNECTIONS


class Wrk:
    def __init__(self, load: Load) -> None:
        self._load = load
        flags = ["-t1", f"-c{load.connections}", "-d", _LONGEST, "--timeout", "60s"]
        url = f"{load.proxy.url}/api/v1/track/1"
        command = [tool("wrk"), *flags, "-s", str(CONFIGS / "load.lua"), url, "--", *load.traffic]
        self._cpu_before = load.proxy.cpu_seconds()
        self._process = subprocess.Popen(
            [*on_core("load"), *command], stdout=subprocess.PIPE, text=True
        )

    def run_for(self, seconds: float) -> None:
        self._process.send_signal(signal.SIGCONT)
        time.sleep(seconds)
        self._process.send_signal(signal.SIGSTOP)

    def finish(self) -> tuple[int, float]:
        """The requests answered, and the proxy's CPU seconds."""
        self._process.send_signal(signal.SIGCONT)

        def has_ended() -> bool:
            # Only the main thread acts on it, and it may land on another.
            self._process.send_signal(signal.SIGINT)
            return self._process.poll() is not None

        wait_for(has_ended, "wrk to end")
        output, _ = self._process.communicate(timeout=PATIENCE)
        cpu = self._load.proxy.cpu_seconds() - self._cpu_before
        result = re.search(r"^result (\d+) (\d+) (\d+)$", output, re.MULTILINE)
        requests, not_2xx, lost = map(int, result.groups()) if result else (0, 0, 0)
        # A limit lets a few through before it refuses.
        as_meant = not_2xx > 0.999 * requests if self._load.refused else not_2xx == 0
        if not requests or lost or not as_meant:
            raise RuntimeError(f"{self._load.proxy.url} did not answer as it should:\n{output}")
        return requests, cpu

    def kill(self) -> None:
        self._process.kill()
        self._process.wait(PATIENCE)


def run_alone(load: Load, seconds: float) -> tuple[int, float]:
    wrk = Wrk(load)
    try:
        wrk.run_for(seconds)
        return wrk.finish()
    finally:
        wrk.kill()


def compare(loads: Mapping[str, Load], seconds: float, seed: int) -> dict[str, float]:
    """Microseconds of CPU a request, after `seconds` of slices for each load."""
    for load in loads.values():
        run_alone(load, WARM_UP)
    running: dict[str, Wrk] = {}
    try:
        for name, load in loads.items():
            running[name] = Wrk(load)
            running[name].run_for(4 * SLICE)
        order, shuffler = list(running.values()), random.Random(seed)
        for _ in range(round(seconds / SLICE)):
            shuffler.shuffle(order)
            for wrk in order:
                wrk.run_for(SLICE)
        results = {name: wrk.finish() for name, wrk in running.items()}
    finally:
        for wrk in running.values():
            wrk.kill()
    return {name: cpu / requests * 1e6 for name, (requests, cpu) in results.items()}
