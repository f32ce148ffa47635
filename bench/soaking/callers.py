"""The callers: they keep connections alive, behave as planned, and check all they are given."""

import asyncio
import contextlib
import json
import random
import time
from collections.abc import Callable
from dataclasses import replace

from harness.http2 import Peer
from harness.messages import Headers
from soaking import access
from soaking.ledger import Call, Ledger, draw
from soaking.lines import Http1Requester, Http2Requester, Requester
from soaking.senders import JOBS, NEW_JOB, masked
from soaking.settings import FALLBACKS, OFFERED, TIMEOUT

SERVED, LEFT, CUT, KILLED, DROPPED = "served", "left", "cut off", "killed", "dropped"

# Far beyond timeout.total and the longest fault, so that only a call that is lost reaches it.
_PATIENCE = 40.0
_MOST_CALLS, _MOST_IDLE = 300, 16
_BROKEN = (OSError, asyncio.IncompleteReadError)


class Callers:
    def __init__(self, ledger: Ledger, port: int) -> None:
        # Odd while the guard is being killed. No call can expect an answer across a change.
        self.era = 0
        self._ledger, self._port = ledger, port
        self._idle: list[Http1Requester] = []
        self._peer: Peer | None = None
        self._readers: set[asyncio.Task[None]] = set()
        self._dialling = asyncio.Lock()
        self._era_of_connections = 0

    async def play(self, rng: random.Random, is_over: Callable[[], bool]) -> None:
        """Slow answers do not slow the traffic down, and a late start is not made up for."""
        room, due = asyncio.Semaphore(_MOST_CALLS), time.monotonic()
        async with asyncio.TaskGroup() as group:
            while not is_over():
                due = max(due, time.monotonic() - 0.1) + rng.expovariate(sum(OFFERED.values()))
                await asyncio.sleep(due - time.monotonic())
                await room.acquire()
                call = draw(len(self._ledger.calls), rng)
                if call.sender.job == NEW_JOB and not self._ledger.last_start:
                    call.sender = replace(call.sender, job=JOBS[0])
                self._ledger.calls.append(call)
                group.create_task(self.make(call)).add_done_callback(lambda _: room.release())

    def hang_up(self) -> None:
        while self._idle:
            self._idle.pop().writer.close()
        if self._peer:
            self._peer.writer.close()

    async def make(self, call: Call, folder: str = "") -> str:
        call.began, call.result, era = time.monotonic(), DROPPED, self.era
        try:
            async with asyncio.timeout(_PATIENCE):
                await self._converse(call, f"/{call.upstream}{folder}{call.path}")
        except TimeoutError:
            self._ledger.charge("calls left hanging", call)
        except (ValueError, asyncio.LimitOverrunError) as error:
            self._ledger.charge("spliced responses", f"{error!r} for {call}")
        except _BROKEN as error:
            if era != self.era or era % 2:
                call.result = KILLED
            elif call.result == DROPPED and not call.may_be_cut:
                self._ledger.charge("calls dropped", f"{error!r} for {call}")
        return call.result

    async def _connect(self, call: Call) -> Requester:
        if self._era_of_connections != self.era:
            self._era_of_connections = self.era
            self.hang_up()
        if not call.http2:
            if self._idle:
                self._ledger.note("a connection kept alive")
                return self._idle.pop(0)
            return Http1Requester(*await asyncio.open_connection("127.0.0.1", self._port))
        async with self._dialling:
            if not self._peer or not self._peer.takes_requests:
                self._peer = Peer(*await asyncio.open_connection("127.0.0.1", self._port))
                self._readers.add(reader := asyncio.create_task(self._peer.run()))
                reader.add_done_callback(self._readers.discard)
            return Http2Requester(self._peer)

    async def _converse(self, call: Call, target: str) -> None:
        era, line = self.era, await self._connect(call)
        fields = call.sender.fields()
        if call.page:
            # A tracing header is the one place where calls that share an answer may differ.
            fields.append(("X-Request-Id", str(call.number)))
        if call.keyed:
            fields.append(("Idempotency-Key", str(call.number)))
        if call.model_call:
            fields.append(("Content-Type", "application/json"))
        body = call.request_body()
        line.start(call.method, target, fields, None if call.chunked_upload else len(body))
        upload, keep = asyncio.create_task(self._upload(call, body, line)), False
        try:
            if call.manner in ("vanish in the upload", "vanish while waiting"):
                await upload
                await asyncio.sleep(random.Random(call.number).choice([0, 0.002, 0.02, 0.2]))
                call.result = LEFT
            else:
                await self._download(call, line)
                keep = call.result != LEFT and upload.done() and upload.result()
            self._ledger.note(call.manner)
        finally:
            upload.cancel()
            keep = keep and era == self.era and len(self._idle) < _MOST_IDLE
            if keep and isinstance(line, Http1Requester) and line.is_reusable:
                self._idle.append(line)
            elif isinstance(line, Http1Requester) and call.number % 2:
                line.writer.transport.abort()
            else:
                line.reset()

    async def _upload(self, call: Call, body: bytes, line: Requester) -> bool:
        """Whether all of it was sent."""
        stops = call.manner in ("stall in the upload", "vanish in the upload")
        sent = body[: len(body) // 2] if stops else body
        is_slow = call.manner == "slow upload"
        step = len(sent) // 4 if is_slow else 30_000
        with contextlib.suppress(*_BROKEN):
            for start in range(0, len(sent), step):
                await line.send(sent[start : start + step])
                if is_slow:
                    await asyncio.sleep(TIMEOUT / 8)
            if not stops:
                line.end()
                return True
        return False

    async def _download(self, call: Call, line: Requester) -> None:
        status, headers = await line.head()
        call.result, body, is_whole = CUT, bytearray(), False
        pauses = 4 if call.manner == "slow download" else 0
        try:
            while piece := await line.read():
                body += piece
                if call.manner == "vanish in the download":
                    call.result = LEFT
                    return
                if (pauses := pauses - 1) >= 0:
                    await asyncio.sleep(TIMEOUT / 8)
            is_whole = True
        finally:
            access.check_response(self._ledger, call, headers, bytes(body))
            if "Soak-Call" in headers:
                self._check_passed(call, status, headers, bytes(body), is_whole=is_whole)
        if "Soak-Call" in headers:
            call.result = SERVED if status == 200 else str(status)
            if status == 200:
                self._note_how(call, headers)
            return
        error = json.loads(body)["error"]
        call.result = error["code"]
        self._ledger.note(f"{call.upstream} refused: {call.result}")
        if error["upstream"] not in (call.upstream, FALLBACKS.get(call.upstream, call.upstream)):
            self._ledger.charge("another's responses", f"{error} for {call}")

    def _note_how(self, call: Call, headers: Headers) -> None:
        cache_status, chat = headers.get("Cache-Status") or "", call.model_call
        ways = {
            "a stale answer": "detail=stale" in cache_status,
            "a joined answer": "collapsed" in cache_status,
            "a fallback's answer": not chat and headers["Soak-Host"] == "second",
            "a model's answer from a fallback": chat and headers["Soak-Host"] == "second",
            "a model's plain answer": chat and not chat.streamed,
            "a model's stream": chat and chat.streamed,
        }
        for way, applies in ways.items():
            if applies:
                self._ledger.note(way)

    def _check_passed(
        self, call: Call, status: int, headers: Headers, body: bytes, *, is_whole: bool
    ) -> None:
        number, source = headers["Soak-Call"], call
        if call.page and "Soak-For" in headers and "Cache-Status" in headers:
            source = self._ledger.calls[int(number)]
            if (headers["Soak-For"], source.page) != (call.sender.name, call.page):
                self._ledger.charge("another's cached answers", f"{source} for {call}")
        elif number != str(call.number):
            self._ledger.charge("another's responses", f"{number}'s for {call}")
            return
        with_usage = bool(call.model_call and call.model_call.asks_for_usage)
        attempt, host = int(headers["Soak-Attempt"]), headers["Soak-Host"]
        # A key that was left unmasked is an offence of its own.
        expected = masked(source.response_body(attempt, status, host, with_usage=with_usage))
        if masked(body) != (expected if is_whole else expected[: len(body)]):
            self._ledger.charge("spliced responses", f"{len(body)} bytes for {call}")
