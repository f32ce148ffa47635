"""`spend` is a hard cap, on a route, an upstream and all upstreams together."""

import threading
import time
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from harness.llm.billing import MODEL, MODEL_PRICES, PRICE, Tokens, budget
from harness.llm.formats import CHAT, FORMATS
from harness.llm.spending import spend_cap
from harness.messages import encode_head
from harness.waiting import wait_for
from money_support import (
    BASE_URL,
    BIG,
    BIG_COST,
    assert_becomes,
    assert_serves,
    assert_used,
    money_in,
    room_for,
    send,
    spend_of,
)
from support import assert_refused, seconds_until_retry, upstream_of


def test_200_callers_spend_95_to_100_percent_and_the_status_is_the_ledger(store):
    cap = Decimal(2)
    outcome = spend_cap(cap, store, guards=1, callers=200, seed=1)
    assert cap * Decimal("0.95") <= outcome.paid <= cap
    assert (outcome.used, outcome.reserved) == ([outcome.paid], [0])
    assert outcome.results.keys() <= {200, "spend", "store"}


def test_at_the_cap_a_call_is_refused_for_the_rest_of_the_period(serve_llm, llm, api, door):
    guard = serve_llm(spend=budget(room_for(3)))
    assert [door.send(guard).status for _ in range(3)] == [200] * 3
    refusal = door.send(guard)
    assert_refused(refusal, 429, "spend")
    assert seconds_until_retry(refusal) > 86400
    assert "Retry-After" not in refusal.headers
    assert len(api.ledger) == 3
    assert_used(guard, llm.paid)


def test_what_a_large_call_cannot_use_is_left_for_a_small_one(serve_llm):
    guard = serve_llm(spend=budget(room_for(1)))
    assert_serves(guard, 1)
    assert send(guard, CHAT.request(cap=100)).status == 200


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("chat", {"n": 2}),
        ("chat", {"max_completion_tokens": None, "max_tokens": 20_000}),
        ("gemini", {"generationConfig": {"maxOutputTokens": 10_000, "candidateCount": 2}}),
    ],
)
def test_the_cap_on_output_counts_every_choice(serve_llm, api, name, more):
    guard = serve_llm(spend=budget(room_for(1)))
    assert_refused(send(guard, FORMATS[name].request(cap=10_000, more=more)), 429, "spend")
    assert api.ledger == []


def test_a_call_billed_over_its_reservation_is_charged_in_full(serve_llm, llm, door):
    guard, small = serve_llm(spend=budget(1)), CHAT.request(cap=10)
    llm.always_bills(Tokens(input=20, output=50_000))
    assert door.send(guard, small).status == 200
    assert_used(guard, llm.paid)
    assert door.send(guard, small).status == 200
    assert llm.paid > 1
    assert_refused(door.send(guard, small), 429, "spend")
    assert_used(guard, llm.paid)


def test_a_call_that_only_reservations_keep_out_waits_for_them(serve_llm, llm, background):
    llm.always_bills(Tokens(input=20, output=10))
    llm.gate, guard = threading.Event(), serve_llm(spend=budget(room_for(2)))
    calls = [background.submit(send, guard) for _ in range(6)]
    wait_for(lambda: len(llm.bills) == 2, "two calls to leave")
    used, reserved = money_in(spend_of(guard))
    assert used == 0
    assert 2 * BIG_COST <= reserved <= room_for(2)
    assert (len(llm.bills), any(each.done() for each in calls)) == (2, False)
    guard.wait_for_log("waits, as .* max_tokens")
    llm.gate.set()
    assert [each.result().status for each in calls] == [200] * 6


