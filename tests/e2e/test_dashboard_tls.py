"""The dashboard as a shared service has it: on an address that is not loopback, with TLS and a
login. A browser treats such an origin differently, and so do the guard's access rules."""

import contextlib
import fcntl
import secrets
import socket
import struct

import httpx
import pytest
from playwright.sync_api import expect

from dashboard_support import PHONE, confirm, visit, wait_for_colour
from harness.browser import chromium
from harness.handlers import reply
from proxy_support import strict_context

__all__ = ["visit"]

SIOCGIFADDR = 0x8915
CALLERS, OPERATORS = secrets.token_hex(), secrets.token_hex()
LOGIN = {"ignore_https_errors": True, "http_credentials": {"username": "x", "password": OPERATORS}}


@pytest.fixture(scope="module")
def address():
    """One of this machine's own."""
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, SIOCGIFADDR, struct.pack("256s", name.encode()))
                if not (found := socket.inet_ntoa(answer[20:24])).startswith("127."):
                    return found
    pytest.fail("this machine has no IPv4 address but loopback")


@pytest.fixture(scope="module")
def browser(address):
    with chromium(address) as browser:
        yield browser


@pytest.fixture
def guard(start_guard, start_api, authority, address, tmp_path):
    config = {
        "auth": {"token": CALLERS, "admin_token": OPERATORS},
        "listen_tls": authority.server_files(tmp_path, address),
        "upstreams": dict.fromkeys(["api", "other"], start_api(tls=None).url),
    }
    return start_guard(config, ["--listen", f"{address}:0", "--admin", f"{address}:0"])


@pytest.fixture
def call_api(guard, authority, stack):
    trust, token = strict_context(authority.ca_file), {"Herdguard-Token": CALLERS}
    client = stack.enter_context(httpx.Client(verify=trust, headers=token))
    return lambda: client.get(f"{guard.url}/api/orders").status_code


def test_an_operator_logs_in_reads_the_charts_and_pauses(guard, address, call_api, visit):
    page = visit(guard, **LOGIN)
    assert page.url.startswith(f"https://{address}:")
    expect(page.locator("#empty-to")).to_contain_text(f"https://{address}:")
    assert call_api() == 200
    expect(page.locator("#sent")).to_have_text("1")
    wait_for_colour(page, "#traffic-chart", "accent")
    page.locator("#steer").click()
    confirm(page, "Pause api?")
    expect(page.locator("#notice")).to_contain_text("Paused api.")
    assert call_api() == 429
    page.locator("#steer", has_text="Resume").click()
    expect(page.locator("#notice")).to_contain_text("Resumed api.")
    assert call_api() == 200


def test_a_link_on_another_site_opens_the_panel_on_a_phone(guard, visit):
    page = visit(guard, url=f"{guard.admin_url}/#/other", linked=True, viewport=PHONE, **LOGIN)
    expect(page.locator("#name")).to_have_text("other")
    expect(page.locator("#name")).to_be_in_viewport()


def test_a_callers_token_does_not_log_in(guard, browser):
    login = LOGIN | {"http_credentials": {"username": "x", "password": CALLERS}}
    with browser.new_page(**login) as page:
        assert page.goto(guard.admin_url).status == 401


def test_another_site_cannot_use_the_operators_login(guard, call_api, start_api, browser):
    target = f"{guard.admin_url}/api/upstreams/api/pause"
    form = f'<form action="{target}" method="post"><button>Go</button></form>'.encode()
    site = start_api(reply(200, form, {"Content-Type": "text/html"}), tls=None)
    with browser.new_page(**LOGIN) as page:
        assert page.goto(guard.admin_url).status == 200
        page.goto(site.url)
        with page.expect_response(target) as answer:
            page.get_by_role("button").click()
        assert answer.value.status == 403
    assert call_api() == 200
