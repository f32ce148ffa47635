"""Folders that stop taking writes and then mend, for root and for any other user. Linux only.

A guard must be started through the disk's `wrapper`. `spoil` takes it if it is already running.
"""

import contextlib
import errno
import os
import resource
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from harness.guard import Guard

_NAMESPACE = ["unshare", "--user", "--map-root-user", "--mount"]


class Disk(Protocol):
    wrapper: list[str]

    def spoil(self, guard: Guard | None) -> None: ...

    def mend(self, guard: Guard) -> None: ...


class Tmpfs:
    """A small file system in the mount namespace of the process `holder`."""

    def __init__(self, folder: Path, holder: int) -> None:
        self.wrapper = ["nsenter", f"--target={holder}", "--user", "--mount"]
        self.wrapper += ["--preserve-credentials", "--wd=."]
        self._ballast = Path(f"/proc/{holder}/root{folder}/ballast")

    def spoil(self, guard: Guard | None) -> None:
        try:
            self._ballast.write_bytes(bytes(2 << 20))
        except OSError as error:
            if error.errno == errno.ENOSPC:
                return
            raise
        raise RuntimeError("the disk did not fill")

    def mend(self, guard: Guard) -> None:
        self._ballast.unlink()


class SizeLimit:
    """Writes past a file's first page fail, even on open files. A short log still fits."""

    _PAGE = 4096

    def __init__(self) -> None:
        # A disk that fails sends no signal.
        self.wrapper = ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh"]

    def spoil(self, guard: Guard | None) -> None:
        if guard:
            self._limit(guard, self._PAGE)
        else:
            self.wrapper += ["prlimit", f"--fsize={self._PAGE}:"]

    def mend(self, guard: Guard) -> None:
        self._limit(guard, resource.getrlimit(resource.RLIMIT_FSIZE)[0])

    def _limit(self, guard: Guard, size: int) -> None:
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.prlimit(guard.process.pid, resource.RLIMIT_FSIZE, (size, hard))


class ReadOnly:
    """No permission to write. Root gives up the capability that would let it write anyway."""

    def __init__(self, folder: Path) -> None:
        drop = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
        self.wrapper = drop if os.geteuid() == 0 else []
        self._folder = folder

    def spoil(self, guard: Guard | None) -> None:
        # Permissions do not touch a file that is open, so each is swapped for a read-only copy.
        if guard:
            guard.signal(signal.SIGSTOP)
            os.waitpid(guard.process.pid, os.WUNTRACED)
        for file in list(self._folder.iterdir()):
            copy = Path(shutil.copy(file, self._folder / "copy"))
            copy.chmod(0o444)
            copy.replace(file)
        self._folder.chmod(0o555)
        if guard:
            guard.signal(signal.SIGCONT)

    def mend(self, guard: Guard) -> None:
        for path in [*self._folder.iterdir(), self._folder]:
            path.chmod(0o755)


@contextlib.contextmanager
def fillable(folder: Path) -> Iterator[Disk]:
    """A disk that really fills, or a size limit where the system allows no user namespaces."""
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted && exec cat'
    command = [*_NAMESPACE, "sh", "-c", script, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        mounted = holder.stdout and holder.stdout.readline()
        yield Tmpfs(folder, holder.pid) if mounted else SizeLimit()
