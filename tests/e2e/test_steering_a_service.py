"""The commands against a central guard, which has an admin token, callers' tokens and TLS."""

import json
import sys

import pytest
import trustme

from harness.client import Connection, call
from harness.guard import binary
from proxy_support import execute, status_from
from support import assert_own_answer

AUTH = {"token": "shared-1", "admin_token": "admin-1"}
CALLERS = {"batch": {"token": "batch-1"}}
TLS = {"cert_file": "guard.pem", "key_file": "guard.key"}


@pytest.fixture
def upstreams(start_api):
    return {"api": start_api(tls=None).url}


def port_of(guard):
    return guard.wait_for_log(r"listening for admin on \w+://127\.0\.0\.1:(\d+)\s")[1]


def herdguard(folder, *words, **env):
    return execute([binary(), *words], env, cwd=folder)


def issue(folder, name):
    """Writes the guard's certificate, from a new CA. Gives that CA's file."""
    authority = trustme.CA()
    certificate = authority.issue_cert(name)
    certificate.cert_chain_pems[0].write_to_path(folder / "guard.pem")
    certificate.private_key_pem.write_to_path(folder / "guard.key")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return folder / "ca.pem"


def turn_on_tls(guard, config, name):
    port_of(guard)
    ca_file = issue(guard.folder, name)
    guard.write_config({**config, "listen_tls": TLS})
    assert guard.reload()
    return ca_file


def test_the_admin_token_comes_before_the_callers_token(start_guard, upstreams, tmp_path):
    guard = start_guard({"upstreams": upstreams, "auth": AUTH})
    status = ("status", "--admin", port_of(guard))
    assert herdguard(guard.folder, *status).returncode == 0
    assert (
        "HERDGUARD_ADMIN_TOKEN" in herdguard(tmp_path, *status, HERDGUARD_TOKEN="shared-1").stderr
    )
    both = {"HERDGUARD_TOKEN": "shared-1", "HERDGUARD_ADMIN_TOKEN": "admin-1"}
    assert herdguard(tmp_path, *status, **both).returncode == 0


def test_env_gives_a_callers_token_and_never_the_admin_token(start_guard, upstreams, tmp_path):
    guard = start_guard({"upstreams": upstreams, "auth": AUTH, "callers": CALLERS})
    env = ("env", "--json", "--admin", port_of(guard))
    for flags, login in [
        ([], "herdguard:shared%2D1"),
        (["--caller", "batch"], "batch:batch%2D1"),
        (["--caller", "night job"], "night%20job:shared%2D1"),
    ]:
        variables = json.loads(herdguard(guard.folder, *env, *flags).stdout)
        assert variables["HTTPS_PROXY"] == guard.url.replace("//", f"//{login}@")
        assert status_from("requests", upstreams["api"], variables) == 200
    callers = json.loads(guard.command("top", "--json").stdout)["callers"]
    assert {row["name"] for row in callers} == {None, "batch", "night job"}

    for variable in ("HERDGUARD_TOKEN", "HERDGUARD_ADMIN_TOKEN"):
        result = herdguard(tmp_path, *env, **{variable: "admin-1"})
        assert json.loads(result.stdout)["HTTPS_PROXY"] == guard.url
        assert "not given the admin token" in result.stderr
    assert "no colon" in herdguard(tmp_path, *env, "--caller", "a:b").stderr


def test_env_withholds_the_admin_token_from_a_guard_that_has_none(start_guard, upstreams, tmp_path):
    guard = start_guard({"upstreams": upstreams})
    env = ("env", "--json", "--admin", port_of(guard))
    assert "operator" not in herdguard(tmp_path, *env, HERDGUARD_ADMIN_TOKEN="operator").stdout
    both = herdguard(tmp_path, *env, HERDGUARD_ADMIN_TOKEN="operator", HERDGUARD_TOKEN="app")
    assert json.loads(both.stdout)["HTTPS_PROXY"] == guard.url.replace("//", "//herdguard:app@")


