"""Opens the dashboard in headless Chromium. A test that does so also fails on a console error, or
on a request to another origin."""

import re

import pytest
from playwright.sync_api import expect

from harness.browser import chromium
from harness.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, stack):
    """Opens a guard's page. `allowed` matches the console errors that the test provokes. It
    depends on `stack` so that pages close before their guards stop."""
    visits = []

    def visit(guard, allowed=None, **options):
        page, errors, urls = browser.new_page(**options), [], []
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: urls.append(request.url))
        visits.append((page, guard.admin_url, allowed, errors, urls))
        page.goto(guard.admin_url)
        expect(page.locator("#link")).to_have_text("Live")
        return page

    yield visit
    for page, *_ in visits:
        page.close()
    for _, origin, allowed, errors, urls in visits:
        assert [each for each in errors if not (allowed and re.search(allowed, each))] == []
        assert [url for url in urls if not url.startswith(f"{origin}/")] == []
