"""Runs workloads, and prints each of their figures beside its target."""

import argparse
import sys
import traceback
from collections.abc import Callable, Container, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import NoReturn

from harness.guard import binary, forget_proxies


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        too_high = self.at_most is not None and self.value > self.at_most
        return not (too_low or too_high)


Workloads = Mapping[str, Callable[[int], list[Figure]]]


def count(text: str) -> int:
    if not 1 <= int(text) <= 100:
        raise argparse.ArgumentTypeError("must be from 1 to 100")
    return int(text)


def parse_args(
    description: str | None, names: list[str], jobs: int, parents: Sequence[argparse.ArgumentParser]
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, parents=parents)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--runs", type=count, default=3, help="runs of each workload (3)")
    parser.add_argument("--jobs", type=count, default=jobs, help=f"runs at a time ({jobs})")
    parser.add_argument("--seed", type=int, default=1, help="the first run's seed (1)")
    return parser.parse_args()


def row(runs: Sequence[Figure]) -> str:
    figure = runs[0]
    bounds = ((">=", figure.at_least), ("<=", figure.at_most))
    target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
    verdict = "ok" if all(run.met for run in runs) else "MISS"
    values = "".join(f"{round(run.value, 3):>8g}" for run in runs)
    return f"  {figure.name:<34}{values}   {target:<16}{verdict if target else ''}".rstrip()


def run_all(args: argparse.Namespace, workloads: Workloads, run_alone: Container[str]) -> bool:
    binary()
    forget_proxies()
    seeds = range(args.seed, args.seed + args.runs)
    met = True
    for name in args.only:
        print(name, flush=True)
        # Processes, so that one run's mock and traffic never wait for another's interpreter lock.
        with ProcessPoolExecutor(1 if name in run_alone else args.jobs) as pool:
            runs = list(pool.map(workloads[name], seeds))
        for figures in zip(*runs, strict=True):
            print(row(figures), flush=True)
            met &= all(figure.met for figure in figures)
    return met


def main(
    description: str | None,
    workloads: Workloads,
    jobs: int,
    run_alone: Container[str] = (),
    parents: Sequence[argparse.ArgumentParser] = (),
) -> NoReturn:
    """`parents` hold the options that a benchmark has of its own."""
    args = parse_args(description, list(workloads), jobs, parents)
    try:
        sys.exit(0 if run_all(args, workloads, run_alone) else 1)
    except FileNotFoundError as error:
        print(error, file=sys.stderr)
    except Exception:
        # Python's own exit code would pass for a missed target.
        traceback.print_exc()
    sys.exit(2)
