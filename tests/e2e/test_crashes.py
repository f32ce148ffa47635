"""What a guard has learnt of an API outlives its process, on each store."""

import time

import pytest

from harness.callers import Callers
from harness.handlers import by_path, reply
from harness.waiting import wait_for
from support import NO_RETRIES, SLOW_PROBES, assert_refused, open_breaker, seconds_until_retry

ALICE = {"Authorization": "Bearer alice"}
BOB = {"Authorization": "Bearer bob"}


@pytest.fixture(params=["kill-9", "clean-stop"])
def restart(request):
    def crash(guard):
        # No call waits for these to be stored, so a crash may lose the last moment's.
        time.sleep(0.5)
        guard.kill()
        guard.start()

    return crash if request.param == "kill-9" else lambda guard: guard.restart()


def test_an_open_breaker_stays_open(serve, api, store, restart):
    guard = serve({"store": store}, breaker=SLOW_PROBES)
    open_breaker(guard, api)
    calls = len(api.ledger)
    restart(guard)
    assert_refused(guard.call("/api/other"), 503, "breaker")
    assert len(api.ledger) == calls


def test_a_held_request_stays_held_and_others_pass(serve, api, store, restart):
    api.handler = by_path({"/stuck": reply(500)}, otherwise=reply(200))
    guard = serve({"store": store}, retry=NO_RETRIES)

    def is_held_for_long():
        answer = guard.call("/api/stuck")
        return answer.refused == "loop" and seconds_until_retry(answer) > 6

    # Each hold is twice as long as the last, and the first could lapse during the restart.
    wait_for(is_held_for_long, "a long hold", 30)
    calls = len(api.ledger)
    restart(guard)
    assert_refused(guard.call("/api/stuck"), 429, "loop")
    assert len(api.ledger) == calls
    assert guard.call("/api/healthy").status == 200


def test_a_providers_pause_keeps_its_end_and_its_account(serve, api, store, restart):
    api.handler = reply(429, headers={"Retry-After": "600"})
    guard = serve({"store": store})
    assert guard.call("/api/items/1", headers=ALICE).attempts == 1
    api.handler = reply(200)
    restart(guard)
    refusal = guard.call("/api/items/2", headers=ALICE)
    assert_refused(refusal, 429, "paused")
    assert 570 < seconds_until_retry(refusal) < 750
    assert len(api.ledger) == 1
    assert guard.call("/api/items/2", headers=BOB).status == 200


def test_the_usual_rate_is_remembered_so_a_spike_is_seen_at_once(serve, store, restart):
    # Without its baseline, the rule would first learn the flood, and take that for usual.
    rules = {"rate-spike": {"window": "1s", "baseline": "6s", "floor": 1}}
    guard = serve({"store": store, "alerts": {"rules": rules}})
    with Callers([guard.url], pause=0.2) as callers:
        callers.wait_for_more(25)
    restart(guard)
    with Callers([guard.url] * 2, pause=0.01):
        wait_for(lambda: guard.alerts("rate-spike") == ["firing"], "the alert")
