"""Identical GETs share one call, and the last good answer stands in for an outage."""

import json
import threading

import pytest

from harness.handlers import after, by_path, hang, in_turn, raw, reply, reset
from harness.waiting import until, wait_for
from scraping import total
from support import NO_RETRIES, SLOW_PROBES, assert_refused, open_breaker, succeeds, upstream_of

STALE = {"stale": "1h"}


def cache_of(guard):
    return upstream_of(guard)["cache"]


def is_stale(answer):
    return "detail=stale-" in (answer.headers.get("Cache-Status") or "")


@pytest.fixture
def ask(stack):
    """Sends a GET, and leaves its answer unread."""

    def ask(guard, target="/api/x", headers=()):
        connection = stack.enter_context(guard.connect())
        connection.request(target, headers=headers)
        return connection

    return ask


@pytest.fixture
def crowd(ask, api):
    """Gives the connections of a first caller and of those who have joined it, and then answers."""

    def crowd(guard, handler, joiners=3, then=None):
        gate, before = threading.Event(), len(api.ledger)
        api.handler = after(gate, handler)
        first = ask(guard)
        api.wait_for_calls(before + 1)
        others = [ask(guard) for _ in range(joiners)]
        wait_for(lambda: cache_of(guard)["waiting"] == joiners, "the others to join")
        if then:
            then(first)
        gate.set()
        return first, others

    return crowd


def test_a_thousand_gets_make_one_call_though_the_first_caller_hangs_up(serve, api, crowd):
    guard = serve({"workers": 2}, cache="on")

    def hang_up(first):
        first.socket.shutdown(1)
        assert first.socket.recv(1) == b""

    _, others = crowd(guard, reply(200, b"parcel"), 999, hang_up)
    answers = [connection.answer() for connection in others]
    assert {(answer.status, answer.body) for answer in answers} == {(200, b"parcel")}
    assert answers[0].headers["Cache-Status"] == "herdguard; fwd=miss; collapsed"
    assert len(api.ledger) == 1
    assert total(guard, "herdguard_cache_answers_total", kind="joined") == 999
    assert cache_of(guard)["entries"] == 0


def test_a_call_is_cancelled_once_all_its_callers_have_left(serve, api, ask):
    guard, api.handler = serve(cache="on"), hang
    connections = [ask(guard), ask(guard)]
    wait_for(lambda: cache_of(guard)["waiting"] == 1, "one to join")
    (call,) = api.wait_for_calls(1)
    for connection in connections:
        connection.socket.close()
    wait_for(lambda: call.abandoned, "the call to be cancelled")


def test_a_healthy_api_is_always_asked_and_its_answer_is_unmarked(serve, api):
    guard = serve(cache=STALE)
    api.handler = in_turn(
        *(reply(200, body, {"Cache-Control": "max-age=99"}) for body in (b"1", b"2"))
    )
    answers = [guard.call("/api/x") for _ in range(2)]
    assert [answer.body for answer in answers] == [b"1", b"2"]
    assert not any("Cache-Status" in it.headers or "Age" in it.headers for it in answers)


def test_every_get_seen_before_is_served_through_an_outage(serve, api):
    async def echo(exchange):
        await exchange.respond(200, exchange.request.target.encode(), {"Age": "100"})

    guard, api.handler = serve(cache=STALE, breaker=SLOW_PROBES), echo
    paths = [f"/track/{number}" for number in range(30)]
    for path in paths:
        guard.call(f"/api{path}")
    api.handler = in_turn(reset, reset, reset, reply(503))
    # One request is polled until the loop guard holds it, and then the rest open the breaker.
    asked = [paths[0]] * 10 + paths * 2
    answers = [guard.call(f"/api{path}") for path in asked]
    assert [(it.status, it.body.decode()) for it in answers] == [(200, path) for path in asked]
    assert all(
        int(it.headers["Age"]) >= 100 and "x-should-retry" not in it.headers for it in answers
    )
    assert {it.headers["Cache-Status"].removeprefix("herdguard; ") for it in answers} == {
        "fwd=stale; detail=stale-reset",
        "fwd=stale; detail=stale-failure",
        "hit; detail=stale-loop",
        "hit; detail=stale-breaker",
    }
    assert_refused(guard.call("/api/track/99"), 503, "breaker")
    assert total(guard, "herdguard_cache_answers_total", kind="stale") == len(asked)


