"""Callers on the dashboard, in headless Chromium."""

from playwright.sync_api import expect

from alert_support import looping
from dashboard_support import browser, confirm, visit
from harness.handlers import by_path, reply
from money_support import send
from support import NO_RETRIES, succeeds

__all__ = ["browser", "visit"]

MARKUP = "<img src=x onerror=alert(1)>"


def call_as(guard, caller, target="/api/fine"):
    return guard.call(target, headers={"Herdguard-Caller": caller})


def test_the_heaviest_are_sorted_and_a_name_stays_text(serve, api, visit):
    api.handler = by_path({"/stuck": reply(500)}, otherwise=reply(200))
    guard = serve({"alerts": {"rules": {"runaway-loop": {"failures": 5}}}}, retry=NO_RETRIES)
    for number in range(400):
        call_as(guard, "batch", f"/api/{number}")
    guard.call("/api/fine", headers={"User-Agent": MARKUP, "Herdguard-Tenant": MARKUP})
    page = visit(guard)
    with looping([guard], ["/api/stuck"], {"Herdguard-Caller": MARKUP}):
        expect(page.locator("#held .caller")).to_have_text(MARKUP)
        expect(page.locator("#alerts .caller")).to_have_text(f"Caller: {MARKUP}")
    unnamed, names = f"127.0.0.1 ({MARKUP})", page.locator("#top-callers .who")
    expect(names).to_have_text(["batch", MARKUP, unnamed])
    expect(page.locator("#top-callers .calls").first).to_have_text("400")
    expect(page.locator("#top-callers button:visible")).to_have_count(2)
    expect(page.locator("#top-tenants .who")).to_have_text([MARKUP])
    expect(page.locator("#top-jobs")).to_be_hidden()
    page.get_by_role("radio", name="Failures").check()
    expect(names).to_have_text([MARKUP, "batch", unnamed])
    expect(page.locator("main img")).to_have_count(0)


def test_a_row_pauses_its_caller_on_the_upstreams_that_are_counted(start_guard, start_api, visit):
    guard = start_guard({"upstreams": dict.fromkeys(["api", "other"], start_api(tls=None).url)})
    call_as(guard, MARKUP)
    page = visit(guard)

    def refusals():
        return [call_as(guard, MARKUP, f"/{name}/x").refused for name in ("api", "other")]

    page.locator("#top-callers button").click()
    confirm(page, f"Pause caller {MARKUP} on all upstreams?")
    expect(page.locator("#pauses li > span")).to_have_text(f"caller {MARKUP} on all upstreams")
    expect(page.locator("#top-callers .badge")).to_have_text("Paused")
    assert (refusals(), call_as(guard, "checkout").status) == (["paused", "paused"], 200)

    page.get_by_role("radio", name="api", exact=True).check()
    page.locator("#top").get_by_role("button", name=f"Resume caller {MARKUP} on api").click()
    expect(page.locator("#pauses .place")).to_have_text("other")
    assert refusals() == [None, "paused"]
    page.locator("#pauses button").click()
    expect(page.locator("#paused")).to_be_hidden()
    assert refusals() == [None, None]


def test_the_form_pauses_a_route_and_explains_a_wrong_name(serve, visit):
    guard = serve(routes=[{"name": "reserve", "path": "/reserve"}])
    page = visit(guard, allowed="404")
    page.get_by_label("What to pause").select_option("route")
    for name in ("reserv", "reserve"):
        page.get_by_label("Its name").fill(name)
        page.keyboard.press("Enter")
        confirm(page, f"Pause route {name} on api?")
        if name == "reserv":
            expect(page.locator("#notice")).to_contain_text("did you mean reserve?")
            expect(page.locator("#notice code").last).to_have_text("reserve")
    expect(page.locator("#conditions")).to_have_text("Paused on reserve")
    assert guard.call("/api/reserve").refused == "paused"


def test_a_total_with_only_each_and_the_longest_names_fit_a_phone(serve_llm, visit):
    guard = serve_llm({"each": {"job": {"spend": "2 USD"}}}, spend=None)
    assert send(guard, headers={"Herdguard-Job": "j" * 128}).status == 200
    succeeds(guard, "pause", "--job", "j" * 128)
    page = visit(guard, viewport={"width": 360, "height": 700})
    expect(page.locator("#each td").first).to_have_text("job, over all upstreams: spend 2 USD")
    expect(page.locator("#top-jobs .cost")).to_contain_text("USD")
    expect(page.locator("#total")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
