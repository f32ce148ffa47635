"""Ways to break the guard on purpose, to show that the judge notices."""

import asyncio
import contextlib
import functools
import itertools
import re
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any

from harness.guard import Guard
from harness.waiting import until
from soaking import caps
from soaking.api import Certificates
from soaking.callers import SERVED, Callers
from soaking.chat import MODEL, PRICES, TYPICAL
from soaking.faults import Faults
from soaking.ledger import Ledger
from soaking.senders import BARRED, KEYS, NEW_JOB, NOBODY, TOKENS, Sender
from soaking.settings import (
    ATTEMPTS,
    HELD,
    METERED,
    OVER_TLS,
    RATE,
    TOKEN_RATE,
    Limits,
    cap,
    dollars,
)

# Each with the figures that it must spoil.
SABOTAGES = {
    "rate": {"attempts over the rate"},
    "tokens": {"tokens over the rate"},
    "quota": {"attempts over a quota"},
    "resend": {"unsafe POSTs sent twice"},
    "trust": {"sent past a bad certificate"},
    "permit": {"permits lost or gained"},
    "swap": {"another's responses"},
    "splice": {"spliced responses"},
    "drop": {"calls dropped"},
    "cut": {"responses cut short"},
    "leak": {
        "calls still in the guard",
        "millionths still reserved",
        "descriptors over the baseline",
        "MiB over the baseline",
    },
    "cap": {"millionths over an upstream's cap"},
    "job": {"millionths over a job's cap"},
    "price": {
        "millionths over an upstream's cap",
        "millionths over a job's cap",
        "millionths over the overall cap",
        "millionths billed and not counted",
        "calls left over by a handover",
    },
    "overcharge": {"millionths counted and not owed"},
    "mislabel": {"calls withheld from a job"},
    "detour": {"calls that went round a spent cap"},
    "forget": {"calls left over by a handover"},
    "hoard": {"of those, not let through"},
    "tenant": {"attempts over a tenant's quota"},
    "rekey": {"attempts without the right key"},
    "stray": {"keys sent to another host"},
    "reveal": {"keys given to a caller"},
    "token": {"tokens sent to the API"},
    "admit": {"attempts of a barred caller"},
    "share": {"another's cached answers"},
    "forward": {"credentials sent to the fallback"},
    "persist": {"calls with too many attempts"},
    "repost": {"unsafe POSTs sent twice"},
}
_IN_TURNS = ("swap", "splice", "drop", "cut")
_OF_THE_RELAY = (*_IN_TURNS, "reveal", "share", "detour")
# As if the guard that takes over had not heard of the last calls.
FORGOTTEN = 4 * TYPICAL.bill
_TYPICAL_LENGTH = b"Content-Length: %d\r\n" % len(TYPICAL.request(""))


def loosen(config: dict[str, Any], names: Collection[str], certificates: Certificates) -> None:
    upstreams = config["upstreams"]
    if "rate" in names:
        upstreams["paced"]["rate"]["limit"] = f"{RATE * 3 // 2}/s"
    if "tokens" in names:
        upstreams["local"]["tokens"] = f"{TOKEN_RATE * 3}/s"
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


