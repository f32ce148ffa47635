"""`herdguard run --max-spend`: a cap for one run of an unchanged program."""

import asyncio
import contextlib
import re
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from harness.guard import binary
from harness.llm.billing import Tokens
from harness.llm.formats import FORMATS
from proxy_support import execute

AGENT = [sys.executable, Path(__file__).parent / "agents" / "framework.py"]
KNOWN_HOSTS = {
    "api.openai.com": ("chat", "gpt-4o"),
    "api.anthropic.com": ("anthropic", "claude-haiku-4-5"),
    "generativelanguage.googleapis.com": ("gemini", "gemini-2.5-pro"),
    "openrouter.ai": ("openrouter", "openai/gpt-4o"),
    "bedrock-runtime.us-east-1.amazonaws.com": ("converse", "amazon.nova-pro-v1:0"),
}


def relay_to(port):
    """An outbound proxy that takes every CONNECT to this port on loopback, whatever it names."""

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def handle(exchange):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        await exchange.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(exchange.reader, writer), copy(reader, exchange.writer))

    return handle


def curl(base_url, request, times=1):
    """Prints the status of each call, and the code of a refusal."""
    flags = ["-sS", "--json", request.body, "-w", "%{http_code}%header{herdguard-refused} "]
    return ["curl", *flags, *["-o", "/dev/null", base_url + request.target] * times]


def numbers_beside(words, receipt):
    lines = [line.replace(words, "") for line in receipt.splitlines() if words in line]
    assert lines, receipt
    return [Decimal(each) for each in re.findall(r"\d+(?:\.\d+)?", lines[-1].replace(",", ""))]


@pytest.fixture
def run(tmp_path, authority, start_api, api):
    """Every connection that the guard makes ends at `behind`, so none can leave the machine."""

    def run(limit, *command, flags=(), env=None, behind=api):
        proxy = start_api(relay_to(behind.port), tls=None).url
        env = {"SSL_CERT_FILE": str(authority.ca_file), "TMPDIR": str(tmp_path), **(env or {})}
        env |= {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy}
        arguments = ["run", "--max-spend", limit, *flags, "--", *command]
        return execute([binary(), *arguments], env, cwd=tmp_path)

    return run


@pytest.fixture
def openai_host(start_api, llm, authority):
    return start_api(llm, tls=authority.server("api.openai.com"))


def test_each_run_has_its_own_cap_and_leaves_no_file(run, llm, api, tmp_path):
    calls = curl(api.url, FORMATS["chat"].request(model="gpt-4o", cap=10_000), times=4)
    for _ in range(2):
        result = run("0.25", *calls, flags=["--upstream", f"api={api.url}"])
        assert result.stdout.split() == ["200", "200", "429spend", "429spend"], result.stderr
    assert (len(llm.bills), list(tmp_path.rglob("*"))) == (4, [])


def test_the_receipt_gives_each_models_calls_and_cost(run, llm, api):
    llm.always_bills(Tokens(input=20_000, output=6000))
    first = curl(api.url, FORMATS["chat"].request(model="gpt-4o"), times=3)
    second = curl(api.url, FORMATS["anthropic"].request(model="claude-haiku-4-5"), times=2)
    result = run("5", *first, "--next", *second[1:], flags=["--upstream", f"api={api.url}"])
    assert llm.paid == Decimal("0.43")
    assert {3, Decimal("0.33")} <= set(numbers_beside("gpt-4o", result.stderr))
    assert {2, Decimal("0.10")} <= set(numbers_beside("claude-haiku-4-5", result.stderr))
    assert "0.43" in result.stderr


@pytest.mark.parametrize("host", KNOWN_HOSTS)
def test_a_known_host_is_capped_without_being_named(run, llm, start_api, authority, host):
    name, model = KNOWN_HOSTS[host]
    llm.always_bills(Tokens(input=20, output=10**6))
    calls = curl(f"https://{host}", FORMATS[name].request(model=model), times=2)
    result = run("1", *calls, behind=start_api(llm, tls=authority.server(host)))
    assert result.stdout.split() == ["200", "429spend"], result.stderr
    assert model in result.stderr


@pytest.mark.parametrize("limit", ["0x", "-1", "five", "1e400", "5/day"])
def test_a_limit_that_is_no_amount_stops_the_run(run, limit):
    result = run(limit, "echo", "ran")
    assert (result.returncode, result.stdout) == (2, "")


@pytest.mark.parametrize("value", ["", "us east", "ftp://a.example", "http://a.example:0"])
def test_a_variable_that_makes_no_sense_does_not_stop_the_run(run, value):
    names = ("AWS_REGION", "GOOGLE_CLOUD_LOCATION", "OPENAI_BASE_URL")
    result = run("1", "echo", "ran", env=dict.fromkeys(names, value))
    assert (result.returncode, result.stdout) == (0, "ran\n"), result.stderr


def test_a_limit_in_another_currency_is_one_mistake(run):
    result = run("5 EUR", "echo", "ran")
    assert (result.returncode, result.stderr.count("USD")) == (2, 1), result.stderr


def test_an_agent_framework_stops_at_the_cap_and_does_not_retry(run, llm, openai_host):
    llm.tool = "look"
    result = run("0.05", *AGENT, "busy", behind=openai_host)
    assert result.returncode == 1
    assert re.search(r"^pydantic_ai\S+: status_code: 429.*'spend'", result.stderr, re.M)
    assert Decimal("0.035") < llm.paid <= Decimal("0.05")
    assert "1 refused (spend 1)" in result.stderr


def test_a_stuck_agent_framework_is_stopped_far_below_the_cap(run, llm, openai_host):
    llm.tool = "look"
    result = run("5", *AGENT, "stuck", behind=openai_host)
    assert re.search(r"^pydantic_ai\S+: status_code: 429.*'loop'", result.stderr, re.M)
    assert len(llm.bills) == 10
    assert "1 refused (loop 1)" in result.stderr
