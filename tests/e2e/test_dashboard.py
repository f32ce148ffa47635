"""The dashboard in headless Chromium."""

import os
import subprocess
import threading
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from dashboard_support import browser, fact, history, visit, wait_for_colour, wait_for_refresh
from harness.client import call
from harness.guard import binary
from harness.handlers import by_path, reply
from harness.llm.billing import MODEL, Tokens, budget
from harness.llm.callers import post
from harness.llm.formats import CHAT
from harness.llm.wire import Request
from harness.waiting import wait_for
from money_support import assert_serves, room_for, send
from support import NO_RETRIES, SLOW_PROBES, call_anew, open_breaker, spend, succeeds

__all__ = ["browser", "visit"]

PRICED = {"limit": 1000, "on_limit": "allow", "overage": {"price": 2, "currency": "EUR"}}


def hold(guard, target):
    assert any(guard.call(target).refused == "loop" for _ in range(30))


def tab_to(page, selector):
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return
    raise AssertionError(f"Tab never reached {selector}")


def test_with_no_calls_it_shows_a_url_that_works(start_guard, start_api, closed_port, visit):
    # The reserved port is not listening, so the guard can share it.
    listen = ["--listen", f"127.0.0.1:{closed_port.getsockname()[1]}"]
    guard = start_guard({"upstreams": {"api": start_api(tls=None).url}}, listen)
    page = visit(guard)
    expect(page.locator("#headline")).to_have_text("No calls since the start")
    expect(page.locator("#empty-to")).to_have_text(f"{guard.url}/api")
    assert guard.call("/api/orders").status == 200
    expect(page.locator("#headline")).to_have_text("All clear")
    expect(page.locator("#empty")).to_be_hidden()
    expect(page.locator("#sent")).to_have_text("1")


def test_an_outage_shows_up_with_its_counts_span_and_alert(serve, api, visit):
    guard = serve(retry=NO_RETRIES, breaker=SLOW_PROBES)
    page = visit(guard)
    open_breaker(guard, api)
    sent = len(api.ledger)
    for number in range(9):
        assert guard.call(f"/api/later/{number}").refused == "breaker"
    expect(page.locator("#headline")).to_have_text("api needs attention")
    expect(page.locator("#conditions")).to_contain_text("Breaker open")
    for name, count in {"offered": sent + 10, "sent": sent, "refused": 10}.items():
        expect(page.locator(f"#{name}")).to_have_text(str(count))
    wait_for_colour(page, "#traffic-chart", "bad")
    expect(page.locator("#alerts li", has_text="Breaker open on api")).to_contain_text("Firing")


def test_calls_refused_by_a_rate_limit_are_not_all_clear(serve, visit):
    guard = serve(rate="1/hour")
    assert [call_anew(guard).refused for _ in range(3)] == [None, "rate", "rate"]
    page = visit(guard)
    expect(page.locator("#troubles")).to_have_text("api: 67% of calls refused")
    expect(page.locator("#reasons")).to_have_text("Refused in the last minute for: rate")


def test_a_build_without_charts_says_why_and_shows_the_rest(serve, visit):
    guard = serve(quota=PRICED)
    spend(guard, 2)
    page = visit(guard)
    overview = call(guard.admin_url, "/api/dashboard/overview").json()
    assert overview["charts_problem"] is None
    overview["charts_problem"] = "cannot run npm"
    page.route("**/overview", lambda route: route.fulfill(json=overview))
    page.reload()
    expect(page.locator("#no-charts")).to_contain_text("cannot run npm")
    expect(page.locator("#sent")).to_have_text("2")
    expect(page.locator("canvas")).to_have_count(0)
    page.unroute_all(behavior="wait")


def test_a_span_ends_when_a_reload_turns_the_breaker_off(serve, api):
    guard = serve(retry=NO_RETRIES, breaker=SLOW_PROBES)
    open_breaker(guard, api)
    [(opened, closed)] = history(guard)["outages"]
    assert closed is None
    guard.write_config({"upstreams": {"api": {"url": api.url, "breaker": "off"}}})
    assert guard.reload()
    [(opened, closed)] = history(guard)["outages"]
    assert closed > opened


