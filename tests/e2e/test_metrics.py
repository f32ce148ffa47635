"""The metrics agree with what the API and the callers saw, and callers cannot add to their set."""

import json
import re
import threading

from harness.client import call
from harness.guard import ROOT
from harness.handlers import after, hang, in_turn, reply, reset
from harness.llm.billing import budget
from harness.quotas import monthly
from harness.waiting import wait_for
from scraping import metrics_text, promtool, series, total
from support import (
    NO_RETRIES,
    SLOW_PROBES,
    open_breaker,
    quota_of,
    spend,
    succeeds,
    url_of,
    wait_for_store,
    wait_for_used,
)

OUTBOUND = "outbound_http_requests_total"
ROUTES = [{"name": "a", "path": "/a"}, {"name": "b", "path": "/b"}]


def reload_with(guard, change):
    # The file must not change while the guard is first reading it.
    guard.listener("calls")
    config = json.loads((guard.folder / "herdguard.yaml").read_text())
    change(config["upstreams"])
    guard.write_config(config)
    assert guard.reload()


def test_the_page_passes_promtool_and_every_metric_is_documented(serve, start_api, authority):
    overage = {"price": 1, "max_spend": 5, "currency": 'a"b\\'}
    quota = monthly(100, on_limit="allow", overage=overage)
    top = {"alerts": {"webhook": start_api(tls=None).url}}
    each = {"tenant": {"concurrency": 5}}
    guard = serve(top, routes=ROUTES, quota=quota, spend=budget(100), each=each)
    figures = [{"RateLimit": f"limit=2, remaining={left}, reset=600"} for left in (1, 0)]
    limited = start_api(in_turn(*(reply(200, headers=it) for it in figures)))
    others = {
        "limited": {"url": limited.url, "tls": {"ca_file": str(authority.ca_file)}},
        "hooks": {"hosts": ["*.example"], "mode": "observe"},
        "cached": {"url": "https://cached.example", "cache": "on", "fallback": "api"},
    }
    reload_with(guard, lambda upstreams: upstreams.update(others))
    assert [guard.call("/limited/x").status for _ in range(3)] == [200, 200, 429]
    spend(guard, 10)
    wait_for_used(guard, 10)
    answer = call(guard.admin_url, "/metrics")
    assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    promtool("check", "metrics", text=answer.body.decode())
    served = set(re.findall(r"^# TYPE (\w+)", answer.body.decode(), re.M))
    manual = (ROOT / "docs/metrics.md").read_text()
    assert served == set(re.findall(r"^\| `((?:herdguard|outbound)_\w+)`", manual, re.M))
    listed = re.findall(r"`(\w+)`", re.search(r"`reason`: (.+?) \|", manual)[1])
    assert set(listed) == set(re.findall(r'reason="(\w+)"', answer.body.decode()))


def test_the_page_needs_the_token(serve):
    guard = serve({"auth": {"token": "sesame"}})
    assert call(guard.admin_url, "/metrics").status == 401
    bearer = {"Authorization": "Bearer sesame"}
    assert call(guard.admin_url, "/metrics", headers=bearer).status == 200


def test_attempts_are_counted_by_result_as_the_api_saw_them(serve, api):
    guard = serve(retry={"base": "10ms", "attempts": 4}, timeout={"attempt": "1s"})
    api.handler = in_turn(reply(503), reset, hang, reply(200), reply(404))
    assert [guard.call(path).status for path in ("/api/one", "/api/two")] == [200, 404]
    for result in ("failure", "reset", "timeout", "success", "client-error"):
        assert total(guard, OUTBOUND, target="api", result=result) == 1
    assert total(guard, OUTBOUND) == len(api.ledger) == 5
    assert total(guard, "herdguard_calls_total") == 2
    assert total(guard, "herdguard_retries_total") == 3
    duration = "herdguard_attempt_duration_seconds"
    assert total(guard, f"{duration}_count") == total(guard, f"{duration}_bucket", le="+Inf") == 5
    assert total(guard, f"{duration}_bucket", le="0.5") < 5
    assert total(guard, f"{duration}_sum") >= 1


def test_an_attempt_with_no_connection_did_not_leave(serve, closed_port):
    guard = serve(url=url_of(closed_port))
    assert guard.call("/api/x").attempts == 3
    assert total(guard, "herdguard_unsent_attempts_total", fault="connect") == 3
    assert total(guard, OUTBOUND) == 0


def test_a_loop_shows_as_repeats_refusals_and_a_held_request(serve, api):
    api.handler = reply(500)
    guard = serve(retry=NO_RETRIES, breaker="off")
    answers = [guard.call("/api/track/5512?api_key=hunter2") for _ in range(30)]
    refused = sum(answer.refused == "loop" for answer in answers)
    assert total(guard, "herdguard_refusals_total", reason="loop") == refused > 0
    assert total(guard, OUTBOUND) == len(api.ledger) == 30 - refused
    assert total(guard, "herdguard_repeated_calls_total") > 0
    assert total(guard, "herdguard_holds_total") > 0

    def is_held():
        guard.call("/api/track/5512?api_key=hunter2")
        return total(guard, "herdguard_held_requests") == 1

    wait_for(is_held, "the request to be held")
    assert not re.search("track|hunter2|breaker_state", metrics_text(guard))


