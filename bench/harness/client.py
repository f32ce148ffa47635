"""A blocking HTTP client that sends exactly what it is given and never retries."""

import http.client
import json
import socket
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

from harness.messages import Fields, Headers, encode_head
from harness.waiting import PATIENCE


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Headers
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def attempts(self) -> int:
        return int(self.headers["Herdguard-Attempts"])

    @property
    def refused(self) -> str | None:
        return self.headers.get("Herdguard-Refused")

    @property
    def final(self) -> bool:
        """Whether it tells SDKs not to retry."""
        names = ("x-should-retry", "Stripe-Should-Retry")
        return all(self.headers.get(name) == "false" for name in names)


class Connection:
    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        self._host = address.netloc
        self._method = "GET"
        self.socket = socket.create_connection((address.hostname, address.port or 80), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def request(
        self, target: str, method: str = "GET", headers: Fields = (), body: bytes | None = None
    ) -> None:
        """Adds only `Host`, unless it is given, and the `Content-Length` of a `body`."""
        fields = Headers.of(headers)
        if "Host" not in fields:
            fields.pairs.insert(0, ("Host", self._host))
        if body is not None:
            fields.pairs.append(("Content-Length", str(len(body))))
        self._method = method
        self.send(encode_head(f"{method} {target} HTTP/1.1", fields.pairs) + (body or b""))

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def stream(self) -> http.client.HTTPResponse:
        """Reads the response's head, and leaves its body to the caller."""
        response = http.client.HTTPResponse(self.socket, method=self._method)
        response.begin()
        return response

    def answer(self) -> Answer:
        with self.stream() as response:
            return Answer(response.status, Headers(response.getheaders()), response.read())


class KeepAlive:
    """Uses one connection until an answer says to close it. A close with no such notice fails the
    next call, as it does for a client that sends its request at that moment."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._connection: Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection:
            self._connection.socket.close()

    def call(self, target: str) -> Answer:
        connection, self._connection = self._connection or Connection(self._url), None
        try:
            connection.request(target)
            answer = connection.answer()
            if answer.headers.get("Connection") != "close":
                self._connection = connection
            return answer
        finally:
            if not self._connection:
                connection.socket.close()


def call(
    url: str, target: str, method: str = "GET", headers: Fields = (), body: bytes | None = None
) -> Answer:
    with Connection(url) as connection:
        connection.request(target, method, headers, body)
        return connection.answer()