def test_a_held_request_is_named_until_it_is_answered(serve, api):
    api.handler = by_path({"/track/5512": reply(500)}, reply(200))
    guard, target = serve(retry=NO_RETRIES), "/api/track/5512?api_key=hunter2"
    hold(guard, target)
    [held] = history(guard)["held"]
    assert (held["request"], held["refused"]) == ("GET /track/5512?api_key=***", 1)
    api.handler = reply(200)
    wait_for(lambda: guard.call(target).status == 200, "the trial")
    assert history(guard)["held"] == []


def test_html_in_a_request_stays_text(serve, api, visit):
    api.handler = reply(500)
    guard = serve(retry=NO_RETRIES, breaker="off")
    page = visit(guard)
    markup = "<img/src=x/onerror=f()>"
    # A raw angle bracket is escaped as it comes in. Quotes and entities are not.
    # Longer segments would be hidden as keys.
    for target in ["/<b>/<img>?q=<i>", "/\"onfocus='x'/&lt;b&gt;?q='x'&lt"]:
        hold(guard, f"/api{target}")
        shown = target.replace("<", "%3C").replace(">", "%3E")
        expect(page.locator("#held").get_by_text(f"GET {shown}", exact=True)).to_be_visible()

    # An alert can also quote what no URL can hold, such as the store's error.
    alert = dict.fromkeys(["rule", "route", "request", "summary", "action", "advice"], markup)
    alert |= {"upstream": "api", "started_at": "2026-01-01T00:00:00Z", "ended_at": None}
    page.route("**/api/alerts", lambda route: route.fulfill(json={"firing": [alert], "recent": []}))
    expect(page.locator("#alerts .what")).to_have_text([markup])
    expect(page.locator("main img, main [onfocus], #held b, #held i")).to_have_count(0)
    page.unroute_all(behavior="wait")


def test_the_keyboard_pauses_and_resumes_behind_a_token(serve, visit):
    guard, token = serve({"auth": {"token": "s3cret"}}), {"Herdguard-Token": "s3cret"}
    for path in ("/", "/assets/main.js", "/api/dashboard/overview"):
        assert call(guard.admin_url, path).status == 401
    page = visit(guard, http_credentials={"username": "any", "password": "s3cret"})
    button = page.locator("#steer")
    tab_to(page, "#steer")
    for key in ("Enter", "Escape"):
        page.keyboard.press(key)
    wait_for_refresh(page)
    assert guard.call("/api/orders", headers=token).status == 200

    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(button).to_have_text("Resume")
    assert guard.call("/api/orders", headers=token).refused == "paused"
    expect(button).to_be_focused()
    page.keyboard.press("Space")
    expect(button).to_have_text("Pause")
    assert guard.call("/api/orders", headers=token).status == 200


def test_among_a_thousand_upstreams_trouble_comes_first_and_focus_stays(start_guard, api, visit):
    guard = start_guard({"upstreams": {f"api-{number:03}": api.url for number in range(1000)}})
    page = visit(guard)
    links = page.locator("#upstreams a")
    expect(links).to_have_count(50)
    tab_to(page, "a[href='#/api-003']")
    for name in ("api-003", "api-777"):
        succeeds(guard, "pause", name)
    expect(page.locator("#headline")).to_have_text("2 of 1,000 upstreams need attention")
    expect(links.nth(1)).to_contain_text("api-777")
    expect(links.first).to_be_focused()
    expect(page.locator("#name")).to_have_text("api-000")
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_have_text("api-003")
    page.get_by_label("Filter upstreams").fill("99")
    expect(links).to_have_count(19)


def test_a_quota_shows_its_cost_and_burn_down(serve, visit):
    guard = serve(quota=[PRICED, "5000/day"])
    succeeds(guard, "quota", "set", "api", "1200", "--per", "month")
    page = visit(guard)
    expect(page.locator("#conditions")).to_contain_text("Over quota")
    expect(page.locator("#figures")).to_contain_text("400 EUR so far")
    expect(page.locator("#quota .facts")).to_contain_text("0 of 1,000")
    wait_for_colour(page, "#quota", "accent")
    page.locator("#quota select").select_option("5,000 a day")
    wait_for_refresh(page)
    expect(page.locator("#quota .facts")).to_contain_text("5,000 of 5,000")