def test_an_open_breaker_and_its_alert_show_on_their_route_alone(serve, api):
    guard = serve(routes=ROUTES, breaker=SLOW_PROBES, retry=NO_RETRIES)
    assert total(guard, "herdguard_alerts_firing") == 0
    open_breaker(guard, api, "/api/a")
    assert total(guard, "herdguard_breaker_state", route="a", state="open") == 1
    assert total(guard, "herdguard_breaker_state", route="a") == 1
    assert total(guard, "herdguard_breaker_state", route="b", state="closed") == 1
    assert total(guard, "herdguard_breaker_opens_total") == 1
    assert total(guard, "herdguard_refusals_total", route="a", reason="breaker") == 1
    wait_for(lambda: total(guard, "herdguard_alerts_firing", rule="breaker-open"), "the alert")


def test_calls_in_flight_queues_and_pauses_show(serve, api, background):
    gate = threading.Event()
    api.handler = after(gate, reply(200))
    guard = serve(concurrency=1, wait="30s")
    calls = [background.submit(guard.call, f"/api/{number}") for number in range(3)]
    wait_for(lambda: total(guard, "herdguard_waiting_calls") == 2, "two calls to queue")
    assert total(guard, "herdguard_in_flight_calls") == 1
    gate.set()
    assert [each.result().status for each in calls] == [200] * 3
    api.handler = reply(429, headers={"Retry-After": "300"})
    guard.call("/api/limited")
    assert total(guard, "herdguard_provider_paused_accounts") == 1
    assert total(guard, "herdguard_paused") == 0
    succeeds(guard, "pause", "api")
    assert total(guard, "herdguard_paused") == 1


def test_quota_and_spend_agree_with_the_status(serve):
    overage = {"price": 950, "per": 1000, "currency": "RUB", "max_spend": 19}
    guard = serve(quota=monthly(5, on_limit="allow", overage=overage))
    spend(guard, 7)
    wait_for_used(guard, 7)
    assert total(guard, "herdguard_quota_limit_units", per="month") == 5
    assert total(guard, "herdguard_quota_used_units") == 7
    assert total(guard, "herdguard_quota_spend", currency="RUB") == 1.9
    assert total(guard, "herdguard_quota_max_spend") == 19
    forecast = quota_of(guard)["forecast"]
    assert total(guard, "herdguard_quota_forecast_spend") == float(forecast["spend"])
    assert abs(total(guard, "herdguard_quota_forecast_units") - forecast["projected"]) <= 1


def test_the_fleet_and_its_store_show(serve_fleet, redis):
    guard, _ = serve_fleet(2, quota=monthly(100))
    assert total(guard, "herdguard_fleet_size") == 2
    wait_for(lambda: total(guard, "herdguard_store_up") == 1, "the store to be up")
    redis.kill()
    wait_for_store(guard, healthy=False)
    assert total(guard, "herdguard_store_up") == 0


def test_ten_thousand_paths_add_no_series(serve, start_api, background):
    guard = serve(url=start_api(tls=None).url, routes=ROUTES)
    before = series(guard)
    assert not any(value for name, value in before.items() if "_total" in name)

    def call_many(first):
        with guard.connect() as connection:
            for number in range(first, 10_000, 4):
                connection.request(f"/api/{'abc'[number % 3]}/{number}")
                assert connection.answer().status == 200

    list(background.map(call_many, range(4)))
    guard.call("/unknown/x")
    assert series(guard).keys() == before.keys()
    assert total(guard, OUTBOUND) == 10_000


def test_counters_follow_their_routes_through_a_reload(serve, api, background):
    guard = serve(routes=ROUTES)
    for path in ("/api/a/1", "/api/a/2", "/api/b/1"):
        guard.call(path)
    gate = threading.Event()
    api.handler = after(gate, reply(200))
    spanning = background.submit(guard.call, "/api/a/3")
    api.wait_for_calls(4)
    reordered = [{"name": "new", "path": "/new"}, *reversed(ROUTES)]
    reload_with(guard, lambda upstreams: upstreams["api"].update(routes=reordered))
    gate.set()
    assert spanning.result().status == guard.call("/api/b/2").status == 200
    assert [total(guard, OUTBOUND, route=name) for name in ("a", "b", "new", "")] == [3, 2, 0, 0]


def test_the_series_of_a_removed_upstream_or_route_go(serve, api):
    guard = serve(routes=ROUTES)
    guard.call("/api/a")
    reload_with(guard, lambda upstreams: upstreams["api"].pop("routes"))
    assert 'route="a"' not in metrics_text(guard)
    reload_with(guard, lambda upstreams: upstreams.update(other=upstreams.pop("api")))
    assert 'target="api"' not in metrics_text(guard)
    guard.call("/other/x")
    assert total(guard, OUTBOUND, target="other") == 1
