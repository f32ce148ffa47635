"""`herdguard logs`, on logs that real programs write."""

import json
import logging
import os
import pty
import re
import socket
import subprocess
import termios
import time
from pathlib import Path

import httpx
import pytest
import urllib3
from playwright.sync_api import sync_playwright

from harness.guard import binary
from harness.handlers import by_path, hang, reply
from harness.mock import reserve_port
from harness.waiting import wait_for
from support import NO_RETRIES

STUCK = "/track/5512"


def explain(*args):
    done = subprocess.run([binary(), "logs", "--json", *args], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "hunter2" not in done.stdout
    report = json.loads(done.stdout)
    return report, {finding["rule"]: finding for finding in report["findings"]}


def loop(call):
    """Calls the stuck order for longer than a burst, amid healthy ones. Returns how often."""
    start, calls = time.monotonic(), 0
    while calls < 30 or time.monotonic() - start < 4.5:
        calls += 1
        call(f"{STUCK}?api_key=hunter2&ts={time.time_ns()}")
        if calls % 5 == 0:
            call(f"/track/{7000 + calls}")
        time.sleep(0.05)
    return calls


@pytest.fixture
def python_log(tmp_path, stack):
    handler = logging.FileHandler(tmp_path / "worker.log")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    for logger in map(logging.getLogger, ["httpx", "worker"]):
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    stack.callback(handler.close)
    return handler.baseFilename


def test_a_loop_is_found_in_the_log_of_httpx(start_api, python_log):
    api = start_api(by_path({STUCK: reply(503)}, otherwise=reply(200)), tls=None)
    with httpx.Client(base_url=api.url) as client:
        calls = loop(client.get)
    report, found = explain(python_log)
    assert report["lines"]["unused"] == 0
    (key,) = found["runaway-loop"]["top_keys"]
    assert key["name"].endswith(f"{STUCK}?api_key=***")
    assert key["calls"] == found["runaway-loop"]["failed"] == calls


def test_timeouts_are_found_among_python_stack_traces(start_api, python_log):
    api = start_api(hang, tls=None)
    with httpx.Client(base_url=api.url, timeout=0.05) as client:
        for order in range(8):
            try:
                client.get(f"/track/{order}")
            except httpx.TimeoutException as error:
                logging.getLogger("worker").exception("order %d: %r", order, error)
    report, found = explain(python_log)
    assert (list(found), found["timeouts"]["calls"]) == (["timeouts"], 8)
    assert report["lines"]["unused"] == report["lines"]["unused_because"]["no_time"] > 8


def test_the_host_in_an_error_of_urllib3_is_not_a_source(start_api, python_log):
    api = start_api(hang, tls=None)
    with urllib3.PoolManager(timeout=0.05, retries=urllib3.Retry(0)) as pool:
        for order in range(8):
            with pytest.raises(urllib3.exceptions.MaxRetryError) as caught:
                pool.request("GET", f"{api.url}/track/{order}")
            logging.getLogger("worker").error("%s", caught.value)
    _, found = explain(python_log)
    assert (found["timeouts"]["calls"], found["timeouts"]["top_sources"]) == (8, [])


def test_a_line_that_never_ends_is_refused_in_little_memory():
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([binary(), "logs"], **pipes) as reader:

        def feed(mebibytes):
            for _ in range(mebibytes):
                reader.stdin.write(b"x" * 2**20)

        feed(250)
        status = Path(f"/proc/{reader.pid}/status").read_text()
        assert int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) < 50 * 1024
        with pytest.raises(BrokenPipeError):
            feed(10)
        assert b"cannot read stdin: a line runs on for 256 MiB" in reader.stderr.read()
    assert reader.returncode == 2


