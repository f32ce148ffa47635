"""Calls and canned answers for measuring cost, and guards with and without a meter."""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Mapping
from decimal import Decimal

from costs.servers import GUARDS, Proxy, move_to_load_core, on_core
from costs.slices import CONNECTIONS, Load
from harness.guard import Guard
from harness.llm.billing import MODEL, MODEL_PRICES, Tokens, budget
from harness.llm.formats import CHAT
from harness.llm.wire import Order, Reply, Request, encode
from harness.messages import LAST_CHUNK, chunk, encode_head
from harness.mock import Exchange, Handler, MockApi

SENTENCE = "The quick brown fox jumps over the lazy dog. "
USAGE = Tokens(input=200, cached=50, output=900)
PROMPT = SENTENCE * 22

COMPLETION_SIZE = 4090
EVENTS = 1000


def _reply(words: list[str], *, stream: bool) -> Reply:
    return Reply(Order(MODEL, None, stream, 0), 1, words, USAGE, Decimal(0))


def completion() -> bytes:
    frame = len(encode(CHAT.answer(_reply([], stream=False))))
    text = (SENTENCE * 100)[: COMPLETION_SIZE - frame]
    return encode(CHAT.answer(_reply([text], stream=False)))


def stream(*, at_once: bool) -> Handler:
    """Each event is an HTTP chunk. They go in one write, or each in its own."""
    words = [f" {word}" for word in itertools.islice(itertools.cycle(SENTENCE.split()), EVENTS)]
    fields = [("Content-Type", CHAT.stream_type), ("Transfer-Encoding", "chunked")]
    chunks = map(chunk, CHAT.events(_reply(words, stream=True)))
    pieces = [encode_head("HTTP/1.1 200 OK", fields), *chunks, LAST_CHUNK]
    writes = [b"".join(pieces)] if at_once else pieces

    async def handle(exchange: Exchange) -> None:
        await exchange.read_all()
        for data in writes:
            await exchange.write(data)

    return handle


@contextlib.contextmanager
def on_load_core(handler: Handler) -> Iterator[str]:
    """The URL of a mock that keeps off the proxy's core, and keeps no ledger."""

    async def handle(exchange: Exchange) -> None:
        move_to_load_core(threading.get_native_id())
        api.ledger.clear()
        await handler(exchange)

    with MockApi(handle, None) as api:
        yield api.url


def posting(
    proxy: Proxy, request: Request, connections: int = CONNECTIONS, prefix: str = "/api"
) -> Load:
    headers = itertools.chain.from_iterable(request.headers.items())
    traffic = ["json", prefix + request.target, request.body.decode(), *headers]
    return Load(proxy, traffic, connections=connections)


@contextlib.contextmanager
def metering(url: str) -> Iterator[Proxy]:
    """A guard with a cap that is never reached. Fails at the end unless it read each usage."""
    money: Mapping[str, object] = {"spend": budget(10**6), "model_prices": MODEL_PRICES}
    config = {"upstreams": {"api": {"url": url, **GUARDS, **money}}}
    with Guard(config, wrapper=on_core("proxy")) as guard:
        guard.listener("admin")
        yield Proxy(guard.url, guard.process.pid)
        models = guard.status()["upstreams"][0]["models"]
        # The calls that are in flight when a load ends are cut.
        if not models or models[0]["estimated_calls"] > 0.2 * models[0]["calls"]:
            raise RuntimeError(f"the guard did not meter the calls: {models}")
