"""`herdguard run`."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from harness.guard import binary
from harness.handlers import in_turn, reply
from harness.waiting import PATIENCE
from proxy_support import CLIENTS, Tinyproxy, address_of, execute

CURL = CLIENTS["curl"]
# Says when it is ready, and then the name of each signal until SIGTERM.
LISTENER = """
import signal, sys
wanted = {signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (info := signal.sigtimedwait(wanted, 30)) and info.si_signo != signal.SIGTERM:
    print(signal.Signals(info.si_signo).name, flush=True)
sys.exit(42)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work" / "tmp").mkdir(parents=True)
    return tmp_path / "work"


@pytest.fixture
def run(folder, api, authority):
    """Keywords are the upstream's keys. With none, there is no configuration file."""

    def run(*command, env=None, **upstream):
        flags = ["--upstream", f"api={api.url}"]
        if upstream:
            config = {"upstreams": {"api": {"url": api.url, **upstream}}}
            (folder / "herdguard.yaml").write_text(json.dumps(config))
            flags = []
        env = {"SSL_CERT_FILE": str(authority.ca_file), "TMPDIR": f"{folder}/tmp", **(env or {})}
        return execute([binary(), "run", *flags, "--", *command], env, cwd=folder)

    return run


@pytest.fixture
def start_listener(stack, api, folder):
    def start(wrapper=(), **options):
        command = [*wrapper, binary(), "run", "-u", f"api={api.url}", "--", sys.executable]
        options = {"stdout": subprocess.PIPE, "text": True, "cwd": folder, **options}
        process = stack.enter_context(subprocess.Popen([*command, "-c", LISTENER], **options))
        stack.callback(process.terminate)
        assert process.stdout.readline() == "ready\n"
        return process

    return start


@pytest.mark.parametrize("client", CLIENTS)
def test_an_unchanged_program_is_guarded_and_no_file_is_left(client, run, api, folder):
    api.handler = in_turn(reply(503), reply(200))
    result = run(*CLIENTS[client], api.url, env={"NO_PROXY": "localhost,127.0.0.1"})
    assert (result.returncode, result.stdout) == (0, "200\n"), result.stderr
    assert "herdguard: api: 1 call, 1 retry, 0 refused\n" in result.stderr
    assert list(folder.rglob("*")) == [folder / "tmp"]


def test_other_hosts_are_tunnelled_and_what_was_trusted_stays_so(run, start_api):
    result = run(*CURL, "--user-agent", "Mozilla/5.0", start_api().url)
    assert result.stdout == "200\n", result.stderr


def test_the_bundle_holds_the_public_roots(run):
    count = "import ssl, os; c = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT); "
    count += "c.load_verify_locations(os.environ['SSL_CERT_FILE']); print(len(c.get_ca_certs()))"
    assert int(run(sys.executable, "-c", count).stdout) > 50


def test_the_summary_counts_refusals_and_the_cost_of_this_run(run, api):
    overage = {"price": 0.25, "currency": "EUR", "max_spend": 1}
    quota = {"limit": 2, "on_limit": "allow", "overage": overage}
    first = run("curl", "-s", f"{api.url}/[1-3]", quota=quota)
    assert "api: 3 calls, 0 retries, 0 refused, 3 quota units, cost 0.25 EUR" in first.stderr
    second = run("curl", "-s", f"{api.url}/[1-5]", quota=quota)
    assert "5 calls, 0 retries, 2 refused (quota 2), 3 quota units, cost 0.75 EUR" in second.stderr
    assert len(api.ledger) == 6


def test_runs_in_a_row_share_one_burst(run, api):
    for _ in range(3):
        run("curl", "-s", f"{api.url}/[1-2]", rate={"limit": "1/hour", "burst": 3})
    assert len(api.ledger) == 3


def test_a_program_that_goes_round_the_guard_draws_a_warning(run):
    stderr = run("true").stderr
    assert all(word in stderr for word in ("no call", "fetch", "aiohttp", "Stripe"))


def test_no_proxy_keeps_only_what_cannot_bypass_an_upstream(run):
    result = run("printenv", "no_proxy", "NO_PROXY", env={"NO_PROXY": "*,db.corp,127.0.0.0/8"})
    assert result.stdout == "db.corp\ndb.corp\n"


def test_a_port_in_the_file_is_not_taken(run, api, start_api):
    assert run(*CURL, api.url, listen=address_of(start_api().url)).stdout == "200\n"


def test_an_inherited_proxy_becomes_the_outbound_one(run, api, tmp_path):
    with Tinyproxy(tmp_path) as corporate:
        result = run(*CURL, api.url, env={"HTTPS_PROXY": corporate.url})
        assert "api: 1 call" in result.stderr
        direct = run(*CURL, api.url, env={"HTTPS_PROXY": corporate.url, "NO_PROXY": "127.0.0.1"})
        assert "api: 1 call" in direct.stderr
        assert corporate.requests == [f"CONNECT {address_of(api.url)}"]
    assert len(api.ledger) == 2


def test_an_inherited_proxy_of_another_kind_stops_the_run(run):
    result = run("echo", "ran", env={"HTTPS_PROXY": "socks5://me:hunter2@proxy.invalid"})
    assert (result.returncode, result.stdout) == (2, "")
    assert "HTTPS_PROXY" in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(("script", "code"), [("exit 7", 7), ("kill -KILL $$", 137)])
def test_the_exit_code_is_the_commands(run, script, code):
    assert run("sh", "-c", script).returncode == code


def test_a_missing_program_is_named(run, folder):
    result = run("./no-such-program")
    assert (result.returncode, "cannot run ./no-such-program" in result.stderr) == (2, True)
    assert list(folder.rglob("*")) == [folder / "tmp"]


def test_signals_are_passed_on(start_listener):
    process = start_listener()
    for number in (signal.SIGUSR1, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        process.send_signal(number)
        assert process.stdout.readline() == f"{number.name}\n"
    process.terminate()
    assert process.wait(PATIENCE) == 42


def test_ctrl_c_reaches_the_command_once(start_listener, stack):
    keyboard, terminal = pty.openpty()
    for end in (keyboard, terminal):
        stack.callback(os.close, end)
    process = start_listener(["setsid", "--ctty"], stdin=terminal)
    # While the guard is stopped, a second SIGINT could not merge with the terminal's own.
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "SIGUSR1\n"
    process.send_signal(signal.SIGSTOP)
    os.write(keyboard, b"\x03")
    line = process.stdout.readline()
    process.send_signal(signal.SIGCONT)
    process.terminate()
    assert (line, process.stdout.read()) == ("SIGINT\n", "")
