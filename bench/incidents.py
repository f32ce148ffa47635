"""Plays the incidents against the release binary, and prints each figure beside its target.

Exits with 0 if every run meets every target, 1 on a miss, and 2 if it could not run.
"""

import argparse
import sys
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

from harness.guard import binary, forget_proxies
from workloads import RUN_ALONE, WORKLOADS, Figure


def count(text: str) -> int:
    if not 1 <= int(text) <= 100:
        raise argparse.ArgumentTypeError("must be from 1 to 100")
    return int(text)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--runs", type=count, default=3, help="runs of each workload (3)")
    parser.add_argument("--jobs", type=count, default=3, help="runs at a time (3)")
    parser.add_argument("--seed", type=int, default=1, help="the first run's seed (1)")
    return parser.parse_args()


def row(runs: Sequence[Figure]) -> str:
    figure = runs[0]
    bounds = ((">=", figure.at_least), ("<=", figure.at_most))
    target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
    verdict = "ok" if all(run.met for run in runs) else "MISS"
    values = "".join(f"{round(run.value, 3):>8g}" for run in runs)
    return f"  {figure.name:<24}{values}   {target:<9}{verdict if target else ''}".rstrip()


def main() -> int:
    args = parse_args()
    try:
        binary()
    except FileNotFoundError as error:
        print(error, file=sys.stderr)
        return 2
    forget_proxies()
    seeds = range(args.seed, args.seed + args.runs)
    met = True
    for name in args.only:
        print(name, flush=True)
        # Processes, so that one run's mock and traffic never wait for another's interpreter lock.
        with ProcessPoolExecutor(1 if name in RUN_ALONE else args.jobs) as pool:
            runs = list(pool.map(WORKLOADS[name], seeds))
        for figures in zip(*runs, strict=True):
            print(row(figures), flush=True)
            met &= all(figure.met for figure in figures)
    return 0 if met else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception:
        # Python's own exit code would pass for a missed target.
        traceback.print_exc()
        sys.exit(2)