def test_a_hung_api_is_tried_once_before_the_stale_answer(serve, api):
    guard = serve(cache=STALE, timeout={"attempt": "500ms"})
    wait_for(lambda: guard.call("/api/x").status == 200, "an answer to keep")
    api.handler = hang
    answer = guard.call("/api/x")
    assert is_stale(answer)
    assert answer.attempts == 1


def test_it_stands_in_for_the_rate_and_a_providers_pause_but_not_an_operators(serve, api):
    guard = serve(cache=STALE, rate={"limit": "1/hour", "burst": 2})
    guard.call("/api/x")
    api.handler = reply(429, headers={"Retry-After": "50"})
    assert guard.call("/api/x").status == 429
    assert guard.call("/api/x").headers["Cache-Status"].endswith("stale-paused")
    succeeds(guard, "pause", "api")
    assert_refused(guard.call("/api/x"), 429, "paused")

    guard, api.handler = serve(cache=STALE, rate={"limit": "1/hour", "burst": 1}), reply(200)
    guard.call("/api/x")
    assert guard.call("/api/x").headers["Cache-Status"].endswith("stale-rate")


def test_a_paused_job_cannot_join_anothers_call(serve, api, ask):
    guard, api.handler = serve(cache="on"), hang
    succeeds(guard, "pause", "--job", "nightly")
    ask(guard)
    api.wait_for_calls(1)
    assert_refused(guard.call("/api/x", headers={"Herdguard-Job": "nightly"}), 429, "paused")


def test_access_checks_come_first(serve, api):
    guard = serve({"callers": {"shop": {"token": "sesame-open"}}}, cache=STALE)
    guard.call("/api/x", headers={"Herdguard-Token": "sesame-open"})
    api.handler = reply(503)
    assert guard.call("/api/x", headers={"Herdguard-Caller": "shop"}).status in (401, 403)
    assert is_stale(guard.call("/api/x", headers={"Herdguard-Token": "sesame-open"}))


def test_only_the_same_caller_tenant_and_request_get_the_answer(serve, api):
    guard = serve(cache=STALE, retry=NO_RETRIES, breaker="off", keep_headers=["X-Real-IP"])
    own = {"Herdguard-Caller": "a", "Herdguard-Tenant": "t", "Authorization": "Bearer one"}
    guard.call("/api/x?q=1", headers=own)
    api.handler = reply(503)
    for other in [
        {"Herdguard-Caller": "b"},
        {"Herdguard-Tenant": "u"},
        {"Authorization": "Bearer two"},
        {"Cookie": "theme=dark"},
        {"Range": "bytes=0-0"},
        {"If-None-Match": '"1"'},
        {"X-Real-IP": "192.0.2.1"},
        {"Connection": "Authorization"},
    ]:
        assert not is_stale(guard.call("/api/x?q=1", headers={**own, **other})), other
    assert not is_stale(guard.call("/api/x?q=2", headers=own))
    assert not is_stale(guard.call("/api/x?q=1", headers=own, body=b"query"))
    unseen = {"Herdguard-Job": "j", "X-Forwarded-For": "192.0.2.1", "X-Request-Id": "7", "b3": "0"}
    assert is_stale(guard.call("/api/x?q=1", headers={**unseen, **own}))


