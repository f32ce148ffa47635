"""Means to press a guard: crowds of connections, endless bytes, and an HTTP/2 caller."""

import asyncio
import contextlib
import resource
import socket
import threading

from harness.client import Connection
from harness.http2 import Peer
from harness.messages import encode_head
from harness.waiting import PATIENCE, wait_for
from support import upstream_of

MIB = 1 << 20
# Far more than the sockets on the way can hold, so only a peer that reads on can take it.
ENDLESS = 256 * MIB
# Nothing that a test leaves waiting gives up by itself.
PATIENT = {"wait": "100s", "timeout": {"connect": "100s", "attempt": "100s", "total": "100s"}}


def crowd(stack, url, count):
    """Connections that stay open until the test ends."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return [stack.enter_context(Connection(url)) for _ in range(count)]


def ask_each(connections, prefix):
    for number, connection in enumerate(connections):
        connection.request(f"{prefix}/{number}")


def upload_each(stack, connections, prefix, size):
    """Each sends on a thread of its own, as the guard may stop reading at any point."""
    body = bytes(size)

    def send(number, connection):
        fields = [("Host", "127.0.0.1"), ("Content-Length", str(size))]
        with contextlib.suppress(OSError):
            connection.socket.settimeout(None)
            connection.send(encode_head(f"PUT {prefix}/{number} HTTP/1.1", fields))
            connection.send(body)

    def interrupt(connection):
        with contextlib.suppress(OSError):
            connection.socket.shutdown(socket.SHUT_RDWR)

    for number, connection in enumerate(connections):
        stack.callback(interrupt, connection)
        threading.Thread(target=send, args=[number, connection], daemon=True).start()


def pour(connection, piece):
    """Sends it again and again. Gives how many bytes went before the guard closed or stalled."""
    sent = 0
    with contextlib.suppress(OSError):
        while sent < ENDLESS:
            connection.send(piece)
            sent += len(piece)
    return sent


@contextlib.asynccontextmanager
async def http2_caller(guard):
    peer = Peer(*await asyncio.open_connection(*guard.url.removeprefix("http://").split(":")))
    reader = asyncio.create_task(peer.run())
    try:
        async with asyncio.timeout(2 * PATIENCE):
            yield peer
    finally:
        reader.cancel()


def wait_for_load(guard, in_flight, waiting, name="api"):
    def load():
        upstream = upstream_of(guard, name)
        return upstream["in_flight"], upstream["waiting"]

    try:
        wait_for(lambda: load() == (in_flight, waiting), "the load", 30)
    except TimeoutError:
        raise AssertionError(
            f"(in flight, waiting) is {load()}, not {in_flight, waiting}"
        ) from None
