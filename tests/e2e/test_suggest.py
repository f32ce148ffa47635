"""`herdguard suggest` writes a configuration that `check` accepts and that fits the traffic."""

import json
import random
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from harness.client import call
from harness.guard import binary
from proxy_support import address_of, get, tunnel

START = datetime(2026, 4, 6, tzinfo=UTC)
HOUR, DAY = 3600, 86_400


def times(count, seconds):
    rng = random.Random(1)
    offsets = sorted(rng.uniform(0, seconds) for _ in range(count))
    return [(START + timedelta(seconds=offset)).isoformat() for offset in offsets]


def guard_lines(count, seconds, **fields):
    usual = {"upstream": "llm", "method": "POST", "request": "POST /v1/chat/completions"}
    usual |= {"event": "attempt", "attempt": 1, "result": "success", "status": 200}
    return [json.dumps({"time": time, **usual, **fields}) for time in times(count, seconds)]


def app_lines(count, seconds, url):
    return [f"{time} INFO GET {url}/{n} 200" for n, time in enumerate(times(count, seconds))]


@pytest.fixture
def herdguard(tmp_path):
    def run(*args, text=None):
        command = [binary(), *args]
        return subprocess.run(
            command, cwd=tmp_path, input=text, capture_output=True, text=True, check=False
        )

    return run


@pytest.fixture
def checked(herdguard, tmp_path):
    """The settings that a run of `suggest` printed, once `check` has accepted them."""

    def checked(result):
        assert result.returncode == 0, result.stderr
        (tmp_path / "suggested.yaml").write_text(result.stdout)
        check = herdguard("check", "suggested.yaml")
        assert check.returncode == 0, check.stderr + result.stdout
        return yaml.safe_load(result.stdout)

    return checked


def test_a_guards_log_gives_a_profile_a_rate_a_quota_and_a_spend_limit(herdguard, checked):
    charge = {"metered": "reported", "cost": "0.02", "currency": "USD", "input_tokens": 9}
    lines = guard_lines(2000, DAY, upstream_url="https://api.openai.com", **charge)
    result = herdguard("suggest", "-", text="\n".join(lines))
    llm = checked(result)["upstreams"]["llm"]
    assert (llm["url"], llm["profile"]) == ("https://api.openai.com", "openai")
    assert (llm["rate"]["limit"], llm["quota"], llm["spend"]) == ("8/min", "4000/day", "80 USD/day")
    for figure in ("Usually 1.39 calls a minute", "busiest day had 2,000 calls", "cost 40 USD"):
        assert figure in result.stdout


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"currency": "EUR"}, {"spend": "20 EUR/hour", "unit_price": "0.05 EUR"}),
        (
            {"input_tokens": 9, "agent_loop": "poll"},
            {"spend": "20 USD/hour", "loops": {"agent_repeats": False}},
        ),
        ({"input_tokens": 9, "currency": "EUR"}, {}),
    ],
    ids=["unit-price", "agent", "own-prices"],
)
def test_a_spend_limit_comes_with_what_it_needs(herdguard, checked, fields, expected):
    charge = {"metered": "reported", "cost": "0.05", "currency": "USD", **fields}
    lines = guard_lines(200, HOUR - 1, upstream_url="https://api.example", **charge)
    llm = checked(herdguard("suggest", "-", text="\n".join(lines)))["upstreams"]["llm"]
    assert {key: llm[key] for key in llm.keys() - {"url", "rate", "quota"}} == expected


def test_a_programs_log_gives_an_upstream_for_each_host(herdguard, checked):
    lines = app_lines(3000, 2 * HOUR, "https://api.stripe.com/v1/charges")
    lines += app_lines(300, 600, "http://10.1.2.3:8080/track")
    lines += [f"{time} Sent link https://shop.example/r/5 order_id=4" for time in times(200, 600)]
    lines += app_lines(5, 600, "https://hooks.slack.com/services")
    result = herdguard("suggest", "-", text="\n".join(lines))
    upstreams = checked(result)["upstreams"]
    assert {name: sorted(settings) for name, settings in upstreams.items()} == {
        "stripe": ["profile", "quota", "rate", "url"],
        "host-10-1-2-3-8080": ["rate", "url"],
        "hooks-slack": ["profile", "url"],
    }
    assert upstreams["host-10-1-2-3-8080"]["url"] == "http://10.1.2.3:8080"
    assert upstreams["stripe"]["quota"].endswith("/hour")
    assert "too little traffic to suggest limits for hooks-slack" in result.stderr


