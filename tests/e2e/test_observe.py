"""Observe mode: every call goes out as it came, and the guard says what it would have done."""

import json
import re
import sys
import threading

import pytest

from harness.client import call
from harness.guard import binary
from harness.handlers import after, reply
from harness.llm.billing import budget
from harness.quotas import monthly
from harness.waiting import wait_for
from money_support import BIG, assert_becomes, room_for, spend_of, wait_for_alert
from proxy_support import address_of, basic, execute, get, tunnel
from scraping import total
from support import assert_refused, succeeds, upstream_of, wait_for_used

SLOW_RATE = {"limit": "2/hour", "burst": 2}


def assert_would_refuse(guard, reasons, name="api"):
    assert_becomes(lambda: upstream_of(guard, name)["would_refuse_reasons"], reasons)
    assert upstream_of(guard, name)["would_refuse"] == sum(reasons.values())


def statuses(guard, count, path="/api/orders"):
    return [guard.call(f"{path}/{number}").status for number in range(count)]


def test_a_rate_refuses_nothing_and_is_counted_everywhere(serve, api):
    guard = serve({"access_log": "access.log"}, mode="observe", rate=SLOW_RATE)
    assert statuses(guard, 10) == [200] * 10
    assert_would_refuse(guard, {"rate": 8})
    assert total(guard, "herdguard_would_refuse_total", reason="rate") == 8
    assert total(guard, "herdguard_refusals_total") == 0
    assert "would have refused 8 calls (rate 8)" in guard.command("status").stdout
    guard.wait_for_log(r"api \(observing\): would have refused GET /orders/2 \(rate\)")

    def events():
        lines = (guard.folder / "access.log").read_text().splitlines()
        return sorted(json.loads(line)["event"] for line in lines if line.endswith("}"))

    assert_becomes(events, ["attempt"] * 10 + ["would_refuse"] * 8)
    report = execute([binary(), "logs", guard.folder / "access.log", "--json"])
    report = json.loads(report.stdout)
    assert report["calls"] == 10
    assert report["guard"][0]["would_refuse_for"] == [{"name": "rate", "calls": 8}]


def test_an_outage_is_passed_on_once_for_each_call_and_still_alerts(serve, api):
    guard = serve({"alerts": {"rules": {"breaker-open": {"after": "0s"}}}}, mode="observe")
    api.handler = reply(503, b"down")
    answers = [guard.call(f"/api/orders/{number}") for number in range(60)]
    assert {(it.status, it.body, it.attempts, it.final) for it in answers} == {
        (503, b"down", 1, False)
    }
    assert len(api.ledger) == 60
    assert upstream_of(guard)["would_refuse_reasons"]["breaker"] > 20
    assert "observe mode" in wait_for_alert(guard, "breaker-open")["action"]


def test_a_providers_pause_is_not_kept_and_not_ended(serve, api):
    guard = serve(mode="observe")
    api.handler = reply(429, headers={"Retry-After": "600"})
    assert guard.call("/api/orders/0").headers["Retry-After"] == "600"
    api.handler = reply()
    assert statuses(guard, 5) == [200] * 5
    assert_would_refuse(guard, {"paused": 5})


def test_a_quota_counts_every_call_and_holds_once_it_is_enforced(serve, api, store):
    guard = serve({"store": store}, mode="observe", quota=monthly(5))
    assert statuses(guard, 12) == [200] * 12
    assert_would_refuse(guard, {"quota": 7})
    wait_for_used(guard, 12)
    upstream = {"url": api.url, "quota": monthly(5)}
    guard.write_config({"store": store, "upstreams": {"api": upstream}})
    guard.restart()
    wait_for_used(guard, 12)
    assert_refused(guard.call("/api/more"), 429, "quota")


@pytest.mark.parametrize("is_total", [False, True], ids=["upstream", "total"])
def test_spend_is_metered_past_its_limit(serve_llm, llm, door, is_total):
    limit = budget(room_for(3))
    guard = serve_llm(
        {"spend": limit} if is_total else None, mode="observe", spend=None if is_total else limit
    )
    assert [door.send(guard, BIG).status for _ in range(8)] == [200] * 8
    assert_would_refuse(guard, {"spend": 5})
    assert upstream_of(guard)["models"][0]["calls"] == 8

    def is_past_the_limit():
        spend = guard.status()["spend"][0] if is_total else spend_of(guard)
        return float(spend["used"]) > 2 * float(spend["limit"])

    wait_for(is_past_the_limit, "every call to be charged")


def test_a_stream_is_not_asked_for_its_usage(serve, api):
    guard = serve(mode="observe", spend=budget(100))
    body = b'{"model": "gpt-4o", "stream": true, "messages": []}'
    guard.call("/api/v1/chat/completions", "POST", {"Content-Type": "application/json"}, body)
    assert [request.body for request in api.ledger] == [body]


def test_a_timeout_is_counted_and_cuts_nothing(serve, api, background):
    guard, gate = serve(mode="observe", timeout={"attempt": "50ms"}), threading.Event()
    api.handler = after(gate, reply())
    answer = background.submit(guard.call, "/api/report")
    assert_becomes(lambda: upstream_of(guard)["would_time_out"], 1)
    assert upstream_of(guard)["in_flight"] == 1
    gate.set()
    assert answer.result().status == 200


def test_the_cache_and_fallbacks_stand_aside(start_guard, start_api):
    first, second = start_api(tls=None), start_api(tls=None)
    main = {"url": first.url, "mode": "observe", "cache": {"stale": "1h"}, "fallback": "spare"}
    guard = start_guard({"upstreams": {"api": main, "spare": second.url}})
    assert guard.call("/api/rates").status == 200
    first.handler = reply(503)
    assert guard.call("/api/rates").status == 503
    assert (len(first.ledger), len(second.ledger)) == (2, 0)


