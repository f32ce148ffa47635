"""A client for thousands of calls at once, which a thread for each could not make."""

import asyncio
from typing import Self
from urllib.parse import urlsplit

from harness.callers import NO_ANSWER
from harness.llm.wire import Request
from harness.messages import encode_head, parse_head, read_body

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Pool:
    """Connections to one guard. It opens another whenever all are busy, and never retries."""

    def __init__(self, url: str) -> None:
        self._address = urlsplit(url)
        self._idle: list[Streams] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _reader, writer in self._idle:
            writer.close()

    async def post(self, request: Request, timeout: float) -> str | int:
        """The refusal's code, or else the status, or `NO_ANSWER`."""
        try:
            async with asyncio.timeout(timeout):
                return await self._exchange(await self._connection(), request)
        except (OSError, asyncio.IncompleteReadError):
            return NO_ANSWER

    async def _connection(self) -> Streams:
        while self._idle:
            reader, writer = self._idle.pop()
            if not reader.at_eof():
                return reader, writer
            writer.close()
        return await asyncio.open_connection(self._address.hostname, self._address.port)

    async def _exchange(self, streams: Streams, request: Request) -> str | int:
        reader, writer = streams
        fields = {"Host": self._address.netloc, "Content-Length": str(len(request.body))}
        head = encode_head(f"POST {request.target} HTTP/1.1", {**fields, **request.headers}.items())
        try:
            writer.write(head + request.body)
            line, headers = parse_head(await reader.readuntil(b"\r\n\r\n"))
            async for _ in read_body(reader, headers):
                pass
        except BaseException:
            writer.close()
            raise
        if headers.get("Connection") == "close":
            writer.close()
        else:
            self._idle.append(streams)
        return headers.get("Herdguard-Refused") or int(line.split(" ")[1])
