"""Soaks the guard in faults on loopback, and judges it by the ledger of the mock API.

Exits with 0 if every check holds, 1 if one does not, and 2 if it could not run.
"""

import argparse
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

from harness.guard import binary, forget_proxies
from soaking.run import STORES, soak
from soaking.sabotage import SABOTAGES


def minutes(text: str) -> float:
    if not 0.1 <= float(text) <= 120:
        raise argparse.ArgumentTypeError("must be from 0.1 to 120")
    return float(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=minutes, default=0.5, help="how long faults last (0.5)")
    parser.add_argument("--seed", type=int, default=1, help="for the calls and the faults (1)")
    parser.add_argument(
        "--store", nargs="+", choices=STORES, default=STORES, help="a soak on each (both)"
    )
    parser.add_argument(
        "--sabotage", nargs="+", choices=SABOTAGES, default=[], help="break a guard on purpose"
    )
    args = parser.parse_args()
    binary()
    forget_proxies()
    with ProcessPoolExecutor(len(STORES)) as pool:
        runs = {
            store: pool.submit(soak, store, 60 * args.minutes, args.seed, args.sabotage)
            for store in dict.fromkeys(args.store)
        }
        for store, run in runs.items():
            print(f"{store}, seed {args.seed}\n{run.result()}", flush=True)
    return 1 if any(run.result().missed for run in runs.values()) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FileNotFoundError as error:
        print(error, file=sys.stderr)
    except Exception:
        # Python's own exit code would pass for a failed check.
        traceback.print_exc()
    sys.exit(2)
