"""What has been spent outlives a process, and is shared by a fleet."""

import json
import threading
from decimal import Decimal

import pytest

from harness.llm.billing import MODEL, MODEL_PRICES, Price, Tokens, budget
from harness.llm.formats import CHAT
from harness.llm.spending import spend_cap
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
from support import assert_refused, succeeds, upstream_of, wait_for_store


def reload_with(guard, **keys):
    config = json.loads((guard.folder / "herdguard.yaml").read_text())
    config["upstreams"]["api"] |= keys
    guard.write_config(config)
    assert guard.reload()


def test_a_clean_stop_keeps_the_exact_sum_at_every_level(serve_llm, llm, store):
    routes = [{"name": "chat", "path": "/v1/chat/completions", "spend": budget(50)}]
    guard = serve_llm({"store": store, "spend": budget(200)}, routes=routes)
    for _ in range(3):
        assert send(guard).status == 200
    guard.restart()
    assert send(guard).status == 200
    assert_becomes(
        lambda: list(map(money_in, guard.status()["spend"] + upstream_of(guard)["spend"])),
        [(llm.paid, 0)] * 3,
    )


def test_a_restart_gives_no_fresh_budget(serve_llm, store):
    guard = serve_llm({"store": store}, spend=budget(room_for(3)))
    assert send(guard).status == 200
    guard.restart()
    assert_serves(guard, 2)
    guard.kill()
    guard.start()
    assert_serves(guard, 0)


def test_calls_in_flight_at_a_crash_stay_charged(serve_llm, llm, stack, store):
    llm.gate, guard = threading.Event(), serve_llm({"store": store}, spend=budget(room_for(2)))
    wait_for_store(guard, healthy=True)
    for _ in range(2):
        stack.enter_context(BASE_URL.open(guard, BIG))
    wait_for(lambda: len(llm.bills) == 2, "both calls to leave")
    guard.kill()
    llm.gate.set()
    guard.start()
    assert_serves(guard, 0)


def test_a_crash_costs_each_limit_the_reservation_and_a_small_lease(serve_llm, llm, stack, store):
    limit = budget(room_for(20))
    llm.gate, guard = threading.Event(), serve_llm({"store": store, "spend": limit}, spend=limit)
    wait_for_store(guard, healthy=True)
    stack.enter_context(BASE_URL.open(guard, BIG))
    wait_for(lambda: llm.bills, "the call to leave")
    guard.kill()
    llm.gate.set()
    guard.start()
    assert_serves(guard, 19)


def test_an_overcharge_outlives_a_restart(serve_llm, llm, store):
    llm.always_bills(Tokens(output=100_000))
    guard = serve_llm({"store": store}, spend=budget(1))
    assert send(guard, CHAT.request(cap=10)).status == 200
    guard.restart()
    assert_serves(guard, 0, request=CHAT.request(cap=10))
    assert_used(guard, llm.paid)


def test_five_kills_under_load_never_pass_the_cap(store):
    cap, guards = Decimal(2), 1 if store == "data" else 3
    outcome = spend_cap(cap, store, guards=guards, callers=18, kills=5, seed=1)
    assert outcome.paid_at_kills[-1] < outcome.paid <= cap


def test_a_reload_keeps_the_sum_and_applies_the_new_limit(serve_llm, llm, store):
    guard = serve_llm({"store": store}, spend=budget(room_for(1)))
    assert_serves(guard, 1)
    reload_with(guard, spend=budget(room_for(3)))
    assert_serves(guard, 2)
    reload_with(guard, spend=budget(100))
    assert send(guard).status == 200
    reload_with(guard, spend=budget(room_for(1)))
    assert_serves(guard, 0)
    assert_used(guard, llm.paid)


def test_a_call_in_flight_over_a_reload_is_settled_once(serve_llm, llm, background, store):
    llm.gate, guard = threading.Event(), serve_llm({"store": store})
    call = background.submit(send, guard)
    wait_for(lambda: llm.bills, "the call to leave")
    reload_with(guard, spend=budget(50))
    llm.gate.set()
    assert call.result().status == 200
    assert_used(guard, BIG_COST)


