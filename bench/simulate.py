"""Times `herdguard simulate` on a large fleet, and varies the assumptions of `retry-storm`.

Exits with 0 if every run meets every target, 1 on a miss, and 2 if it could not run.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from figures import Figure, main
from harness.guard import binary

POLICIES = [
    "none",
    "fixed",
    "exponential",
    "full-jitter",
    "equal-jitter",
    "decorrelated-jitter",
    "jitter-budget",
    "guard",
]

# The storm in the same proportions, so that five of the policies make over 20 million calls.
LARGE = {
    "duration: 5m": "duration: 10m",
    "instances: 12": "instances: 1000",
    "rate: 45/s": "rate: 10000/s",
    "capacity: 100/s": "capacity: 22000/s",
    "queue: 1000": "queue: 220000",
    "calls: 500": "calls: 110000",
}

# Each assumption as the scenario has it, and what is tried in its place.
VARIED = {
    "capacity: 100/s": [f"capacity: {rate}/s" for rate in (60, 80, 100, 130, 160, 200)],
    "queue: 1000": [f"queue: {calls}" for calls in (200, 500, 5000)],
    "speed: 25%": [f"speed: {share}%" for share in (10, 50, 100)],
    "calls: 500": [f"calls: {calls}" for calls in (100, 2000)],
    "fault: hang": [f"fault: {fault}" for fault in ("refuse", "reset", "503")],
    "instances: 12": [f"instances: {count}" for count in (1, 50)],
}
SEEDS_A_RUN = 10


def play(changes: Mapping[str, str], policy: str, seed: int) -> tuple[Any, float, float]:
    """The result of the storm with `changes`, its CPU seconds, and its peak MiB."""
    command = [str(binary()), "simulate"]
    text = subprocess.check_output([*command, "retry-storm", "--print"], text=True)
    for old, new in changes.items():
        if old not in text:
            raise ValueError(f"retry-storm no longer has `{old}`")
        text = text.replace(old, new)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "scenario.yaml")
        file.write_text(text)
        command += [str(file), "--json", "--policy", policy, "--seed", str(seed)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            report = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} ended with status {status}")
    return json.loads(report)["results"][0], usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def large(policy: str, seed: int) -> list[Figure]:
    result, seconds, mebibytes = play(LARGE, policy, seed)
    return [
        Figure("million calls", round(result["calls"] / 1e6, 1)),
        Figure("CPU seconds", round(seconds, 1), at_most=15),
        Figure("peak MiB", round(mebibytes), at_most=500),
    ]


def recoveries(changes: Mapping[str, str], policy: str, run: int) -> list[float]:
    seeds = range((run - 1) * SEEDS_A_RUN + 1, run * SEEDS_A_RUN + 1)
    times = [play(changes, policy, seed)[0]["recovery_ms"] for seed in seeds]
    return [float("inf") if millis is None else millis / 1000 for millis in times]


def varied(run: int) -> list[Figure]:
    """Only the scenario as it stands has targets. The rest show where its result ends."""
    figures = []
    for old, new in [(old, new) for old, others in VARIED.items() for new in others]:
        collapses = recoveries({old: new}, "fixed", run).count(float("inf"))
        figures.append(
            Figure(f"{new}, fixed collapses", collapses, SEEDS_A_RUN * (old == new) or None)
        )
        for policy in ("none", "guard"):
            slowest = max(recoveries({old: new}, policy, run))
            target = 15 if (old, policy) == (new, "guard") else None
            figures.append(Figure(f"{new}, {policy} worst s", slowest, at_most=target))
    return figures


WORKLOADS: dict[str, Callable[[int], list[Figure]]] = {
    **{f"large-{policy}": partial(large, policy) for policy in POLICIES},
    "assumptions": varied,
}

if __name__ == "__main__":
    main(__doc__, WORKLOADS, jobs=1)
