"""The API: it writes each arrival down, checks its body, and does what the call's plan says."""

import asyncio
import contextlib
import functools
import random
import ssl
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from harness.certs import Authority
from harness.http2 import Peer, Stream
from harness.messages import Headers, encode_head
from harness.mock import Exchange, MockApi
from harness.waiting import until
from soaking import access
from soaking.chat import Chat
from soaking.ledger import CUTTING_ACTS, Call, Ledger
from soaking.lines import Http1Responder, Http2Responder, Responder
from soaking.senders import KEYS
from soaking.settings import HELD, METERED, TIMEOUT

_PIECE = 20_000
# How long a page takes, so that other calls can join the one that asked for it.
_PAGE_DELAY = 0.1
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


@dataclass
class _Attempt:
    call: Call
    host: str
    line: Responder
    number: int = 1
    act: str = "answer"
    asks_for_usage: bool = False


class Api:
    def __init__(self, ledger: Ledger, certificates: Certificates) -> None:
        self.urls: dict[str, str] = {}
        # Upstreams whose every attempt is reset, though not at their fallback.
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
            for name in ("plain", "secure", *KEYS):
                tls = self._certificates.context if name == "secure" else None
                handler = functools.partial(self._on_http1, name)
                mock = await stack.enter_async_context(MockApi(handler, tls).on_this_loop())
                self._mocks.append(mock)
                self.urls[name] = mock.url
            server = await asyncio.start_server(converse, "127.0.0.1", 0)
            stack.callback(server.close)
            self.urls["http2"] = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            yield

    async def _on_http1(self, host: str, exchange: Exchange) -> None:
        # The mocks' own lists would keep every body for the whole run.
        for mock in self._mocks:
            mock.ledger.clear()
        tls = exchange.writer.get_extra_info("ssl_object")
        if tls and tls.context in self._certificates.bad:
            self._ledger.charge("sent past a bad certificate", exchange.request.target)
        request = exchange.request
        line = Http1Responder(exchange)
        await self._handle(host, request.method, request.target, request.headers, line)

    async def _on_http2(self, stream: Stream) -> None:
        with contextlib.suppress(ConnectionError), contextlib.closing(stream):
            head = await stream.head()
            await self._handle(
                "http2", head[":method"], head[":path"], head, Http2Responder(stream)
            )

    async def _handle(
        self, host: str, method: str, target: str, headers: Headers, line: Responder
    ) -> None:
        path = target.removeprefix(HELD)
        call = self._ledger.calls[int(headers.get("X-Request-Id") or path.split("/")[1])]
        if (method, path) != (call.method, call.path):
            self._ledger.charge("spliced requests", f"{method} {target} for {call}")
        access.check_arrival(self._ledger, call, host, target, headers)
        if target.startswith(HELD):
            await self._hold(_Attempt(call, host, line))
            return
        call.arrivals.append(time.monotonic())
        call.hosts.append(host)
        number = len(call.arrivals)
        act = call.acts[min(number, len(call.acts)) - 1]
        if call.upstream in self.down and host != "second":
            act = "reset"
        attempt = _Attempt(call, host, line, number, act)
        if act not in ("reset unread", "early answer"):
            await self._read(attempt)
        self._ledger.note(act)
        if call.is_unsafe and act in ("503", "reset", "stall", "garbage"):
            self._ledger.note("an unsafe POST failed")
            if host == "first":
                self._ledger.note("one with a fallback failed")
        if call.page:
            await asyncio.sleep(_PAGE_DELAY)
        await self._act(attempt)

    async def _act(self, attempt: _Attempt) -> None:
        act, call, line = attempt.act, attempt.call, attempt.line
        match act:
            case "reset" | "reset unread":
                line.reset()
            case "stall":
                await line.hang()
            case "garbage":
                line.garble(random.Random(call.number).choice(_GARBAGE))
            case "late answer":
                await asyncio.sleep(1.2 * TIMEOUT)
                await self._answer(attempt)
            case "early answer":
                await self._answer(attempt)
                await self._read(attempt)
            case _:
                await self._answer(attempt)

    async def _read(self, attempt: _Attempt) -> None:
        call = attempt.call
        expected, received = call.request_body(), bytearray()
        try:
            while piece := await attempt.line.read():
                received += piece
        except (OSError, asyncio.IncompleteReadError):
            may_be_edited = call.model_call and call.model_call.streamed
            if not may_be_edited and not expected.startswith(received):
                self._ledger.charge("spliced requests", call)
            raise
        if call.model_call:
            self._bill(attempt, call.model_call, bytes(received))
        elif received != expected:
            self._ledger.charge("spliced requests", f"{len(received)} bytes of {call}")

    def _bill(self, attempt: _Attempt, chat: Chat, request: bytes) -> None:
        """In full for each prompt that was read and not turned down, even if the answer is lost."""
        call = attempt.call
        if attempt.act != "503" and call.upstream in METERED:
            call.billed += chat.bill
            call.billed_by_fallback += chat.bill if attempt.host == "second" else 0
        try:
            attempt.asks_for_usage = chat.is_asked_for_usage(str(call.number), request)
        except ValueError:
            self._ledger.charge("spliced requests", f"{request!r} for {call}")

    async def _answer(self, attempt: _Attempt) -> None:
        act, call, line, host = attempt.act, attempt.call, attempt.line, attempt.host
        status = 503 if act == "503" else 200
        body = call.response_body(attempt.number, status, host, with_usage=attempt.asks_for_usage)
        fields = [
            ("Soak-Call", str(call.number)),
            ("Soak-Attempt", str(attempt.number)),
            ("Soak-Host", host),
        ]
        if host in KEYS:
            fields.append(("Soak-Key", KEYS[host]))
        if call.page:
            fields.append(("Soak-For", call.sender.name))
        if call.model_call and status == 200:
            kind = "text/event-stream" if call.model_call.streamed else "application/json"
            fields.append(("Content-Type", kind))
        # On HTTP/2 another call's garbage can end the connection under this one.
        call.may_be_cut |= act in CUTTING_ACTS or call.upstream == "http2"
        if act == "surplus answer" and isinstance(line, Http1Responder) and len(body) < 2000:
            # In one write. A surplus that came later could not be told from the next response.
            fields.append(("Content-Length", str(len(body))))
            await line.exchange.write(encode_head("HTTP/1.1 200 OK", fields) + body + _SURPLUS)
            return
        line.start(status, fields, None if call.chunked_download else len(body))
        await self._send(attempt, body[: len(body) // 2] if act in CUTTING_ACTS else body)
        if act == "cut off":
            line.cut()
        elif act == "stall in the body":
            await line.hang()
        else:
            line.end(close=act == "close after")

    async def _send(self, attempt: _Attempt, body: bytes) -> None:
        """A slow answer is still on its way when a reload or a handover comes."""
        is_slow = attempt.act == "slow answer"
        step = len(body) // 2 + 1 if is_slow else _PIECE
        for start in range(0, len(body), step):
            began = time.monotonic()
            try:
                if is_slow and start:
                    await asyncio.sleep(TIMEOUT / 4)
                await attempt.line.send(body[start : start + step])
            finally:
                # On a starved machine, a pause can reach `timeout.idle`.
                attempt.call.may_be_cut |= time.monotonic() - began > 0.9 * TIMEOUT

    async def _hold(self, attempt: _Attempt) -> None:
        call = attempt.call
        await self._read(attempt)
        self.holding[call.upstream] += 1
        try:
            await until(self.release.is_set)
        finally:
            self.holding[call.upstream] -= 1
        await self._answer(attempt)
