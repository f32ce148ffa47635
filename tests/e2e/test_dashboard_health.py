"""The dashboard's verdict on an API comes from its calls, with or without an alert."""

import itertools
import re
import threading

import pytest
from playwright.sync_api import expect

from dashboard_support import browser, visit, wait_for_colour
from harness.client import call
from harness.handlers import after, by_path, raw, reply
from harness.waiting import wait_for
from support import NO_RETRIES, call_anew, spend

__all__ = ["browser", "visit"]

# No policy steps in, so there is no state for the page to go by.
PASSIVE = {"retry": NO_RETRIES, "breaker": "off", "loops": "off", "adaptive": "off"}
CUT_OFF = raw(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")


def with_no_alerts(page):
    page.route("**/api/alerts", lambda route: route.fulfill(json={"firing": [], "recent": []}))
    return page


def test_an_api_that_fails_every_call_is_never_ok_and_a_404_is_no_failure(
    start_guard, start_api, closed_port, visit
):
    failing = {
        "401": start_api(reply(401), tls=None).url,
        "403": start_api(reply(403), tls=None).url,
        "5xx": start_api(reply(502), tls=None).url,
        "no connection": f"http://127.0.0.1:{closed_port.getsockname()[1]}",
        "an answer that broke off": start_api(CUT_OFF, tls=None).url,
    }
    upstreams = {f"api{number}": url for number, url in enumerate(failing.values())}
    upstreams["lookup"] = start_api(reply(404), tls=None).url
    guard = start_guard({"defaults": PASSIVE, "upstreams": upstreams})
    for name, _ in itertools.product(upstreams, range(2)):
        with guard.connect() as connection:
            connection.request(f"/{name}/", headers={"Connection": "close"})
            while connection.socket.recv(4096):
                pass
    page = visit(guard)
    expect(page.locator("#headline")).to_have_text("5 of 6 upstreams need attention")
    expect(page.locator("#upstreams .state")).to_have_text(["100% of attempts fail"] * 5 + ["OK"])
    for name, kind in zip(upstreams, failing, strict=False):
        page.locator(f"#upstreams [href='#/{name}']").click()
        expect(page.locator("#failure-kinds")).to_have_text(f"Latest failures: {kind}")
        expect(page.locator("#failed")).to_have_text("2 (100%)")
    wait_for_colour(page, "#failures-chart", "bad")
    page.locator("#upstreams [href='#/lookup']").click()
    expect(page.locator("#failed")).to_have_text("0")


def test_failing_posts_are_not_hidden_by_many_good_gets(serve, api, visit):
    api.handler = by_path({"/bad": reply(500)}, reply(200))
    guard = serve(**PASSIVE)
    spend(guard, 100)
    for path in ["/good", "/good", "/bad"] * 3:
        guard.call(f"/api{path}", "POST", body=b"{}")
    expect(visit(guard).locator("#troubles")).to_have_text("api: 33% of writes fail")


def test_one_failure_among_good_calls_is_ok(serve, api, visit):
    api.handler = by_path({"/bad": reply(500)}, reply(200))
    guard = serve(**PASSIVE)
    guard.call("/api/bad")
    spend(guard, 5)
    page = visit(guard)
    expect(page.locator("#failed")).to_have_text("1 (17%)")
    expect(page.locator("#headline")).to_have_text("All clear")


def test_latency_is_charted_and_a_jump_is_not_ok(serve, api, background, visit):
    guard = serve(**PASSIVE)
    spend(guard, 12)
    api.handler = reply(200, delay=1.5)
    slow = [background.submit(call_anew, guard) for _ in range(12)]
    page = with_no_alerts(visit(guard))
    assert {each.result().status for each in slow} == {200}
    expect(page.locator("#troubles")).to_have_text(re.compile(r"api: Slow: [\d.]+\ss, usually"))
    expect(page.locator("#slowest")).to_have_text(re.compile(r"^[\d.]+\ss$"))
    wait_for_colour(page, "#latency-chart", "accent")
    page.unroute_all(behavior="wait")


def test_an_api_that_answers_nothing_is_not_ok(serve, api, background, visit):
    gate = threading.Event()
    api.handler = after(gate, reply(200))
    guard = serve(**PASSIVE)
    hung = background.submit(call_anew, guard)

    def silent():
        overview = call(guard.admin_url, "/api/dashboard/overview").json()
        return overview["last_minute"].get("api", {}).get("unanswered_for") and overview

    # The guard's own count is seen to run, and is then wound on.
    overview = wait_for(silent, "a second of silence")
    overview["last_minute"]["api"]["unanswered_for"] = 11
    page = visit(guard)
    page.route("**/overview", lambda route: route.fulfill(json=overview))
    expect(page.locator("#troubles")).to_have_text("api: No answer for 11 s")
    gate.set()
    assert hung.result().status == 200
    page.unroute_all(behavior="wait")


def test_throttling_is_called_throttling_and_no_budget_is_mentioned(serve, api, visit):
    api.handler = reply(429)
    guard = serve(**PASSIVE | {"retry": {"base": "1ms"}})
    wait_for(lambda: call_anew(guard) and guard.alerts("budget-empty"), "the alert")
    page = visit(guard)
    throttled = page.locator("#conditions li", has_text="The API throttles")
    expect(throttled).to_have_attribute("data-tone", "warn")
    alert = page.locator("#alerts li", has_text="Too many failures to retry on api")
    expect(alert.locator(".badge")).to_have_attribute("data-tone", "warn")
    expect(page.get_by_text("Budget empty")).to_have_count(0)


@pytest.mark.parametrize("paused", [False, True])
def test_refusals_show_beside_an_unrelated_warning(serve, visit, paused):
    guard = serve(rate="1/hour", routes=[{"name": "other", "path": "/other"}])
    if paused:
        assert guard.command("pause", "api", "--route", "other").returncode == 0
    assert [call_anew(guard).refused for _ in range(4)] == [None, "rate", "rate", "rate"]
    expect(visit(guard).locator("#conditions")).to_contain_text("75% of calls refused")


def test_the_cache_and_fallbacks_show_what_they_answered(start_guard, start_api, visit):
    first, second = start_api(tls=None), start_api(tls=None)
    upstreams = {"api": {"url": first.url, "cache": {"stale": "1h"}, "fallback": "spare"}}
    defaults = PASSIVE | {"retry": {"attempts": 2}}
    guard = start_guard({"defaults": defaults, "upstreams": upstreams | {"spare": second.url}})
    assert guard.call("/api/kept").status == 200
    first.handler = reply(503)
    assert [call_anew(guard).status for _ in range(2)] == [200, 200]
    second.handler = reply(503)
    assert guard.call("/api/kept").status == 200
    page = visit(guard, url=f"{guard.admin_url}/#/api")
    expect(page.locator("#cache .stale")).to_have_text("1")
    expect(page.locator("#fallbacks td")).to_have_text(["spare", "2", "1", "0"])
    expect(page.locator("#conditions")).to_contain_text("75% of attempts fail")
    page.locator("#fallbacks a").click()
    expect(page.locator("#name")).to_have_text("spare")
    expect(page.locator("#cache, #fallbacks").filter(visible=True)).to_have_count(0)
