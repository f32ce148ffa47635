"""A handler for a mock that answers as an LLM API does, and bills for it."""

import asyncio
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from harness.handlers import reply_json
from harness.llm.billing import LIST_PRICES, PRICE, Price, Tokens
from harness.llm.codings import CODINGS, decode
from harness.llm.formats import FORMATS
from harness.llm.wire import Order, Reply, encode
from harness.mock import Exchange
from harness.waiting import until

_UNCAPPED_OUTPUT = 200
_UNKNOWN_OPTION = {
    "message": "Unrecognized request argument supplied: stream_options",
    "type": "invalid_request_error",
    "param": None,
    "code": None,
}


def honest(order: Order) -> Tokens:
    """Four bytes a token, and all the output that is allowed."""
    return Tokens(input=order.size // 4, output=order.cap or _UNCAPPED_OUTPUT)


@dataclass(frozen=True)
class Bill:
    """`pieces` are the whole answer in its coding, whether or not all of it was sent."""

    order: Order
    tokens: Tokens
    cost: Decimal
    pieces: Sequence[bytes] = field(repr=False)

    @property
    def body(self) -> bytes:
        return b"".join(self.pieces)


@dataclass
class Llm:
    """Bills a call as soon as it has read it. The fields may be changed at any time.

    A closed `gate` holds back a plain answer, and all of a stream after `lead` events. With `cuts`,
    the connection breaks at that point. `piece_size` splits a stream without regard to its events.
    A `coding` is used if the request accepts it, or says nothing of codings.
    """

    usage: Callable[[Order], Tokens] = honest
    price: Price | None = None
    words: Sequence[str] = ("Hello", " thére", " 🐑", ".")
    tool: str | None = None
    latency: float = 0
    coding: str | None = None
    piece_size: int | None = None
    gate: threading.Event | None = None
    lead: int = 2
    cuts: bool = False
    reports_usage: bool = True
    rejects_stream_options: bool = False
    bills: list[Bill] = field(default_factory=list)
    paid: Decimal = Decimal(0)

    def always_bills(self, tokens: Tokens) -> None:
        self.usage = lambda _: tokens

    async def __call__(self, exchange: Exchange) -> None:
        target, sent = exchange.request.target, exchange.request.headers
        body = decode(await exchange.read_all(), sent.get("Content-Encoding"))
        wire = next((each for each in FORMATS.values() if each.serves(target)), None)
        if not wire:
            return await reply_json(404, {"error": {"message": "Unknown path"}})(exchange)
        document = json.loads(body)
        if self.rejects_stream_options and "stream_options" in document:
            return await reply_json(400, {"error": _UNKNOWN_OPTION})(exchange)

        order = wire.order(target, document, len(body))
        tokens = wire.billable(self.usage(order))
        cost = (self.price or LIST_PRICES.get(order.model, PRICE)).of(tokens)
        usage = tokens if self.reports_usage else None
        reply = Reply(order, len(self.bills), self.words, usage, cost, self.tool)
        pieces = wire.events(reply) if order.stream else [encode(wire.answer(reply))]
        kind = wire.stream_type if order.stream else "application/json"
        headers = {"Content-Type": kind, **wire.headers(reply)}
        if self.coding and self.coding in (sent.get("Accept-Encoding") or self.coding):
            pieces = list(CODINGS[self.coding](pieces))
            headers["Content-Encoding"] = self.coding
        self.paid += cost
        self.bills.append(Bill(order, tokens, cost, pieces))

        await asyncio.sleep(self.latency)
        if order.stream:
            await exchange.start_stream(200, headers)
            await self._stream(exchange, pieces)
        elif await self._goes_on(exchange):
            await exchange.respond(200, b"".join(pieces), headers)
        return None

    async def _goes_on(self, exchange: Exchange) -> bool:
        cuts = self.cuts
        if self.gate:
            await until(self.gate.is_set)
        if cuts:
            exchange.writer.close()
        return not cuts

    async def _stream(self, exchange: Exchange, pieces: list[bytes]) -> None:
        if size := self.piece_size:
            whole = b"".join(pieces)
            pieces = [whole[at : at + size] for at in range(0, len(whole), size)]
        for number, piece in enumerate(filter(None, pieces)):
            if number == self.lead and not await self._goes_on(exchange):
                return
            await exchange.send_piece(piece)
        await exchange.end_stream()
