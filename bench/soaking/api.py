"""The API: it writes each arrival down, checks its body, and does what the call's plan says."""

import asyncio
import contextlib
import random
import ssl
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

from harness.certs import Authority
from harness.http2 import Peer, Stream
from harness.messages import encode_head
from harness.mock import Exchange, MockApi
from harness.waiting import until
from soaking.ledger import CUTTING_ACTS, Call, Ledger
from soaking.lines import Http1Responder, Http2Responder, Responder
from soaking.settings import HELD, TIMEOUT

_PIECE = 20_000
_GARBAGE = (
    b"\x00\xff not HTTP\r\n\r\n",
    b"HTTP/1.1 2000 OK\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nContent-Le",
    b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
    b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: other\r\n\r\n",
)
# Belongs to no call, so whoever is given it has another's response.
_SURPLUS = encode_head("HTTP/1.1 200 OK", [("Soak-Call", "surplus"), ("Content-Length", "0")])


class Certificates:
    """A server's context that shows `shown`, if that is set, in place of the good certificate."""

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        (folder / "stranger").mkdir()
        self.authority, self.stranger = Authority(folder), Authority(folder / "stranger")
        self.context = self.authority.server()
        self.bad = [
            self.stranger.server(),
            self.authority.server(expired=True),
            self.authority.server("other.example"),
        ]
        self.shown: ssl.SSLContext | None = None
        self._ledger = ledger
        # A resumed session shows no certificate.
        self.context.num_tickets = 0
        self.context.sni_callback = self._choose

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        if shown := self.shown:
            connection.context = shown
            self._ledger.note("bad certificate")


class Api:
    def __init__(self, ledger: Ledger, certificates: Certificates) -> None:
        self.urls: dict[str, str] = {}
        # Upstreams whose every attempt is reset.
        self.down: set[str] = set()
        self.holding: Counter[str] = Counter()
        self.release = threading.Event()
        self._ledger, self._certificates = ledger, certificates
        self._mocks: list[MockApi] = []

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        tasks: set[asyncio.Task[None]] = set()

        def on_request(stream: Stream) -> None:
            tasks.add(task := asyncio.create_task(self._on_http2(stream)))
            task.add_done_callback(tasks.discard)

        async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with contextlib.suppress(ConnectionError, asyncio.CancelledError):
                await Peer(reader, writer, on_request).run()

        async with contextlib.AsyncExitStack() as stack:
            for name, tls in (("plain", None), ("secure", self._certificates.context)):
                mock = await stack.enter_async_context(MockApi(self._on_http1, tls).on_this_loop())
                self._mocks.append(mock)
                self.urls[name] = mock.url
            server = await asyncio.start_server(converse, "127.0.0.1", 0)
            stack.callback(server.close)
            self.urls["http2"] = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            yield

    async def _on_http1(self, exchange: Exchange) -> None:
        # The mocks' own lists would keep every body for the whole run.
        for mock in self._mocks:
            mock.ledger.clear()
        tls = exchange.writer.get_extra_info("ssl_object")
        if tls and tls.context in self._certificates.bad:
            self._ledger.charge("sent past a bad certificate", exchange.request.target)
        request = exchange.request
        await self._handle(request.method, request.path, Http1Responder(exchange))

    async def _on_http2(self, stream: Stream) -> None:
        with contextlib.suppress(ConnectionError), contextlib.closing(stream):
            head = await stream.head()
            await self._handle(head[":method"], head[":path"], Http2Responder(stream))

    async def _handle(self, method: str, path: str, line: Responder) -> None:
        folder, _, number = path.rpartition("/")
        call = self._ledger.calls[int(number)]
        if method != call.method:
            self._ledger.charge("spliced requests", f"{method} for {call}")
        if folder == HELD:
            await self._hold(call, line)
            return
        call.arrivals.append(time.monotonic())
        attempt = len(call.arrivals)
        act = call.acts[min(attempt, len(call.acts)) - 1]
        if call.upstream in self.down:
            act = "reset"
        if act not in ("reset unread", "early answer"):
            await self._read(call, line)
        self._ledger.note(act)
        if call.is_unsafe and act in ("503", "reset", "stall", "garbage"):
            self._ledger.note("an unsafe POST failed")
        await self._act(act, call, attempt, line)

    async def _act(self, act: str, call: Call, attempt: int, line: Responder) -> None:
        match act:
            case "reset" | "reset unread":
                line.reset()
            case "stall":
                await line.hang()
            case "garbage":
                line.garble(random.Random(call.number).choice(_GARBAGE))
            case "late answer":
                await asyncio.sleep(1.2 * TIMEOUT)
                await self._answer(act, call, attempt, line)
            case "early answer":
                await self._answer(act, call, attempt, line)
                await self._read(call, line)
            case _:
                await self._answer(act, call, attempt, line)

    async def _read(self, call: Call, line: Responder) -> None:
        expected, received = call.request_body(), bytearray()
        try:
            while piece := await line.read():
                received += piece
        except (OSError, asyncio.IncompleteReadError):
            if not expected.startswith(received):
                self._ledger.charge("spliced requests", call)
            raise
        if received != expected:
            self._ledger.charge("spliced requests", f"{len(received)} bytes of {call}")

    async def _answer(self, act: str, call: Call, attempt: int, line: Responder) -> None:
        body, status = call.response_body(attempt), 503 if act == "503" else 200
        fields = [("Soak-Call", str(call.number)), ("Soak-Attempt", str(attempt))]
        # On HTTP/2 another call's garbage can end the connection under this one.
        call.may_be_cut |= act in CUTTING_ACTS or call.upstream == "http2"
        if act == "surplus answer" and isinstance(line, Http1Responder) and len(body) < 2000:
            # In one write. A surplus that came later could not be told from the next response.
            fields.append(("Content-Length", str(len(body))))
            await line.exchange.write(encode_head("HTTP/1.1 200 OK", fields) + body + _SURPLUS)
            return
        line.start(status, fields, None if call.chunked_download else len(body))
        sent = body[: len(body) // 2] if act in CUTTING_ACTS else body
        for start in range(0, len(sent), _PIECE):
            await line.send(sent[start : start + _PIECE])
        if act == "cut off":
            line.cut()
        elif act == "stall in the body":
            await line.hang()
        else:
            line.end(close=act == "close after")

    async def _hold(self, call: Call, line: Responder) -> None:
        await self._read(call, line)
        self.holding[call.upstream] += 1
        try:
            await until(self.release.is_set)
        finally:
            self.holding[call.upstream] -= 1
        await self._answer("answer", call, 1, line)
