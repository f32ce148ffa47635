"""A page in a real browser cannot use the guard on its operator's machine."""

import contextlib
import os
import signal
import subprocess

import pytest

from harness.browser import find_chromium
from harness.client import call
from harness.handlers import reply
from harness.waiting import wait_for
from support import upstream_of

WAYS = ["fetch", "post", "preflight", "img", "script", "frame", "form", "socket"]

PAGE = """
<img src="BASE?img"><script async src="BASE?script"></script><iframe src="BASE?frame"></iframe>
<iframe name="sink"></iframe><form action="BASE?form" method="post" target="sink"></form>
<script>
  fetch("BASE?fetch", { mode: "no-cors" });
  fetch("BASE?post", { mode: "no-cors", method: "POST", body: "1" });
  fetch("BASE?preflight", { method: "PUT" });
  new WebSocket("BASE?socket".replace("http", "ws"));
  document.currentScript.previousElementSibling.submit();
</script>
"""


@pytest.fixture
def visit(stack, start_api, tmp_path):
    """Opens a page, on a port of its own, that calls each URL in every way."""

    def end(browser):
        # The browser leads a process group of its own, which holds its helpers too.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(browser.pid, signal.SIGKILL)
        browser.wait()

    def visit(*bases):
        page = "<!doctype html>" + "".join(
            PAGE.replace("BASE", base).replace("sink", f"sink{number}")
            for number, base in enumerate(bases)
        )
        site = start_api(reply(200, page.encode(), {"Content-Type": "text/html"}), tls=None)
        command = [
            find_chromium(),
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
            f"--user-data-dir={tmp_path}",
            # Chromium will not start as root with its sandbox on.
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            site.url,
        ]
        stack.callback(end, subprocess.Popen(command, start_new_session=True))

    return visit


def statuses_by_way(tap):
    """Waits for every way to be tried, so that a browser that sent nothing cannot pass."""

    def tried():
        seen = {(target.rpartition("?")[2], status) for target, status in list(tap.statuses)}
        return seen if {way for way, _ in seen} >= set(WAYS) else None

    return wait_for(tried, "the page to try every way", timeout=60)


def test_a_page_can_neither_call_an_upstream_nor_use_the_admin_api(serve, api, start_tap, visit):
    guard = serve(listen="127.0.0.1:0")
    same_site, cross_site = start_tap(guard.url), start_tap(guard.url)
    own_port = start_tap(guard.listener("api"))
    status, pause = start_tap(guard.admin_url), start_tap(guard.admin_url)
    visit(
        f"{same_site.url}/api/orders",
        f"http://localhost:{cross_site.port}/api/orders",
        f"{own_port.url}/orders",
        f"{status.url}/api/status",
        f"{pause.url}/api/upstreams/api/pause",
    )
    for tap in (same_site, cross_site, own_port, status, pause):
        assert statuses_by_way(tap) == {(way, 403) for way in WAYS}
    assert api.ledger == []
    assert not upstream_of(guard)["paused"]
    # The same routes work for a caller that is not a page.
    assert call(status.url, "/api/status").status == 200
    assert call(pause.url, "/api/upstreams/api/pause", "POST", body=b"").status == 200
    assert upstream_of(guard)["paused"]
