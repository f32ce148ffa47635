"""`breaker.probe`: the health path is asked before a caller's request is spent."""

import itertools

from harness.handlers import by_path, reply
from harness.waiting import wait_for
from support import NO_RETRIES

ACCOUNT = {"Authorization": "Bearer callers"}
PROBING = {"probe_after": "100ms", "probe_max": "200ms", "probe": "/health?deep=1"}


def paths(api, start):
    return [arrival.target for arrival in api.ledger[start:]]


def fail_until_open(guard, api):
    api.handler = reply(503)
    for number in range(8):
        assert guard.call(f"/api/orders/{number}", "POST", ACCOUNT, b"{}").status == 503
    wait_for(lambda: guard.status()["upstreams"][0]["breaker"] == "open", "the breaker to open")
    return len(api.ledger)


def test_orders_wait_out_an_outage_and_none_is_spent(serve, api, background):
    settings = {"breaker": {**PROBING, "wait": "50s"}, "headers": {"X-Key": "ours"}}
    guard = serve(url=f"{api.url}/v1", **settings)
    before = fail_until_open(guard, api)

    orders = [
        background.submit(guard.call, f"/api/orders/{number}", "POST", ACCOUNT, b"{}")
        for number in range(100, 105)
    ]
    api.wait_for_calls(before + 5)
    checks = api.ledger[before:]
    assert {(it.method, it.target) for it in checks} == {("GET", "/v1/health?deep=1")}
    assert {(it.headers.get("X-Key"), it.headers.get("Authorization")) for it in checks} == {
        ("ours", None)
    }

    api.handler = reply(200)
    assert [order.result().status for order in orders] == [200] * 5
    sent = [path for path in paths(api, before) if "orders" in path]
    assert sorted(sent) == [f"/v1/orders/{number}" for number in range(100, 105)]


def test_a_healthy_health_path_lets_one_call_through_and_closes_nothing(serve, api):
    guard = serve(breaker=PROBING, retry=NO_RETRIES)
    before = fail_until_open(guard, api)
    api.handler = by_path({"/health": reply(200)}, otherwise=reply(503))
    numbers = itertools.count(100)
    while len(api.ledger) < before + 8:
        guard.call(f"/api/orders/{next(numbers)}", "POST", ACCOUNT, b"{}")
    assert ["health" in path for path in paths(api, before)] == [True, False] * 4
    assert guard.status()["upstreams"][0]["breaker"] == "open"
