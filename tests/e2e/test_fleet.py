"""Guards on one Redis keep to one set of limits."""

import shutil
import subprocess
import threading
import time
from datetime import datetime

import pytest

from harness.callers import Callers
from harness.guard import wait_for_fleet
from harness.handlers import after, by_path, hang, reply
from harness.load import peak
from harness.quotas import monthly
from harness.stamps import StampingApi
from harness.waiting import wait_for
from support import (
    NO_RETRIES,
    SLOW_PROBES,
    assert_refused,
    call_anew,
    open_breaker,
    seconds_until_retry,
    spend_all,
    upstream_of,
    wait_for_used,
)

RATE = {"limit": "20/s", "burst": 5}


@pytest.fixture
def stamping(stack):
    return stack.enter_context(StampingApi())


def assert_one_rate(guards, stamping):
    """Each guard has callers enough to use the whole rate alone."""
    with Callers([guard.url for guard in guards] * 4) as callers:
        callers.wait_for_more(60)
    assert peak(stamping.arrivals) <= 25
    assert peak(stamping.arrivals, span=2) <= 45


def ten_seconds_ahead():
    """What `faketime` sets. As a wrapper it would fork, and keep signals from the guard."""
    assert shutil.which("faketime"), "faketime is missing; run scripts/setup"
    command = ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    library = subprocess.check_output(command, text=True).strip()
    return {"LD_PRELOAD": library, "FAKETIME": "+10s", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}


def test_three_guards_keep_to_one_rate(serve_fleet, stamping):
    assert_one_rate(serve_fleet(3, url=stamping.url, rate=RATE), stamping)


def test_guards_whose_clocks_are_ten_seconds_apart_keep_to_one_rate(start_guard, redis, stamping):
    config = {"store": redis.url, "upstreams": {"api": {"url": stamping.url, "rate": RATE}}}
    guards = [start_guard(config), start_guard(config, env=ten_seconds_ahead())]
    stamp = guards[1].wait_for_log(r"(\S+Z) +INFO listening for calls")[1]
    assert datetime.fromisoformat(stamp).timestamp() - time.time() > 5
    wait_for_fleet(guards)
    assert_one_rate(guards, stamping)
    for guard in guards:
        wait_for(lambda guard=guard: call_anew(guard).status == 200, "each to get a turn", 5)
    # A clean stop lets libfaketime remove its shared memory.
    guards[1].process.terminate()
    assert guards[1].wait() == 0


def test_three_guards_spend_one_quota_exactly(serve_fleet, stamping):
    guards = serve_fleet(3, url=stamping.url, quota=monthly(600))
    with Callers([guard.url for guard in guards] * 2) as callers:
        callers.wait_for_more(500)
    spend_all(*guards)
    assert len(stamping.arrivals) == 600
    for guard in guards:
        wait_for_used(guard, 600)


def test_slots_that_one_guard_fills_are_denied_to_another(serve_fleet, api, background):
    gate = threading.Event()
    api.handler = after(gate, reply(200))
    first, second = serve_fleet(2, concurrency=3)
    calls = [background.submit(call_anew, first) for _ in range(3)]
    api.wait_for_calls(3)
    assert_refused(call_anew(second), 503, "concurrency")
    assert len(api.ledger) == 3
    gate.set()
    assert [call.result().status for call in calls] == [200] * 3
    wait_for(lambda: call_anew(second).status == 200, "the slots to come free")


def test_a_dead_guards_slots_expire(serve_fleet, api, background):
    api.handler = hang
    first, second = serve_fleet(2, concurrency=2)
    for _ in range(2):
        background.submit(call_anew, first)
    api.wait_for_calls(2)
    first.kill()
    gate = threading.Event()
    api.handler = after(gate, reply(200))
    assert_refused(call_anew(second), 503, "concurrency")
    with Callers([second.url] * 3):
        api.wait_for_calls(4)
        assert upstream_of(second)["in_flight"] == 2
        gate.set()


def test_a_providers_pause_holds_that_credential_on_every_guard(serve_fleet, api):
    first, second = serve_fleet(2)
    api.handler = reply(429, headers={"Retry-After": "50"})
    assert first.call("/api/1", headers={"Authorization": "one"}).status == 429
    api.handler = reply(200)
    wait_for(lambda: upstream_of(second)["provider_pauses"], "the pause to spread")
    assert_refused(second.call("/api/2", headers={"Authorization": "one"}), 429, "paused")
    assert second.call("/api/2", headers={"Authorization": "two"}).status == 200
    assert len(api.ledger) == 2


def test_a_request_that_one_guard_holds_is_held_by_another(serve_fleet, api):
    api.handler = by_path({"/stuck": reply(500)}, otherwise=reply(200))
    first, second = serve_fleet(2, retry=NO_RETRIES)

    def held_for_long():
        answer = first.call("/api/stuck")
        return answer.refused == "loop" and seconds_until_retry(answer) > 2.5

    wait_for(held_for_long, "the hold to grow")
    calls = len(api.ledger)
    wait_for(lambda: upstream_of(second)["held"], "the hold to spread")
    assert_refused(second.call("/api/stuck"), 429, "loop")
    assert len(api.ledger) == calls
    assert call_anew(second).status == 200


def test_a_breaker_that_one_guard_opens_is_open_on_another(serve_fleet, api):
    first, second = serve_fleet(2, breaker=SLOW_PROBES)
    open_breaker(first, api)
    calls = len(api.ledger)
    wait_for(lambda: upstream_of(second)["breaker"] == "open", "the outage to spread")
    assert_refused(call_anew(second), 503, "breaker")
    assert len(api.ledger) == calls


def test_one_call_probes_for_the_fleet_and_its_success_frees_all(serve_fleet, api, background):
    guards = serve_fleet(3, breaker={"probe_after": "2s", "probe_max": "1m"}, retry=NO_RETRIES)
    refusal = open_breaker(guards[0], api)
    for guard in guards:
        wait_for(lambda guard=guard: upstream_of(guard)["breaker"] == "open", "the outage")
    before, gate = len(api.ledger), threading.Event()
    api.handler = after(gate, reply(200))
    time.sleep(max(0, seconds_until_retry(refusal)))
    with Callers([guard.url for guard in guards] * 3) as callers:
        api.wait_for_calls(before + 1)
        callers.wait_for_more(45, "breaker")
        probes = len(api.ledger) - before
        gate.set()
    assert probes == 1
    for guard in guards:
        wait_for(lambda guard=guard: call_anew(guard).status == 200, "each to recover")


def test_a_guard_that_succeeds_is_not_shut_off_by_one_that_fails(serve, redis, api, start_api):
    # Two mocks under one name stand for one API, which only one of the guards can reach.
    broken = start_api()
    well, ill = serve({"store": redis.url}), serve({"store": redis.url}, url=broken.url)
    wait_for_fleet([well, ill])
    with Callers([well.url] * 2) as healthy:
        healthy.wait_for_more(10)
        open_breaker(ill, broken)
        calls = len(broken.ledger)
        with Callers([ill.url]):
            broken.wait_for_calls(calls + 2)
        healthy.wait_for_more(10)
    assert healthy.results.keys() == {200}
    assert upstream_of(ill)["breaker"] == "open"