def test_a_long_prompt_near_the_limit_goes_if_a_careful_estimate_fits(serve_llm, llm):
    request = CHAT.request(prompt="word " * 60_000)
    limit = PRICE.of(Tokens(cache_write=len(request.body) // 3 + 1000, output=100))
    assert limit < PRICE.of(Tokens(input=len(request.body)))
    guard = serve_llm(spend=budget(limit))
    assert_serves(guard, 1, request=request)
    assert llm.paid <= limit


@pytest.mark.parametrize(
    ("unbounded", "tokens"),
    [
        (CHAT.request(cap=None), Tokens(input=20, output=8000)),
        (FORMATS["responses"].request(more={"previous_response_id": "r"}), Tokens(input=30_000)),
    ],
    ids=["no-cap", "by-reference"],
)
def test_unbounded_calls_pass_the_cap_by_one_call_at_most(
    serve_llm, llm, background, unbounded, tokens
):
    llm.always_bills(tokens)
    llm.latency, cap = 0.05, Decimal("0.15")
    guard = serve_llm(spend=budget(cap))
    answers = list(background.map(lambda _: send(guard, unbounded), range(20)))
    assert {answer.refused for answer in answers} == {None, "spend"}
    assert llm.paid - llm.bills[-1].cost <= cap
    assert_used(guard, llm.paid)


def test_a_models_max_output_bounds_a_call_with_no_cap(serve_llm, llm, background):
    llm.gate, request = threading.Event(), CHAT.request(cap=None)
    guard = serve_llm(model_prices={MODEL: {"input": 0, "output": 1, "max_output": 500}})
    call = background.submit(send, guard, request)
    assert_becomes(lambda: money_in(spend_of(guard)), (0, Decimal("0.0005")))
    llm.gate.set()
    assert call.result().status == 200


def test_a_routes_limit_stops_that_route_and_counts_towards_the_upstreams(serve_llm, llm, store):
    routes = [{"name": "chat", "path": "/v1/chat/completions", "spend": budget(room_for(2))}]
    guard = serve_llm({"store": store}, spend=budget(room_for(5)), routes=routes)
    assert_serves(guard, 2)
    assert_serves(guard, 3, request=FORMATS["anthropic"].request(cap=10_000))
    assert_becomes(
        lambda: {each["route"]: money_in(each) for each in upstream_of(guard)["spend"]},
        {None: (llm.paid, 0), "chat": (2 * BIG_COST, 0)},
    )


def test_the_top_level_limit_is_shared_by_all_upstreams(serve, llm, api, store):
    upstream = {"url": api.url, "model_prices": MODEL_PRICES}
    upstreams = {"api": upstream | {"spend": budget(room_for(2))}, "other": upstream}
    guard = serve({"store": store, "spend": budget(room_for(5)), "upstreams": upstreams})
    assert_serves(guard, 2)
    assert_serves(guard, 3, upstream="other")
    assert_becomes(lambda: money_in(guard.status()["spend"][0]), (llm.paid, 0))
    assert_used(guard, 2 * BIG_COST)


def test_a_call_in_one_upstreams_queue_keeps_none_of_the_total_from_another(serve, llm, api, stack):
    upstream = {"url": api.url, "model_prices": MODEL_PRICES}
    upstreams = {"api": upstream | {"rate": "1/min", "wait": "10m"}, "other": upstream}
    guard = serve({"spend": budget(room_for(3)), "upstreams": upstreams})
    assert send(guard).status == 200
    for _ in range(2):
        stack.enter_context(BASE_URL.open(guard, BIG))
    wait_for(lambda: upstream_of(guard)["waiting"] == 2, "both calls to queue")
    assert_serves(guard, 2, upstream="other")


@pytest.mark.parametrize("first", ["api", "other"])
def test_a_wait_for_the_total_does_not_count_against_wait(serve, llm, api, background, first):
    llm.always_bills(Tokens(input=20, output=10))
    upstream = {"url": api.url, "model_prices": MODEL_PRICES}
    upstreams = {"api": upstream | {"rate": "4/s", "wait": "1s"}, "other": upstream}
    llm.gate = threading.Event()
    guard = serve({"spend": budget(room_for(2)), "upstreams": upstreams})
    calls = [background.submit(send, guard, upstream=first) for _ in range(2)]
    wait_for(lambda: len(llm.bills) >= (1 if first == "api" else 2), "calls to leave")
    calls += [background.submit(send, guard) for _ in range(2)]
    guard.wait_for_log("waits, as")
    time.sleep(1.2)
    llm.gate.set()
    assert [each.result().status for each in calls] == [200] * 4


def test_a_request_that_arrives_slowly_is_still_read_whole(serve_llm, llm):
    guard, request = serve_llm(timeout={"idle": "1s"}), CHAT.request(stream=True)
    with guard.connect() as connection:
        fields = [("Host", "localhost"), ("Content-Length", str(len(request.body)))]
        connection.send(encode_head(f"POST /api{request.target} HTTP/1.1", fields))
        for byte in request.body[:8]:
            connection.send(bytes([byte]))
            time.sleep(0.2)
        connection.send(request.body[8:])
        assert connection.answer().status == 200
    assert_used(guard, llm.paid)


def test_the_tightest_of_several_limits_holds(serve_llm):
    guard = serve_llm(spend=["1000 USD/day", budget(room_for(2))])
    assert_serves(guard, 2)


def test_a_call_that_another_limit_refuses_reserves_nothing(serve_llm):
    guard = serve_llm(rate={"limit": "1/hour", "burst": 1})
    assert [send(guard, BIG).refused for _ in range(3)] == [None, "rate", "rate"]
    assert_used(guard, BIG_COST)


def test_each_way_to_write_a_limit_shows_in_the_status(serve_llm):
    zone = "Asia/Kolkata"
    month = {"limit": 7, "currency": "USD", "per": "month", "timezone": zone, "reset_day": 17}
    limits = upstream_of(serve_llm(spend=["$0.50/hour", "5 USD/day", month]))["spend"]
    shown = {each["per"]: (Decimal(each["limit"]), each["currency"]) for each in limits}
    assert shown == {"hour": (Decimal("0.5"), "USD"), "day": (5, "USD"), "month": (7, "USD")}
    [end] = (each["resets_at"] for each in limits if each["per"] == "month")
    assert f"{datetime.fromisoformat(end).astimezone(ZoneInfo(zone)):%d %T}" == "17 00:00:00"