def test_each_spend_limit_has_its_figures_and_chart(serve_llm, llm, background, visit):
    llm.always_bills(Tokens(output=100_000))
    routes = [{"name": "talk", "path": "/v1/messages", "spend": "12345.67 USD/day"}]
    guard = serve_llm({"spend": budget(200)}, routes=routes, spend=budget(5))
    send(guard)
    page = visit(guard)
    for panel, limit, left in (("#total", 200, "198.87"), ("#spend", 5, "3.87")):
        expect(page.locator(panel)).to_contain_text(f"{limit} USD a month")
        expect(fact(page, panel, "Used")).to_have_text("1.13 USD")
        expect(fact(page, panel, "Left")).to_have_text(f"{left} USD")
        for colour in ("accent", "refused"):
            wait_for_colour(page, panel, colour)
    expect(page.locator("#quota, #no-limits").filter(visible=True)).to_have_count(0)

    llm.gate = threading.Event()
    in_progress = background.submit(send, guard, CHAT.request(cap=100_000))
    expect(fact(page, "#spend", "Reserved")).to_have_text("1.13 USD")
    wait_for_colour(page, "#spend", "warn")
    llm.gate.set()
    assert in_progress.result().status == 200
    expect(fact(page, "#spend", "Reserved")).to_have_text("0 USD")
    page.locator("#spend select").select_option("talk: 12,345.67 USD a day")
    expect(fact(page, "#spend", "Left")).to_have_text("12,345.67 USD")


def test_a_quota_and_a_spend_limit_of_one_period_keep_their_own_samples(serve_llm, llm):
    guard = serve_llm(quota="1000/month", spend="100 USD/month")
    send(guard)

    def latest():
        return {burn["kind"]: burn["samples"][-1][1] for burn in history(guard)["burns"]}

    expected = pytest.approx({"quota": 1, "spend": float(llm.paid)})
    wait_for(lambda: latest() == expected, "both to be sampled")


def test_cost_by_model_marks_what_is_uncertain_and_keeps_names_as_text(serve_llm, llm, api, visit):
    llm.always_bills(Tokens(input=10, cached=20, output=33))
    guard, markup = serve_llm(), "my-<b>tuned</b>-model-with-a-long-name"
    send(guard, CHAT.request(prompt="word " * 50))
    page = visit(guard, viewport={"width": 375, "height": 700})
    cells = page.locator("#models tr", has_text=MODEL).locator("td")
    expect(cells).to_have_text([MODEL, "1", "30", "33", "0.00041 USD"])
    expect(page.locator("#figures")).to_contain_text("0.00041 USD")
    expect(page.locator("#costs-note")).to_contain_text(guard.status()["price_table"]["date"])

    llm.reports_usage = False
    send(guard, CHAT.request(model=markup))
    api.handler = reply(200)
    send(guard, Request("/v1/batches", b"{}"))
    row = page.locator("#models tr", has_text="tuned")
    expect(row.locator("code")).to_have_text(markup)
    expect(row.locator(".doubts")).to_have_text("1 estimated · 1 at the default price")
    expect(page.locator("#unmetered")).to_contain_text("1 unmetered call,")
    expect(page.locator("#conditions")).to_contain_text("Unpriced")
    expect(page.locator("#models b, #alerts .what b")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_spend_limit_that_refuses_short_of_its_end_is_reached(serve_llm, visit):
    guard = serve_llm(spend=budget(room_for(1)))
    assert_serves(guard, 1)
    page = visit(guard)
    expect(page.locator("#headline")).to_have_text("api needs attention")
    expect(page.locator("#upstreams .state")).to_have_text("Spend limit reached")
    expect(page.locator("#reasons")).to_contain_text("spend")


def test_the_limit_over_all_upstreams_troubles_those_that_it_refuses(serve_llm, visit):
    guard = serve_llm({"spend": budget(room_for(1))}, spend=None)
    assert_serves(guard, 1)
    page = visit(guard)
    expect(page.locator("#headline")).to_have_text("Spend limit reached for all upstreams")
    expect(page.locator("#upstreams .state")).to_have_text("Spend limit of all upstreams reached")
    expect(page.locator("#alerts")).to_contain_text("Spend limit reached on all upstreams")
    expect(page.locator("a[href='#/*']")).to_have_count(0)


def test_one_refusal_for_spend_is_not_all_clear_even_with_the_alerts_off(serve_llm, visit):
    off = dict.fromkeys(["spend-pace", "spend-low", "spend-spent"], "off")
    guard = serve_llm({"alerts": {"rules": off}, "spend": budget(100)}, spend=None)
    assert all(send(guard, CHAT.request(prompt=str(n))).status == 200 for n in range(12))
    assert send(guard, CHAT.request(cap=10**8)).refused == "spend"
    expect(visit(guard).locator("#troubles")).to_have_text("api: Calls refused for spend")


def test_refusals_for_tokens_are_named(serve_llm, visit):
    guard = serve_llm(tokens="12000/hour")
    assert [send(guard).refused for _ in range(3)][-1] == "tokens"
    expect(visit(guard).locator("#reasons")).to_contain_text("tokens")


def test_the_cap_on_a_run_has_figures_and_no_chart(llm, start_api, stack, tmp_path, visit):
    upstream = f"api={start_api(llm, tls=None).url}"
    program = ["sh", "-c", 'echo "http://$HERDGUARD_ADMIN" "$HTTP_PROXY"; read -r _']
    command = [binary(), "run", "--max-spend", "0.25", "--upstream", upstream, "--", *program]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    run = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=env, **pipes))
    admin_url, url = run.stdout.readline().split()
    page = visit(SimpleNamespace(admin_url=admin_url))
    expect(page.locator("#total h3")).to_contain_text("0.25 USD for this run")
    request = CHAT.request(model="gpt-4o", cap=10_000)
    assert [post(url, request).refused for _ in range(3)] == [None, None, "spend"]
    expect(page.locator("#headline")).to_have_text("Spend limit reached for this run")
    expect(page.locator("#total dt")).to_have_text(["Used", "Reserved", "Left"])
    expect(fact(page, "#total", "Used")).to_have_text("0.20 USD")
    expect(page.locator("#total .plot")).to_be_hidden()


