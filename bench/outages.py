"""Plays outages, overloads and rate limits side by side, with each figure beside its target.

Exits with 0 if every run meets every target, 1 on a miss, and 2 if a workload could not run.
"""

import argparse
import asyncio
import resource
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

from figures import Figure, count, row
from harness.guard import binary, forget_proxies
from outage import answers, capacity, hidden, nginx, published, recovery

# The longest come first, so that none of them starts late.
WORKLOADS = {
    **capacity.WORKLOADS,
    **recovery.WORKLOADS,
    **hidden.WORKLOADS,
    **published.WORKLOADS,
    **nginx.WORKLOADS,
    **answers.WORKLOADS,
}
USUAL = [name for name in WORKLOADS if name not in recovery.ON_REQUEST]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=list(WORKLOADS),
        default=USUAL,
        metavar="NAME",
        help=f"any of {', '.join(WORKLOADS)} (all but {', '.join(recovery.ON_REQUEST)})",
    )
    parser.add_argument("--runs", type=count, default=1, help="runs of each workload (1)")
    parser.add_argument("--jobs", type=count, default=18, help="runs at a time (18)")
    parser.add_argument("--seed", type=int, default=1, help="the first run's seed (1)")
    return parser.parse_args()


def run(name: str, seed: int) -> list[Figure]:
    return asyncio.run(WORKLOADS[name](seed))


def run_all(args: argparse.Namespace) -> int:
    """The exit code. A workload that cannot run does not stop the others."""
    seeds = range(args.seed, args.seed + args.runs)
    code = 0
    with ProcessPoolExecutor(args.jobs) as pool:
        begun = {name: [pool.submit(run, name, seed) for seed in seeds] for name in args.only}
        for name, futures in begun.items():
            print(name, flush=True)
            try:
                runs = [future.result() for future in futures]
            except Exception:
                traceback.print_exc()
                code = 2
                continue
            for figures in zip(*runs, strict=True):
                print(row(figures), flush=True)
                if not all(figure.met for figure in figures):
                    code = max(code, 1)
    return code


if __name__ == "__main__":
    given = parse_args()
    try:
        binary()
    except FileNotFoundError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    forget_proxies()
    # A thousand calls at once take two thousand descriptors.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.exit(run_all(given))