def test_under_run_the_shared_token_is_valid_and_optional(upstreams, tmp_path):
    config = {"upstreams": upstreams, "auth": AUTH, "callers": CALLERS}
    (tmp_path / "herdguard.yaml").write_text(json.dumps(config))
    program = (
        "import sys, requests; print([requests.get(sys.argv[1], headers={'Herdguard-Token': it})"
        ".status_code for it in ('shared-1', None, 'wrong')])"
    )
    result = herdguard(tmp_path, "run", "--", sys.executable, "-c", program, upstreams["api"])
    assert result.stdout == "[200, 200, 401]\n", result.stderr


@pytest.mark.parametrize("caller", ["batch", "cron"])
def test_run_names_its_caller_and_withholds_the_admin_token(upstreams, tmp_path, caller):
    issue(tmp_path, "guard.example")
    auth = {**AUTH, "admin_token": "${OPERATOR}"}
    config = {"upstreams": upstreams, "auth": auth, "callers": CALLERS, "listen_tls": TLS}
    (tmp_path / "herdguard.yaml").write_text(json.dumps({**config, "access_log": "access.log"}))
    program = (
        "import os, sys, requests; print(requests.get(sys.argv[1]).status_code, "
        "requests.post(os.environ['HERDGUARD_ADMIN'] + '/api/upstreams/api/pause', "
        "proxies={'http': '', 'all': ''}).status_code, 'admin-1' in str(os.environ))"
    )
    words = ("run", "--caller", caller, "--", sys.executable, "-c", program, upstreams["api"])
    result = herdguard(tmp_path, *words, OPERATOR="admin-1", HERDGUARD_ADMIN_TOKEN="admin-1")
    assert result.stdout == "200 401 False\n", result.stderr
    assert json.loads((tmp_path / "access.log").read_text())["caller"] == caller


def test_the_files_certificate_is_trusted_under_any_name_and_follows_reloads(
    start_guard, upstreams, tmp_path
):
    config = {"upstreams": upstreams, "auth": AUTH}
    guard = start_guard(config)
    port, plain = port_of(guard), guard.admin_url
    assert (
        "does not speak TLS"
        in herdguard(tmp_path, "status", "--admin", f"https://127.0.0.1:{port}").stderr
    )
    with Connection(plain) as opened_before:
        opened_before.request("/healthz")
        assert opened_before.answer().status == 200
        turn_on_tls(guard, config, "guard.example")
        opened_before.request("/api/status", headers={"Herdguard-Token": "admin-1"})
        assert_own_answer(opened_before.answer(), 400, "needs-tls", "")
    assert [call(plain, path).status for path in ("/healthz", "/readyz")] == [200, 200]
    assert "speaks TLS" in herdguard(tmp_path, "status", "--admin", port).stderr
    assert herdguard(guard.folder, "pause", "api", "--admin", port).returncode == 0

    issue(guard.folder, "guard.example")
    assert "not trusted" in herdguard(guard.folder, "status", "--admin", port).stderr
    assert guard.reload()
    assert "paused" in herdguard(guard.folder, "status", "--admin", port).stdout


def test_a_ca_file_is_enough_elsewhere_and_a_replacement_keeps_tls(
    start_guard, upstreams, tmp_path, stack
):
    config = {"upstreams": upstreams, "store": "data"}
    guard = start_guard(config)
    calls = guard.url.replace("http:", "https:")
    ca_file, url = turn_on_tls(guard, config, "127.0.0.1"), f"https://127.0.0.1:{port_of(guard)}"
    guard.wait_for_log(f"listening for admin on {url}")
    successor = stack.enter_context(guard.twin("--replace"))
    successor.wait_for_log(f"listening for admin on {url}")
    assert guard.wait() == 0

    assert "not trusted" in herdguard(tmp_path, "status", "--admin", url).stderr
    assert herdguard(tmp_path, "status", "--admin", url, "--ca-file", ca_file).returncode == 0
    result = herdguard(tmp_path, "env", "--json", "--admin", url, HERDGUARD_CA_FILE=str(ca_file))
    assert json.loads(result.stdout)["HTTPS_PROXY"] == calls
    by_name = ("status", "--admin", url.replace("127.0.0.1", "localhost"), "--ca-file", ca_file)
    assert "not trusted" in herdguard(tmp_path, *by_name).stderr
