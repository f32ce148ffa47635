"""The guard behind HTTPS_PROXY: absolute form, CONNECT, and hosts that are not upstreams."""

import base64
import http.client
import json
import os

import pytest

from harness.handlers import in_turn, raw, reply
from proxy_support import (
    CLIENTS,
    address_of,
    ca_of,
    execute,
    get,
    status_from,
    strict_context,
    tunnel,
    variables,
)
from support import NO_RETRIES, assert_own_answer, assert_refused, succeeds, url_of

INTERCEPT = {"intercept": True}
TUNNEL = {"unknown_hosts": "tunnel"}


@pytest.mark.parametrize("client", CLIENTS)
def test_an_unchanged_client_is_retried_and_refused_over_https_and_http(
    client, serve, api, start_api
):
    plain = start_api(tls=None)
    upstreams = {"api": api.url, "plain": plain.url}
    guard = serve({**INTERCEPT, "upstreams": upstreams, "auth": {"token": "a:b@c%41"}})
    guard.listener("admin")
    env = variables(guard)
    for mock in (api, plain):
        mock.handler = in_turn(reply(503), reply(200))
        assert status_from(client, f"{mock.url}/v1/a?b=c", env) == 200
        assert [call.target for call in mock.ledger] == ["/v1/a?b=c"] * 2
        assert mock.ledger[0].headers["Host"] == address_of(mock.url)
        assert "Proxy-Authorization" not in mock.ledger[0].headers
    succeeds(guard, "pause", "api")
    assert status_from(client, api.url, env) == 429
    assert len(api.ledger) == 2


def test_a_refusal_comes_inside_the_tls_session_which_stays_open(serve, api):
    guard = serve(INTERCEPT)
    succeeds(guard, "pause", "api")
    with tunnel(guard, address_of(api.url), strict_context(ca_of(guard))) as connection:
        assert_refused(get(connection), 429, "paused")
        succeeds(guard, "resume", "api")
        assert get(connection).body == b"ok"


def test_a_base_url_and_the_proxy_share_one_limit_and_its_routes(serve, api):
    route = {"name": "slow", "path": "/slow", "rate": "1/hour"}
    guard = serve(url=f"{api.url}/v1", routes=[route])
    assert guard.call("/api/slow").status == 200
    assert_refused(guard.call(f"{api.url}/v1/slow"), 429, "rate")
    assert guard.call(f"{api.url}/v1/other").status == 200


def test_upstreams_at_one_host_are_told_apart_by_path(serve, api):
    guard = serve({"upstreams": {"a": f"{api.url}/a", "b": f"{api.url}/b"}})
    succeeds(guard, "pause", "b")
    assert guard.call(f"{api.url}/a/1").status == 200
    for path in ["/b/1", "//b/1", "/%62/1", "/a/../b/1", "/b;x/1"]:
        assert_refused(guard.call(f"{api.url}{path}"), 429, "paused", "b")


def test_a_location_is_not_rewritten_for_a_proxys_client(serve, api):
    api.handler = reply(302, headers={"Location": f"{api.url}/next"})
    assert serve().call(f"{api.url}/").headers["Location"] == f"{api.url}/next"


def test_the_tunnels_host_decides_and_not_the_host_header(serve, api, start_api):
    other = start_api()
    guard = serve({**INTERCEPT, "upstreams": {"api": api.url, "other": other.url}})
    with tunnel(guard, address_of(api.url), strict_context(ca_of(guard))) as connection:
        assert get(connection, headers={"Host": address_of(other.url)}).status == 200
    assert (len(api.ledger), other.ledger) == (1, [])


def test_requests_in_a_tunnel_to_a_plain_upstream_are_guarded(serve, start_api):
    plain = start_api(in_turn(reply(503), reply(200)), tls=None)
    with tunnel(serve(url=plain.url), address_of(plain.url)) as connection:
        assert get(connection).attempts == 2


def test_without_interception_each_tunnel_is_one_call(serve, api, authority):
    guard = serve(rate="1/hour")
    with tunnel(guard, address_of(api.url), strict_context(authority.ca_file)) as connection:
        answers = [get(connection) for _ in range(3)]
    assert all("Herdguard-Attempts" not in answer.headers for answer in answers)
    assert len(api.ledger) == 3
    assert_refused(guard.call(address_of(api.url), "CONNECT"), 429, "rate")
    guard.wait_for_log("intercept: true")
    assert not ca_of(guard).exists()


@pytest.mark.parametrize("paused", [["api"], ["--caller", "batch"]])
def test_a_pause_closes_a_blind_tunnel_that_is_already_open(serve, api, authority, paused):
    guard, context = serve(), strict_context(authority.ca_file)
    with tunnel(guard, address_of(api.url), context, {"Herdguard-Caller": "batch"}) as connection:
        succeeds(guard, "pause", "--caller", "another")
        assert get(connection).status == 200
        succeeds(guard, "pause", *paused)
        with pytest.raises((OSError, http.client.HTTPException)):
            get(connection)
    assert len(api.ledger) == 1


