"""The provider's own count raises the guard's, and nothing that it says lowers it."""

import time

from harness.handlers import by_path, in_turn, reply, reply_json, reset
from harness.quotas import monthly
from harness.waiting import wait_for
from support import assert_refused, quota_of, settled_call, spend, spend_all, wait_for_used

USAGE = {"url": "/usage", "used": "/data/requests", "every": "1s"}


def counted(used):
    return reply_json(200, {"data": {"requests": used}})


def report(api, handler):
    api.handler = by_path({"/usage": handler}, otherwise=reply(200))


def polls(api):
    return [call for call in api.ledger if call.path == "/usage"]


def test_calls_that_bypassed_the_guard_show_as_drift_and_count(serve, api, store):
    report(api, counted(0))
    guard = serve({"store": store}, quota=monthly(100, usage=USAGE))
    spend(guard, 10)
    report(api, counted(95))
    wait_for_used(guard, 95)
    assert quota_of(guard)["drift"] == 85
    report(api, reply(503))
    spend_all(guard)
    assert len(api.ledger) - len(polls(api)) == 15


def test_the_credential_goes_with_the_usage_request_and_no_other(serve, api):
    report(api, reply_json(200, {"left": 70}))
    usage = {"url": "/usage", "remaining": "/left", "headers": {"X-Api-Key": "key"}}
    guard = serve(quota=monthly(100, usage=usage))
    wait_for_used(guard, 30)
    spend(guard, 1)
    assert [call.headers.get("X-Api-Key") for call in api.ledger] == ["key", None]


def test_failed_unreadable_and_lower_replies_leave_the_count(serve, api):
    bad = [
        reply_json(500, {"data": {"requests": 90}}),
        reset,
        reply(200, b"<html>"),
        reply_json(200, {"data": {}}),
        counted(None),
        counted(-1),
        counted(3),
    ]
    report(api, in_turn(counted(40), *bad))
    guard = serve(quota=monthly(100, usage=USAGE))
    wait_for_used(guard, 40)
    seen = set()
    wait_for(
        lambda: seen.add(quota_of(guard)["used"]) or len(polls(api)) > len(bad) + 1,
        "every reply to be read",
        30,
    )
    assert seen == {40}
    assert "cannot read the usage" in guard.log


def test_one_guard_of_a_fleet_asks_and_all_learn(serve_fleet, api):
    report(api, counted(60))
    guards = serve_fleet(3, quota=monthly(100, usage={**USAGE, "every": "1h"}))
    for guard in guards:
        wait_for_used(guard, 60)
    # Each guard looks for its turn within a second of starting.
    time.sleep(1.5)
    assert len(polls(api)) == 1


def test_usage_is_read_from_response_headers(serve, api, store):
    figures = ["50", "junk", "90", "0"]
    api.handler = in_turn(*(reply(200, headers={"X-Left": left}) for left in figures))
    guard = serve({"store": store}, quota=monthly(100, usage={"remaining_header": "X-Left"}))
    for used in (50, 51, 52, 100):
        spend(guard, 1)
        wait_for_used(guard, used)
    assert_refused(settled_call(guard), 429, "quota")
