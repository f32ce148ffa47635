"""A scriptable API on loopback that keeps a ledger of what arrived and when."""

import asyncio
import contextlib
import itertools
import socket
import ssl
import struct
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from http.client import responses
from typing import Any, Self

from harness.messages import LAST_CHUNK, Fields, Headers, chunk, encode_head, parse_head, read_body
from harness.waiting import PATIENCE, until, wait_for

_PEER_LEFT = (OSError, asyncio.IncompleteReadError)


@dataclass
class Arrival:
    """A line of the ledger. It is written when the head arrives, and `body` grows afterwards."""

    at: float
    connection: int
    method: str
    target: str
    headers: Headers
    head: bytes = field(repr=False)
    body: bytearray = field(default_factory=bytearray, repr=False)
    client_names: list[str] = field(default_factory=list)
    abandoned: bool = False

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


class Exchange:
    """One request, and the means to answer it well or badly."""

    def __init__(
        self, request: Arrival, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.request = request
        self.reader = reader
        self.writer = writer
        self._pieces = read_body(reader, request.headers)

    async def read_piece(self) -> bytes:
        """The next piece of the request's body; empty at its end."""
        piece = await anext(self._pieces, b"")
        self.request.body += piece
        return piece

    async def read_all(self) -> bytes:
        while await self.read_piece():
            pass
        return bytes(self.request.body)

    async def write(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()

    async def respond(self, status: int = 200, body: bytes = b"", headers: Fields = ()) -> None:
        await self.read_all()
        fields = Headers.of(headers).pairs
        if status not in (204, 304):
            fields.append(("Content-Length", str(len(body))))
        sent = b"" if self.request.method == "HEAD" else body
        await self.write(encode_head(_status_line(status), fields) + sent)

    async def start_stream(self, status: int = 200, headers: Fields = ()) -> None:
        fields = [*Headers.of(headers).pairs, ("Transfer-Encoding", "chunked")]
        await self.write(encode_head(_status_line(status), fields))

    async def send_piece(self, data: bytes) -> None:
        await self.write(chunk(data))

    async def end_stream(self) -> None:
        await self.read_all()
        await self.write(LAST_CHUNK)

    async def reset(self) -> None:
        """Takes the whole request, then breaks the connection with a TCP reset."""
        await self.read_all()
        if self.writer.is_closing():
            return
        no_linger = struct.pack("ii", 1, 0)
        raw = self.writer.get_extra_info("socket")
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        self.writer.transport.abort()

    async def hang(self) -> None:
        """Says nothing more until the peer gives up."""
        with contextlib.suppress(*_PEER_LEFT):
            await self.read_all()
            await self.reader.read()
        self.request.abandoned = True
        self.writer.transport.abort()


Handler = Callable[[Exchange], Awaitable[None]]


def reserve_port(port: int = 0) -> socket.socket:
    """A loopback port that refuses connections until a mock listens on it."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", port))
    return reserved


class MockApi:
    """Serves on a thread of its own, so that blocking clients can call it.

    `handler` may be replaced at any time. An error in it is raised again on leaving the `with`.
    """

    def __init__(
        self, handler: Handler, tls: ssl.SSLContext | None, reserved: socket.socket | None = None
    ) -> None:
        self.handler = handler
        self.ledger: list[Arrival] = []
        self._tls = tls
        self._socket = reserved or reserve_port()
        self.port: int = self._socket.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._numbers = itertools.count(1)
        self._errors: list[Exception] = []
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        if not self._ready.wait(PATIENCE):
            raise TimeoutError("the mock did not start")
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(PATIENCE)
        if self._errors:
            raise self._errors[0]

    @contextlib.asynccontextmanager
    async def on_this_loop(self) -> AsyncIterator[Self]:
        """For callers that use asyncio too. Busy threads starve each other's TLS handshakes."""
        serving = asyncio.create_task(self._serve())
        await until(lambda: self._ready.is_set() or serving.done())
        try:
            yield self
        finally:
            self._stopping.set()
            await serving
        if self._errors:
            raise self._errors[0]

    def stop_listening(self) -> None:
        """Frees the port, and goes on serving the connections that are open."""

        async def close() -> None:
            self._server.close()

        self._run(close())

    def wait_for_calls(self, count: int) -> list[Arrival]:
        wait_for(lambda: len(self.ledger) >= count, f"{count} calls to reach the API")
        return self.ledger

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result(PATIENCE)

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._stopping = asyncio.Event()
        self._server = await asyncio.start_server(
            self._converse, sock=self._socket, ssl=self._tls, backlog=1024, limit=1 << 20
        )
        self._ready.set()
        await self._stopping.wait()
        self._server.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = next(self._numbers)
        certificate = writer.get_extra_info("peercert") or {}
        names = [name for _, name in certificate.get("subjectAltName", ())]
        # Without this, a small write can sit behind a delayed acknowledgement for 40 ms.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                line, headers = parse_head(head)
                method, target, _ = line.split(" ")
                request = Arrival(
                    time.monotonic(), connection, method, target, headers, head, client_names=names
                )
                self.ledger.append(request)
                await self.handler(Exchange(request, reader, writer))
        except (*_PEER_LEFT, asyncio.CancelledError):
            writer.transport.abort()
        except Exception as error:
            self._errors.append(error)
            writer.transport.abort()


def _status_line(status: int) -> str:
    return f"HTTP/1.1 {status} {responses.get(status, 'Unknown')}"