def test_the_hosts_of_a_pattern_share_nothing(start_guard, start_api):
    one, two = start_api(tls=None), start_api(reply(503), tls=None)
    hooks = {"hosts": ["*"], "allow_networks": ["127.0.0.1"], "cache": STALE, "retry": NO_RETRIES}
    guard = start_guard({"upstreams": {"hooks": hooks}})
    guard.call(f"/hooks/{one.url}/x")
    one.handler = reply(503)
    assert is_stale(guard.call(f"/hooks/{one.url}/x"))
    assert guard.call(f"/hooks/{two.url}/x").status == 503


def test_what_must_not_be_served_again_is_dropped_or_never_kept(serve, api):
    guard = serve(cache={**STALE, "max_body": "1KiB"}, retry=NO_RETRIES, breaker="off")
    cases = {
        "401": reply(401),
        "403": reply(403),
        "404": reply(404),
        "no-store": reply(200, headers={"Cache-Control": "private, No-Store"}),
        "vary": reply(200, headers={"Vary": "*"}),
        "large": reply(200, bytes(1025)),
    }
    for name, handler in cases.items():
        api.handler = in_turn(reply(200), reply(503), handler, reply(503))
        answers = [guard.call(f"/api/{name}") for _ in range(4)]
        assert [is_stale(answer) for answer in answers] == [False, True, False, False], name
    api.handler = in_turn(reply(200), reply(503))
    no_store = {"Cache-Control": "no-store"}
    assert [guard.call("/api/x", headers=no_store).status for _ in range(2)] == [200, 503]


def test_a_get_that_sends_a_message_is_never_served_from_the_cache(serve, api):
    guard = serve(cache=STALE, profile="telegram", retry=NO_RETRIES)
    api.handler = in_turn(reply(200), reply(503))
    assert [guard.call("/api/sendMessage?chat_id=1").status for _ in range(2)] == [200, 503]


def test_a_write_drops_every_answer_for_its_path_unless_it_was_refused(serve, api):
    guard = serve(cache=STALE, breaker=SLOW_PROBES)
    for target in ("/api/x?page=2", "/api/y"):
        guard.call(target)
    guard.call("/api/x", "POST", {"Herdguard-Caller": "other"}, b"new")
    open_breaker(guard, api)
    assert guard.call("/api/y", "DELETE").refused == "breaker"
    assert is_stale(guard.call("/api/y"))
    assert guard.call("/api/x?page=2").status == 503


def test_a_read_that_a_write_overtakes_is_neither_joined_nor_kept(serve, api, ask):
    guard, gate = serve(cache=STALE, retry=NO_RETRIES), threading.Event()
    api.handler = in_turn(after(gate, reply(200, b"old")), reply(204), reply(503))
    slow = ask(guard)
    api.wait_for_calls(1)
    assert guard.call("/api/x", "PUT", body=b"new").status == 204
    assert guard.call("/api/x").status == 503
    gate.set()
    assert slow.answer().body == b"old"
    assert guard.call("/api/x").status == 503


def test_a_cookie_reaches_only_the_caller_that_it_was_set_for(serve, api, crowd):
    guard = serve(cache=STALE, retry=NO_RETRIES)
    first, others = crowd(guard, reply(200, b"ok", {"Set-Cookie": "balancer=7"}))
    assert "Set-Cookie" in first.answer().headers
    assert not any("Set-Cookie" in other.answer().headers for other in others)
    api.handler = reply(503)
    stale = guard.call("/api/x")
    assert is_stale(stale)
    assert "Set-Cookie" not in stale.headers


@pytest.mark.parametrize(
    "handler",
    [
        reply(200, b"mine", {"Cache-Control": "no-store"}),
        reply(200, b"mine", {"Set-Cookie": "session=1"}),
        reply(200, bytes(2048)),
    ],
    ids=["no-store", "session", "large"],
)
def test_each_caller_gets_its_own_of_an_answer_that_cannot_be_shared(
    serve, api, crowd, ask, handler
):
    guard = serve(cache={"max_body": "1KiB"})
    first, others = crowd(guard, handler)
    answers = [connection.answer() for connection in (first, *others)]
    assert all(it.body == answers[0].body and "Cache-Status" not in it.headers for it in answers)
    assert len(api.ledger) == 4
    # From now on they do not wait for each other first.
    api.handler = hang
    ask(guard), ask(guard)
    api.wait_for_calls(6)


