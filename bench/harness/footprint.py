"""What a running process holds, as /proc tells it. Linux only."""

import contextlib
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

from harness.guard import Guard


def descriptors(guard: Guard) -> int:
    return len(os.listdir(f"/proc/{guard.process.pid}/fd"))


def open_files(guard: Guard) -> list[str]:
    """What each descriptor is, with the ends and the state of a TCP socket, to explain a leak."""
    folder = Path(f"/proc/{guard.process.pid}")
    rows = (line.split() for line in (folder / "net/tcp").read_text().splitlines()[1:])
    sockets = {
        f"socket:[{row[9]}]": f"{int(row[1][-4:], 16)}>{int(row[2][-4:], 16)} state {row[3]}"
        for row in rows
    }
    names = []
    for link in (folder / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            name = os.readlink(link)
            names.append(sockets.get(name, name))
    return sorted(names)


def heap_mib(guard: Guard) -> float:
    """Resident memory less the binary's own pages, which come and go with the page cache."""
    return _mib(guard, "RssAnon")


def peak_mib(guard: Guard) -> float:
    """The most resident memory that it has ever had."""
    return _mib(guard, "VmHWM")


def _mib(guard: Guard, field: str) -> float:
    status = Path(f"/proc/{guard.process.pid}/status").read_text()
    found = re.search(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)
    if not found:
        raise RuntimeError(f"the guard has ended:\n{guard.log[-4000:]}")
    return int(found[1]) / 1024


@contextlib.contextmanager
def descriptor_limit(guard: Guard, most: int) -> Iterator[None]:
    pid = guard.process.pid
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (most, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, before)
