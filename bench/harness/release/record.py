"""Makes the fixtures in tests/e2e/released by running the released binary, in about 3 minutes.

    git worktree add ../released 5698163
    cargo build --release --manifest-path ../released/Cargo.toml
    PYTHONPATH=bench .venv/bin/python -m harness.release.record ../released/target/release/herdguard

Run it to pin more of that release, and only ever with that binary: fixtures from a later one would
make the tests agree with whatever it has broken. The files in `inputs` are not recorded.
"""

import argparse
import os
from pathlib import Path

from harness.guard import forget_proxies
from harness.release import stores, surface

PARTS = {
    "sqlite": stores.record_sqlite,
    "redis": stores.record_redis,
    "spool": stores.record_spool,
    "ca": stores.record_ca,
    "surface": surface.record,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary", type=Path, help="herdguard, built from commit 5698163")
    parser.add_argument("--only", action="append", choices=PARTS, help="may be repeated")
    args = parser.parse_args()
    os.environ["HERDGUARD_BIN"] = str(args.binary)
    forget_proxies()
    for name in args.only or PARTS:
        PARTS[name]()
        print(f"recorded {name}")


if __name__ == "__main__":
    main()