def test_a_phone_needs_no_sideways_scroll(serve, api, visit):
    api.handler = reply(500)
    guard = serve(retry=NO_RETRIES, quota=PRICED)
    page = visit(guard, viewport={"width": 375, "height": 700})
    hold(guard, "/api/" + "/".join(["orders"] * 40))
    expect(page.locator("#held code")).to_be_visible()
    expect(page.locator("canvas")).to_have_count(4)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("#traffic-chart canvas").bounding_box()["width"] < 375


def test_the_theme_follows_the_system_until_one_is_chosen(serve, visit):
    guard = serve()
    spend(guard, 3)
    page = visit(guard, color_scheme="dark")
    body, light, dark = page.locator("body"), "rgb(244, 245, 247)", "rgb(14, 17, 22)"
    expect(body).to_have_css("background-color", dark)
    wait_for_colour(page, "#traffic-chart", "line")
    page.get_by_label("Theme").select_option("Light")
    expect(body).to_have_css("background-color", light)
    wait_for_colour(page, "#traffic-chart", "line")
    page.reload()
    expect(body).to_have_css("background-color", light)


def test_a_lost_connection_is_shown_until_the_guard_is_back(start_guard, api, closed_port, visit):
    admin = ["--admin", f"127.0.0.1:{closed_port.getsockname()[1]}"]
    guard = start_guard({"upstreams": {"api": api.url}}, admin)
    page = visit(guard, allowed="net::ERR_")
    guard.kill()
    expect(page.get_by_role("alert")).to_contain_text("Connection lost")
    expect(page.locator("#steer")).to_be_disabled()
    guard.start()
    expect(page.locator("#lost")).to_be_hidden()
    expect(page.locator("#steer")).to_be_enabled()


def test_the_page_allows_no_framing_and_no_inline_script_and_carries_the_licence(serve):
    guard = serve()
    policy = call(guard.admin_url, "/").headers["Content-Security-Policy"]
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(
        policy.split("; ")
    )
    assert b"MIT License" in call(guard.admin_url, "/assets/uplot-licence.txt").body
    assert call(guard.admin_url, "/api/dashboard/upstreams/nope").status == 404
