"""`tokens` is a rate, by what calls really used."""

import threading

import pytest

from harness.llm.billing import Tokens
from harness.llm.formats import CHAT
from harness.waiting import wait_for
from money_support import assert_used, send
from support import assert_refused

# Slow enough for next to nothing to come back during a test.
HOURLY = "3500/hour"
REQUEST = CHAT.request(cap=980)


@pytest.fixture(autouse=True)
def thousand_a_call(llm):
    llm.always_bills(Tokens(input=20, output=980))


def served(guard, tries=6):
    answers = [send(guard, REQUEST) for _ in range(tries)]
    assert {answer.refused for answer in answers} <= {None, "tokens"}
    return sum(answer.status == 200 for answer in answers)


def test_past_the_rate_a_call_is_refused_and_told_when_to_retry(serve_llm, api, door):
    guard = serve_llm(spend=None, model_prices=None, tokens={"limit": "6000/min", "burst": 2200})
    first = [door.send(guard, REQUEST) for _ in range(2)]
    refusal = door.send(guard, REQUEST)
    assert [answer.status for answer in first] == [200] * 2
    assert_refused(refusal, 429, "tokens")
    assert 1 <= int(refusal.headers["Retry-After"]) <= 20
    assert len(api.ledger) == 2


def test_the_burst_is_the_whole_count_unless_set(serve_llm, store):
    assert served(serve_llm({"store": store}, spend=None, tokens="3_500/hour")) == 3


def test_a_call_queues_for_tokens_that_come_within_its_wait(serve_llm):
    guard = serve_llm(spend=None, tokens={"limit": "5000/s", "burst": 1100}, wait="10s")
    assert served(guard, tries=4) == 4


def test_what_a_call_did_not_use_is_given_back(serve_llm, llm, store):
    llm.always_bills(Tokens(input=20, output=10))
    assert served(serve_llm({"store": store}, spend=None, tokens=HOURLY), tries=20) == 20


def test_what_a_call_used_beyond_its_estimate_is_taken(serve_llm, llm, store):
    llm.always_bills(Tokens(input=20, output=10, reasoning=5000))
    assert served(serve_llm({"store": store}, spend=None, tokens=HOURLY)) == 1


def test_calls_in_flight_hold_their_estimate(serve_llm, llm, background):
    llm.gate, guard = threading.Event(), serve_llm(spend=None, tokens=HOURLY)
    calls = [background.submit(send, guard, REQUEST) for _ in range(10)]
    wait_for(lambda: sum(each.done() for each in calls) + len(llm.bills) == 10, "every verdict")
    llm.gate.set()
    assert [each.result().refused for each in calls].count("tokens") == 7


def test_a_call_refused_for_tokens_costs_no_money(serve_llm, llm):
    guard = serve_llm(tokens=HOURLY)
    assert served(guard) == 3
    assert_used(guard, llm.paid)


def test_a_restart_gives_no_fresh_burst(serve_llm, store):
    guard = serve_llm({"store": store}, spend=None, tokens=HOURLY)
    assert served(guard, tries=2) == 2
    guard.restart()
    assert served(guard) == 1
    guard.kill()
    guard.start()
    assert served(guard) == 0


def test_a_fleet_shares_one_rate(serve_fleet):
    guards = serve_fleet(3, tokens="9500/hour")
    assert 7 <= sum(served(guard, tries=1) for _ in range(5) for guard in guards) <= 9
