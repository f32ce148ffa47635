"""A plain-HTTP mock and a caller that take their times from the kernel. Linux only.

A starved Python process reads late and in bunches. Times taken on reading would show bursts that
were never sent, and waits that were its own.
"""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Callable
from typing import Self

from harness.client import Connection
from harness.messages import encode_head
from harness.mock import reserve_port
from harness.waiting import PATIENCE

_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("ll")
_WALL_AHEAD = time.time() - time.monotonic()


def _receive(connection: socket.socket) -> tuple[bytes, float]:
    """Some bytes, and when they reached the socket, on the monotonic clock."""
    data, notes, _, _ = connection.recvmsg(1 << 16, socket.CMSG_SPACE(_TIMESPEC.size))
    if not data:
        raise ConnectionError("the peer closed the connection")
    if not notes:
        raise RuntimeError("this kernel gives no receive timestamps for TCP")
    seconds, nanoseconds = _TIMESPEC.unpack(notes[0][2])
    return data, seconds + nanoseconds / 1e9 - _WALL_AHEAD


def timed_get(url: str, target: str) -> tuple[int, float]:
    """The status, and the seconds from sending the request until its answer arrived."""
    with Connection(url) as connection:
        connection.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        sent = time.monotonic()
        connection.request(target)
        head, at = _receive(connection.socket)
        return int(head.split(b" ")[1]), at - sent


class StampingApi:
    """Answers GETs after `latency`, with the status that `status_at` gives for their arrival."""

    def __init__(self, latency: float = 0) -> None:
        self.arrivals: list[float] = []
        self.status_at: Callable[[float], int] = lambda _: 200
        self._latency = latency
        self._errors: list[Exception] = []
        self._listener = reserve_port()
        # Accepted sockets inherit it.
        self._listener.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._thread = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self) -> Self:
        self._listener.listen(1024)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join(PATIENCE)
        self._listener.close()
        if self._errors:
            raise self._errors[0]

    def between(self, start: float, end: float) -> list[float]:
        return [at for at in self.arrivals if start <= at < end]

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._converse, args=[connection], daemon=True).start()

    def _converse(self, connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                while True:
                    head, at = _receive(connection)
                    while not head.endswith(b"\r\n\r\n"):
                        head += _receive(connection)[0]
                    self.arrivals.append(at)
                    time.sleep(max(0, at + self._latency - time.monotonic()))
                    line = f"HTTP/1.1 {self.status_at(at)} Status"
                    connection.sendall(encode_head(line, [("Content-Length", "0")]))
        except Exception as error:
            self._errors.append(error)
