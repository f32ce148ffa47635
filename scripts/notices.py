#!/usr/bin/env python3
"""Writes the notices that must go with a binary of herdguard into a folder.

cargo-about lists the crates in Cargo.lock that the binary links, and the text of each one's
licence. It does not report on code that a crate bundles, so the notice files within each crate
are added. Once cargo-about and the crates have been downloaded, nothing uses the network.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
UPLOT = ROOT / "crates/herdguard-server/web/node_modules/uplot"
CARGO_ABOUT_VERSION = "0.9.3"

NOTICE_FILE = re.compile(
    r"(licen[cs]e|unlicense|copying|copyright|notice|third.party)(?!.*\.(rs|c|h|py|sh)$)", re.I
)
NOT_LINKED = {"benches", "examples", "tests"}
# zstd offers this, the GPL, as an alternative to the BSD licence beside it.
NOT_CHOSEN = {("zstd-sys", "zstd/COPYING")}

HEADING = """\
Third-party notices for herdguard

The herdguard binary is built from the packages below, some of them on only one system. Where a
package offers a choice of licences, the text of each may appear. The notices for Rust's standard
library are in THIRD-PARTY-RUST.html.
"""


class NoticeError(Exception):
    pass


@dataclass(frozen=True)
class Notice:
    subject: str
    text: str


def cargo_about() -> Path:
    folder = ROOT / ".tools" / f"cargo-about-{CARGO_ABOUT_VERSION}"
    program = folder / "bin/cargo-about"
    if not program.is_file():
        # conda-forge and Debian do not package it. It runs once, so optimising would not pay.
        install = ["cargo", "install", "--locked", "--debug", "--features", "cli", "--root"]
        subprocess.run([*install, str(folder), f"cargo-about@{CARGO_ABOUT_VERSION}"], check=True)
    return program


def crate_report() -> Any:
    """cargo-about's report, for the licences and the systems in deny.toml."""
    rules = tomllib.loads((ROOT / "deny.toml").read_text())
    settings = {
        "accepted": rules["licenses"]["allow"],
        "targets": rules["graph"]["targets"],
        "ignore-build-dependencies": True,
        "ignore-dev-dependencies": True,
        # Deeper down it compares every source file with every licence, which takes many minutes.
        "max-depth": 1,
    }
    subprocess.run(["cargo", "fetch", "--locked"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        config, report = Path(folder, "about.toml"), Path(folder, "report.json")
        config.write_text("".join(f"{key} = {json.dumps(it)}\n" for key, it in settings.items()))
        command = [str(cargo_about()), "generate", "--frozen", "--fail", "--format", "json"]
        command += ["--config", str(config), "--output-file", str(report)]
        subprocess.run(command, cwd=ROOT / "crates/herdguard-cli", check=True)
        return json.loads(report.read_bytes())


def read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")


def name_of(package: Any) -> str:
    return f"{package['name']} {package['version']}"


def notices_within(package: Any) -> Iterator[Notice]:
    folder = Path(package["manifest_path"]).parent
    for file in sorted(folder.rglob("*")):
        path = file.relative_to(folder)
        is_left_out = path.parts[0] in NOT_LINKED or (package["name"], str(path)) in NOT_CHOSEN
        if NOTICE_FILE.match(file.name) and file.is_file() and not is_left_out:
            yield Notice(f"{name_of(package)}: {path}", read(file))
    if package["name"] == "libsqlite3-sys":
        # SQLite has no licence file. Its header opens with its dedication to the public domain.
        header = read(folder / "sqlite3/sqlite3.h")
        yield Notice(f"{name_of(package)}: SQLite", header[: header.index("*" * 20)])


def render(report: Any, uplot: Path) -> str:
    # The workspace's own crates have no source.
    crates = [each["package"] for each in report["crates"] if each["package"]["source"]]
    crates.sort(key=name_of)
    chart = json.loads(read(uplot / "package.json"))
    index = [f"{name_of(chart)} ({chart['license']})\n  By {chart['author']}"]
    notices = [Notice(f"{name_of(chart)}: LICENSE", read(uplot / "LICENSE"))]
    for crate in crates:
        # The standard text of a licence names no holder, and a few crates have no other.
        authors = f"\n  By {', '.join(crate['authors'])}" if crate["authors"] else ""
        source = f"\n  {crate['repository']}" if crate["repository"] else ""
        index.append(f"{name_of(crate)} ({crate['license']}){authors}{source}")
        notices += notices_within(crate)
    for licence in report["licenses"]:
        users = [each["crate"] for each in licence["used_by"] if each["crate"]["source"]]
        notices += [Notice(f"{name_of(it)}: {licence['id']}", licence["text"]) for it in users]

    # Many crates have the same text, but for its white space.
    alike: dict[str, list[Notice]] = {}
    for notice in notices:
        alike.setdefault(" ".join(notice.text.split()), []).append(notice)
    sections = [HEADING, "\n".join(index) + "\n"]
    for group in alike.values():
        subjects = "\n".join(sorted({notice.subject for notice in group}))
        sections.append(f"{'=' * 80}\n{subjects}\n{'-' * 80}\n{group[0].text.rstrip()}\n")
    return "\n".join(sections)


def standard_library_notices() -> Path:
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    file = Path(sysroot, "share/doc/rust/COPYRIGHT-library.html")
    if not file.is_file():
        raise NoticeError(f"there is no {file}; use a toolchain from rustup")
    return file


def write(folder: Path) -> None:
    if not UPLOT.is_dir():
        raise NoticeError("uPlot is missing; run `npm ci` in crates/herdguard-server/web")
    standard_library = standard_library_notices()
    text = render(crate_report(), UPLOT)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "THIRD-PARTY-NOTICES.txt").write_text(text, encoding="utf-8")
    shutil.copyfile(standard_library, folder / "THIRD-PARTY-RUST.html")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    try:
        write(parser.parse_args().folder)
    except (NoticeError, OSError, subprocess.CalledProcessError) as error:
        print(f"scripts/notices.py: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
