"""HTTP/1.1 framing that normalises nothing, so that a changed byte can be seen."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass

Fields = Mapping[str, str] | Iterable[tuple[str, str]]

LAST_CHUNK = b"0\r\n\r\n"


@dataclass(frozen=True)
class Headers:
    """Header fields in their order and letter case on the wire. Look-ups ignore case."""

    pairs: list[tuple[str, str]]

    @classmethod
    def of(cls, fields: Fields) -> "Headers":
        return cls(list(fields.items() if isinstance(fields, Mapping) else fields))

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key.lower() == name.lower()]

    def get(self, name: str) -> str | None:
        values = self.all(name)
        return ", ".join(values) if values else None

    def __getitem__(self, name: str) -> str:
        value = self.get(name)
        if value is None:
            raise KeyError(f"no {name} in {self.pairs}")
        return value

    def __contains__(self, name: str) -> bool:
        return bool(self.all(name))


def encode_head(first_line: str, fields: Iterable[tuple[str, str]]) -> bytes:
    lines = [first_line, *(f"{name}: {value}" for name, value in fields), "", ""]
    return "\r\n".join(lines).encode("latin-1")


def parse_head(head: bytes) -> tuple[str, Headers]:
    first_line, *lines = head.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
    fields = (line.partition(":") for line in lines)
    return first_line, Headers([(name, value.strip(" \t")) for name, _, value in fields])


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


async def read_body(reader: asyncio.StreamReader, headers: Headers) -> AsyncIterator[bytes]:
    """Yields a body's pieces as they arrive."""
    if headers.get("Transfer-Encoding") == "chunked":
        while size := int(await reader.readuntil(b"\r\n"), 16):
            yield (await reader.readexactly(size + 2))[:-2]
        while await reader.readuntil(b"\r\n") != b"\r\n":
            pass
        return
    left = int(headers.get("Content-Length") or 0)
    while left:
        piece = await reader.read(left)
        if not piece:
            raise asyncio.IncompleteReadError(b"", left)
        left -= len(piece)
        yield piece
