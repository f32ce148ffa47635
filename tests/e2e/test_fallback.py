"""A call that an upstream cannot serve goes on to its fallback, if that is safe."""

import json
import queue
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from websockets.sync.client import connect

from harness.guard import binary
from harness.handlers import after, hang, in_turn, reply, reply_json, reset, websocket_echo
from harness.llm.billing import budget
from harness.quotas import monthly
from harness.waiting import PATIENCE, wait_for
from proxy_support import address_of
from scraping import total
from support import (
    SLOW_PROBES,
    assert_own_answer,
    assert_refused,
    settled_call,
    succeeds,
    upstream_of,
    url_of,
)

JSON = {"Content-Type": "application/json"}
SAME = {"to": "spare", "same_credentials": True}
ONE_CALL = {"limit": "1/hour", "burst": 1}


@pytest.fixture
def spare(start_api):
    return start_api(reply(200, b"spare"))


@pytest.fixture
def pair(start_guard, api, spare, authority):
    """Starts a guard whose upstream `api` falls back to `spare`, which has the keys in `second`."""

    def pair(top=None, second=None, others=None, **first):
        defaults = {"tls": {"ca_file": str(authority.ca_file)}, "retry": {"base": "10ms"}}
        upstreams = {
            "api": {"url": api.url, "fallback": "spare", "breaker": SLOW_PROBES, **first},
            "spare": {"url": spare.url, **(second or {})},
            **(others or {}),
        }
        return start_guard({"defaults": defaults, "upstreams": upstreams, **(top or {})})

    return pair


def answered_by(answer):
    return answer.status, answer.headers.get("Herdguard-Upstream")


def break_api(guard, api):
    """Fails calls on one lane until its breaker refuses them."""
    api.handler = reply(503)
    for number in range(100):
        before = len(api.ledger)
        guard.call(f"/api/orders/{number}")
        if len(api.ledger) == before:
            return
    raise AssertionError("the breaker stayed closed")


def test_a_healthy_upstream_answers_for_itself(pair, api, spare):
    guard = pair()
    api.handler = in_turn(reply(200), reply(404), reply(503), reply(200))
    answers = [guard.call(f"/api/{number}") for number in range(3)]
    assert list(map(answered_by, answers)) == [(200, "api"), (404, "api"), (200, "api")]
    assert spare.ledger == []


def test_every_safe_call_is_served_through_an_outage(pair, api, spare):
    guard = pair({"access_log": "access.log"}, second={"url": f"{spare.url}/eu"})
    api.handler = in_turn(reset, reset, reply(503))
    # One request is polled until the loop guard holds it, and then the rest open the breaker.
    answers = [guard.call("/api/status?full=1") for _ in range(15)]
    answers += [guard.call(f"/api/orders/{number}", "PUT", body=b"put") for number in range(40)]
    assert set(map(answered_by, answers)) == {(200, "spare")}
    assert (answers[0].attempts, answers[-1].attempts) == (3, 1)
    assert not any("x-should-retry" in answer.headers for answer in answers)
    assert total(guard, "herdguard_refusals_total", reason="loop") > 0
    assert total(guard, "herdguard_refusals_total", reason="breaker") > 0
    assert (spare.ledger[0].target, spare.ledger[-1].body) == ("/eu/status?full=1", b"put")
    assert total(guard, "herdguard_fallback_calls_total", fallback="spare", result="served") == 55
    counts = {"to": "spare", "served": 55, "failed": 0, "refused": 0}
    assert upstream_of(guard)["fallbacks"] == [counts]
    guard.stop()
    lines = map(json.loads, (guard.folder / "access.log").read_text().splitlines())
    assert {(it["upstream"], it.get("fallback_for")) for it in lines} == {
        ("api", None),
        ("spare", "api"),
    }


def test_the_rate_and_a_providers_pause_send_even_a_post_on(pair, api):
    guard = pair(rate=ONE_CALL)
    answers = [guard.call("/api/x", "POST", body=b"1") for _ in range(2)]
    assert list(map(answered_by, answers)) == [(200, "api"), (200, "spare")]

    guard, api.handler = pair(), reply(429, headers={"Retry-After": "50"})
    answers = [guard.call("/api/x", "POST", body=b"1") for _ in range(2)]
    assert list(map(answered_by, answers)) == [(429, "api"), (200, "spare")]


