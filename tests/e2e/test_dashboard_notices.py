"""What the dashboard says after a press, and when the guard or its store is away."""

import signal

import pytest
from playwright.sync_api import expect

from alert_support import looping
from dashboard_support import PHONE, assert_fits, browser, confirm, traffic, visit, wait_for_refresh
from harness.handlers import reply
from harness.waiting import wait_for
from support import NO_RETRIES, spend, succeeds, upstream_of, wait_for_store

__all__ = ["browser", "visit"]


@pytest.mark.parametrize("button", ["#steer", "#pauses button"])
def test_a_resume_under_traffic_is_confirmed_and_all_clear_at_once(serve, visit, button):
    guard = serve({"alerts": {"rules": {"refusals": {"within": "3s"}}}})
    succeeds(guard, "pause", *(["api"] if button == "#steer" else ["--caller", "batch"]))
    with traffic(guard, headers={"Herdguard-Caller": "batch"}):
        page = visit(guard, viewport=PHONE)
        expect(page.locator("#headline")).to_have_text("api needs attention")
        wait_for(lambda: guard.alerts("refusals"), "the alert, which outlasts the pause")
        page.locator(button).click()
        expect(page.locator("#notice")).to_contain_text("Resumed")
        expect(page.locator("#notice")).to_be_in_viewport(ratio=1)
        wait_for_refresh(page)
        assert page.locator("#headline").text_content() == "All clear"


def test_the_notice_about_the_store_goes_when_the_store_is_back(serve, redis, visit):
    guard = serve({"store": redis.url})
    wait_for_store(guard, healthy=True)
    page = visit(guard)
    redis.kill()
    page.locator("#steer").click()
    confirm(page, "Pause api?")
    expect(page.locator("#notice")).to_contain_text("The store is down")
    redis.start()
    expect(page.locator("#notice")).to_be_hidden()
    expect(page.locator("#headline")).to_have_text("api needs attention")


def test_the_notice_about_a_wrong_name_goes_when_the_name_is_changed(serve, visit):
    page = visit(serve(), allowed="404")
    page.get_by_label("What to pause").select_option("route")
    page.get_by_label("Its name").fill("nope")
    page.keyboard.press("Enter")
    confirm(page, "Pause route nope on api?")
    expect(page.locator("#notice")).to_contain_text("was not confirmed")
    page.get_by_label("Its name").fill("nop")
    expect(page.locator("#notice")).to_be_hidden()


def test_the_second_half_of_a_double_click_presses_nothing(serve, visit):
    guard = serve()
    for words in (["api"], ["--caller", "first"], ["--caller", "second"]):
        succeeds(guard, "pause", *words)
    page = visit(guard)

    def click_again(button):
        button.hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)

    page.locator("#steer").click()
    expect(page.locator("#steer")).to_have_text("Pause")
    click_again(page.locator("#steer"))
    expect(page.locator("#confirm")).to_be_hidden()
    page.locator("#pauses button").first.click()
    expect(page.locator("#pauses button")).to_have_count(1)
    click_again(page.locator("#pauses button"))
    wait_for_refresh(page)
    assert (len(guard.status()["pauses"]), upstream_of(guard)["paused"]) == (1, False)


def test_a_frozen_guard_is_soon_stale_and_that_is_in_view(serve, visit):
    guard = serve()
    spend(guard, 1)
    page = visit(guard, viewport=PHONE)
    expect(page.locator("#sent")).to_have_text("1")
    page.locator("footer").scroll_into_view_if_needed()
    guard.signal(signal.SIGSTOP)
    # It takes 2.5 s at most. The rest is room for a busy machine, short of a request's timeout.
    expect(page.locator("#link")).to_have_text("Stale", timeout=8000)
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    assert_fits(page)
    guard.signal(signal.SIGCONT)
    expect(page.locator("#link")).to_have_text("Live")
    expect(page.locator("#lost")).to_be_hidden()


def test_the_header_fits_the_narrowest_phone_in_every_state(serve, visit):
    page = visit(serve(), viewport=PHONE)
    for state in ("Connecting", "Offline"):
        overflow = """(badge, state) => {
          badge.textContent = state;
          return badge.parentElement.scrollWidth - badge.parentElement.clientWidth;
        }"""
        assert page.locator("#link").evaluate(overflow, state) == 0


def test_advice_shows_commands_as_code(serve, api, visit):
    api.handler = reply(500)
    guard = serve({"alerts": {"rules": {"runaway-loop": {"failures": 5}}}}, retry=NO_RETRIES)
    page = visit(guard)
    with looping([guard], ["/api/stuck"]):
        advice = page.locator("#alerts li", has_text="Runaway loop").locator(".advice")
        expect(advice.locator("code")).to_have_text(["herdguard pause api", "--caller NAME"])
    expect(page.locator("main")).not_to_contain_text("`")


def test_after_a_restart_the_page_does_not_speak_of_a_first_call(
    start_guard, start_api, closed_port, visit
):
    admin = ["--admin", f"127.0.0.1:{closed_port.getsockname()[1]}"]
    guard = start_guard({"upstreams": {"api": start_api(tls=None).url}}, admin)
    spend(guard, 1)
    page = visit(guard, allowed="net::ERR_")
    expect(page.locator("#headline")).to_have_text("All clear")
    guard.restart()
    expect(page.locator("#empty h3")).to_contain_text("No calls since the guard started")
    assert not {"first", "yet"} & set(page.locator("main").inner_text().replace(".", "").split())
