"""Times `herdguard audit` on the given folders, or else on copies of its own test cases.

Every test case is parsed and is dense with retries, so that is the slow extreme. Exits with 0 if
the target is met, 1 on a miss, and 2 if it could not run.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "crates/herdguard-audit/tests/cases"
COPIES = 300
RUNS = 3
TARGET_LINES_PER_SECOND = 100_000


def child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(binary: str, paths: list[str]) -> int:
    wall: list[float] = []
    cpu: list[float] = []
    for _ in range(RUNS):
        began, used = time.perf_counter(), child_cpu_seconds()
        ran = subprocess.run([binary, "audit", "--json", *paths], capture_output=True, check=False)
        wall.append(time.perf_counter() - began)
        cpu.append(child_cpu_seconds() - used)
        if ran.returncode not in (0, 1):
            print(ran.stderr.decode(errors="replace"), file=sys.stderr)
            return 2
    report = json.loads(ran.stdout)
    lines = report["lines"]
    print(f"{lines:,} lines in {report['files']:,} files, median of {RUNS} runs")
    for name, seconds in (("elapsed", statistics.median(wall)), ("CPU", statistics.median(cpu))):
        print(f"{name}: {seconds:.2f} s, {lines / seconds:,.0f} lines a second")
    print(f"target: {TARGET_LINES_PER_SECOND:,} lines a second of CPU time")
    return 0 if lines / statistics.median(cpu) >= TARGET_LINES_PER_SECOND else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", metavar="PATH")
    paths = parser.parse_args().paths
    binary = os.environ.get("HERDGUARD_BIN", str(ROOT / "target/release/herdguard"))
    if shutil.which(binary) is None:
        print(f"{binary} is missing: run `cargo build --release`", file=sys.stderr)
        return 2
    if paths:
        return measure(binary, paths)
    with tempfile.TemporaryDirectory() as folder:
        for copy in range(COPIES):
            shutil.copytree(CASES, Path(folder, str(copy)))
        return measure(binary, [folder])


if __name__ == "__main__":
    sys.exit(main())