def test_new_prices_apply_from_the_reload_on(serve_llm, llm):
    guard = serve_llm()
    send(guard)
    llm.price = Price("1", "1", "1", "2")
    reload_with(guard, model_prices={MODEL: vars(llm.price)})
    send(guard)
    assert_used(guard, llm.paid)


def test_the_operator_can_raise_and_lower_the_sum(serve_llm, store):
    guard = serve_llm({"store": store}, spend=budget(10))
    assert send(guard).status == 200
    succeeds(guard, "spend", "set", "api", str(10 - room_for(2)))
    guard.restart()
    assert_serves(guard, 2)
    succeeds(guard, "spend", "set", "api", "0.000000001")
    assert send(guard).status == 200
    assert_used(guard, BIG_COST + Decimal("0.000000001"))


def test_the_operator_corrects_one_limit_and_no_other(serve_llm):
    routes = [{"name": "chat", "path": "/v1/chat/completions", "spend": budget(50)}]
    guard = serve_llm({"spend": budget(200)}, spend=[budget(100), "20 USD/day"], routes=routes)
    assert "all upstreams have spent 3" in succeeds(guard, "spend", "set", "*", "3")
    succeeds(guard, "spend", "set", "api", "5", "--per", "month")
    succeeds(guard, "spend", "set", "api", "7.5", "--route", "chat")
    assert_becomes(
        lambda: {
            Decimal(each["limit"]): Decimal(each["used"])
            for each in guard.status()["spend"] + upstream_of(guard)["spend"]
        },
        {200: 3, 100: 5, 20: 0, 50: Decimal("7.5")},
    )


@pytest.mark.parametrize(
    "words",
    [["api", "lots"], ["api", "-1"], ["nobody", "1"], ["*", "1"], ["api", "1", "--per", "hour"]],
)
def test_a_mistaken_correction_is_rejected_and_changes_nothing(serve_llm, words):
    guard = serve_llm()
    send(guard)
    result = guard.command("spend", "set", *words)
    assert (result.returncode != 0, bool(result.stderr)) == (True, True)
    assert_used(guard, BIG_COST)


def test_a_correction_reaches_the_fleet(serve_fleet, llm):
    first, second = serve_fleet(2, spend=budget(10), model_prices=MODEL_PRICES)
    assert send(second).status == 200
    assert_becomes(lambda: Decimal(spend_of(first)["used"]), BIG_COST)
    succeeds(first, "spend", "set", "api", "10")
    assert_used(second, 10)
    assert_serves(second, 0)


def test_twelve_guards_spend_90_to_100_percent_and_each_status_is_the_ledger(redis):
    cap = Decimal(3)
    outcome = spend_cap(cap, redis.url, guards=12, callers=200, seed=1)
    assert cap * Decimal("0.9") <= outcome.paid <= cap
    assert (outcome.used, outcome.reserved) == ([outcome.paid] * 12, [0] * 12)


def test_one_guards_overcharge_stops_the_others(serve_fleet, llm):
    first, second = serve_fleet(2, spend=budget(1), model_prices=MODEL_PRICES)
    small = CHAT.request(cap=10)
    assert send(second, small).status == 200
    llm.always_bills(Tokens(output=100_000))
    assert send(first, small).status == 200
    assert_used(second, llm.paid)
    assert_refused(send(second, small), 429, "spend")


def test_without_the_store_a_fleet_stays_under_the_cap(serve_fleet, llm, redis):
    guards = serve_fleet(2, spend=budget(room_for(6)), model_prices=MODEL_PRICES)
    for guard in guards:
        assert send(guard).status == 200
    redis.kill()
    for guard in guards:
        wait_for_store(guard, healthy=False)
        answers = [guard.call(f"/api{BIG.target}", "POST", BIG.headers, BIG.body) for _ in range(6)]
        assert answers[-1].refused in ("store", "spend")
    assert llm.paid <= room_for(6)