def test_access_checks_headers_and_an_operators_pause_still_apply(serve, api):
    top = {"callers": {"batch": {"token": "t" * 24}}, "auth": {"token": "a" * 24}}
    guard = serve(top, mode="observe", headers={"Authorization": "Bearer real"})
    assert guard.call("/api/x").status == 401
    token = {"Herdguard-Token": "t" * 24}
    assert guard.call("/api/x", headers=token).status == 200
    assert api.ledger[0].headers["Authorization"] == "Bearer real"
    succeeds(guard, "pause", "api")
    assert_refused(guard.call("/api/x", headers=token), 429, "paused")


def test_one_route_is_observed_beside_one_that_is_enforced(serve):
    routes = [
        {"name": "new", "path": "/new/*", "mode": "observe", "rate": SLOW_RATE},
        {"name": "old", "path": "/old/*", "rate": SLOW_RATE},
    ]
    guard = serve(routes=routes)
    assert statuses(guard, 4, "/api/new") == [200] * 4
    assert statuses(guard, 4, "/api/old") == [200, 200, 429, 429]
    assert_would_refuse(guard, {"rate": 2})
    shown = [(route["mode"], route["would_refuse"]) for route in upstream_of(guard)["routes"]]
    assert shown == [("observe", 2), ("enforce", 0)]


def test_the_flag_wins_over_the_file_through_a_reload(start_guard, start_api):
    upstream = {"url": start_api(tls=None).url, "mode": "enforce", "rate": SLOW_RATE}
    guard = start_guard({"upstreams": {"api": upstream}}, args=["--observe"])
    assert guard.reload()
    assert statuses(guard, 4) == [200] * 4
    assert upstream_of(guard)["mode"] == "observe"


def test_a_fleet_counts_one_quota_and_refuses_nothing(serve_fleet, api):
    guards = serve_fleet(2, mode="observe", quota=monthly(5))
    assert statuses(guards[0], 8) == [200] * 8
    wait_for_used(guards[1], 8)
    assert statuses(guards[1], 3) == [200] * 3
    assert_would_refuse(guards[1], {"quota": 3})
    wait_for_used(guards[0], 11)


def test_each_host_of_a_pattern_and_each_tenant_is_counted_apart(start_guard, start_api):
    hosts = [start_api(tls=None), start_api(tls=None)]
    each = {"host": {"rate": SLOW_RATE}, "tenant": {"concurrency": 5}}
    hooks = {"hosts": ["*"], "allow_networks": ["127.0.0.0/8"], "each": each}
    guard = start_guard({"upstreams": {"hooks": hooks}}, ["--observe"])
    for host in hosts * 3:
        assert guard.call(f"/hooks/{host.url}/x", headers={"Herdguard-Tenant": "a"}).status == 200
    assert_would_refuse(guard, {"rate": 2}, "hooks")


# Discovery


def test_with_no_upstream_it_lists_the_hosts_and_their_callers(start_guard, start_api):
    guard, plain, other = start_guard(args=["--observe"]), start_api(tls=None), start_api(tls=None)
    for caller in ("batch", "batch", "checkout"):
        login = {"Proxy-Authorization": basic(caller), "Host": address_of(plain.url)}
        assert call(guard.url, f"{plain.url}/orders", headers=login).status == 200
    with tunnel(guard, address_of(other.url), headers={"User-Agent": "cron/1"}) as connection:
        assert get(connection).status == 200

    busiest, tunnelled = guard.status()["unguarded_hosts"]
    assert (busiest["url"], busiest["calls"], busiest["tunnels"]) == (plain.url, 3, 0)
    assert busiest["callers"] == [{"name": "batch", "calls": 2}, {"name": "checkout", "calls": 1}]
    assert tunnelled["url"] == other.url
    assert (tunnelled["tunnels"], tunnelled["callers"][0]["name"]) == (1, "127.0.0.1 (cron/1)")
    assert re.search(f"{plain.url} +3 +0 +batch, checkout", guard.command("status").stdout)
    assert total(guard, "herdguard_unguarded_hosts") == 2


def test_a_host_leaves_the_list_once_it_is_an_upstream(start_guard, start_api):
    guard, plain = start_guard({"defaults": {"mode": "observe"}}), start_api(tls=None)
    assert call(guard.url, f"{plain.url}/orders").status == 200
    assert len(guard.status()["unguarded_hosts"]) == 1
    guard.write_config({"upstreams": {"api": plain.url}})
    assert guard.reload()
    assert guard.status()["unguarded_hosts"] == []


def test_unknown_hosts_that_are_refused_by_name_stay_refused(start_guard, start_api):
    guard = start_guard({"unknown_hosts": "refuse"}, args=["--observe"])
    assert call(guard.url, f"{start_api(tls=None).url}/orders").status == 404


def test_run_lists_the_hosts_that_its_program_called(start_api, api, authority, tmp_path):
    plain = start_api(tls=None)
    program = (
        "import requests, sys\n"
        "for url in sys.argv[2:]: requests.get(url, verify=sys.argv[1]).raise_for_status()"
    )
    command = [sys.executable, "-c", program, str(authority.ca_file), plain.url, api.url]
    result = execute([binary(), "run", "--observe", "--", *command], cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    rows = [line.split() for line in result.stderr.splitlines()]
    assert [row[:3] for row in rows[1:]] == [[plain.url, "1", "0"], [api.url, "0", "1"]]
    assert "python-requests" in rows[1][-1]
