"""`listen_tls`: the guard's own listeners speak TLS."""

import json
import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from harness.client import call
from harness.guard import binary
from harness.handlers import reply
from proxy_support import CLIENTS, ca_of, execute, reload_with, status_from, strict_context
from support import succeeds


@pytest.fixture
def files(authority, tmp_path):
    return authority.server_files(tmp_path)


@pytest.fixture
def client(stack, authority):
    return stack.enter_context(httpx.Client(verify=strict_context(authority.ca_file)))


def curl(authority, *args):
    """The status and the version of HTTP."""
    shown = ["-o", "/dev/null", "-w", "%{http_code} %{http_version}"]
    trusted = ["--cacert", authority.ca_file, "--proxy-cacert", authority.ca_file]
    done = execute(["curl", "-sS", *shown, *trusted, *args])
    assert done.returncode == 0, done.stderr
    return done.stdout


def certificate_at(url):
    address = urlsplit(url)
    return ssl.get_server_certificate((address.hostname, address.port))


def test_every_listener_for_calls_speaks_either_version(serve, api, authority, files):
    guard = serve({"listen_tls": files}, listen="127.0.0.1:0")
    for url in (f"{guard.url}/api/a", guard.listener("api") + "/a"):
        assert url.startswith("https://")
        assert curl(authority, "--http1.1", url) == "200 1.1"
        assert curl(authority, "--http2", url) == "200 2"
        assert curl(authority, "--http2", "-H", "Sec-Fetch-Site: cross-site", url) == "403 2"
    assert len(api.ledger) == 4


def test_a_large_body_passes_both_ways(serve, api, client, files):
    body = bytes(range(256)) * 20_000
    api.handler = reply(200, body)
    guard = serve({"listen_tls": files})
    assert client.post(f"{guard.url}/api/", content=body).content == body
    assert api.ledger[0].body == body


@pytest.mark.parametrize("intercept", [False, True])
def test_connect_works_through_it(serve, api, authority, files, intercept):
    guard = serve({"listen_tls": files, "intercept": intercept})
    inner = ["--cacert", ca_of(guard)] if intercept else []
    assert curl(authority, "--proxy", guard.url, *inner, api.url).startswith("200")
    assert len(api.ledger) == 1


def test_plain_http_is_told_what_is_wrong(serve, api, files):
    answer = call(serve({"listen_tls": files}).url, "/api/", "POST", body=b"x" * 100_000)
    assert answer.status == 400
    assert "use https://" in answer.json()["error"]["message"]
    assert not api.ledger


def test_redirects_and_cookies_stay_secure(serve, api, client, files):
    headers = {"Location": f"{api.url}/b", "Set-Cookie": "a=1; Path=/; Secure"}
    api.handler = reply(302, headers=headers)
    guard = serve({"listen_tls": files})
    response = client.get(f"{guard.url}/api/a")
    assert response.headers["Location"] == f"{guard.url}/api/b"
    assert response.headers["Set-Cookie"] == "a=1; Path=/api; Secure"


def test_an_upstream_that_leads_back_over_tls_is_a_loop(serve, client, files):
    guard = serve({"listen_tls": files})
    assert reload_with(guard, upstreams={"api": f"{guard.url}/api"})
    assert "forwarding loop" in client.get(f"{guard.url}/api/").text


def test_a_reload_takes_new_files_and_refuses_bad_ones(serve, authority, client, files, tmp_path):
    guard = serve({"listen_tls": files})
    old = certificate_at(guard.url)
    assert client.get(f"{guard.url}/api/").status_code == 200
    old_key = Path(files["key_file"]).read_text()
    authority.server_files(tmp_path)
    assert guard.reload()
    new = certificate_at(guard.url)
    assert new != old
    Path(files["key_file"]).write_text(old_key)
    assert not guard.reload()
    assert "cannot be used with" in guard.log
    assert certificate_at(guard.url) == new
    assert client.get(f"{guard.url}/api/").status_code == 200


def test_a_reload_turns_it_on_and_off(serve, client, files):
    guard = serve()
    assert reload_with(guard, listen_tls=files)
    secure = guard.wait_for_log(r"listening for calls on (https://\S+)\s")[1]
    assert client.get(f"{secure}/api/").status_code == 200
    assert reload_with(guard, listen_tls=None)
    assert guard.call("/api/").status == 200


def test_a_bad_certificate_stops_the_start(serve, files):
    Path(files["cert_file"]).write_text("not a certificate")
    guard = serve({"listen_tls": files})
    assert guard.wait() == 2
    assert "listen_tls" in guard.log
    assert "listening" not in guard.log


def test_a_client_that_never_shakes_hands_does_not_hold_up_a_stop(serve, client, files):
    guard = serve({"listen_tls": files})
    with socket.create_connection(("127.0.0.1", urlsplit(guard.url).port)):
        assert client.get(f"{guard.url}/api/").status_code == 200
        guard.process.terminate()
        assert guard.process.wait(5) == 0


def test_check_finds_a_key_that_is_not_the_certificates(authority, files, tmp_path):
    file = tmp_path / "checked.yaml"
    file.write_text(json.dumps({"listen_tls": files, "upstreams": {"a": "https://a.example"}}))
    check = [binary(), "check", file]
    assert "listen_tls: {cert_file: " in execute(check).stdout
    (tmp_path / "other").mkdir()
    other = authority.server_files(tmp_path / "other")
    Path(files["key_file"]).write_bytes(Path(other["key_file"]).read_bytes())
    text, report = execute(check), execute([*check, "--json"])
    assert (text.returncode, report.returncode) == (2, 2)
    assert "cannot be used with" in text.stderr
    assert json.loads(report.stdout)["findings"][0]["rule"] == "invalid-value"


@pytest.mark.parametrize("client_name", sorted(set(CLIENTS) - {"curl"}))
@pytest.mark.parametrize("intercept", [True, False])
def test_env_sends_a_client_through_a_guard_under_a_private_ca(
    client_name, intercept, serve, api, authority, files
):
    guard = serve({"listen_tls": files, "intercept": intercept})
    env = guard.command("env", "--json", "--bundle", "bundle.pem", "--ca-file", authority.ca_file)
    variables = json.loads(env.stdout)
    assert status_from(client_name, api.url, variables) == 200
    succeeds(guard, "pause", "api")
    execute([*CLIENTS[client_name], api.url], variables)
    assert len(api.ledger) == 1