def test_a_failure_is_shared_so_that_the_api_is_not_stampeded(serve, api, crowd):
    guard = serve(cache="on")
    first, others = crowd(guard, reply(503, b"down", {"Cache-Control": "no-store"}), 10)
    assert {connection.answer().body for connection in (first, *others)} == {b"down"}
    assert len(api.ledger) == 3


def test_a_caller_that_does_not_read_holds_up_no_other(serve, api, crowd):
    guard, body = serve(cache={"max_body": "16MiB"}), bytes(12 << 20)
    _, (other,) = crowd(guard, reply(200, body), 1)
    assert other.answer().body == body
    assert len(api.ledger) == 1


def test_a_stream_reaches_each_caller_before_it_ends_and_is_kept_once_it_has(serve, api, crowd):
    guard, ending = serve(cache=STALE, retry=NO_RETRIES), threading.Event()

    async def stream(exchange):
        await exchange.start_stream()
        await exchange.send_piece(b"first")
        await until(ending.is_set)
        await exchange.send_piece(b" last")
        await exchange.end_stream()

    first, others = crowd(guard, stream, 2)
    responses = [connection.stream() for connection in (first, *others)]
    assert [response.read(5) for response in responses] == [b"first"] * 3
    ending.set()
    assert [response.read() for response in responses] == [b" last"] * 3
    api.handler = reply(503)
    assert guard.call("/api/x").body == b"first last"


def test_a_body_that_breaks_off_is_replaced_and_not_kept(serve, api):
    guard = serve(cache=STALE, retry=NO_RETRIES)
    cut = raw(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nha")
    api.handler = in_turn(reply(200, b"whole"), cut, reply(503))
    assert [guard.call("/api/x").body for _ in range(3)] == [b"whole"] * 3


def test_the_oldest_answers_make_room(serve, api):
    guard = serve(cache={**STALE, "size": "64KiB"}, retry=NO_RETRIES)
    api.handler = reply(200, bytes(10_000))
    for number in range(20):
        guard.call(f"/api/{number}")
    assert 50_000 < total(guard, "herdguard_cache_bytes") <= 64 * 1024
    api.handler = reply(503)
    assert [guard.call(f"/api/{number}").status for number in (0, 19)] == [503, 200]


def test_a_reload_keeps_the_answers_unless_another_api_is_to_give_them(serve, api):
    guard = serve(cache=STALE, retry=NO_RETRIES)
    api.handler = by_path({"/x": in_turn(reply(200), reply(503))}, reply(503))
    guard.call("/api/x")
    config = json.loads((guard.folder / "herdguard.yaml").read_text())
    for change, entries in [({"rate": "50/s"}, 1), ({"url": f"{api.url}/v2"}, 0)]:
        config["upstreams"]["api"].update(change)
        guard.write_config(config)
        assert guard.reload()
        assert cache_of(guard)["entries"] == entries
        assert is_stale(guard.call("/api/x")) == bool(entries)


def test_the_access_log_has_its_answers(serve, api):
    guard = serve({"access_log": "access.log"}, cache=STALE, retry=NO_RETRIES)
    api.handler = in_turn(reply(200), reply(503))
    for _ in range(2):
        guard.call("/@shop/api/x?key=hunter2")
    guard.stop()
    log = guard.folder / "access.log"
    *_, line = map(json.loads, log.read_text().splitlines())
    del line["time"], line["age_ms"]
    assert line == {
        **{"upstream": "api", "method": "GET", "request": "GET /x?key=***", "caller": "shop"},
        **{"event": "cache", "result": "unsent", "cache": "stale", "status": 200},
        "in_place_of": "failure",
    }
