"""Ways to break the guard on purpose, to show that the judge notices."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Collection
from typing import Any

from soaking.api import Certificates
from soaking.callers import Callers
from soaking.ledger import Ledger
from soaking.settings import HELD, OVER_TLS, RATE

# Each with the figures that it must spoil.
SABOTAGES = {
    "rate": {"attempts over the rate"},
    "quota": {"attempts over a quota"},
    "resend": {"unsafe POSTs sent twice"},
    "trust": {"sent past a bad certificate"},
    "permit": {"permits lost or gained"},
    "swap": {"another's responses"},
    "splice": {"spliced responses"},
    "drop": {"calls dropped"},
    "leak": {"calls still in the guard", "descriptors over the baseline", "MiB over the baseline"},
}
_OF_THE_RELAY = ("swap", "splice", "drop")


def loosen(config: dict[str, Any], names: Collection[str], certificates: Certificates) -> None:
    upstreams = config["upstreams"]
    if "rate" in names:
        upstreams["paced"]["rate"]["limit"] = f"{RATE * 3 // 2}/s"
    if "quota" in names:
        upstreams["late"]["quota"]["limit"] = upstreams["late"]["quota"]["limit"] * 5 // 4
    if "resend" in names:
        config["defaults"]["retry"]["non_idempotent"] = "always"
    if "permit" in names:
        upstreams["plain"]["concurrency"] = config["defaults"]["concurrency"] - 1
    if "trust" in names:
        both = certificates.stranger.ca_file.with_name("both.pem")
        files = (certificates.authority.ca_file, certificates.stranger.ca_file)
        both.write_bytes(b"".join(file.read_bytes() for file in files))
        for name in OVER_TLS:
            upstreams[name]["tls"]["ca_file"] = str(both)


class _Tamperer:
    """Now and then spoils a response that came whole in one read."""

    def __init__(self, names: Collection[str]) -> None:
        self._turns = itertools.cycle([*names, *[""] * 50])
        self._last = b""

    def __call__(self, data: bytes) -> bytes:
        head, _, body = data.partition(b"\r\n\r\n")
        is_whole = b"content-length: %d\r\n" % len(body) in head.lower() + b"\r\n"
        if not (head.startswith(b"HTTP/1.1 200") and is_whole and len(body) > 100):
            return data
        last, self._last = self._last or data, data
        match next(self._turns):
            case "swap":
                return last
            case "splice":
                return data[:-50] + last[-50:]
            case "drop":
                raise ConnectionError
        return data


@contextlib.asynccontextmanager
async def front(port: int, names: Collection[str]) -> AsyncIterator[int]:
    """The port to call: the guard's own, or that of a relay that tampers with its responses."""
    chosen = [name for name in _OF_THE_RELAY if name in names]
    if not chosen:
        yield port
        return
    tamper = _Tamperer(chosen)

    async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(sink):
            while data := await source.read(1 << 16):
                sink.write(tamper(data))
                await sink.drain()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            from_guard, to_guard = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(copy(reader, to_guard), copy(from_guard, writer))

    with contextlib.closing(await asyncio.start_server(relay, "127.0.0.1", 0)) as server:
        yield server.sockets[0].getsockname()[1]


def leak(ledger: Ledger, callers: Callers) -> list[asyncio.Task[str]]:
    """Calls that stay in the guard, each with two descriptors, a slot and a large body."""
    calls = [ledger.add(name) for name in ("plain", "early", "paced") * 16]
    for call in calls:
        call.method, call.upload = "PUT", 1_000_000
    return [asyncio.create_task(callers.make(call, HELD)) for call in calls]
