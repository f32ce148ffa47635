"""Money and metered units for APIs that are not LLMs."""

import asyncio
import json
from decimal import Decimal

import pytest

from harness.handlers import in_turn, reply, reply_json
from harness.llm.billing import budget
from harness.llm.codings import CODINGS
from harness.llm.wire import Request
from harness.quotas import monthly
from money_support import assert_serves, assert_used, send
from support import assert_refused, spend_all, upstream_of, url_of, wait_for_used

MESSAGE = Request("/messages", b"To=1&Body=Hello")
CREDITS = {"header": "X-Credits-Used"}
QUERY_COST = {"pointer": "/extensions/cost/actualQueryCost"}


def credits(count):
    return reply(200, b"ok", {"X-Credits-Used": str(count)})


def query_cost(count):
    return {"data": {"actualQueryCost": 999}, "extensions": {"cost": {"actualQueryCost": count}}}


def test_a_unit_price_is_spent_exactly_to_the_limit(serve, api, store):
    # In floating point three tenths come to more than 0.3.
    guard = serve({"store": store}, unit_price="0.1 EUR", spend=budget("0.3", "EUR"))
    assert_serves(guard, 3, request=MESSAGE)
    assert_used(guard, "0.3")
    assert len(api.ledger) == 3
    assert (upstream_of(guard)["currency"], upstream_of(guard)["unmetered"]) == ("EUR", 0)


def test_a_route_has_its_own_price_and_its_cost_in_units(serve, store):
    routes = [
        {"name": "picture", "path": "/picture", "unit_price": "0.02 USD"},
        {"name": "long", "path": "/long", "cost": 3},
        {"name": "free", "path": "/free", "cost": 0},
    ]
    guard = serve({"store": store}, unit_price="0.0079 USD", spend=budget(20), routes=routes)
    for path in ("/picture", "/long", "/free", "/plain"):
        assert send(guard, Request(path, b"")).status == 200
    guard.restart()
    assert_used(guard, Decimal("0.02") + 4 * Decimal("0.0079"))


def test_each_attempt_that_left_is_paid_for_as_a_quota_counts_it(serve, api, closed_port):
    priced = {"unit_price": "1 USD", "spend": budget(20)}
    api.handler = in_turn(reply(503), reply(200))
    reached, unreached = serve(**priced), serve(url=url_of(closed_port), **priced)
    assert (reached.call("/api/").attempts, unreached.call("/api/").status) == (2, 502)
    assert_used(reached, 2)
    assert_used(unreached, 0)


def test_a_fleet_shares_what_a_unit_price_spends(serve_fleet, api):
    guards = serve_fleet(3, unit_price="0.25 USD", spend=budget(5))
    answers = [send(guard, MESSAGE) for _ in range(10) for guard in guards]
    assert {answer.refused for answer in answers} == {None, "spend"}
    assert 18 <= len(api.ledger) <= 20
    assert_used(guards[0], Decimal("0.25") * len(api.ledger))


def test_a_header_gives_the_units_of_a_call(serve_llm, api, door):
    api.handler = in_turn(credits(25), credits(0), credits(80))
    guard = serve_llm(model_prices=None, meter=CREDITS, quota=monthly(100), unit_price="0.01 USD")
    for used in (25, 25, 105):
        assert door.send(guard, MESSAGE).status == 200
        wait_for_used(guard, used)
    assert_used(guard, "1.05")
    assert_refused(door.send(guard, MESSAGE), 429, "quota")


def test_a_fraction_of_a_unit_is_not_lost(serve, api):
    api.handler = credits(0.5)
    guard = serve(meter=CREDITS, quota=monthly(4))
    spend_all(guard)
    assert 4 <= len(api.ledger) <= 8


@pytest.mark.parametrize("coding", [None, "gzip"])
def test_a_pointer_gives_the_units_of_a_call_and_they_outlive_a_restart(serve, api, store, coding):
    body, headers = json.dumps(query_cost(46)).encode(), {"Content-Type": "application/json"}
    if coding:
        body, headers["Content-Encoding"] = b"".join(CODINGS[coding]([body])), coding
    api.handler = reply(200, body, headers)
    guard = serve({"store": store}, meter=QUERY_COST, quota=monthly(1000))
    assert send(guard, MESSAGE).body == body
    guard.restart()
    send(guard, MESSAGE)
    wait_for_used(guard, 92)


@pytest.mark.parametrize(
    ("meter", "handler"),
    [
        (CREDITS, reply(200)),
        (CREDITS, credits("many")),
        (CREDITS, credits(-5)),
        (QUERY_COST, reply_json(200, query_cost(None))),
        (QUERY_COST, reply(200, b"<html>")),
    ],
    ids=["absent", "words", "negative", "null", "not-json"],
)
def test_a_call_whose_units_cannot_be_read_keeps_its_routes_cost(serve, api, meter, handler):
    api.handler = handler
    routes = [{"name": "all", "path": "/messages", "cost": 7}]
    guard = serve(meter=meter, quota=monthly(1000), routes=routes)
    assert send(guard, MESSAGE).status == 200
    guard.restart()
    wait_for_used(guard, 7)


def test_an_error_that_comes_in_parts_is_charged_the_units_that_it_reports(serve, api):
    async def late_error(exchange):
        await exchange.read_all()
        await exchange.start_stream(400, {"Content-Type": "application/json"})
        await asyncio.sleep(0.02)
        await exchange.send_piece(json.dumps(query_cost(46)).encode())
        await exchange.end_stream()

    api.handler, guard = late_error, serve(meter=QUERY_COST, quota=monthly(1000))
    assert send(guard, MESSAGE).status == 400
    wait_for_used(guard, 46)


@pytest.mark.parametrize("meter", [None, "off"])
def test_a_call_to_a_model_pays_for_its_tokens_too_unless_the_meter_is_off(serve_llm, llm, meter):
    guard = serve_llm(unit_price="0.25 USD", meter=meter)
    assert send(guard).status == 200
    assert llm.paid > 0
    assert_used(guard, Decimal("0.25") + (0 if meter else llm.paid))
