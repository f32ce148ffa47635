"""`hosts`: one upstream for many hosts. Every address here is a mock's or the guard's own."""

import asyncio
import os
import ssl

import httpx
import pytest

from harness.handlers import by_path, in_turn, raw, reply
from harness.waiting import wait_for
from proxy_support import (
    Tinyproxy,
    address_of,
    ca_of,
    connect,
    get,
    status_from,
    strict_context,
    tunnel,
)
from support import NO_RETRIES, SLOW_PROBES, assert_refused, open_breaker, succeeds

LOOPBACK = {"allow_networks": ["127.0.0.0/8"]}


@pytest.fixture
def serve_hooks(start_guard, authority):
    """Starts a guard whose upstream `hooks` matches every host, unless `hosts` is given."""

    def serve_hooks(top=None, others=None, **hooks):
        defaults = {"tls": {"ca_file": str(authority.ca_file)}, "retry": {"base": "10ms"}}
        upstreams = {"hooks": {"hosts": ["*"], **hooks}, **(others or {})}
        return start_guard({"defaults": defaults, "upstreams": upstreams, **(top or {})})

    return serve_hooks


def test_a_host_is_reached_by_path_and_through_the_proxy(serve_hooks, api, start_api, authority):
    guard, plain = serve_hooks(**LOOPBACK), start_api(tls=None)
    for mock in (api, plain):
        collapsed = mock.url.replace("//", "/")
        for start in (f"/hooks/{mock.url}", f"/@batch/hooks/{collapsed}", mock.url):
            assert guard.call(f"{start}/a//b?c=%2f").attempts == 1
        assert guard.call(f"/hooks/{mock.url}?c").status == 200
        assert [each.target for each in mock.ledger] == ["/a//b?c=%2f"] * 3 + ["/?c"]
        assert {each.headers["Host"] for each in mock.ledger} == {address_of(mock.url)}
    assert httpx.post(f"{guard.url}/hooks/{api.url}/hook", json={}).status_code == 200
    env = {"HTTPS_PROXY": guard.url, "CURL_CA_BUNDLE": str(authority.ca_file)}
    assert status_from("curl", api.url, env) == 200


def test_no_spelling_of_loopback_is_reached_unless_it_is_allowed(serve_hooks, start_api):
    mock = start_api(tls=None)
    guard = serve_hooks({"unknown_hosts": "tunnel"}, allow_networks=["127.0.0.2/32"])
    for host in ("127.0.0.1", "0x7f.1", "2130706433", "[::ffff:127.0.0.1]", "localhost"):
        address = f"{host}:{mock.port}"
        for answer in (
            guard.call(f"/hooks/http://{address}/"),
            guard.call(f"http://{address}/"),
            connect(guard, address),
        ):
            assert_refused(answer, 403, "forbidden", "hooks")
            assert "allow_networks" in answer.json()["error"]["message"]
    assert not mock.ledger


def test_a_barred_name_opens_no_breaker_and_uses_no_quota(serve_hooks, start_api):
    mock, guard = start_api(tls=None), serve_hooks(breaker=SLOW_PROBES, quota="5/day")
    answers = [guard.call(f"/hooks/http://localhost:{mock.port}/{n}") for n in range(40)]
    assert {answer.refused for answer in answers} == {"forbidden"}


def test_the_guards_own_listeners_are_never_reached(serve_hooks):
    guard = serve_hooks(**LOOPBACK)
    for url in (guard.admin_url, guard.admin_url.replace("127.0.0.1", "localhost"), guard.url):
        answer = guard.call(f"/hooks/{url}/api/status")
        assert_refused(answer, 403, "forbidden", "hooks")
        assert "own listeners" in answer.json()["error"]["message"]


def test_an_outbound_proxy_is_given_the_address_that_was_checked(serve_hooks, start_api, tmp_path):
    mock = start_api(tls=None)
    target = f"/hooks/http://localhost:{mock.port}/"
    with Tinyproxy(tmp_path) as proxy:
        assert serve_hooks({"proxy": proxy.url}).call(target).status == 403
        assert serve_hooks({"proxy": proxy.url}, **LOOPBACK).call(target).status == 200
        assert proxy.requests == [f"CONNECT 127.0.0.1:{mock.port}"]
    assert mock.ledger[0].target == "/"
    assert "Proxy-Authorization" not in mock.ledger[0].headers