def test_only_what_the_guard_sent_has_a_cost_in_its_own_log(serve, api, tmp_path):
    log = tmp_path / "access.log"
    api.handler = by_path({STUCK: reply(500)}, otherwise=reply(200))
    guard = serve({"access_log": str(log)}, retry=NO_RETRIES)
    calls = loop(lambda path: guard.call(f"/api{path}"))
    wait_for(lambda: log.read_text().count("\n") == calls + calls // 5, "every line")
    report, found = explain(log, "--price", "1")
    assert report["files"][0]["format"] == "herdguard"
    assert (found["runaway-loop"]["upstream"], found["runaway-loop"]["calls"]) == ("api", calls)
    sent = len(api.ledger) - calls // 5
    assert int(found["runaway-loop"]["cost"]["amount"]) == sent < calls
    guarded = found["runaway-loop"]["guard"]
    assert (guarded["offered"], guarded["sent"], guarded["refused"]) == (calls, sent, calls - sent)
    assert report["guard"][0]["sent"] == len(api.ledger)


@pytest.mark.parametrize(("limit", "marked", "cost"), [(8, 4, "0.33"), (3, 1, None)])
def test_a_stuck_agent_and_its_bill_are_found_in_the_guards_log(
    serve, api, tmp_path, limit, marked, cost
):
    log, usage = tmp_path / "access.log", {"prompt_tokens": 100, "completion_tokens": 5}
    answer = json.dumps({"usage": usage}).encode()
    api.handler = reply(200, answer, {"Content-Type": "application/json"})
    guard = serve(
        {"access_log": str(log), "spend": "500 USD/day"},
        model_prices={"m": {"input": 1000, "output": 2000}},
        loops={"agent_repeats": limit},
    )
    call = {"id": "1", "type": "function", "function": {"name": "grep", "arguments": "{}"}}
    step = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "hunter2"},
    ]
    for steps in range(limit + 1):
        messages = [{"role": "user", "content": "go"}, *step * steps]
        body = json.dumps({"model": "m", "max_tokens": 9, "messages": messages}).encode()
        guard.call("/api/v1/chat/completions", "POST", {"Content-Type": "application/json"}, body)
    wait_for(lambda: log.read_text().count("\n") == limit + 1, "every line")

    report, found = explain(log)
    loop = found["agent-loop"]
    assert (loop["tools"], loop["calls"], loop["failed"]) == ("grep", marked, 1)
    assert loop.get("spent") == (cost and [{"amount": cost, "currency": "USD"}])
    assert len(api.ledger) == limit
    assert report["spend"]["spent"] == [{"amount": f"0.{11 * limit}", "currency": "USD"}]
    assert report["spend"]["refusals"] == {"spend": 0, "tokens": 0, "loop": 1}


def test_a_loop_is_found_in_the_log_of_nginx(tmp_path, stack):
    with reserve_port() as reserved:
        port = reserved.getsockname()[1]
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    (tmp_path / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log access.log; {" ".join(f"{kind}_temp_path temp;" for kind in kinds)}
            server {{
                listen 127.0.0.1:{port};
                location = {STUCK} {{ return 503; }}
                location / {{ return 200; }}
            }}
        }}"""
    )
    command = ["/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    nginx = stack.enter_context(subprocess.Popen(command))
    stack.callback(nginx.kill)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listening, "nginx")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
        calls = loop(client.get)
    nginx.terminate()
    nginx.wait(10)
    report, found = explain(tmp_path / "access.log")
    assert (report["files"][0]["format"], list(found)) == ("nginx-apache", ["runaway-loop"])
    assert found["runaway-loop"]["top_sources"] == [{"name": "127.0.0.1", "calls": calls}]


@pytest.fixture
def storm(tmp_path):
    lines = [
        f"[09:41:{wave * 2:02}.{order * 4:03}] retry attempt={wave % 3 + 1} "
        f"order_id={wave // 3 * 100 + order} delay=2000ms\n"
        for wave in range(12)
        for order in range(50)
    ]
    (tmp_path / "storm.log").write_text("".join(["<img src=x>\n", *lines]))
    return tmp_path / "storm.log"


def test_the_page_shows_the_findings_and_loads_nothing_else(storm):
    path = storm.with_suffix(".html")
    explain(storm, "--html", path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path="/usr/bin/chromium").new_page()
        loaded = []
        page.on("request", lambda request: loaded.append(request.url))
        page.goto(path.as_uri())
        assert page.locator("h2").all_inner_texts() == ["retry-waves", "fixed-delay"]
        assert page.locator("code").inner_text() == "<img src=x>"
        assert page.locator("path.failed").first.bounding_box()["height"] > 50
        assert loaded == [path.as_uri()]


def test_progress_is_drawn_on_a_terminal(storm):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with open(ours, "rb", buffering=0) as terminal:
        with open(theirs, "wb") as stderr:
            env = {**os.environ, "TERM": "xterm"}
            done = subprocess.run(
                [binary(), "logs", storm], stdout=subprocess.PIPE, stderr=stderr, env=env
            )
        assert b"reading" in terminal.read(4096)
    assert b"reading" not in done.stdout
