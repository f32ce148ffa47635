"""A request that keeps failing is held, and no other."""

import time

from harness.handlers import by_path, reply, reset
from harness.waiting import wait_for
from support import NO_RETRIES, assert_refused


def test_a_stuck_request_is_held_despite_its_timestamp_while_others_pass(serve, api):
    api.handler = by_path({"/stuck": reset}, otherwise=reply(200))
    guard = serve()
    answers = [guard.call(f"/api/stuck?ts={time.time_ns()}") for _ in range(30)]
    assert_refused(next(answer for answer in answers if answer.refused), 429, "loop")
    assert 5 <= len(api.ledger) <= 8
    assert guard.call("/api/healthy").status == 200


def test_another_body_query_or_credential_is_another_request(serve, api):
    api.handler = reply(500)
    guard = serve(retry=NO_RETRIES, loops={"after": 2})
    refusals = [guard.call("/api/order", "POST", body=b"1").refused for _ in range(3)]
    assert refusals == [None, None, "loop"]
    assert guard.call("/api/order", "POST", body=b"2").status == 500
    assert guard.call("/api/order?id=2", "POST", body=b"1").status == 500
    assert guard.call("/api/order", "POST", {"X-Api-Key": "other"}, b"1").status == 500


def test_a_success_clears_the_hold(serve, api):
    api.handler = reply(500)
    guard = serve()
    wait_for(lambda: guard.call("/api/order").refused == "loop", "the hold")
    api.handler = reply(200)
    wait_for(lambda: guard.call("/api/order").status == 200, "a copy to be let through")
    assert [guard.call("/api/order").status for _ in range(5)] == [200] * 5


def test_successful_repeats_are_refused_above_max_repeats(serve, api):
    guard = serve(loops={"max_repeats": "3/hour"})
    assert [guard.call("/api/poll").status for _ in range(3)] == [200] * 3
    assert_refused(guard.call("/api/poll"), 429, "loop")
