"""Drives a real browser."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from playwright.sync_api import Browser, sync_playwright


def find_chromium() -> str:
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        raise FileNotFoundError("Chromium is missing; run scripts/setup or set CHROMIUM")
    return path


@contextlib.contextmanager
def chromium(address: str = "127.0.0.1") -> Iterator[Browser]:
    """The system's Chromium, which can resolve no name but loopback's and this `address`."""
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--no-proxy-server",
        f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE {address}",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=flags)
