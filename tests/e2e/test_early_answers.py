"""An API may answer, and a caller may leave, while a request's body is still on its way."""

import asyncio
import time

import requests

from harness.handlers import reply
from harness.messages import chunk
from harness.waiting import wait_for


def answers_unread(response):
    async def handle(exchange):
        await exchange.write(response)
        await asyncio.sleep(0.02)
        exchange.writer.transport.abort()

    return handle


def test_an_upload_that_is_turned_down_unread_gets_the_apis_answer(serve, api):
    api.handler = answers_unread(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
    guard = serve()
    answers = [requests.post(f"{guard.url}/api/{n}", b"x" * 8_000_000) for n in range(10)]
    assert [(answer.status_code, answer.text) for answer in answers] == [(413, "no")] * 10


def test_an_upload_that_is_accepted_unread_still_arrives_whole(serve, api):
    async def accepts_first(exchange):
        await exchange.write(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
        await asyncio.sleep(0.3)
        await exchange.read_all()

    api.handler = accepts_first
    with serve().connect() as connection:
        connection.request("/api/", "POST", body=b"x" * 20_000_000)
        assert connection.answer().status == 202
        wait_for(lambda: len(api.ledger[0].body) == 20_000_000, "the whole upload")


def test_a_response_that_ends_without_a_tls_goodbye_is_whole(serve, api):
    api.handler = answers_unread(b"HTTP/1.0 429 Slow Down\r\nRetry-After: 20\r\n\r\nlater")
    guard = serve()
    answer = guard.call("/api/1")
    assert (answer.status, answer.body, answer.attempts) == (429, b"later", 1)
    assert guard.call("/api/2").refused == "paused"


def test_slow_uploads_that_meet_their_own_deadline_leave_the_breaker_closed(serve, stack):
    guard = serve()
    headers = {"Herdguard-Timeout": "1200ms", "Content-Length": "100"}
    slow = [stack.enter_context(guard.connect()) for _ in range(10)]
    for number, connection in enumerate(slow):
        connection.request(f"/api/{number}", "POST", headers)
        connection.send(b"x")
    assert [connection.answer().status for connection in slow] == [504] * 10
    assert guard.call("/api/healthy").status == 200


def test_a_caller_that_leaves_the_queue_in_mid_upload_sends_nothing(serve, api, background):
    api.handler = reply(200, delay=1.5)
    guard = serve(concurrency=1, wait="10s")
    first = background.submit(guard.call, "/api/first")
    wait_for(lambda: api.ledger, "the first call")
    with guard.connect() as connection:
        connection.request("/api/left", "POST", {"Transfer-Encoding": "chunked"})
        for piece in (b"a", b"b", b"c"):
            connection.send(chunk(piece))
            time.sleep(0.1)
    assert first.result().status == 200
    assert guard.call("/api/last").status == 200
    assert [arrival.path for arrival in api.ledger] == ["/first", "/last"]
