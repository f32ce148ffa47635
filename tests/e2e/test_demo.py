"""`herdguard demo`."""

import json
import re
import signal
import subprocess
from decimal import Decimal

import urllib3

from harness.guard import binary


def test_the_guard_wins_every_incident_and_the_dashboard_stays(stack, tmp_path):
    command = [binary(), "demo", "--json", "--keep", "--duration", "21s", "--port", "0"]
    pipe = subprocess.PIPE
    demo = subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, cwd=tmp_path)
    stack.enter_context(demo)
    stack.callback(demo.terminate)

    dashboard = re.search(r"http://\S+", demo.stderr.readline())[0]
    assert any("until Ctrl-C" in line for line in demo.stderr)
    assert urllib3.request("GET", dashboard).status == 200
    status = urllib3.request("GET", f"{dashboard}api/status").json()
    assert {each["name"] for each in status["upstreams"]} == {"courier", "tracking", "llm"}
    demo.send_signal(signal.SIGINT)
    storm, loop, agent = json.loads(demo.stdout.read())["incidents"]
    assert demo.wait() == 0

    assert (storm["incident"], loop["incident"]) == ("retry-storm", "runaway-loop")
    assert (storm["duration_ms"], loop["duration_ms"]) == (14_000, 7000)
    for incident in (storm, loop):
        unguarded, guarded = incident["unguarded"], incident["guarded"]
        assert unguarded["requests"] == guarded["requests"]
        assert 0 < guarded["doomed_calls"] < unguarded["doomed_calls"] / 3
    assert storm["guarded"]["served"] > storm["unguarded"]["served"]
    assert storm["unguarded"]["recovery_ms"] is None
    assert loop["guarded"]["failed"] == 0
    assert list(tmp_path.iterdir()) == []

    unguarded, guarded = agent["unguarded"], agent["guarded"]
    assert (agent["incident"], guarded["doomed_calls"]) == ("stuck-agent", 10)
    assert guarded["served"] == guarded["requests"] > 0
    assert Decimal(unguarded["cost"]["amount"]) > 3 * Decimal(guarded["cost"]["amount"]) > 0
    assert agent["metered"] == guarded["cost"]
    assert "read_file" in agent["alert"]


def test_a_run_that_ends_with_a_backlog_reports_no_recovery(tmp_path):
    command = [binary(), "demo", "--json", "--duration", "10s", "--port", "0"]
    done = subprocess.run(command, capture_output=True, cwd=tmp_path, check=True, timeout=60)
    assert json.loads(done.stdout)["incidents"][0]["unguarded"]["recovery_ms"] is None
