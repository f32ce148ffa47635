"""The first release's own binary, built from this repository's history."""

import os
import subprocess
from pathlib import Path

from harness.guard import ROOT

COMMIT = "5698163"


def released_binary() -> Path:
    """Builds it the first time, unless `HERDGUARD_RELEASED_BIN` names one."""
    if named := os.environ.get("HERDGUARD_RELEASED_BIN"):
        return Path(named).resolve(strict=True)
    folder = ROOT / "target/released" / COMMIT
    built = folder / "target/release/herdguard"
    if not built.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        source = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=source, cwd=folder, check=True)
        flags = ["--release", "--locked", "--bin", "herdguard", "--target-dir", "target"]
        subprocess.run(["cargo", "build", *flags], cwd=folder, check=True)
    return built
