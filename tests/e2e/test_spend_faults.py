"""The faults that users of other LLM gateways have reported against their budgets."""

import contextlib
import http.client
import threading
from decimal import Decimal

import pytest

from harness.handlers import in_turn, reply, reply_json
from harness.llm.billing import MODEL, MODEL_PRICES, PRICE, Tokens, budget
from harness.llm.formats import CHAT, FORMATS, STREAMED
from harness.llm.wire import Request
from harness.waiting import wait_for
from money_support import (
    BIG,
    BIG_COST,
    LONG,
    assert_serves,
    assert_used,
    models_of,
    room_for,
    send,
    settled,
    wait_for_alert,
)
from support import NO_RETRIES, assert_refused, upstream_of, url_of


def assert_estimated(guard, request, output):
    """About a token for three bytes, and output within the range."""
    third = len(request.body) / 3
    cost = settled(guard)
    counts = models_of(guard)[MODEL]
    assert (counts["calls"], counts["estimated_calls"], counts["cost"]) == (1, 1, cost)
    assert 0.7 * third <= counts["input_tokens"] <= 1.3 * third
    assert counts["output_tokens"] in output
    assert cost >= PRICE.of(Tokens(input=counts["input_tokens"], output=counts["output_tokens"]))


def test_concurrent_calls_do_not_all_pass_before_any_is_charged(serve_llm, llm, door, background):
    llm.gate, guard = threading.Event(), serve_llm(spend=budget(room_for(5)))
    calls = [background.submit(door.send, guard) for _ in range(30)]
    wait_for(lambda: len(llm.bills) >= 5, "five calls to leave")
    llm.gate.set()
    assert [each.result().refused for each in calls].count("spend") == 25
    assert_used(guard, 5 * BIG_COST)
    assert llm.paid == 5 * BIG_COST


@pytest.mark.parametrize("name", STREAMED)
def test_a_stream_that_the_caller_drops_is_charged(serve_llm, llm, door, name):
    llm.gate, guard = threading.Event(), serve_llm()
    request = FORMATS[name].request(prompt=LONG, cap=5000, stream=True)
    # Gemini reports as it goes, and this keeps its count so far small.
    llm.always_bills(Tokens(input=len(request.body) // 4, output=8))
    with door.open(guard, request) as connection, connection.stream() as response:
        assert response.read1()
    assert_estimated(guard, request, output=range(1024, 1500))


def test_a_stream_that_the_api_cuts_is_charged_up_to_its_cap(serve_llm, llm, door):
    llm.cuts, guard = True, serve_llm()
    request = CHAT.request(prompt=LONG, cap=300, stream=True)
    with pytest.raises(http.client.IncompleteRead):
        door.send(guard, request)
    assert_estimated(guard, request, output=[300])


def test_a_lost_answer_is_charged(serve_llm, llm, door):
    llm.cuts, guard = True, serve_llm()
    request = CHAT.request(prompt=LONG, cap=5000)
    assert door.send(guard, request).status == 502
    assert_estimated(guard, request, output=[1024])


def test_a_call_whose_caller_leaves_before_the_answer_is_charged(serve_llm, llm, door):
    llm.gate, guard = threading.Event(), serve_llm(timeout={"attempt": "1s"})
    request = CHAT.request(prompt=LONG, cap=300)
    with door.open(guard, request):
        wait_for(lambda: llm.bills, "the call to leave")
    assert_estimated(guard, request, output=[300])


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_with_no_usage_is_charged_an_estimate(serve_llm, llm, door, stream):
    llm.reports_usage, guard = False, serve_llm()
    request = CHAT.request(prompt=LONG, cap=300, stream=stream)
    assert door.send(guard, request).status == 200
    assert_estimated(guard, request, output=range(1, 301))


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "gemini", "converse"])
def test_cached_tokens_are_not_charged_twice(serve_llm, llm, door, name):
    llm.always_bills(Tokens(cached=200))
    guard = serve_llm()
    door.send(guard, FORMATS[name].request(prompt=LONG))
    assert_used(guard, "0.000074")


def test_calls_that_fail_leak_no_reservation(serve_llm, llm, api, door):
    failures = [reply(status) for status in (400, 401, 404, 500, 503)]
    api.handler = in_turn(*failures, llm)
    guard = serve_llm(spend=budget(room_for(1)), retry=NO_RETRIES, loops="off", breaker="off")
    assert [door.send(guard).status for _ in range(6)] == [400, 401, 404, 500, 503, 200]
    assert_used(guard, BIG_COST)


