"""Content codings, flushed after each piece as a streaming server does it."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import brotli  # type: ignore[import-untyped]
import zstandard

_GZIP, _ZLIB = 31, 15


def _zlib(wrapping: int, pieces: Iterable[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(wbits=wrapping)
    for piece in pieces:
        yield packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH)
    yield packer.flush()


def _brotli(pieces: Iterable[bytes]) -> Iterator[bytes]:
    packer = brotli.Compressor(quality=4)
    for piece in pieces:
        yield packer.process(piece) + packer.flush()
    yield packer.finish()


def _zstd(pieces: Iterable[bytes]) -> Iterator[bytes]:
    packer = zstandard.ZstdCompressor().compressobj()
    for piece in pieces:
        yield packer.compress(piece) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    yield packer.flush()


CODINGS: dict[str, Callable[[Iterable[bytes]], Iterator[bytes]]] = {
    "gzip": partial(_zlib, _GZIP),
    "deflate": partial(_zlib, _ZLIB),
    "br": _brotli,
    "zstd": _zstd,
}


def decode(body: bytes, coding: str | None) -> bytes:
    match coding:
        case None:
            return body
        case "br":
            return bytes(brotli.decompress(body))
        case "zstd":
            return zstandard.ZstdDecompressor().decompressobj().decompress(body)
        case _:
            return zlib.decompress(body, {"gzip": _GZIP, "deflate": _ZLIB}[coding])
