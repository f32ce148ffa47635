"""One exchange as the API and as a caller see it, with the same methods in HTTP/1.1 and HTTP/2."""

import asyncio
import socket
import struct

from h2.errors import ErrorCodes

from harness.http2 import Peer, Stream
from harness.messages import LAST_CHUNK, Headers, chunk, encode_head, parse_head, read_body
from harness.mock import Exchange

Pairs = list[tuple[str, str]]


def _reset(writer: asyncio.StreamWriter) -> None:
    if not writer.is_closing():
        no_linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
    writer.transport.abort()


def _length(length: int | None) -> Pairs:
    return [] if length is None else [("Content-Length", str(length))]


class _Http1Writer:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        self._chunked = False

    def _start(self, first_line: str, fields: Pairs, length: int | None) -> None:
        self._chunked = length is None
        framing = _length(length) or [("Transfer-Encoding", "chunked")]
        self._write(encode_head(first_line, [*fields, *framing]))

    def _write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionError("the connection is closed")
        self.writer.write(data)

    async def send(self, data: bytes) -> None:
        self._write(chunk(data) if self._chunked else data)
        await self.writer.drain()

    def end(self, *, close: bool = False) -> None:
        if self._chunked:
            self._write(LAST_CHUNK)
        if close:
            self.writer.close()

    def reset(self) -> None:
        _reset(self.writer)


class Http1Responder(_Http1Writer):
    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange.writer)
        self.exchange = exchange

    async def read(self) -> bytes:
        return await self.exchange.read_piece()

    def start(self, status: int, fields: Pairs, length: int | None) -> None:
        self._start(f"HTTP/1.1 {status} Status", fields, length)

    def cut(self) -> None:
        self.writer.close()

    def garble(self, garbage: bytes) -> None:
        self._write(garbage)
        self.writer.close()

    async def hang(self) -> None:
        await self.exchange.hang()


class Http2Responder:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.read, self.send = stream.read, stream.send

    def start(self, status: int, fields: Pairs, length: int | None) -> None:
        self._stream.send_head([(":status", str(status)), *fields, *_length(length)])

    def end(self, *, close: bool = False) -> None:
        self._stream.end()
        if close:
            self._stream.peer.writer.close()

    def reset(self) -> None:
        self._stream.close(ErrorCodes.INTERNAL_ERROR)

    cut = reset

    def garble(self, garbage: bytes) -> None:
        self._stream.peer.writer.write(garbage)
        self._stream.peer.writer.close()

    async def hang(self) -> None:
        await self._stream.broken.wait()


class Http1Requester(_Http1Writer):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(writer)
        self.reader = reader
        self.is_reusable = False

    def start(self, method: str, target: str, fields: Pairs, length: int | None) -> None:
        first_line, fields = f"{method} {target} HTTP/1.1", [("Host", "127.0.0.1"), *fields]
        self._chunked = False
        if method == "GET":
            self._write(encode_head(first_line, fields))
        else:
            self._start(first_line, fields, length)

    async def head(self) -> tuple[int, Headers]:
        first_line, headers = parse_head(await self.reader.readuntil(b"\r\n\r\n"))
        self._pieces = read_body(self.reader, headers)
        self.is_reusable = headers.get("Connection") != "close"
        if not first_line.startswith("HTTP/1.1 "):
            raise ValueError(f"not a status line: {first_line[:80]!r}")
        return int(first_line.split(" ")[1]), headers

    async def read(self) -> bytes:
        return await anext(self._pieces, b"")


class Http2Requester:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer

    def start(self, method: str, target: str, fields: Pairs, length: int | None) -> None:
        self._has_body = method != "GET"
        fields = [*fields, *(_length(length) if self._has_body else [])]
        self._stream = self._peer.request(method, target, fields, end=not self._has_body)

    async def send(self, data: bytes) -> None:
        await self._stream.send(data)

    def end(self) -> None:
        if self._has_body:
            self._stream.end()

    async def head(self) -> tuple[int, Headers]:
        headers = await self._stream.head()
        return int(headers[":status"]), headers

    async def read(self) -> bytes:
        return await self._stream.read()

    def reset(self) -> None:
        self._stream.close()


Responder = Http1Responder | Http2Responder
Requester = Http1Requester | Http2Requester
