"""Bodies flow as they come, in both directions."""

import asyncio
import random
import threading
import time
from http.client import IncompleteRead

import pytest

from harness.handlers import in_turn, raw, reply
from harness.messages import LAST_CHUNK, chunk
from harness.waiting import until, wait_for

CHUNKED = {"Transfer-Encoding": "chunked"}
EVENTS = {"Content-Type": "text/event-stream"}


def test_each_event_is_flushed_and_the_stream_outlasts_the_total_timeout(serve, api):
    seen = []

    async def events(exchange):
        await exchange.start_stream(200, EVENTS)
        for number in range(5):
            await exchange.send_piece(b"data: %d\n" % number)
            await until(lambda number=number: len(seen) > number)
            await asyncio.sleep(0.4)
        await exchange.end_stream()

    api.handler = events
    with serve(timeout={"attempt": "1s", "total": "1s"}).connect() as connection:
        connection.request("/api/events")
        for line in connection.stream():
            seen.append(line)
    assert seen == [b"data: %d\n" % number for number in range(5)]


async def one_event_then_silence(exchange):
    await exchange.start_stream(200, EVENTS)
    await exchange.send_piece(b"data: 1\n")
    await exchange.hang()


def test_a_silent_stream_is_cut_off_visibly_at_the_idle_timeout(serve, api):
    api.handler = one_event_then_silence
    with pytest.raises(IncompleteRead) as cut:
        serve(timeout={"idle": "500ms"}).call("/api/events")
    assert cut.value.partial == b"data: 1\n"
    assert len(api.ledger) == 1


def test_a_caller_that_leaves_a_stream_ends_it_upstream_and_frees_its_slot(serve, api):
    api.handler = in_turn(one_event_then_silence, reply())
    guard = serve(concurrency=1, wait="300ms")
    with guard.connect() as connection:
        connection.request("/api/events")
        with connection.stream() as events:
            assert events.readline() == b"data: 1\n"
            assert guard.call("/api/during").refused == "concurrency"
    wait_for(lambda: api.ledger[0].abandoned, "the guard to close the stream")
    assert guard.call("/api/after").status == 200


def test_a_truncated_response_does_not_pass_for_a_whole_one(serve, api):
    async def breaks_off(exchange):
        await exchange.start_stream()
        await exchange.send_piece(b"half\n")
        await until(heard.is_set)
        await raw(b"")(exchange)

    heard = threading.Event()
    api.handler = breaks_off
    with serve().connect() as connection:
        connection.request("/api/")
        response = connection.stream()
        assert response.readline() == b"half\n"
        heard.set()
        with pytest.raises(IncompleteRead):
            response.read()


def test_an_upload_reaches_the_api_before_it_ends(serve, api):
    with serve().connect() as connection:
        connection.request("/api/upload", "POST", CHUNKED)
        connection.send(chunk(b"first"))
        wait_for(lambda: api.ledger and api.ledger[0].body == b"first", "the first piece")
        connection.send(chunk(b" second") + LAST_CHUNK)
        assert connection.answer().status == 200
    assert api.ledger[0].body == b"first second"


def test_both_directions_stream_at_once(serve, api):
    async def echo(exchange):
        await exchange.start_stream()
        while piece := await exchange.read_piece():
            await exchange.send_piece(piece)
        await exchange.end_stream()

    api.handler = echo
    with serve().connect() as connection:
        connection.request("/api/echo", "POST", CHUNKED)
        connection.send(chunk(b"one\n"))
        response = connection.stream()
        assert response.readline() == b"one\n"
        connection.send(chunk(b"two\n") + LAST_CHUNK)
        assert response.read() == b"two\n"


def test_an_upload_that_makes_progress_outlasts_the_total_timeout(serve, api):
    with serve(timeout={"attempt": "1s", "total": "1s"}).connect() as connection:
        connection.request("/api/upload", "POST", CHUNKED)
        for _ in range(10):
            connection.send(chunk(b"x"))
            time.sleep(0.2)
        connection.send(LAST_CHUNK)
        assert connection.answer().status == 200
    assert api.ledger[0].body == b"x" * 10


def test_a_caller_that_expects_100_continue_is_told_to_go_on(serve, api):
    with serve().connect() as connection:
        connection.request("/api/", "PUT", {"Expect": "100-continue", "Content-Length": "4"})
        assert connection.socket.recv(4096).startswith(b"HTTP/1.1 100 ")
        connection.send(b"body")
        assert connection.answer().status == 200
    assert api.ledger[0].body == b"body"


@pytest.mark.parametrize(
    ("size", "status", "calls"), [(1 << 20, 200, 2), ((1 << 20) + 1, 503, 1), (6 << 20, 503, 1)]
)
def test_only_a_body_that_fits_the_replay_buffer_is_sent_again(serve, api, size, status, calls):
    body = random.Random(size).randbytes(size)
    api.handler = in_turn(reply(503), reply(200))
    assert serve().call("/api/file", "PUT", body=body).status == status
    assert [request.body == body for request in api.ledger] == [True] * calls


@pytest.mark.parametrize(("buffer", "status", "calls"), [("1KiB", 200, 2), ("8", 503, 1)])
def test_a_body_that_began_to_stream_is_replayed_if_it_fits(serve, api, buffer, status, calls):
    api.handler = in_turn(reply(503), reply(200))
    with serve(retry={"replay_buffer": buffer}).connect() as connection:
        connection.request("/api/file", "PUT", CHUNKED)
        connection.send(chunk(b"first"))
        api.wait_for_calls(1)
        connection.send(chunk(b" second") + LAST_CHUNK)
        assert connection.answer().status == status
    assert [request.body for request in api.ledger] == [b"first second"] * calls
