"""A relay in front of a guard. It shows what a client sent, which a refusal hides from the API."""

import asyncio
from urllib.parse import urlsplit

from harness.messages import parse_head, read_body
from harness.mock import Exchange, MockApi


class Tap(MockApi):
    """Passes on requests and responses that have a `Content-Length` or no body."""

    def __init__(self, url: str) -> None:
        super().__init__(self._relay, tls=None)
        self._behind = urlsplit(url)
        self.statuses: list[tuple[str, int]] = []

    async def _relay(self, exchange: Exchange) -> None:
        reader, writer = await asyncio.open_connection(self._behind.hostname, self._behind.port)
        try:
            writer.write(exchange.request.head + await exchange.read_all())
            head = await reader.readuntil(b"\r\n\r\n")
            line, headers = parse_head(head)
            self.statuses.append((exchange.request.target, int(line.split(" ")[1])))
            body = b"".join([piece async for piece in read_body(reader, headers)])
            await exchange.write(head + body)
        finally:
            writer.close()