def test_an_attempt_that_got_no_connection_costs_nothing(serve_llm, closed_port):
    guard = serve_llm(url=url_of(closed_port), spend=budget(room_for(1)), retry=NO_RETRIES)
    assert [send(guard).refused for _ in range(2)] == ["connect"] * 2
    assert_used(guard, 0)


def test_a_caller_that_leaves_the_queue_leaks_no_reservation(serve_llm, llm, door, background):
    llm.gate, guard = threading.Event(), serve_llm(spend=budget(room_for(3)), concurrency=1)
    first = background.submit(door.send, guard)
    wait_for(lambda: llm.bills, "the first call to leave")
    with contextlib.ExitStack() as leavers:
        for _ in range(4):
            leavers.enter_context(door.open(guard, BIG))
        assert door.send(guard).refused == "concurrency"
    llm.gate.set()
    assert first.result().status == 200
    assert_used(guard, BIG_COST)
    assert_serves(guard, 2)


def test_a_reservation_is_not_counted_beside_its_settlement(serve_llm, store):
    assert_serves(serve_llm({"store": store}, spend=budget(room_for(8))), 8)


def test_a_call_with_no_cap_does_not_reserve_the_whole_budget(serve_llm, llm, door, background):
    llm.gate, guard = threading.Event(), serve_llm(spend=budget(5))
    calls = [background.submit(door.send, guard, CHAT.request(cap=None)) for _ in range(10)]
    wait_for(lambda: len(llm.bills) == 10, "all to be in flight together")
    llm.gate.set()
    assert [each.result().status for each in calls] == [200] * 10
    assert_used(guard, llm.paid)


def test_an_explicit_zero_is_not_replaced_by_an_estimate(serve_llm, llm, door):
    llm.always_bills(Tokens())
    guard = serve_llm()
    for name, wire in FORMATS.items():
        for stream in {False, name in STREAMED}:
            assert door.send(guard, wire.request(stream=stream)).status == 200
            assert settled(guard) == 0, (name, stream)
    counts = models_of(guard)[MODEL]
    assert (counts["calls"], counts["estimated_calls"]) == (len(llm.bills), 0)


def test_an_unknown_model_is_charged_the_stated_default_and_raises_an_alert(serve_llm, llm, door):
    llm.always_bills(Tokens(input=20, output=100))
    guard = serve_llm()
    assert door.send(guard, CHAT.request(model="unheard-of")).status == 200
    assert_used(guard, (20 * 15 + 100 * 75) / Decimal(10**6))
    assert "unheard-of" in wait_for_alert(guard, "unpriced")["summary"]


def test_the_price_of_an_unknown_model_is_the_users_to_set(serve_llm, llm, door):
    guard = serve_llm(model_prices={"default": MODEL_PRICES[MODEL]})
    door.send(guard, CHAT.request(model="unheard-of"))
    assert_used(guard, llm.paid)


def test_a_path_that_the_meter_does_not_know_is_shown_and_stops_at_the_cap(
    serve_llm, llm, api, door
):
    guard = serve_llm(spend=budget(room_for(1)))
    unknown = Request("/v2/novel", b'{"text":"Hello"}', {"Content-Type": "application/json"})
    api.handler = reply_json(200, {"id": "1"})
    assert door.send(guard, unknown).status == 200
    assert wait_for_alert(guard, "unpriced")["upstream"] == "api"
    assert upstream_of(guard)["unmetered"] == 1

    api.handler = llm
    llm.always_bills(Tokens(output=50_000))
    door.send(guard)
    assert_used(guard, llm.paid)
    assert_refused(door.send(guard, unknown), 429, "spend")


@pytest.mark.parametrize(
    "target",
    [
        "/openai/deployments/x/chat/completions?api-version=1",
        "/v1/chat/completions/",
        "/v1/chat/%63ompletions",
        "/v1//chat//completions",
        "/V1/Chat/Completions",
    ],
)
def test_another_spelling_of_a_path_is_not_silently_free(serve_llm, api, target):
    usage = {"prompt_tokens": 20, "completion_tokens": 10}
    api.handler, guard = reply_json(200, {"model": MODEL, "usage": usage}), serve_llm()
    assert send(guard, Request(target, BIG.body, BIG.headers)).status == 200
    wait_for(lambda: settled(guard) or upstream_of(guard)["unmetered"], "the call to be counted")
    assert (settled(guard) > 0) != (upstream_of(guard)["unmetered"] == 1)
