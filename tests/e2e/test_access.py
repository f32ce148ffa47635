"""Who may use the guard, and what it keeps out of its log."""

import base64
import signal

from harness.client import call
from harness.handlers import reply
from support import SLOW_PROBES, open_breaker

TOKEN = "guard-token-for-tests"
AUTH = {"auth": {"token": TOKEN}}


def test_a_missing_or_wrong_token_is_refused_on_every_port(serve, api):
    guard = serve(top=AUTH, listen="127.0.0.1:0")
    wrong = [{"Herdguard-Token": token} for token in ("", TOKEN[:-1], TOKEN + "x")]
    for url in (guard.url, guard.listener("api")):
        for headers in ({}, {"Authorization": f"Bearer {TOKEN}"}, *wrong):
            answer = call(url, "/api/", headers=headers)
            assert (answer.status, answer.refused, answer.final) == (401, "unauthorized", True)
    assert api.ledger == []


def test_the_token_stays_with_the_guard_and_authorization_goes_on(serve, api):
    headers = {"Herdguard-Token": TOKEN, "Authorization": "Bearer api-key"}
    assert serve(top=AUTH).call("/api/", headers=headers).status == 200
    assert api.ledger[0].headers["Authorization"] == "Bearer api-key"
    assert TOKEN.encode() not in api.ledger[0].head


def test_upstreams_are_not_named_to_a_caller_without_the_token(serve):
    assert serve(top=AUTH).call("/nowhere").status == 401


def test_the_admin_api_takes_the_token_in_three_forms(serve):
    admin = serve(top=AUTH).admin_url
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    assert call(admin, "/api/status").status == 401
    assert call(admin, "/api/status", headers={"Authorization": "Bearer wrong"}).status == 401
    for headers in (
        {"Herdguard-Token": TOKEN},
        {"Authorization": f"Bearer {TOKEN}"},
        {"Authorization": f"Basic {basic}"},
    ):
        assert call(admin, "/no-such-page", headers=headers).status == 404


def test_health_checks_need_no_token(serve):
    admin = serve(top=AUTH).admin_url
    assert [call(admin, path).status for path in ("/healthz", "/readyz")] == [200, 200]


def test_a_request_marked_as_a_pages_is_forbidden(serve, api):
    guard = serve()
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "https://page.example"},
        {"Origin": "null"},
    ):
        answer = guard.call("/api/", headers=headers)
        assert (answer.status, answer.refused, answer.final) == (403, "forbidden", True)
    assert api.ledger == []


def test_a_host_that_public_dns_could_name_is_forbidden_unless_listed(serve):
    guard = serve(top={"allowed_hosts": ["guard.example.com"]})
    allowed = ["localhost:1", "guard", "[::1]:1", "a.localhost", "a.local", "a.internal", "a.b.svc"]
    allowed += ["a.home.arpa", "guard.example.com:1"]
    forbidden = ["page.example", "localhost.page.example", "127.0.0.1.page.example"]
    statuses = {
        host: guard.call("/api/", headers={"Host": host}).status for host in allowed + forbidden
    }
    assert statuses == dict.fromkeys(allowed, 200) | dict.fromkeys(forbidden, 403)
    assert call(guard.admin_url, "/api/status", headers={"Host": "page.example"}).status == 403


def test_the_log_names_a_stuck_request_and_none_of_its_secrets(serve, api):
    api.handler = reply(500, b"SECRET-response", {"Set-Cookie": "SECRET-cookie"})
    guard = serve(top=AUTH, breaker=SLOW_PROBES)
    headers = {"Herdguard-Token": TOKEN, "Authorization": "Bearer SECRET-header"}
    target = "/api/hook/SECRET0123456789abcdefghij/orders?id=5512&api_key=SECRET-query"
    answers = [guard.call(target, "PUT", headers, b"SECRET-body") for _ in range(8)]
    assert answers[-1].refused == "loop"
    guard.call("/api/", headers={"Herdguard-Token": "SECRET-wrong"})
    guard.signal(signal.SIGTERM)
    guard.wait()
    assert "/hook/***/orders?id=5512&api_key=***" in guard.log
    assert "SECRET" not in guard.log
    assert TOKEN not in guard.log
    assert b"SECRET" not in answers[-1].body


def test_a_key_in_the_upstreams_url_stays_out_of_the_log_and_refusals(serve, api):
    guard = serve(url=f"{api.url}/botSECRET0123456789abcdefghij", breaker=SLOW_PROBES)
    refusal = open_breaker(guard, api)
    guard.wait_for_log(r"breaker.*open")
    assert "SECRET" not in guard.log
    assert b"SECRET" not in refusal.body
