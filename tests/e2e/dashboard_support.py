"""Opens the dashboard in headless Chromium. A test that does so also fails on a console error, or
on a request to another origin."""

import contextlib
import itertools
import re
import threading

import pytest
from playwright.sync_api import expect

from harness.browser import chromium
from harness.client import call
from harness.handlers import reply
from harness.waiting import PATIENCE, wait_for

expect.set_options(timeout=PATIENCE * 1000)

PHONE = {"width": 320, "height": 640}

HAS_COLOUR = """(canvas, name) => {
  const probe = document.createElement("i");
  probe.style.color = `var(--${name})`;
  document.body.append(probe);
  const rgb = getComputedStyle(probe).color.match(/\\d+/g).map(Number);
  probe.remove();
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.some((_, at) => at % 4 === 0 && rgb.every((v, n) => Math.abs(data[at + n] - v) < 4));
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, stack, start_api):
    """Opens a guard's page, or a `url` on it, by a link on another site if `linked`. `allowed`
    matches the console errors that the test provokes. It depends on `stack` so that pages close
    before their guards stop."""
    visits = []

    def visit(guard, allowed=None, url=None, linked=False, **options):
        page, errors, urls = browser.new_page(**options), [], []
        url = url or guard.admin_url
        if linked:
            link = f'<link rel="icon" href="data:,"><a href="{url}">Look</a>'.encode()
            page.goto(start_api(reply(200, link, {"Content-Type": "text/html"}), tls=None).url)
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: urls.append(re.sub("//[^/]*@", "//", request.url)))
        visits.append((page, guard.admin_url, allowed, errors, urls))
        if linked:
            page.get_by_role("link").click()
        else:
            page.goto(url, wait_until="commit")
        expect(page.locator("#link")).to_have_text("Live")
        return page

    yield visit
    for page, *_ in visits:
        page.close()
    for _, origin, allowed, errors, urls in visits:
        assert [each for each in errors if not (allowed and re.search(allowed, each))] == []
        assert [url for url in urls if not url.startswith(f"{origin}/")] == []


@contextlib.contextmanager
def traffic(guard, upstream="api", headers=()):
    """Up to 50 calls a second, each unlike the last."""
    stop = threading.Event()

    def run():
        for number in itertools.count():
            guard.call(f"/{upstream}/busy/{number}", headers=headers)
            if stop.wait(0.02):
                return

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def confirm(page, title):
    expect(page.locator("#confirm-title")).to_have_text(title)
    page.get_by_role("button", name="Pause calls").click()


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def wait_for_colour(page, chart, name):
    canvas = page.locator(f"{chart} canvas")
    wait_for(lambda: canvas.evaluate(HAS_COLOUR, name), f"{name} to be drawn in {chart}")


def wait_for_refresh(page):
    # The second poll begins only once the first has been drawn.
    for _ in range(2):
        page.wait_for_event("request", lambda request: request.url.endswith("/api/status"))


def fact(page, panel, name):
    return page.locator(f"{panel} .facts [data-key='{name}'] dd")


def history(guard):
    return call(guard.admin_url, "/api/dashboard/upstreams/api").json()