def test_a_url_that_does_not_fit_gets_a_clear_error(serve_hooks, api):
    guard = serve_hooks(hosts=["localhost"], **LOOPBACK)
    for rest, status, words in [
        (api.url, 403, "not in its `hosts`"),
        ("hook", 400, "/NAME/https://host/path"),
        (f"https://localhost@{address_of(api.url)}/", 400, "a user or a password"),
        ("https://localhost:99999/", 400, "not valid"),
    ]:
        answer = guard.call(f"/hooks/{rest}")
        assert answer.status == status
        assert words in answer.json()["error"]["message"]
    assert guard.call(api.url).status == 404
    assert not api.ledger


def test_a_dead_webhook_leaves_another_on_its_host_alone(serve_hooks, start_api):
    host = start_api(by_path({"/catch/1111/": reply(500)}, reply(200)), tls=None)
    guard = serve_hooks(**LOOPBACK)

    def post(customer, number):
        target = f"/hooks/{host.url}/catch/{customer}/"
        return guard.call(target, "POST", body=str(number).encode())

    rounds = [[post(customer, n) for customer in (2222, *[1111] * 3)] for n in range(30)]
    assert {answers[0].status for answers in rounds} == {200}
    assert rounds[-1][-1].refused == "breaker"


def test_a_dead_host_leaves_the_others_alone_in_any_spelling(serve_hooks, start_api):
    dead, healthy = start_api(tls=None), start_api(tls=None)
    guard = serve_hooks(retry=NO_RETRIES, breaker=SLOW_PROBES, **LOOPBACK)
    open_breaker(guard, dead, f"/hooks/{dead.url}")
    assert guard.call(f"http://0x7f.1:{dead.port}/").refused == "breaker"
    assert guard.call(f"/hooks/{healthy.url}/").status == 200


def test_routes_match_the_path_after_the_host(serve_hooks, api):
    routes = [{"name": "orders", "path": "/orders", "quota": "1/day"}]
    guard = serve_hooks(routes=routes, **LOOPBACK)
    assert guard.call(f"/hooks/{api.url}/orders").status == 200
    assert guard.call(f"{api.url}/orders").refused == "quota"
    assert guard.call(f"/hooks/{api.url}/other").status == 200


def test_an_exact_upstream_lends_its_limits_but_not_its_key(serve_hooks, api):
    exact = {"url": api.url, "quota": "2/day", "headers": {"X-Api-Key": "the-apis-key"}}
    assert serve_hooks(others={"api": exact}).call(f"/hooks/{api.url}/").status == 403
    guard = serve_hooks(others={"api": exact}, **LOOPBACK)
    assert guard.call(f"/hooks/{api.url}/").status == guard.call(api.url).status == 200
    assert [each.headers.get("X-Api-Key") for each in api.ledger] == [None, "the-apis-key"]
    for target in (f"/hooks/https://0x7f.1:{api.port}/", f"https://0x7f.1:{api.port}/"):
        assert_refused(guard.call(target), 429, "quota", "api")


def test_the_most_specific_pattern_wins(serve_hooks, start_api):
    mock = start_api(tls=None)
    guard = serve_hooks(others={"local": {"hosts": ["localhost"], **LOOPBACK}}, **LOOPBACK)
    succeeds(guard, "pause", "local")
    for start in ("", "/hooks/"):
        assert guard.call(f"{start}{mock.url}/").status == 200
        answer = guard.call(f"{start}http://LOCALHOST.:{mock.port}/")
        assert (answer.refused, answer.json()["error"]["upstream"]) == ("paused", "local")


