"""Observe mode on the dashboard: what would be refused, and the hosts that are not guarded."""

from playwright.sync_api import expect

from alert_support import looping
from dashboard_support import PHONE, assert_fits, browser, visit, wait_for_colour
from harness.client import call
from harness.handlers import by_path, reply
from harness.quotas import monthly
from proxy_support import address_of, basic, get, tunnel
from support import SLOW_PROBES, spend

__all__ = ["browser", "visit"]

MARKUP = "<img src=x onerror=alert(1)>"


def test_what_would_be_refused_is_charted_and_counted_with_its_reason(serve, visit):
    guard = serve(mode="observe", rate={"limit": "2/hour", "burst": 2})
    spend(guard, 10)
    page = visit(guard)
    expect(page.locator("#troubles")).to_have_text("api: Would refuse 80% of calls")
    expect(page.locator("#verdict-note")).to_have_text("Only observing 1 upstream.")
    expect(page.locator("#upstreams .mode")).to_have_text("observed")
    expect(page.locator("#mode")).to_contain_text("every call is sent")
    expect(page.locator("#sent")).to_have_text("10")
    expect(page.locator("#would_refuse")).to_have_text("8")
    expect(page.locator("#figures [data-key='Would refuse'] .value")).to_have_text("8")
    expect(page.locator("#observed td")).to_have_text(["rate Calls came too fast", "8"])
    wait_for_colour(page, "#traffic-chart", "would")


def test_an_open_breaker_and_a_spent_quota_are_marked_as_not_enforced(serve, api, visit):
    api.handler = reply(503)
    top = {"alerts": {"rules": {"breaker-open": {"after": "0s"}}}}
    guard = serve(top, mode="observe", breaker=SLOW_PROBES, quota=monthly(40))
    assert {guard.call(f"/api/orders/{number}").status for number in range(60)} == {503}
    page = visit(guard, viewport=PHONE)
    conditions = page.locator("#conditions")
    expect(conditions).to_contain_text("Breaker open (not enforced)")
    expect(conditions).to_contain_text("Quota spent (not enforced)")
    expect(conditions).to_contain_text("100% of attempts fail")
    expect(page.locator("#outage-title")).to_have_text("Breaker would be open")
    alert = page.locator("#alerts li", has_text="Breaker open")
    expect(alert.get_by_text("Only observed")).to_be_visible()
    assert_fits(page)


def test_a_loop_is_listed_as_one_that_would_be_held(serve, api, visit):
    api.handler = by_path({"/stuck": reply(500)}, reply(200))
    guard = serve(mode="observe", breaker="off")
    page = visit(guard)
    with looping([guard], ["/api/stuck"]):
        expect(page.locator("#conditions")).to_contain_text("1 request would be held")
        expect(page.locator("#held-title")).to_have_text("Requests that would be held")
        expect(page.locator("#held code")).to_have_text("GET /stuck")
        expect(page.locator("#held .count")).not_to_have_text("0")


def test_an_observed_route_is_told_from_an_enforced_one(serve, visit):
    routes = [
        {"name": "new", "path": "/new/*", "mode": "observe", "quota": monthly(1)},
        {"name": "old", "path": "/old/*", "quota": monthly(1)},
    ]
    guard = serve(routes=routes)
    for path in ["/api/new/1", "/api/old/1"] * 2:
        guard.call(path)
    page = visit(guard)
    expect(page.locator("#upstreams .mode")).to_have_text("partly observed")
    expect(page.locator("#mode")).to_have_text("Only observed, and so not protected: new.")
    spent = page.locator("#conditions li", has_text="Quota spent")
    expect(spent).to_have_text(["Quota spent on new (not enforced)", "Quota spent on old"])
    expect(page.locator("#refused, #would_refuse")).to_have_text(["1", "1"])


def test_with_no_upstream_it_lists_the_hosts_until_they_are_guarded(start_guard, start_api, visit):
    guard, first, second = start_guard({}, ["--observe"]), start_api(tls=None), start_api(tls=None)
    page = visit(guard, viewport=PHONE)
    expect(page.locator("#headline")).to_have_text("No upstream is guarded")
    expect(page.get_by_text("herdguard env --caller NAME")).to_be_visible()
    expect(page.get_by_role("button")).to_have_count(0)

    for caller in ("batch", "batch", "checkout"):
        login = {"Proxy-Authorization": basic(caller), "Host": address_of(first.url)}
        assert call(guard.url, f"{first.url}/orders", headers=login).status == 200
    with tunnel(guard, address_of(second.url), headers={"User-Agent": MARKUP}) as connection:
        assert get(connection).status == 200
    expect(page.locator("#verdict-note")).to_have_text("2 hosts are not guarded.")
    callers = page.locator("#hosts .callers li")
    expect(callers).to_have_text(["batch: 2", "checkout: 1", f"127.0.0.1 ({MARKUP}): 1"])
    expect(page.locator("#hosts .calls")).to_have_text(["3", "0"])
    expect(page.locator("#hosts .tunnels")).to_have_text(["0", "1"])
    expect(page.locator("#hosts").get_by_text("herdguard suggest")).to_be_visible()
    assert_fits(page)

    guard.write_config({"upstreams": {"api": first.url}})
    assert guard.reload()
    expect(page.locator("#name")).to_have_text("api")
    expect(callers).to_have_count(1)
