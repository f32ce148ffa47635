"""Ready-made behaviours for a mock API."""

import asyncio
import itertools
import json
import threading
import time

from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.server import ServerProtocol

from harness.messages import Fields, Headers
from harness.mock import Exchange, Handler
from harness.waiting import until


def reply(status: int = 200, body: bytes = b"", headers: Fields = (), delay: float = 0) -> Handler:
    async def handle(exchange: Exchange) -> None:
        await asyncio.sleep(delay)
        await exchange.respond(status, body, headers)

    return handle


def reply_json(status: int, document: object, headers: Fields = ()) -> Handler:
    fields = [("Content-Type", "application/json"), *Headers.of(headers).pairs]
    return reply(status, json.dumps(document).encode(), fields)


def raw(data: bytes) -> Handler:
    """Sends these bytes, HTTP or not, and closes the connection."""

    async def handle(exchange: Exchange) -> None:
        await exchange.read_all()
        await exchange.write(data)
        exchange.writer.close()

    return handle


async def reset(exchange: Exchange) -> None:
    await exchange.reset()


async def hang(exchange: Exchange) -> None:
    await exchange.hang()


def in_turn(*handlers: Handler) -> Handler:
    """One handler for each request; the last takes all that remain."""
    turns = itertools.chain(handlers, itertools.repeat(handlers[-1]))
    return lambda exchange: next(turns)(exchange)


def by_path(handlers: dict[str, Handler], otherwise: Handler) -> Handler:
    return lambda exchange: handlers.get(exchange.request.path, otherwise)(exchange)


def counting_down(limit: int) -> Handler:
    """A rate limit with a window of an hour, which every response reports."""
    counter, reset = itertools.count(1), int(time.time()) + 3600

    async def handle(exchange: Exchange) -> None:
        used = next(counter)
        facts = {"Limit": limit, "Remaining": max(limit - used, 0), "Reset": reset}
        headers = {f"X-RateLimit-{name}": str(value) for name, value in facts.items()}
        await exchange.respond(200 if used <= limit else 429, headers=headers)

    return handle


def after(gate: threading.Event, handler: Handler) -> Handler:
    async def handle(exchange: Exchange) -> None:
        await until(gate.is_set)
        await handler(exchange)

    return handle


def stream_until(gate: threading.Event) -> Handler:
    """Sends numbered lines, ten a second, and then `end`. See `is_whole_stream`."""

    async def handle(exchange: Exchange) -> None:
        await exchange.start_stream()
        for number in itertools.count():
            await exchange.send_piece(b"%d\n" % number)
            await asyncio.sleep(0.1)
            if gate.is_set():
                break
        await exchange.send_piece(b"end")
        await exchange.end_stream()

    return handle


def is_whole_stream(body: bytes) -> bool:
    *numbers, last = body.split(b"\n")
    return last == b"end" and numbers == [b"%d" % number for number in range(len(numbers))]


async def websocket_echo(exchange: Exchange) -> None:
    """Accepts the first subprotocol on offer, and sends each message back."""
    protocol = ServerProtocol(select_subprotocol=lambda _, offers: next(iter(offers), None))
    data = exchange.request.head
    while data:
        protocol.receive_data(data)
        for event in protocol.events_received():
            if isinstance(event, Request):
                protocol.send_response(protocol.accept(event))
            elif isinstance(event, Frame) and event.opcode in (Opcode.TEXT, Opcode.BINARY):
                protocol.send_frame(event)
        await exchange.write(b"".join(protocol.data_to_send()))
        data = b"" if protocol.close_expected() else await exchange.reader.read(1 << 16)
    exchange.writer.close()