def miscount(config: dict[str, Any], names: Collection[str], limits: Limits) -> None:
    upstreams = config["upstreams"]
    if "cap" in names:
        upstreams["llm"]["spend"] = cap(limits.llm * 5 // 4)
    if "job" in names:
        config["each"]["job"]["spend"] = f"{dollars(limits.job * 5 // 4)} USD"
    if "price" in names:
        for name in METERED:
            upstreams[name]["model_prices"] = {MODEL: PRICES | {"output": PRICES["output"] * 0.75}}
    if "hoard" in names:
        config["spend"] = cap(limits.overall - 10 * TYPICAL.bill)
    if "tenant" in names:
        upstreams["vault"]["each"]["tenant"]["quota"]["limit"] = limits.tenant * 5 // 4


def overcharge(guard: Guard, limits: Limits) -> None:
    used = dollars(round(caps.used(guard.status())) + limits.job)
    guard.command("spend", "set", "*", used, "--per", "month").check_returncode()


async def mislabel(faults: Faults, limits: Limits) -> None:
    """The guard charges the new job half its cap, for calls that are not the job's."""
    await until(lambda: faults.ledger.last_start)
    spent = 0
    while spent < limits.job // 2:
        call = faults.ledger.add("agent", Sender(job=NEW_JOB))
        result = await faults.callers.make(call)
        call.sender, spent = NOBODY, spent + call.billed
        await asyncio.sleep(0 if result == SERVED else 0.1)


def misdirect(config: dict[str, Any], names: Collection[str]) -> None:
    upstreams = config["upstreams"]
    if "rekey" in names:
        upstreams["vault"]["headers"] = {"Other-Key": KEYS["vault"]}
    if "stray" in names:
        upstreams["paced"]["headers"] = {"Other-Key": KEYS["vault"]}
    if "token" in names:
        upstreams["secure"]["headers"] = {"Other-Key": TOKENS["checkout"]}
    if "admit" in names:
        config["callers"][BARRED]["upstreams"].append("second")
    if "forward" in names:
        upstreams["first"]["fallback"] = {"to": "second", "same_credentials": True}
    if "persist" in names:
        upstreams["first"].setdefault("retry", {}).update(attempts=ATTEMPTS + 1, budget="100%")
    if "repost" in names:
        upstreams["first"].setdefault("retry", {}).update(non_idempotent="always")


def _tamper_with_request(names: Collection[str], data: bytes) -> bytes:
    if "share" in names and data.startswith(b"GET /cached/"):
        # The guard then takes the tenants of a page for one.
        return re.sub(rb"Herdguard-Tenant: \w+\r\n", b"", data)
    if "detour" in names and _TYPICAL_LENGTH in data:
        # Some of the calls that spend the cap to its end, and hardly any other.
        return re.sub(rb"^POST /llm/(?=\d*[05]/)", b"POST /second/", data)
    return data


class _LastBytes(bytes):
    """The relay hangs up after these."""


class _Tamperer:
    """Now and then spoils a response that came whole in one read."""

    def __init__(self, names: Collection[str]) -> None:
        self._turns = itertools.cycle([*(n for n in _IN_TURNS if n in names), *[""] * 50])
        self._reveals = "reveal" in names
        self._last = b""

    def __call__(self, data: bytes) -> bytes:
        if self._reveals and data.startswith(b"HTTP/1.1 "):
            data = data.replace(b"*" * len(KEYS["vault"]), KEYS["vault"].encode(), 1)
        head, _, body = data.partition(b"\r\n\r\n")
        is_whole = b"content-length: %d\r\n" % len(body) in head.lower() + b"\r\n"
        if not (head.startswith(b"HTTP/1.1 200") and is_whole and len(body) > 100):
            return data
        # Swapping two of these would be the offence of `share`.
        if b"soak-for:" in head.lower():
            return data
        last, self._last = self._last or data, data
        match next(self._turns):
            case "swap":
                return last
            case "splice":
                return data[:-50] + last[-50:]
            case "drop":
                raise ConnectionError
            case "cut":
                return _LastBytes(data[:-50])
        return data


@contextlib.asynccontextmanager
async def front(port: int, names: Collection[str]) -> AsyncIterator[int]:
    """The port to call: the guard's own, or that of a relay that tampers with what passes."""
    if not any(name in names for name in _OF_THE_RELAY):
        yield port
        return
    on_request = functools.partial(_tamper_with_request, names)
    on_response = _Tamperer(names)

    async def copy(
        source: asyncio.StreamReader, sink: asyncio.StreamWriter, tamper: Callable[[bytes], bytes]
    ) -> None:
        with contextlib.suppress(OSError), contextlib.closing(sink):
            while data := await source.read(1 << 16):
                sink.write(data := tamper(data))
                await sink.drain()
                if isinstance(data, _LastBytes):
                    return

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            from_guard, to_guard = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(
                copy(reader, to_guard, on_request), copy(from_guard, writer, on_response)
            )

    with contextlib.closing(await asyncio.start_server(relay, "127.0.0.1", 0)) as server:
        yield server.sockets[0].getsockname()[1]


def leak(ledger: Ledger, callers: Callers) -> list[asyncio.Task[str]]:
    """Calls that stay in the guard, with two descriptors, a slot, and a large body or money."""
    calls = [ledger.add(name) for name in ("plain", "early", "paced") * 16]
    for call in calls:
        call.method, call.upload = "PUT", 1_000_000
    calls.append(ledger.add("agent"))
    return [asyncio.create_task(callers.make(call, HELD)) for call in calls]
