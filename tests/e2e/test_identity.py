"""Who a call is from: tokens, names and labels, by each way in."""

import json

import pytest

from harness.client import call
from harness.handlers import reply
from harness.waiting import wait_for
from proxy_support import (
    address_of,
    basic,
    ca_of,
    connect,
    get,
    login,
    reload_with,
    status_from,
    strict_context,
    tunnel,
)
from support import assert_refused

CHECKOUT, BATCH, SHARED, ADMIN = "checkout-t0ken", "batch-t0ken", "shared-t0ken", "admin-t0ken"
CALLERS = {"checkout": {"token": CHECKOUT, "priority": "high"}, "batch": {"token": BATCH}}
TOP = {"access_log": "access.log", "callers": CALLERS}


def token(value):
    return {"Herdguard-Token": value}


def logged(guard, count, *fields):
    """Those fields of the access log's lines, once it has so many."""

    def read():
        path = guard.folder / "access.log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return lines if len(lines) >= count else None

    lines = map(json.loads, wait_for(read, f"{count} lines in the access log"))
    return [tuple(line.get(field) for field in fields) for line in lines]


def test_a_caller_is_named_in_each_way_and_the_api_sees_none_of_it(serve, api):
    guard = serve(TOP)
    ways = [
        ("checkout", "/api/a", token(CHECKOUT)),
        ("checkout", f"{api.url}/a", login("herdguard", CHECKOUT)),
        ("checkout", f"{api.url}/a", login(CHECKOUT)),
        ("batch", "/@batch/api/a", token(BATCH)),
        ("cron", "/api/a", {"Herdguard-Caller": "cron", "Herdguard-Token": ""}),
        ("night shift", "/@night%20shift/api/a", {}),
        ("night shift", f"{api.url}/a", login("night%20shift", "filler")),
        (None, f"{api.url}/a", login("herdguard")),
        (None, "/api/a", {"Herdguard-Caller": ""}),
    ]
    with guard.connect() as connection:
        assert [get(connection, *way[1:]).status for way in ways] == [200] * len(ways)
    assert logged(guard, len(ways), "caller") == [way[:1] for way in ways]
    assert {(each.target, len(each.headers.pairs)) for each in api.ledger} == {("/a", 1)}


def test_an_unnamed_caller_is_known_by_its_address_and_agent(serve):
    guard = serve(TOP)
    guard.call("/api/", headers={"User-Agent": "sync/1.2", "Herdguard-Tenant": "acme"})
    assert logged(guard, 1, "peer", "user_agent", "tenant") == [("127.0.0.1", "sync/1.2", "acme")]


def test_labels_are_dropped_and_the_other_headers_keep_their_order(serve, api):
    others = [("X-c", "1"), ("x-B", "2"), ("X-A", "3")]
    serve().call("/api/", headers=[("Herdguard-Job", "7"), *others, ("Herdguard-Tenant", "acme")])
    assert api.ledger[0].headers.pairs[1:] == others


def test_a_name_that_has_a_token_cannot_be_borrowed(serve, api):
    guard = serve(TOP)
    for target, headers, words in [
        ("/api/", {"Herdguard-Caller": "checkout"}, "send that token"),
        ("/@checkout/api/", {}, "send that token"),
        ("/@%20checkout/api/", {}, "send that token"),
        (api.url, login("checkout", "guess"), "send that token"),
        ("/@checkout/api/", token(BATCH), "another name"),
        (api.url, login("stranger", BATCH), "another name"),
        (api.url, {**login("herdguard", BATCH), **token(CHECKOUT)}, "two callers"),
    ]:
        answer = guard.call(target, headers=headers)
        assert_refused(answer, 403, "forbidden", None)
        assert words in answer.json()["error"]["message"]
    assert_refused(guard.call("/api/", headers=token("guess")), 401, "unauthorized", None)
    assert guard.call(api.url, headers=login("herdguard", "guess")).status == 407
    assert guard.call("/api/", headers={"Sec-Fetch-Site": "cross-site"}).status == 403
    assert not api.ledger


def test_with_auth_token_every_caller_needs_some_token(serve):
    guard = serve({**TOP, "auth": {"token": SHARED, "admin_token": ADMIN}})
    statuses = [guard.call("/api/", headers=token(it)).status for it in (BATCH, SHARED, ADMIN, "")]
    assert statuses == [200, 200, 401, 401]
    assert guard.call("/@checkout/api/", headers=token(SHARED)).status == 403
    assert b"/api" not in guard.call("/@cron/nowhere/").body


@pytest.mark.parametrize(
    ("auth", "opens", "setting"),
    [
        ({"token": SHARED, "admin_token": ADMIN}, ADMIN, "auth.admin_token"),
        ({"token": SHARED}, SHARED, "auth.token"),
    ],
)
def test_only_one_token_opens_the_admin_api(serve, auth, opens, setting):
    guard = serve({**TOP, "auth": auth})
    for each in (CHECKOUT, SHARED, ADMIN):
        answer = call(guard.admin_url, "/api/status", headers={"Authorization": basic("me", each)})
        assert answer.status == (200 if each == opens else 401)
        if each != opens:
            assert setting in answer.json()["error"]["message"]
            assert "WWW-Authenticate" in answer.headers


