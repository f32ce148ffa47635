"""Reaching the dashboard, and choosing the upstream that it shows."""

import subprocess
from types import SimpleNamespace

from playwright.sync_api import expect

from dashboard_support import (
    PHONE,
    assert_fits,
    browser,
    traffic,
    visit,
    wait_for_refresh,
)
from harness.client import call
from harness.guard import binary
from harness.handlers import reply
from support import spend

__all__ = ["browser", "visit"]

TOKEN = {"auth": {"token": "s3cret"}}
VISIT = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"}


def serve_named(start_guard, api, names, **top):
    return start_guard({"upstreams": dict.fromkeys(names, api.url), **top})


def test_a_link_on_another_site_opens_the_panel(start_guard, api, visit):
    guard = serve_named(start_guard, api, ["first", "second"], **TOKEN)
    login = {"username": "any", "password": "s3cret"}
    page = visit(guard, url=f"{guard.admin_url}/#/second", linked=True, http_credentials=login)
    expect(page.locator("#name")).to_have_text("second")
    page.reload()
    expect(page.locator("#name")).to_have_text("second")


def test_another_site_may_open_the_page_and_nothing_else(serve):
    url = serve().admin_url
    page = call(url, "/", headers=VISIT)
    assert (page.status, page.headers["Cross-Origin-Opener-Policy"]) == (200, "same-origin")
    for path in ("/api/status", "/api/dashboard/overview", "/metrics", "/assets/main.js"):
        assert call(url, path, headers=VISIT).status == 403
    for path in ("/", "/api/upstreams/api/pause"):
        assert call(url, path, "POST", VISIT, b"").status == 403
    for other in ({"Sec-Fetch-Dest": "iframe"}, {"Sec-Fetch-Mode": "cors"}, {"Host": "a.example"}):
        assert call(url, "/", headers=VISIT | other).status == 403
    assert call(serve(TOKEN).admin_url, "/", headers=VISIT).status == 401


def test_a_login_in_the_address_is_in_no_link(serve, visit):
    guard = serve(TOKEN)
    page = visit(guard, url=guard.admin_url.replace("//", "//any:s3cret@") + "/#/api")
    expect(page.locator("#name")).to_have_text("api")
    links = page.locator("a[href]").evaluate_all("links => links.map(link => link.href)")
    assert links == [f"{guard.admin_url}/#/api", f"{guard.admin_url}/assets/uplot-licence.txt"]


def test_on_a_phone_each_way_to_an_upstream_brings_it_into_view(start_guard, api, visit):
    guard = serve_named(start_guard, api, [f"api-{number}" for number in range(40)])
    page = visit(guard, url=f"{guard.admin_url}/#/api-39", viewport=PHONE)
    name, button = page.locator("#name"), page.locator("#steer")
    expect(name).to_have_text("api-39")
    expect(button).to_be_in_viewport(ratio=1)
    assert_fits(page)

    page.evaluate("scrollTo(0, 0)")
    expect(button).not_to_be_in_viewport()
    page.locator("#upstreams [aria-current=true]").click()
    expect(page.locator("#empty-to")).to_be_in_viewport()

    page.get_by_label("Filter upstreams").fill("-27")
    page.keyboard.press("Enter")
    expect(name).to_have_text("api-27")
    expect(button).to_be_in_viewport(ratio=1)


def test_an_upstream_that_is_not_there_is_not_replaced_by_another(start_guard, api, visit):
    guard = serve_named(start_guard, api, ["first", "second"])
    page = visit(guard, allowed="404")
    missing = page.get_by_role("region", name="No such upstream")
    expect(page.locator("#name")).to_have_text("first")
    page.get_by_role("radio", name="first").check()
    guard.write_config({"upstreams": {"second": api.url}})
    assert guard.reload()
    expect(missing.locator("code")).to_have_text("first")
    for written, shown in {"gone": "gone", "%3Cb%3E": "<b>", "%": "%"}.items():
        page.goto(f"{guard.admin_url}/#/{written}")
        expect(missing.locator("code")).to_have_text(shown)
        expect(page.get_by_role("button", name="Pause")).to_have_count(0)
    page.locator("#upstreams a").click()
    expect(page.locator("#name")).to_have_text("second")
    expect(missing).to_be_hidden()


def test_the_panel_follows_trouble_but_not_from_under_the_pointer(start_guard, start_api, visit):
    failing = start_api(reply(401), tls=None)
    guard = start_guard({"upstreams": {"api": start_api(tls=None).url, "other": failing.url}})
    spend(guard, 1)
    page = visit(guard)
    page.locator("#steer").hover()
    # The layout moves as trouble is listed, so the button has the focus as well.
    page.locator("#steer").focus()
    with traffic(guard, "other"):
        expect(page.locator("#headline")).to_have_text("other needs attention")
        wait_for_refresh(page)
        expect(page.locator("#name")).to_have_text("api")
        page.locator("h1").click()
        expect(page.locator("#name")).to_have_text("other")


def test_the_page_follows_the_demo_and_its_calls_fill_the_chart(stack, tmp_path, visit):
    command = [binary(), "demo", "--keep", "--duration", "12s", "--port", "0"]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    demo = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, **streams))
    stack.callback(demo.terminate)
    page = visit(SimpleNamespace(admin_url=demo.stderr.readline().split()[1].rstrip("/")))
    expect(page.locator("#name")).to_have_text("courier")
    expect(page.locator("#legend-scope")).to_have_text("Totals for 10 s")
    expect(page.locator("#name")).to_have_text("tracking", timeout=30_000)
    expect(page.locator("#name")).to_have_text("llm", timeout=30_000)