@pytest.mark.parametrize(
    "lines", [guard_lines(200, 600), app_lines(200, 600, "/orders")], ids=["guard", "paths"]
)
def test_a_url_that_the_log_lacks_is_asked_for(herdguard, checked, lines):
    result = herdguard("suggest", "-", text="\n".join(lines))
    assert "the log gives no URL" in result.stderr
    checked(result)
    result = herdguard("suggest", "-", "-u", "llm=https://api.anthropic.com", text="\n".join(lines))
    assert (checked(result)["upstreams"]["llm"]["profile"], result.stderr) == ("anthropic", "")


def test_an_incident_is_pointed_out_and_can_be_left_out(herdguard, checked):
    url = "https://api.courier.example/track"
    loop = [f"2026-04-06T02:00:{n % 60:02}Z GET {url}/7 500" for n in range(5000)]
    text = "\n".join(app_lines(2000, 2 * HOUR - 5, url) + loop)
    result = herdguard("suggest", "-", text=text)
    assert "That minute was far above the rest" in result.stdout
    assert "many calls to courier repeated a failed request" in result.stderr
    result = herdguard("suggest", "-", "--until", "01:59", text=text)
    assert checked(result)["upstreams"]["courier"]["rate"]["burst"] < 30


def test_a_logs_text_stays_text(herdguard, checked):
    lines = guard_lines(200, 600, upstream_url='https://a.example/x"y#\nadmin: 1')
    lines += guard_lines(200, 600, upstream="b", upstream_url="https://b.example/${HOME}")
    lines += guard_lines(200, 600, upstream="c: d", upstream_url="https://c.example")
    result = herdguard("suggest", "-", text="\n".join(lines))
    assert list(checked(result)) == ["upstreams"]
    assert "${" not in result.stdout
    assert "is left out" in result.stderr


def test_with_no_traffic_it_says_so(serve, herdguard):
    result = serve().command("suggest")
    assert (result.returncode, result.stdout) == (2, "")
    assert "too little traffic" in result.stderr
    assert herdguard("suggest", "-", text="").returncode == 2


def test_a_running_guard_gives_its_upstreams_and_the_hosts_that_it_has_seen(
    start_guard, start_api, checked
):
    known, plain, hidden = (start_api(tls=None) for _ in range(3))
    guard = start_guard(
        {"upstreams": {"api": {"url": known.url, "profile": "stripe"}}}, ["--observe"]
    )
    assert guard.call("/api/x").status == call(guard.url, f"{plain.url}/x").status == 200
    with tunnel(guard, address_of(hidden.url)) as connection:
        get(connection)
    result = guard.command("suggest")
    settings = checked(result)
    assert (settings["intercept"], settings["unknown_hosts"]) == (True, "tunnel")
    assert settings["upstreams"] == {
        "api": {"url": known.url, "profile": "stripe"},
        f"host-127-0-0-1-{plain.port}": {"url": plain.url},
        f"host-127-0-0-1-{hidden.port}": {"url": hidden.url, "mode": "observe"},
    }
    assert result.stdout.count("No limits: too little traffic") == 2
    assert "No limits: a tunnel hides its requests" in result.stdout


@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_the_url_is_in_the_guards_own_log_or_else_in_its_file(serve, api, herdguard, checked, mode):
    guard = serve({"access_log": "access.log"}, mode=mode)
    guard.call("/api/x")
    guard.stop()
    file = ["-c", guard.folder / "herdguard.yaml"] if mode == "enforce" else []
    result = herdguard("suggest", guard.folder / "access.log", *file)
    assert checked(result)["upstreams"] == {"api": {"url": api.url}}