def test_only_a_redirect_to_the_same_host_points_at_the_guard(serve_hooks, start_api):
    mock, guard = start_api(tls=None), serve_hooks(**LOOPBACK)
    start = f"/@batch/hooks/{mock.url}"
    for location, expected in [
        ("/b?c", f"{start}/b?c"),
        (f"{mock.url}/b", f"{guard.url}{start}/b"),
        ("https://127.0.0.1/b", f"{guard.url}/@batch/hooks/https://127.0.0.1/b"),
        ("https://other.example/b", "https://other.example/b"),
        ("/../../../../api/b", f"{guard.url}{start}/api/b"),
        (f"{mock.url}/%2e%2e/%2e%2e/b", f"{guard.url}{start}/b"),
        ("https://127.0.0.1/../../b", f"{guard.url}/@batch/hooks/https://127.0.0.1/b"),
    ]:
        mock.handler = reply(302, headers={"Location": location})
        assert guard.call(f"{start}/a").headers["Location"] == expected


def test_a_redirect_cannot_lead_to_another_upstream(serve_hooks, start_api):
    mock, keyed = start_api(tls=None), start_api(tls=None)
    guard = serve_hooks(others={"pay": keyed.url, "plain": mock.url}, **LOOPBACK)
    for start, location in [
        (f"/hooks/{mock.url}/a", b"/../../../../pay/refund"),
        ("/plain/a", b"/../pay/refund"),
        ("/plain/a", b"/pay/refund?\xff"),
        ("/plain", b"pay/refund"),
    ]:
        head = b"HTTP/1.1 307 \r\nConnection: close\r\nContent-Length: 0\r\n"
        redirect = head + b"Location: %s\r\n\r\n" % location
        mock.handler = in_turn(raw(redirect), reply(200))
        assert httpx.post(guard.url + start, follow_redirects=True).status_code == 200
        assert mock.ledger[-1].target.startswith("/pay/refund")
    assert not keyed.ledger


def test_a_barred_address_is_logged_with_its_caller(serve_hooks, api):
    guard = serve_hooks()
    assert guard.call(f"/@sender/hooks/{api.url}/a").status == 403
    assert connect(guard, address_of(api.url)).status == 403
    guard.wait_for_log("denied a call from sender: ")
    guard.wait_for_log("denied a call from 127.0.0.1")


def test_a_named_pattern_is_intercepted_and_a_lone_star_is_not(
    serve_hooks, start_api, api, authority
):
    secure, plain = start_api(tls=authority.server("localhost")), start_api(tls=None)
    guard = serve_hooks({"intercept": True}, hosts=["*", "localhost"], **LOOPBACK)
    ours = strict_context(ca_of(guard))
    for mock, context in [(secure, ours), (plain, None)]:
        with tunnel(guard, f"localhost:{mock.port}", context) as connection:
            assert get(connection).attempts == 1
    with pytest.raises(ssl.SSLCertVerificationError), tunnel(guard, address_of(api.url), ours):
        pass


def test_each_host_below_a_domain_gets_a_certificate_within_the_constraints(serve_hooks):
    guard = serve_hooks({"intercept": True}, hosts=["*.shops.invalid"])
    # Paused, so that no name is looked up.
    succeeds(guard, "pause", "hooks")
    for host in ("a.shops.invalid", "b.c.shops.invalid"):
        with tunnel(guard, f"{host}:443", strict_context(ca_of(guard))) as connection:
            assert get(connection).refused == "paused"
    assert connect(guard, "shops.invalid:443").status == 404


def test_idle_connections_are_bounded_over_all_hosts(serve_hooks, start_api):
    async def slowly(exchange):
        await asyncio.sleep(0.2)
        await exchange.respond()

    mocks = [start_api(slowly, tls=None) for _ in range(3)]
    guard = serve_hooks({"workers": 1}, **LOOPBACK)

    def descriptors():
        return len(os.listdir(f"/proc/{guard.process.pid}/fd"))

    guard.listener("admin")
    before = descriptors()
    connections = [guard.connect() for _ in range(450)]
    for number, connection in enumerate(connections):
        connection.request(f"/hooks/{mocks[number % 3].url}/{number}")
    for connection in connections:
        with connection:
            assert connection.answer().status == 200
    for number in range(32):
        mocks[0].handler = reply()
        guard.call(f"/hooks/{mocks[0].url}/after/{number}")
    wait_for(lambda: descriptors() - before < 270, "the surplus connections to close")
