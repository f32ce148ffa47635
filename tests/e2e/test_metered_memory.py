"""A hostile or endless body costs the meter bounded memory, and is never free."""

import contextlib
import http.client
import itertools

import pytest

from harness.footprint import peak_mib
from harness.llm.codings import CODINGS
from harness.llm.formats import CHAT, FORMATS
from harness.messages import LAST_CHUNK, chunk
from money_support import BASE_URL, send, settled
from support import upstream_of

MIB = 1 << 20
BODY_MIB = 128
GROWTH_MIB = 48

JSON, EVENTS = "application/json", "text/event-stream"
# The format, the content type, how the body starts, and what it then repeats.
ENDLESS = {
    "string": ("chat", JSON, b'{"choices":[{"message":{"content":"', b"x"),
    "key": ("chat", JSON, b'{"', b"x"),
    "usage": ("chat", JSON, b'{"usage":{"prompt_tokens":', b"9"),
    "nesting": ("chat", JSON, b'{"usage":', b"["),
    "event": ("chat", EVENTS, b'data: {"choices":[],"usage":{"x":"', b"x"),
    "event-lines": ("anthropic", EVENTS, b"event: message_delta\n", b"data: " + b" " * 57 + b"\n"),
    "array": ("gemini-array", JSON, b'[{"usageMetadata":{"x":"', b"x"),
    "frame": ("converse", FORMATS["converse"].stream_type, b"\x7f\xff\xff\xff\0\0\0\0", b"x"),
}


def pour(pieces, headers):
    async def handle(exchange):
        await exchange.read_all()
        await exchange.start_stream(200, headers)
        for piece in filter(None, pieces):
            await exchange.send_piece(piece)
        await exchange.end_stream()

    return handle


def endless(start, unit):
    return [start, *itertools.repeat(unit * (MIB // len(unit)), BODY_MIB)]


@pytest.fixture
def drain(serve_llm, start_api):
    """Has a guard pass the pieces on, and checks what that cost it."""

    def drain(request, pieces, headers):
        guard = serve_llm(url=start_api(pour(pieces, headers), tls=None).url)
        guard.listener("admin")
        before = peak_mib(guard)
        with BASE_URL.open(guard, request) as connection, connection.stream() as response:
            size = sum(map(len, iter(lambda: response.read(MIB), b"")))
        assert size == sum(map(len, pieces))
        assert settled(guard) > 0
        assert peak_mib(guard) - before < GROWTH_MIB

    return drain


@pytest.mark.parametrize("kind", ENDLESS)
def test_an_answer_that_never_closes_what_it_opens_is_not_kept(drain, kind):
    name, content_type, start, unit = ENDLESS[kind]
    request = FORMATS[name].request(stream=content_type != JSON or name == "gemini-array")
    drain(request, endless(start, unit), {"Content-Type": content_type})


@pytest.mark.parametrize("coding", ["gzip", "br", "zstd"])
def test_a_compression_bomb_is_not_unpacked_whole(drain, coding):
    bomb = b"".join(CODINGS[coding](endless(b'{"id":"', b"x")))
    drain(CHAT.request(), [bomb], {"Content-Type": JSON, "Content-Encoding": coding})


def test_an_endless_request_is_not_kept_and_not_free(serve_llm, start_api):
    async def discard(exchange):
        while await exchange.read_piece():
            exchange.request.body.clear()
        await exchange.respond(200, b"{}", {"Content-Type": JSON})

    api = start_api(discard, tls=None)
    guard = serve_llm(url=api.url)
    guard.listener("admin")
    before, size = peak_mib(guard), 3 * BODY_MIB
    headers = {"Content-Type": JSON, "Transfer-Encoding": "chunked"}
    with guard.connect() as connection, contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("/api/v1/chat/completions", "POST", headers)
        connection.send(chunk(b'{"model":"mock-large","messages":[{"role":"user","content":"'))
        for piece in itertools.repeat(chunk(b"x" * MIB), size):
            connection.send(piece)
        connection.send(chunk(b'"}]}') + LAST_CHUNK)
        connection.answer()
    assert peak_mib(guard) - before < size / 2
    assert not api.ledger or settled(guard) > 0 or upstream_of(guard)["unmetered"] == 1
    assert send(guard).status == 200
