"""The guard going out through another proxy."""

import json

import pytest

from harness.guard import binary
from harness.handlers import raw, reply_json
from proxy_support import Tinyproxy, address_of, execute, get, strict_context, tunnel
from support import assert_own_answer, url_of, wait_for_used


@pytest.fixture
def corporate(stack, tmp_path):
    return stack.enter_context(Tinyproxy(tmp_path))


def test_https_goes_by_connect_and_http_in_absolute_form(serve, api, start_api, corporate):
    plain = start_api(tls=None)
    guard = serve({"proxy": corporate.url, "upstreams": {"api": api.url, "plain": plain.url}})
    assert [guard.call(path).status for path in ("/api/a", "/plain/b")] == [200, 200]
    assert corporate.requests == [f"CONNECT {address_of(api.url)}", f"GET {plain.url}/b"]
    assert not any("Proxy-Authorization" in mock.ledger[0].headers for mock in (api, plain))


def test_a_wrong_password_is_explained_and_not_shown(serve, api, corporate):
    guard = serve({"proxy": corporate.url.replace("hunter2", "hunter3")})
    answer = guard.call("/api/")
    assert_own_answer(answer, 502, "connect")
    assert "outbound proxy" in answer.json()["error"]["message"]
    assert "hunter" not in answer.body.decode() + guard.log
    assert api.ledger == []


@pytest.mark.parametrize("entry", ["127.0.0.1", "127.0.0.0/8", "*"])
def test_an_excepted_host_is_reached_directly(serve, closed_port, entry):
    url = address_of(url_of(closed_port))
    assert serve({"proxy": {"url": url, "except": [".corp", entry]}}).call("/api/").status == 200


def test_tunnels_go_through_it_too(serve, start_api, authority, corporate):
    stranger = address_of(start_api().url)
    guard = serve({"proxy": corporate.url, "unknown_hosts": "tunnel"})
    with tunnel(guard, stranger, strict_context(authority.ca_file)) as connection:
        assert get(connection).status == 200
    assert corporate.requests == [f"CONNECT {stranger}"]


def test_a_tunnel_to_port_80_asks_for_port_80(serve, start_api):
    recorder = start_api(raw(b"HTTP/1.1 403 Forbidden\r\n\r\n"), tls=None)
    guard = serve({"proxy": recorder.url, "unknown_hosts": "tunnel"})
    assert guard.call("stranger.invalid:80", "CONNECT").status == 502
    assert [call.target for call in recorder.ledger] == ["stranger.invalid:80"]


def test_usage_polls_and_alerts_go_through_it_too(serve, api, start_api, corporate):
    api.handler, hook = reply_json(200, {"used": 7}), start_api(tls=None)
    guard = serve(
        {"proxy": corporate.url, "alerts": {"webhook": {"url": f"{hook.url}/hook"}}},
        quota={"limit": 10, "usage": {"url": "/usage", "used": "/used"}},
    )
    wait_for_used(guard, 7)
    assert f"CONNECT {address_of(api.url)}" in corporate.requests
    api.handler = reply_json(429, {"error": {"type": "insufficient_quota"}})
    guard.call("/api/")
    hook.wait_for_calls(1)
    assert f"POST {hook.url}/hook" in corporate.requests


def test_the_guard_never_goes_out_through_itself(serve, api):
    # The file cannot show it, as the system picks the port.
    guard = serve()
    guard.write_config({"proxy": guard.url, "upstreams": {"api": api.url}})
    assert guard.reload()
    answer = guard.call("/api/")
    assert_own_answer(answer, 502, "connect")
    assert "this guard itself" in answer.json()["error"]["message"]


def test_check_shows_the_settings_without_the_password(tmp_path):
    proxy = {"url": "http://me:hunter2@proxy.corp:3128", "except": [".corp"]}
    upstream = {"url": "https://a.example", "protocol": "http2", "retry": {"grpc_codes": [10]}}
    config = {"intercept": True, "proxy": proxy, "upstreams": {"a": upstream}}
    (tmp_path / "herdguard.yaml").write_text(json.dumps(config))
    text = execute([binary(), "check"], cwd=tmp_path).stdout
    for words in ("intercept: true", "unknown_hosts: refuse", "protocol: http2", "[aborted]"):
        assert words in text
    assert ("proxy.corp:3128" in text, "hunter2" in text) == (True, False)
    report = json.loads(execute([binary(), "check", "--json"], cwd=tmp_path).stdout)
    assert report["proxy"] == {"url": "http://proxy.corp:3128", "except": [".corp"]}