def test_a_post_that_may_have_been_acted_on_goes_on_only_if_non_idempotent_allows(pair, api, spare):
    keyed = {"Idempotency-Key": "7"}
    strict = pair(second={"retry": {"non_idempotent": "always"}})
    for handler, status in [(reply(500), 500), (reset, 502)]:
        api.handler = handler
        answer = strict.call(f"/api/{status}", "POST", keyed, b"pay")
        assert (answer.status, answer.attempts, answer.final) == (status, 1, False)
    lenient = pair(retry={"non_idempotent": "keyed"})
    assert lenient.call("/api/unkeyed", "POST", body=b"pay").status == 502
    assert spare.ledger == []
    assert answered_by(lenient.call("/api/keyed", "POST", keyed, b"pay")) == (200, "spare")
    assert spare.ledger[0].headers["Idempotency-Key"] == "7"


@pytest.mark.parametrize("size", [10, 300_000, 3_000_000])
@pytest.mark.parametrize("kind", ["application/json", "application/octet-stream"])
def test_a_post_that_never_left_goes_on_whole(pair, spare, closed_port, size, kind):
    body = json.dumps({"data": random.Random(size).randbytes(size // 2).hex()}).encode()
    guard = pair(url=url_of(closed_port))
    assert answered_by(guard.call("/api/x", "POST", {"Content-Type": kind}, body)) == (200, "spare")
    assert spare.ledger[0].body == body


def test_an_upload_that_was_sent_goes_on_only_if_it_was_kept(pair, api, spare):
    guard, api.handler = pair(retry={"replay_buffer": "400KB"}), reply(503)
    kept, lost = (random.Random(size).randbytes(size) for size in (300_000, 3_000_000))
    assert answered_by(guard.call("/api/kept", "PUT", body=kept)) == (200, "spare")
    assert answered_by(guard.call("/api/lost", "PUT", body=lost)) == (503, "api")
    assert [call.body for call in spare.ledger] == [kept]


def test_an_upload_that_waits_to_be_asked_for_goes_on(pair, spare, closed_port):
    async def asks(exchange):
        await exchange.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        await exchange.respond(201)

    guard, spare.handler, body = pair(url=url_of(closed_port)), asks, bytes(200_000)
    with guard.connect() as connection:
        waits = {"Expect": "100-continue", "Content-Length": str(len(body))}
        connection.request("/api/x", "POST", waits)
        assert connection.socket.recv(100).startswith(b"HTTP/1.1 100")
        connection.send(body)
        assert answered_by(connection.answer()) == (201, "spare")
    assert spare.ledger[0].body == body


def test_a_list_is_tried_in_order_within_one_bound_on_attempts(pair, api, spare, start_api):
    third = start_api(reply(200))
    guard = pair(fallback=["spare", "third"], others={"third": third.url})
    api.handler = spare.handler = reply(503)
    assert answered_by(guard.call("/api/a")) == (200, "third")
    third.handler = reply(500)
    answer = guard.call("/api/b")
    assert (*answered_by(answer), answer.attempts, answer.final) == (500, "third", 3, True)
    assert [len(mock.ledger) for mock in (api, spare, third)] == [2, 2, 2]
    succeeds(guard, "pause", "spare")
    assert guard.call("/api/c").attempts == 3
    assert [len(mock.ledger) for mock in (api, spare, third)] == [3, 2, 4]


def test_a_hung_upstream_leaves_the_fallback_the_rest_of_one_deadline(pair, api, spare):
    api.handler = spare.handler = hang
    guard = pair(timeout={"attempt": "500ms", "total": "1500ms"}, retry={"attempts": 5})
    answer = guard.call("/api/x")
    assert_own_answer(answer, 504, "timeout", "spare")
    assert "timeout.total" in answer.json()["error"]["message"]
    assert (len(api.ledger), len(spare.ledger)) == (1, 1)


def test_a_false_answer_to_a_delete_is_not_passed_on(pair, api, spare):
    guard, api.handler, spare.handler = pair(), reply(503), reply(404)
    assert answered_by(guard.call("/api/x", "DELETE")) == (503, "api")


def test_a_credential_never_reaches_another_host(pair, api, spare):
    api.handler, spare.handler = reply(503), reply(200, headers={"Set-Cookie": "session=theirs"})
    guard = pair(
        headers={"X-Ours": "hunter2", "Accept-Language": "hunter2"},
        second={"headers": {"Api-Key": "spare-key"}},
        retry={"non_idempotent": "always"},
    )
    secrets = dict.fromkeys(["Authorization", "Cookie", "X-Api-Key", "X-Innocent"], "hunter2")
    answer = guard.call("/api/x?postcode=N1", headers={**secrets, "Accept": "text/csv"})
    assert answered_by(answer) == (200, "spare")
    assert "Set-Cookie" not in answer.headers
    (call,) = spare.ledger
    assert b"hunter2" not in call.head
    assert (call.headers["Api-Key"], call.headers["Accept"]) == ("spare-key", "text/csv")

    for target in ["/x?api_key=hunter2", "/bot123:hunter2/send", "/hooks/Zx81kQ0pLm37Vb52Nc94Hd66"]:
        assert guard.call(f"/api{target}").status == 503, target
    late = json.dumps({"text": "x" * 300_000, "api_key": "hunter2"}).encode()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    for headers, body in [(JSON, late), (form, b"client_secret=hunter2")]:
        assert guard.call("/api/x", "POST", headers, body).status == 503
    assert len(spare.ledger) == 1


def test_same_credentials_sends_the_request_as_it_came(pair, api, spare):
    guard, api.handler = pair(fallback=SAME, headers={"X-Ours": "first"}), reply(503)
    headers = {"Authorization": "Bearer one", "X-Anything": "two", "Herdguard-Tenant": "t"}
    assert answered_by(guard.call("/api/x?api_key=three", headers=headers)) == (200, "spare")
    (call,) = spare.ledger
    assert call.target == "/x?api_key=three"
    sent = [pair for pair in call.headers.pairs if pair[0] != "Host"]
    assert sent == [("Authorization", "Bearer one"), ("X-Anything", "two")]


def test_a_call_through_the_forward_proxy_falls_back_under_its_url_only(pair, spare, start_api):
    down = start_api(reply(503), tls=None)
    guard = pair(url=f"{down.url}/v1", second={"url": f"{spare.url}/eu"})
    assert answered_by(guard.call(f"{down.url}/v1/x?a=1")) == (200, "spare")
    assert answered_by(guard.call(f"{down.url}/admin")) == (503, "api")
    assert [call.target for call in spare.ledger] == ["/eu/x?a=1"]


def test_a_websocket_falls_back(pair, spare, closed_port):
    guard, spare.handler = pair(url=url_of(closed_port)), websocket_echo
    with connect(guard.url.replace("http", "ws", 1) + "/api/live", subprotocols=["chat"]) as socket:
        socket.send("hello")
        assert (socket.recv(PATIENCE), socket.subprotocol) == ("hello", "chat")


def test_a_grpc_stream_falls_back(pair, closed_port, stack):
    class Echo(grpc.GenericRpcHandler):
        def service(self, _):
            return grpc.stream_stream_rpc_method_handler(lambda messages, _: messages)

    server = grpc.server(ThreadPoolExecutor(2), [Echo()], options=[("grpc.so_reuseport", 0)])
    url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    stack.callback(server.stop, 0)
    guard = pair(url=url_of(closed_port), listen="127.0.0.1:0", second={"url": url})
    channel = stack.enter_context(grpc.insecure_channel(address_of(guard.listener("api"))))
    messages = queue.Queue()
    stack.callback(messages.put, None)
    echoes = channel.stream_stream("/echo/All")(iter(messages.get, None), timeout=PATIENCE)
    for message in (b"one", b"two"):
        messages.put(message)
        assert next(echoes) == message


def test_a_fallbacks_own_limits_apply_and_leave_the_caller_its_retries(pair, api, spare):
    guard, api.handler = pair(second={"rate": ONE_CALL}), reply(503, b"down")
    assert answered_by(guard.call("/api/a")) == (200, "spare")
    answer = guard.call("/api/b")
    assert (*answered_by(answer), answer.body, answer.final) == (503, "api", b"down", False)
    assert (
        len(spare.ledger) == total(guard, "herdguard_fallback_calls_total", result="refused") == 1
    )


def test_it_does_not_get_round_an_operators_pause(pair, api, spare, background):
    guard, gate = pair(), threading.Event()
    api.handler = after(gate, reply(503))
    in_flight = background.submit(guard.call, "/api/a")
    api.wait_for_calls(1)
    succeeds(guard, "pause", "api")
    gate.set()
    assert in_flight.result(PATIENCE).status == 503
    assert_refused(guard.call("/api/b"), 429, "paused")
    assert spare.ledger == []


def test_it_does_not_get_round_a_spent_cap_even_behind_another_refusal(pair, api, spare):
    guard = pair(quota=monthly(2))
    assert settled_call(guard).status == 200
    api.handler = reply(429, headers={"Retry-After": "50"})
    wait_for(lambda: guard.call("/api/x", "POST").refused is None, "the last unit to be spent")
    assert_refused(guard.call("/api/x", "POST"), 429, "paused")
    assert settled_call(guard).refused == "quota"
    assert spare.ledger == []


def test_it_does_not_get_round_a_held_loop(pair, api, spare):
    guard, api.handler = pair(breaker="off", second={"loops": "off", "breaker": "off"}), reply(500)
    posts = [guard.call("/api/pay", "POST", body=b"1") for _ in range(10)]
    assert any(answer.refused == "loop" for answer in posts)
    assert spare.ledger == []

    def is_held_and_sent_nowhere():
        sent = len(spare.ledger)
        return guard.call("/api/x").refused == "loop" and len(spare.ledger) == sent

    spare.handler = reply(500)
    assert any(is_held_and_sent_nowhere() for _ in range(10))


def test_it_does_not_get_round_a_callers_own_limits(pair, api, spare):
    acme, each = {"Herdguard-Tenant": "acme"}, {"tenant": {"rate": ONE_CALL}}
    for second, in_outage in [(None, [503, 503]), ({"each": each}, [200, 503])]:
        guard, api.handler = pair(each=each, second=second), reply(200)
        assert answered_by(guard.call("/api/orders/1", headers=acme)) == (200, "api")
        assert_refused(guard.call("/api/orders/2", headers=acme), 429, "rate")
        break_api(guard, api)
        assert [guard.call("/api/orders/3", headers=acme).status for _ in range(2)] == in_outage


def test_a_caller_falls_back_only_to_an_upstream_that_it_may_call(pair, api, spare):
    guard, api.handler = pair({"callers": {"batch": {"upstreams": ["api"]}}}), reply(503)
    answer = guard.call("/@batch/api/a")
    assert (*answered_by(answer), answer.attempts) == (503, "api", 3)
    assert answered_by(guard.call("/@shop/api/b")) == (200, "spare")


def test_the_fallbacks_meter_prices_the_model_that_it_is_sent(pair, spare, closed_port):
    usage = {"prompt_tokens": 1000, "completion_tokens": 1000}
    spare.handler = reply_json(200, {"usage": usage})
    prices = {"big": {"input": 1, "output": 1}, "ours": {"input": 100, "output": 300}}
    guard = pair(
        url=url_of(closed_port),
        spend=budget(100),
        model_prices=prices,
        fallback={"to": "spare", "models": {"big": "ours"}},
        second={"spend": budget("0.5"), "model_prices": prices},
        breaker="off",
    )
    body = b'{"model": "big", "max_tokens": 1000, "messages": [{"content": "big"}]}'

    def send():
        return guard.call("/api/v1/chat/completions", "POST", JSON, body)

    wait_for(lambda: send().status == 200, "the store to answer")
    assert spare.ledger[0].body == body.replace(b'"big"', b'"ours"', 1)
    assert total(guard, "herdguard_cost_total", target="spare") == 0.4
    assert total(guard, "herdguard_cost_total", target="api") == 0
    assert send().status != 200
    assert total(guard, "herdguard_refusals_total", target="spare", reason="spend") == 1
    assert len(spare.ledger) == 1


def test_the_first_upstreams_request_for_usage_does_not_go_on(pair, spare, closed_port):
    guard = pair(url=url_of(closed_port), spend=budget(100))
    body = b'{"model": "gpt-4o", "stream": true, "messages": []}'
    wait_for(
        lambda: guard.call("/api/chat/completions", "POST", JSON, body).status == 200, "an answer"
    )
    assert spare.ledger[0].body == body


def test_a_model_is_renamed_in_a_path_but_never_in_a_signed_request(pair, spare, closed_port):
    models = {"gemini-2.0-flash": "ours"}
    guard = pair(url=url_of(closed_port), fallback={**SAME, "models": models}, breaker="off")
    path, body = "/v1/models/gemini-2.0-flash:generateContent", b'{"model": "gemini-2.0-flash"}'
    for headers in (JSON, {**JSON, "Content-Digest": "sha-256=:AA==:"}):
        guard.call(f"/api{path}?alt=sse", "POST", headers, body)
    assert [(call.target, call.body) for call in spare.ledger] == [
        ("/v1/models/ours:generateContent?alt=sse", b'{"model": "ours"}'),
        (f"{path}?alt=sse", body),
    ]


def test_a_fresh_answer_from_the_fallback_comes_before_a_stale_one(pair, api, spare):
    guard = pair(cache={"stale": "1h"})
    api.handler = in_turn(reply(200, b"first"), reply(503))
    spare.handler = in_turn(reply(200, b"second"), reply(429))
    answers = [guard.call("/api/x") for _ in range(3)]
    assert [answer.body for answer in answers] == [b"first", b"second", b"second"]
    assert ["Age" in answer.headers for answer in answers] == [False, False, True]


def test_check_shows_the_order_and_rejects_a_cycle(tmp_path):
    def check(last, *flags):
        links = {"a": {"fallback": "b", "cache": "on"}, "b": {"fallback": "c"}, "c": last, "d": {}}
        upstreams = {name: {"url": f"https://{name}.example", **it} for name, it in links.items()}
        (tmp_path / "herdguard.yaml").write_text(json.dumps({"upstreams": upstreams}))
        command = [binary(), "check", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    first = json.loads(check({}, "--json").stdout)["upstreams"][0]
    assert [fallback["to"] for fallback in first["fallback"]] == ["b", "c"]
    assert first["cache"] == {"stale": "0s", "size": "32MiB", "max_body": "1MiB"}
    assert "{to: c, same_credentials: false}" in check({}).stdout
    notes = json.loads(check({"fallback": "d"}, "--json").stdout)["notes"]
    assert [note["rule"] for note in notes] == ["fallback-without-attempt"]
    cycle = check({"fallback": "a"})
    assert cycle.returncode != 0
    assert "a → b → c → a" in cycle.stderr


def test_a_tenants_spent_quota_holds_behind_an_open_breaker(pair, api, spare):
    acme, each = {"Herdguard-Tenant": "acme"}, {"tenant": {"quota": monthly(2)}}
    guard = pair(each=each, second={"each": each})
    wait_for(lambda: guard.call("/api/orders/1", headers=acme).refused == "quota", "the quota")
    break_api(guard, api)
    before = len(spare.ledger)
    assert guard.call("/api/orders/2", headers=acme).refused
    assert len(spare.ledger) == before


def test_a_fallback_that_rejects_its_key_leaves_the_caller_its_own_result(pair, api, spare):
    guard, spare.handler = pair(cache={"stale": "1h"}), reply(401)
    api.handler = in_turn(reply(200, b"kept"), reply(503))
    assert [guard.call("/api/x").body for _ in range(3)] == [b"kept"] * 3
    assert answered_by(guard.call("/api/y")) == (503, "api")
    assert total(guard, "herdguard_fallback_calls_total", result="failed") == len(spare.ledger) > 0


def test_a_get_that_sends_a_message_is_not_resent_at_the_fallback(pair, spare, closed_port):
    guard, spare.handler = (
        pair(url=url_of(closed_port), profile="slack", breaker={"window": 2}),
        reset,
    )
    for number in range(6):
        before = len(spare.ledger)
        guard.call(f"/api/api/chat.postMessage?channel={number}")
        assert len(spare.ledger) == before + 1


def test_a_call_for_another_account_does_not_go_on_without_it(pair, spare, closed_port):
    guard = pair(url=url_of(closed_port))
    assert guard.call("/api/x", "POST", {"Stripe-Account": "acct_1"}, b"1").status == 502
    assert guard.call("/api/x", "POST", {"X-HTTP-Method-Override": "DELETE"}, b"1").status == 200
    assert [call.headers["X-HTTP-Method-Override"] for call in spare.ledger] == ["DELETE"]