def test_a_bad_label_gets_a_400_that_does_not_quote_it(serve, api):
    guard = serve()
    for target, headers, words in [
        ("/api/", {"Herdguard-Tenant": "evil" * 33}, "Herdguard-Tenant is longer than 128 bytes"),
        ("/api/", {"Herdguard-Job": "evil\xff"}, "Herdguard-Job is not printable"),
        ("/@evil%1b[2J/api/", {}, "is not printable"),
        ("/api/", [("Herdguard-Job", "evil"), ("Herdguard-Job", "2")], "given twice"),
        ("/@evil/api/", {"Herdguard-Caller": "other"}, "given twice"),
        ("/api/", {"Herdguard-Priority": "evil"}, "must be high, normal or low"),
    ]:
        answer = guard.call(target, headers=headers)
        assert_refused(answer, 400, "bad-request", None)
        assert words in answer.json()["error"]["message"]
        assert b"evil" not in answer.body
    assert not api.ledger
    assert guard.call("/api/", headers=[("Herdguard-Job", "7")] * 2).status == 200


def test_a_header_can_lower_a_priority_but_not_raise_it(serve, api, background):
    callers = {"checkout": {"priority": "high"}, "batch": {"priority": "low"}}
    guard = serve({"callers": callers}, rate={"limit": "2/s", "burst": 1}, wait="10s")
    guard.call("/api/first")
    waiting = [
        background.submit(guard.call, f"/@{name}/api/{name}", "GET", {"Herdguard-Priority": asked})
        for name, asked in [("batch", "high"), ("checkout", "low"), ("cron", "high")]
    ]
    assert [each.result().status for each in waiting] == [200] * 3
    assert api.ledger[1].path == "/cron"


def test_redirects_and_cookies_keep_the_callers_prefix(serve, api):
    api.handler = reply(302, headers={"Location": f"{api.url}/b", "Set-Cookie": "a=1; Path=/"})
    guard = serve()
    answer = guard.call("/@batch/api/a")
    assert answer.headers["Location"] == f"{guard.url}/@batch/api/b"
    assert answer.headers["Set-Cookie"] == "a=1; Path=/@batch/api"


def test_on_an_upstreams_own_port_the_whole_path_is_the_apis(serve, api):
    guard = serve(TOP, listen="127.0.0.1:0")
    assert call(guard.listener("api"), "/@checkout/api").status == 200
    assert api.ledger[0].target == "/@checkout/api"


def test_a_connects_labels_hold_within_its_tunnel_until_its_token_is_withdrawn(serve, api):
    guard = serve({**TOP, "intercept": True})
    labels = {**login("batch", BATCH), "Herdguard-Tenant": "acme"}
    with tunnel(guard, address_of(api.url), strict_context(ca_of(guard)), labels) as connection:
        assert get(connection, "/", {"Herdguard-Job": "7"}).status == 200
        assert get(connection, "/", {"Herdguard-Tenant": "other"}).status == 400
        assert reload_with(guard, allowed_hosts=["guard.example"])
        assert get(connection).status == 200
        assert reload_with(guard, callers={**CALLERS, "batch": {"token": "new-t0ken"}})
        answer = get(connection)
        assert (answer.status, answer.headers["Connection"]) == (407, "close")
    labelled = logged(guard, 2, "caller", "tenant", "job")
    assert labelled == [("batch", "acme", "7"), ("batch", "acme", None)]


def test_curl_names_its_blind_tunnel_by_the_proxys_user(serve, api, authority):
    guard = serve(TOP)
    proxy = guard.url.replace("//", f"//checkout:{CHECKOUT}@")
    env = {"HTTPS_PROXY": proxy, "CURL_CA_BUNDLE": str(authority.ca_file)}
    assert status_from("curl", api.url, env) == 200
    assert logged(guard, 1, "method", "caller") == [("CONNECT", "checkout")]


def test_a_callers_upstreams_hold_on_every_way_in(start_guard, start_api):
    own, plain, secure, unknown = (start_api(tls=None) for _ in range(4))
    upstreams = {
        "own": own.url,
        "plain": {"url": plain.url, "listen": "127.0.0.1:0"},
        "secure": secure.url.replace("http", "https"),
    }
    callers = {"batch": {"token": BATCH, "upstreams": ["own"]}}
    guard = start_guard({"upstreams": upstreams, "callers": callers, "unknown_hosts": "tunnel"})
    batch = token(BATCH)
    assert guard.call("/own/", headers=batch).status == 200
    with tunnel(guard, address_of(plain.url), headers=batch) as connection:
        within = get(connection)
    for answer, upstream in [
        (guard.call("/plain/", headers=batch), "plain"),
        (call(guard.listener("plain"), "/", headers=batch), "plain"),
        (guard.call(plain.url, headers=batch), "plain"),
        (within, "plain"),
        (connect(guard, address_of(secure.url), batch), "secure"),
        (guard.call(unknown.url, headers=batch), None),
        (connect(guard, address_of(unknown.url), batch), None),
    ]:
        assert_refused(answer, 403, "forbidden", upstream)
        assert "callers.batch.upstreams" in answer.json()["error"]["message"]
    assert plain.ledger == unknown.ledger == []
    assert guard.call(unknown.url).status == 200


def test_a_denied_caller_is_logged_once_for_each_reason(serve):
    guard = serve({"callers": {**CALLERS, "batch": {"token": BATCH, "upstreams": []}}})
    as_checkout = {"Herdguard-Caller": "checkout", "User-Agent": "cron/1"}
    for headers in [token(BATCH), {**token(BATCH), **as_checkout}, as_checkout] * 3:
        assert guard.call("/api/", headers=headers).status == 403
    guard.stop()
    lines = [line for line in guard.log.splitlines() if "denied a call from" in line]
    assert len(lines) == 3
    assert "from batch: herdguard does not let this caller reach api" in lines[0]
    assert "from batch: herdguard knows this caller by its token" in lines[1]
    assert "from 127.0.0.1 (cron/1): " in lines[2]
    assert BATCH not in guard.log