def test_a_blind_tunnel_that_cannot_connect_is_retried_and_explained(serve, closed_port):
    url = url_of(closed_port)
    answer = serve(url=url).call(address_of(url), "CONNECT")
    assert_own_answer(answer, 502, "connect")
    assert answer.attempts == 3


def test_unknown_hosts_are_refused_by_default(serve, start_api):
    stranger, guard = start_api(tls=None), serve(INTERCEPT)
    for answer in (guard.call(stranger.url), guard.call(address_of(stranger.url), "CONNECT")):
        assert_refused(answer, 404, "unknown-upstream", None)
        assert "unknown_hosts" in answer.json()["error"]["message"]
    assert stranger.ledger == []


def test_unknown_hosts_can_be_tunnelled_with_no_policy(serve, start_api, authority):
    guard = serve({**INTERCEPT, **TUNNEL})
    secure, plain = start_api(reply(503)), start_api(reply(503, b"down"), tls=None)
    with tunnel(guard, address_of(secure.url), strict_context(authority.ca_file)) as connection:
        assert get(connection).status == 503
    body = os.urandom(300_000)
    assert guard.call(f"{plain.url}/a?b", "PUT", body=body).body == b"down"
    assert guard.call(f"{plain.url}?c").status == 503
    assert [(call.target, call.body) for call in plain.ledger] == [("/a?b", body), ("/?c", b"")]
    assert len(secure.ledger) == 1


def test_an_unknown_hosts_grpc_response_that_breaks_off_is_not_passed_as_whole(serve, start_api):
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/grpc\r\nTransfer-Encoding: chunked\r\n"
    host = start_api(raw(head + b"\r\n2\r\nab\r\n"), tls=None)
    with pytest.raises(http.client.IncompleteRead):
        serve(TUNNEL).call(f"{host.url}/")


def test_a_tunnel_never_reaches_the_guards_own_listeners(serve, api):
    guard = serve(TUNNEL, listen="127.0.0.1:0")
    for listener in ("calls", "admin", "api"):
        port = guard.listener(listener).rpartition(":")[2]
        for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]"):
            assert_refused(guard.call(f"{host}:{port}", "CONNECT"), 403, "forbidden", None)
            assert_refused(guard.call(f"http://{host}:{port}/api/"), 403, "forbidden", None)
    assert api.ledger == []


def test_the_token_is_the_proxys_password(serve, api):
    guard = serve({"auth": {"token": "hunter2"}})

    def login(password):
        return {"Proxy-Authorization": f"Basic {base64.b64encode(b'any:' + password).decode()}"}

    for target, method in ((api.url, "GET"), (address_of(api.url), "CONNECT")):
        for headers in ({}, login(b"wrong")):
            answer = guard.call(target, method, headers)
            assert_refused(answer, 407, "unauthorized", None)
            assert answer.headers["Proxy-Authenticate"].startswith("Basic")
    assert api.ledger == []
    assert guard.call(api.url, headers=login(b"hunter2")).status == 200


def test_an_intercepted_tunnel_ends_when_a_reload_asks_for_another_token(start_guard, start_api):
    api = start_api(tls=None)
    config = {**INTERCEPT, "upstreams": {"api": api.url}}
    guard = start_guard(config)
    with tunnel(guard, address_of(api.url)) as connection:
        assert guard.reload()
        assert get(connection).status == 200
        guard.write_config({**config, "auth": {"token": "hunter2"}})
        assert guard.reload()
        answer = get(connection)
    assert_refused(answer, 407, "unauthorized", None)
    assert (answer.headers["Connection"], len(api.ledger)) == ("close", 1)


def test_a_browser_needs_a_token_to_use_the_proxy(serve, api):
    answer = serve().call(api.url, headers={"User-Agent": "Mozilla/5.0"})
    assert_refused(answer, 403, "forbidden", None)


def test_what_a_proxy_cannot_do_is_a_bad_request(serve, api):
    guard = serve(TUNNEL, retry=NO_RETRIES)
    assert_refused(guard.call("127.0.0.1", "CONNECT"), 400, "bad-request", None)
    assert_refused(guard.call(api.url.replace("https", "ftp")), 400, "bad-request", None)


def test_env_prints_lines_that_a_shell_can_take_twice(serve, api, tmp_path):
    guard = serve(INTERCEPT)
    cache = tmp_path / "it's a cache"
    take = f'eval "$("$0" env --admin {address_of(guard.admin_url)})"'
    script = f'{take} && cp "$SSL_CERT_FILE" first && {take} && cmp first "$SSL_CERT_FILE" && "$@"'
    command = ["sh", "-c", script, guard.process.args[0], "curl", "-sSi", api.url]
    result = execute(command, {"XDG_CACHE_HOME": str(cache)}, cwd=tmp_path)
    assert "herdguard-attempts: 1" in result.stdout.lower(), result.stderr
    assert len(list(cache.glob("herdguard/*.pem"))) == 1


def test_env_names_no_ca_for_a_guard_that_does_not_intercept(serve):
    guard = serve()
    result = guard.command("env", "--json")
    env = json.loads(result.stdout)
    assert env["https_proxy"] == env["HTTPS_PROXY"] == guard.url
    assert "SSL_CERT_FILE" not in env
    assert "intercept" in result.stderr
