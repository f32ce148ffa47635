"""What the tests of restarts share."""

import contextlib
import json
import re
import socket
import threading
from pathlib import Path

from harness.client import Connection
from harness.handlers import by_path, is_whole_stream, stream_until
from harness.waiting import PATIENCE

NOBODY = 65534


def as_user(uid):
    """A wrapper. The guard keeps its access to the tests' files, and the kernel reports `uid`."""
    capabilities = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *capabilities]


def edit(guard, **top):
    guard.write_config(json.loads((guard.folder / "herdguard.yaml").read_text()) | top)


def socket_name(guard):
    """Where this guard, and no other, waits for a successor."""
    guard.listener("admin")
    links = []
    for entry in Path(f"/proc/{guard.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(str(entry.readlink()))
    listed = re.findall(r" (\d+) @(herdguard/\S+)", Path("/proc/net/unix").read_text("latin-1"))
    [name] = {name for inode, name in listed if f"socket:[{inode}]" in links}
    return f"\0{name}"


@contextlib.contextmanager
def half_a_handover(guard):
    """Takes the guard's offer as a successor does, and goes no further."""
    with socket.socket(socket.AF_UNIX) as channel:
        channel.settimeout(PATIENCE)
        channel.connect(socket_name(guard))
        channel.sendall(b'{"ask": {"replace": true}}\n')
        with channel.makefile("rb") as lines:
            assert "offer" in json.loads(lines.readline())
        yield


class OpenStream:
    """A response that has begun, and lasts until `finish`."""

    def __init__(self, stack, api, url):
        self._gate = threading.Event()
        api.handler = by_path({"/stream": stream_until(self._gate)}, otherwise=api.handler)
        self.connection = stack.enter_context(Connection(url))
        self.connection.request("/api/stream")
        self._response = stack.enter_context(self.connection.stream())
        assert self._response.status == 200

    def finish(self, *, hang_up=True):
        self._gate.set()
        assert is_whole_stream(self._response.read())
        if hang_up:
            self.connection.socket.close()
