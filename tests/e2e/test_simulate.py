"""`herdguard simulate` in a real browser and on a real terminal."""

import contextlib
import os
import pty
import re
import subprocess
import termios
from xml.etree import ElementTree

from harness.guard import binary
from test_browser import find_chromium

NAME = "</title><b id=injected>Tom & Jerry</b>"
SCENARIO = f"""
name: "{NAME}"
description: "<script>document.title = 'ran'</script>"
duration: 1m
traffic: {{rate: 20/s}}
api: {{capacity: 40/s}}
outages: [{{at: 10s, lasts: 5s, fault: reset}}]
billing: {{price: 1, currency: "<i>"}}
"""


def test_the_page_stands_alone_and_the_users_text_stays_text(tmp_path):
    (tmp_path / "s.yaml").write_text(SCENARIO)
    command = [binary(), "simulate", "s.yaml", "--html", "r.html", "--svg", "r.svg"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=60)

    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    browser = [find_chromium(), *flags, f"--user-data-dir={tmp_path / 'profile'}"]
    page = (tmp_path / "r.html").as_uri()
    dom = subprocess.run([*browser, page], capture_output=True, text=True, timeout=60).stdout
    assert dom.count("<polyline") == 8
    assert "<h1>&lt;/title&gt;&lt;b id=injected&gt;Tom &amp; Jerry&lt;/b&gt;</h1>" in dom
    assert not re.search(r"<(script|b|i)\b", dom)
    assert re.findall(r'(?:src|href)="([^"]*)"|url\(|@import', dom) == ["data:,"]

    title = ElementTree.parse(tmp_path / "r.svg").find("{http://www.w3.org/2000/svg}title")
    assert title.text.startswith(NAME)


def test_progress_is_drawn_only_on_a_terminal():
    command = [binary(), "simulate", "herd", "--policy", "fixed"]
    env = {**os.environ, "TERM": "xterm"}
    piped = subprocess.run(command, capture_output=True, check=True, env=env, timeout=60)
    assert piped.stderr == b""

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    drawn = b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=env) as process:
        os.close(terminal)
        # Linux ends a terminal with an error, and not with an empty read.
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                drawn += chunk
        assert process.stdout.read() == piped.stdout
    os.close(screen)
    assert re.search(rb"fixed .*\d+%", drawn)
