"""`herdguard drill` on real programs and libraries."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

from harness.guard import ROOT, binary
from harness.waiting import wait_for

SUBJECTS = Path(__file__).parent / "drill"


def subject(name):
    if name.startswith("axios-"):
        assert (SUBJECTS / "node_modules").is_dir(), "run scripts/setup"
        return ["node", str(SUBJECTS / "axios.js"), name.removeprefix("axios-")]
    return [sys.executable, str(SUBJECTS / "subjects.py"), name]


def arguments(options, command):
    return [binary(), "drill", *options.split(), *(["--", *command] if command else [])]


def run(options, command, env=None, cwd=None):
    return subprocess.run(
        arguments(options, command),
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=110,
    )


def drill(options, name, **how):
    done = run(f"--json {options}", subject(name), **how)
    print(done.stdout, done.stderr)
    report = json.loads(done.stdout)
    assert done.returncode == (1 if report["findings"] else 0)
    return report


def rules(report, verdict="findings"):
    return {entry["rule"] for entry in report[verdict]}


@pytest.fixture
def start(stack):
    def start(options, command):
        pipe = subprocess.PIPE
        process = subprocess.Popen(arguments(options, command), stdout=pipe, stderr=pipe, text=True)
        stack.enter_context(process)
        stack.callback(process.terminate)
        return process

    return start


@pytest.mark.parametrize(
    ("name", "calls"),
    [("urllib3-good", 5), ("tenacity-good", 4), ("openai-good", 4), ("axios-good", 4)],
)
def test_a_library_in_good_settings_passes(name, calls):
    report = drill("--fault 503 --duration 7s --after 0 --copies 2", name)
    assert rules(report) == set()
    assert "unbounded-retry" in rules(report, "passed")
    assert report["faults"][0]["amplification"] <= calls
    assert f"after {calls} attempts" in report["passed"][0]["message"]


def test_urllib3_in_good_settings_obeys_retry_after_and_leaves_client_errors():
    report = drill("--fault 400,429 --duration 1.5s", "urllib3-good")
    assert {"retries-client-errors", "ignores-retry-after"} <= rules(report, "passed")


def test_urllib3_in_bad_settings_breaks_every_rule_but_the_bound():
    report = drill("--duration 1s", "urllib3-bad")
    assert len(report["faults"]) == 8
    assert rules(report) == {
        "no-backoff",
        "no-jitter",
        "no-timeout",
        "ignores-retry-after",
        "retries-client-errors",
        "unsafe-retry",
    }
    by_rule = {finding["rule"]: finding for finding in report["findings"]}
    assert by_rule["no-timeout"]["faults"] == ["hang", "slow-body"]
    assert by_rule["unsafe-retry"]["evidence"]["request"] == "POST /v1/track/1"
    assert by_rule["unsafe-retry"]["evidence"]["attempts"] == 6
    assert all(finding["fix"] for finding in report["findings"])


def test_tenacity_with_no_stop_is_unbounded():
    report = drill("--fault 503 --duration 3s", "tenacity-bad")
    assert {"unbounded-retry", "no-backoff"} <= rules(report)
    assert "no-jitter" not in rules(report, "passed")


def test_the_openai_sdk_by_default_repeats_a_post_and_has_no_useful_timeout():
    report = drill("--fault reset,hang --duration 1s --after 0", "openai-bad")
    assert rules(report) == {"unsafe-retry", "no-timeout"}


def test_axios_retry_by_default_repeats_a_post_at_once():
    report = drill("--fault reset --duration 4s", "axios-bad")
    assert "unsafe-retry" in rules(report)
    assert not {"no-backoff", "no-jitter"} & rules(report, "passed")


@pytest.mark.parametrize("name", ["counter-reset", "queue-worker"])
def test_a_counter_that_network_errors_reset_is_caught_only_by_them(name):
    under_503 = drill("--fault 503 --duration 2.5s --after 1s", name)
    assert "unbounded-retry" in rules(under_503, "passed")
    report = drill("--fault reset,hang --duration 2s --after 1s", name)
    assert report["findings"][0]["rule"] == "unbounded-retry"
    assert report["findings"][0]["faults"] == ["reset", "hang"]


def test_a_healthy_poll_of_one_url_is_not_a_retry():
    report = drill("--fault 400 --duration 2s", "poller")
    assert rules(report) == set()
    assert report["faults"][0]["calls"] >= 4
    assert report["faults"][0]["amplification"] == 1


def test_the_guard_cuts_a_runaway_loop_short_and_leaves_no_files(tmp_path):
    report = drill("--fault reset --duration 3s --guarded", "counter-reset", cwd=tmp_path)
    (before,) = report["faults"]
    assert before["calls"] >= 12
    assert 1 <= before["guarded"]["calls"] <= 5
    assert list(tmp_path.iterdir()) == []


def test_refuse_really_refuses():
    done = run("--fault refuse --duration 20s --after 0", subject("once"))
    assert "refused" in done.stderr
    assert "a refused connection leaves no trace" in done.stdout
    assert done.returncode == 2


def test_a_staging_api_gives_the_healthy_answers_and_never_sees_the_fault(api, authority):
    env = {"SSL_CERT_FILE": str(authority.ca_file), "KEY": "hush"}
    done = run(f"--fault hang --duration 1s --upstream {api.url}/base", subject("once"), env)
    assert "answer: 200 ok" in done.stderr
    assert "FAIL no-timeout (hang): GET /v1/track/1?api_key=***" in done.stdout
    assert "answer:" not in done.stdout
    # One call in health, and the one that was held until the fault ended.
    assert len(api.ledger) == 2


def test_a_staging_api_with_an_unknown_certificate_is_not_called(api):
    done = run(f"--fault 503 --upstream {api.url}", subject("once"))
    assert done.returncode == 2
    assert "certificate" in done.stderr
    assert len(api.ledger) == 0


def test_with_no_command_it_waits_for_traffic_on_its_port(start, closed_port):
    port = closed_port.getsockname()[1]
    closed_port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    process = start(f"--json --fault 404 --after 0 --duration 3s --port {port}", [])
    url = re.search(r"http://\S+", process.stderr.readline())[0]
    assert url == f"http://127.0.0.1:{port}"
    assert "is on" in process.stderr.readline()
    urllib3.request(
        "GET", url, retries=urllib3.Retry(2, status_forcelist=[404], raise_on_status=False)
    )
    assert "retries-client-errors" in rules(json.loads(process.communicate()[0]))


def test_a_waived_rule_is_judged_and_shown_and_only_the_others_fail_the_drill():
    options = "--fault 400 --duration 1s --after 0 --waive retries-client-errors"
    report = drill(f"{options} --waive unbounded-retry,no-timeout", "retries-once")
    assert {entry["rule"]: entry["verdict"] for entry in report["waived"]} == {
        "retries-client-errors": "finding",
        "unbounded-retry": "passed",
        "no-timeout": "inconclusive",
    }
    assert report["waived"][0]["evidence"]["attempts"] == 2
    lists = ("findings", "inconclusive", "passed", "waived")
    assert sum(len(report[name]) for name in lists) == 7
    assert report["findings"] == []

    done = run("--fault 400 --after 0 --waive no-jitter", subject("retries-once"))
    assert "FAIL retries-client-errors (400)" in done.stdout
    assert "WAIVED, too little evidence: no-jitter" in done.stdout
    assert done.returncode == 1


def test_a_required_rule_fails_the_drill_only_if_it_cannot_be_judged():
    options = "--fault 400 --duration 1s --after 0 --waive retries-client-errors --require"
    assert run(f"{options} unbounded-retry", subject("retries-once")).returncode == 0
    done = run(f"{options} no-timeout", subject("retries-once"))
    assert "error: there was too little evidence to judge no-timeout" in done.stderr
    assert done.returncode == 2


def sdk_program(name):
    return [sys.executable, str(SUBJECTS / "sdks.py"), name]


def test_the_recipe_in_the_manual_drills_the_openai_sdk(tmp_path):
    manual = (ROOT / "docs/drill.md").read_text()
    recipe = re.search(r"## A program built on an SDK.*?```sh\n(.*?)```", manual, re.S)[1]
    (tmp_path / "app.py").write_text((SUBJECTS / "app.py").read_text())
    # One fault in place of all eight.
    shell = f"""
        herdguard() {{ shift; "$BIN" drill --fault 503 --duration 1.5s --after 30s "$@"; }}
        {recipe}"""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "BIN": os.path.abspath(binary()), "PATH": path}
    done = subprocess.run(
        ["bash", "-c", shell], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=110
    )
    assert "answer: Hello" in done.stderr
    assert "WAIVED, would fail: unsafe-retry (503): POST /chat/completions" in done.stdout
    assert "Warning" not in done.stdout
    assert done.returncode == 0


@pytest.mark.parametrize(("sdk", "name"), [("anthropic", "message"), ("openai", "chat")])
def test_an_sdk_gets_a_stream_or_a_plain_answer_as_it_asks(sdk, name):
    options = f"--fault 400 --after 30s --url-env API_URL --body {name}.json --body {name}.sse"
    done = run(options, sdk_program(sdk), cwd=SUBJECTS)
    assert "streamed: Hello" in done.stderr
    assert "answer: Hello" in done.stderr
    assert "retries-client-errors (400): it did not retry" in done.stdout
    assert done.returncode == 0


def test_a_stalled_stream_arrives_whole_and_a_waived_finding_alone_exits_with_0():
    options = "--fault slow-body --duration 1s --after 0 --body chat.sse --waive no-timeout"
    done = run(options, subject("once"), cwd=SUBJECTS)
    assert f"answer: 200 {(SUBJECTS / 'chat.sse').read_text()}" in done.stderr
    assert "WAIVED, would fail: no-timeout (slow-body)" in done.stdout
    assert "Passed" not in done.stdout
    assert done.returncode == 0


def test_the_stripe_sdk_gets_an_answer_for_each_path_and_retries_safely():
    bodies = "--body /v1/customers=customer.http --body /v1/balance=balance.json"
    options = f"--json --fault 503 --duration 2s --after 30s --waive no-jitter,no-backoff {bodies}"
    done = run(options, sdk_program("stripe"), cwd=SUBJECTS)
    assert "answer: 201 req_1 cus_1 700" in done.stderr
    report = json.loads(done.stdout)
    assert rules(report, "passed") == {"unbounded-retry", "unsafe-retry"}
    assert (report["warnings"], done.returncode) == ([], 0)


def test_the_report_warns_of_a_call_with_no_body_and_a_program_that_fails_in_health(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    report = drill("--fault 400 --after 30s --body /v2=other.json", "reads-a-field", cwd=tmp_path)
    failed, unmatched = report["warnings"]
    assert "failed while the API was healthy" in failed
    assert "no --body matches GET /v1/track/1" in unmatched


def test_an_answer_with_no_body_is_held_back_whole_and_spares_the_staging_api(
    api, authority, tmp_path
):
    (tmp_path / "empty").write_text("HTTP/1.1 204\n")
    options = f"--fault slow-body --duration 300ms --after 0 --body empty --upstream {api.url}"
    done = run(options, subject("once"), {"SSL_CERT_FILE": str(authority.ca_file)}, tmp_path)
    assert "answer: 204" in done.stderr
    assert len(api.ledger) == 0


def test_a_body_above_the_limit_is_refused_before_the_program_starts(tmp_path):
    (tmp_path / "large").write_bytes(bytes(2**24 + 1))
    done = run("--body large", ["echo", "started"], cwd=tmp_path)
    assert done.stderr == "error: --body large: the file is above the maximum of 16 MiB\n"
    assert done.returncode == 2


FAMILY = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0 and os.fork() == 0:
    os.setsid()
open(os.path.join(sys.argv[1], str(os.getpid())), "w").close()
time.sleep(60)
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_children_and_daemons_that_ignore_sigterm(start, tmp_path, ending):
    process = start("--copies 2", [sys.executable, "-c", FAMILY, str(tmp_path)])
    wait_for(lambda: len(list(tmp_path.iterdir())) == 6 or None, "six processes")
    process.send_signal(ending)
    assert process.wait(20) == 2
    assert [pid for pid in os.listdir(tmp_path) if Path("/proc", pid).exists()] == []
