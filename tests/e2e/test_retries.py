"""What is sent again, how often, and what the caller gets in the end."""

import itertools
import time

import pytest

from harness.handlers import hang, in_turn, reply, reset
from support import assert_own_answer, url_of

ONLY_RETRIES = {"breaker": "off", "loops": "off"}


def test_a_lasting_503_gets_three_attempts_and_the_last_response_intact(serve, api):
    api.handler = in_turn(*(reply(503, b"down %d" % n, {"X-Try": str(n)}) for n in (1, 2, 3, 4)))
    answer = serve().call("/api/")
    assert (answer.status, answer.body, answer.headers["X-Try"]) == (503, b"down 3", "3")
    assert answer.attempts == len(api.ledger) == 3
    assert answer.final
    assert answer.refused is None


def test_a_success_after_a_retry_is_not_marked_final(serve, api):
    api.handler = in_turn(reset, reply(500), reply(200, b"ok"))
    answer = serve().call("/api/")
    assert (answer.body, answer.attempts, answer.final) == (b"ok", 3, False)


def test_the_last_response_survives_later_attempts_that_get_none(serve, api):
    api.handler = in_turn(reply(503, b"down"), reset)
    answer = serve().call("/api/")
    assert (answer.status, answer.body, answer.attempts) == (503, b"down", 3)


def test_only_the_listed_statuses_are_retried(serve, api):
    expected = {400: 1, 403: 1, 404: 1, 408: 2, 429: 2, 500: 2, 501: 1, 502: 2, 504: 2, 505: 1}
    guard = serve(**ONLY_RETRIES)
    attempts = {}
    for status in expected:
        api.handler = in_turn(reply(status), reply(200))
        attempts[status] = guard.call(f"/api/{status}").attempts
    assert attempts == expected


def test_an_attempt_that_hangs_is_abandoned_and_retried(serve, api):
    api.handler = in_turn(hang, reply(200))
    answer = serve(timeout={"attempt": "1s"}).call("/api/")
    assert (answer.status, answer.attempts) == (200, 2)


def test_a_post_whose_connection_drops_is_sent_once(serve, api):
    api.handler = reset
    answer = serve().call("/api/charge", "POST", body=b"amount=5")
    assert_own_answer(answer, 502, "reset")
    assert answer.refused is None
    assert [request.body for request in api.ledger] == [b"amount=5"]


def test_a_post_whose_connection_is_refused_is_retried(serve, start_api, closed_port):
    guard = serve(url=url_of(closed_port), retry={"backoff": "fixed", "base": "1s", "attempts": 5})
    with guard.connect() as connection:
        connection.request("/api/charge", "POST", body=b"amount=5")
        time.sleep(1.5)
        late = start_api(reserved=closed_port)
        answer = connection.answer()
    assert answer.status == 200
    assert answer.attempts > 1
    assert [request.body for request in late.ledger] == [b"amount=5"]


@pytest.mark.parametrize(
    ("setting", "plain", "keyed"), [("unsent", 1, 1), ("keyed", 1, 3), ("always", 3, 3)]
)
def test_an_answered_post_is_retried_only_as_configured(serve, api, setting, plain, keyed):
    api.handler = reply(503)
    guard = serve(retry={"non_idempotent": setting})
    assert guard.call("/api/a", "POST", body=b"1").attempts == plain
    assert guard.call("/api/b", "POST", {"Idempotency-Key": "k"}, b"1").attempts == keyed
    assert len(api.ledger) == plain + keyed


def test_a_retried_put_is_the_same_bytes(serve, api):
    api.handler = in_turn(reply(503), reply(200))
    assert serve().call("/api/doc?v=1", "PUT", {"X-oDd": "1"}, b"\x00\xffdoc").status == 200
    first, second = api.ledger
    assert first.head == second.head
    assert first.body == second.body == b"\x00\xffdoc"


@pytest.mark.parametrize(("method", "status", "calls"), [("GET", 200, 3), ("POST", 502, 2)])
def test_a_connection_that_closes_as_it_is_reused_resends_only_what_is_safe(
    serve, api, method, status, calls
):
    api.handler = in_turn(reply(200), reset, reply(200))
    with serve().connect() as connection:
        connection.request("/api/warm")
        connection.answer()
        connection.request("/api/again", method, body=b"1")
        assert connection.answer().status == status
    assert api.ledger[0].connection == api.ledger[1].connection
    assert len(api.ledger) == calls


def test_a_hang_up_during_backoff_ends_the_attempts_and_frees_the_slot(serve, api):
    api.handler = in_turn(reply(503), reply(200))
    guard = serve(retry={"backoff": "fixed", "base": "1500ms"}, concurrency=1)
    with guard.connect() as connection:
        connection.request("/api/left")
        api.wait_for_calls(1)
        time.sleep(0.2)
    time.sleep(2)
    assert guard.call("/api/next").status == 200
    assert [request.path for request in api.ledger] == ["/left", "/next"]


def test_backoff_stops_growing_at_the_cap(serve, api):
    api.handler = reply(503)
    retry = {"attempts": 10, "backoff": "exponential", "base": "100ms", "cap": "100ms"}
    assert serve(retry=retry, **ONLY_RETRIES).call("/api/").attempts == 10
    gaps = [b.at - a.at for a, b in itertools.pairwise(api.ledger)]
    assert 0.09 < min(gaps) <= max(gaps) < 3


def test_delays_at_the_cap_are_still_spread(serve, api, background):
    api.handler = reply(503)
    retry = {"attempts": 2, "base": "2s", "cap": "2s", "budget": "1000%"}
    guard = serve(retry=retry, **ONLY_RETRIES)
    list(background.map(guard.call, [f"/api/{number}" for number in range(60)]))
    times = {}
    for request in api.ledger:
        times.setdefault(request.path, []).append(request.at)
    delays = [second - first for first, second in times.values()]
    assert max(delays) - min(delays) > 1


def test_a_budget_of_60_percent_is_not_rounded(serve, api):
    api.handler = reply(503)
    retry = {"attempts": 2, "base": "1ms", "budget": "60%", "budget_floor": 1}
    guard = serve(retry=retry, **ONLY_RETRIES)
    answers = [guard.call(f"/api/{number}") for number in range(100)]
    assert 57 <= len(api.ledger) - 100 <= 60
    assert all(answer.final for answer in answers)


def test_the_callers_own_retry_gets_none_on_top(serve, api):
    api.handler = reply(503)
    guard = serve()
    assert [guard.call("/api/same").attempts for _ in range(2)] == [3, 1]


def test_the_providers_should_retry_header_is_obeyed_where_safe(serve, api):
    guard = serve()
    api.handler = reply(503, headers={"x-should-retry": "false"})
    assert guard.call("/api/no").attempts == 1
    api.handler = reply(409, headers={"Stripe-Should-Retry": "true"})
    assert guard.call("/api/yes").attempts == 3
    assert guard.call("/api/unsafe", "POST", body=b"1").attempts == 1
