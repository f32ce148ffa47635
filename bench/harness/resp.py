"""Just enough of Redis's protocol to set a server up and look inside it."""

import io
import socket
from typing import Any


class RedisError(Exception):
    """The server's own error reply."""


def ask(connection: socket.socket, *words: str | bytes | int) -> Any:
    encoded = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    bulks = (b"$%d\r\n%b\r\n" % (len(word), word) for word in encoded)
    connection.sendall(b"*%d\r\n%b" % (len(encoded), b"".join(bulks)))
    with connection.makefile("rb") as stream:
        return _read(stream)


def _read(stream: io.BufferedReader) -> Any:
    line = stream.readline()
    kind, rest = line[:1], line[1:-2]
    match kind:
        case b"+":
            return rest
        case b"-":
            raise RedisError(rest.decode())
        case b":":
            return int(rest)
        case b"$":
            return None if rest == b"-1" else stream.read(int(rest) + 2)[:-2]
        case b"*":
            return None if rest == b"-1" else [_read(stream) for _ in range(int(rest))]
        case _:
            raise ConnectionError(f"not a Redis reply: {line!r}")
