"""SIGHUP changes the settings and keeps every call and counter."""

import threading

import pytest

from harness.callers import Callers
from harness.handlers import after, reply
from harness.quotas import monthly
from support import (
    assert_refused,
    call_anew,
    quota_of,
    spend,
    spend_all,
    succeeds,
    upstream_of,
    wait_for_used,
)


@pytest.fixture
def api(start_api):
    return start_api(tls=None)


def config(api, store="data", **upstream):
    return {"store": store, "upstreams": {"api": {"url": api.url, **upstream}}}


def test_reloads_under_load_lose_no_request_and_no_count(start_guard, api, store):
    api.handler = reply(200, delay=0.02)
    guard = start_guard(config(api, store, quota=monthly(100_000)))
    with guard.connect() as kept, Callers([guard.url] * 6) as callers:
        for number in range(1, 9):
            callers.wait_for_more(30)
            routes = [{"name": f"route{number % 3}", "path": "/load"}] if number % 2 else []
            guard.write_config(config(api, store, quota=monthly(100_000 + number), routes=routes))
            assert guard.reload()
            kept.request(f"/api/kept/{number}")
            assert kept.answer().status == 200
    assert callers.results == {200: len(api.ledger) - 8}
    assert quota_of(guard)["limit"] == 100_008
    guard.restart()
    wait_for_used(guard, len(api.ledger))


def test_a_changed_limit_applies_to_what_is_already_used(start_guard, api):
    guard = start_guard(config(api, quota=monthly(1000)))
    spend(guard, 10)
    for limit in (12, 20):
        guard.write_config(config(api, quota=monthly(limit)))
        assert guard.reload()
        spend_all(guard)
        assert len(api.ledger) == limit


def test_a_reload_neither_refills_the_rate_nor_lifts_a_pause(start_guard, api):
    guard = start_guard(config(api, rate="1/hour"))
    spend(guard, 1)
    succeeds(guard, "pause", "api")
    guard.write_config(config(api, rate="1/hour", wait="2s"))
    assert guard.reload()
    assert_refused(call_anew(guard), 429, "paused")
    succeeds(guard, "resume", "api")
    assert_refused(call_anew(guard), 429, "rate")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("upstreams: {api: {url: 'http://127.0.0.1:1', qouta: 5/day}}", "qouta"),
        ("upstreams: {api: [", "herdguard.yaml"),
        (None, "herdguard.yaml"),
    ],
    ids=["misspelt", "cut-short", "missing"],
)
def test_a_bad_file_leaves_the_old_settings_and_says_why(start_guard, api, text, why):
    guard = start_guard(config(api, quota=monthly(5)))
    spend(guard, 2)
    file = guard.folder / "herdguard.yaml"
    file.write_text(text) if text else file.unlink()
    assert not guard.reload()
    guard.wait_for_log(f"not reloaded.*{why}")
    spend_all(guard)
    assert len(api.ledger) == 5


def test_an_upstream_that_is_removed_finishes_its_call_and_returns_with_its_count(
    start_guard, start_api, api, store, background
):
    first = config(api, store, quota=monthly(1000))
    guard = start_guard(first)
    spend(guard, 4)
    gate = threading.Event()
    api.handler = after(gate, reply(200))
    slow = background.submit(call_anew, guard)
    api.wait_for_calls(5)

    guard.write_config({"store": store, "upstreams": {"other": start_api(tls=None).url}})
    assert guard.reload()
    assert (call_anew(guard).status, call_anew(guard, "other").status) == (404, 200)
    gate.set()
    assert slow.result().status == 200

    guard.write_config(first)
    assert guard.reload()
    assert call_anew(guard, "other").status == 404
    spend(guard, 1)
    wait_for_used(guard, 6)


def test_a_route_applies_once_added_and_not_once_removed(start_guard, api):
    guard = start_guard(config(api, quota=monthly(100)))
    dear = [{"name": "dear", "path": "/new", "cost": 5}]
    for routes, used in (([], 1), (dear, 6), ([], 7)):
        guard.listener("calls")
        guard.write_config(config(api, quota=monthly(100), routes=routes))
        assert guard.reload()
        spend(guard, 1)
        assert (len(upstream_of(guard)["routes"]), quota_of(guard)["used"]) == (len(routes), used)
