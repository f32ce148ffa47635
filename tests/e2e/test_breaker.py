"""An outage opens the breaker, one call probes, and recovery closes it."""

import contextlib
import itertools
import threading
import time

from harness.handlers import after, hang, in_turn, reply
from harness.waiting import wait_for
from support import NO_RETRIES, SLOW_PROBES, assert_refused, open_breaker, seconds_until_retry

QUICK_PROBES = {"probe_after": "300ms", "probe_max": "1s"}
# Only a hang-up, not probe_max, can free the probe's turn within a test.
PATIENT_PROBES = {"probe_after": "500ms", "probe_max": "1m"}


def wait_for_probe_turn(refusal):
    time.sleep(max(0, seconds_until_retry(refusal)) + 0.1)


def wait_for_success(guard):
    numbers = itertools.count()
    wait_for(lambda: guard.call(f"/api/new/{next(numbers)}").status == 200, "a call to succeed")


@contextlib.contextmanager
def hanging_probe(guard, api):
    """Opens the breaker, keeps its probe unanswered, and gives the probe's place in the ledger."""
    wait_for_probe_turn(open_breaker(guard, api))
    before = len(api.ledger)
    api.handler = in_turn(hang, reply(200))
    with guard.connect() as connection:
        connection.request("/api/probe")
        api.wait_for_calls(before + 1)
        yield before


def test_an_open_breaker_sends_nothing_and_says_when_to_return(serve, api):
    guard = serve(breaker=SLOW_PROBES)
    open_breaker(guard, api)
    calls = len(api.ledger)
    refusal = guard.call("/api/other")
    assert_refused(refusal, 503, "breaker")
    assert 0 < seconds_until_retry(refusal) <= int(refusal.headers["Retry-After"]) <= 60
    assert len(api.ledger) == calls


def test_a_good_probe_closes_the_breaker(serve, api):
    guard = serve(breaker=QUICK_PROBES)
    open_breaker(guard, api)
    api.handler = reply(200)
    wait_for_success(guard)
    assert {guard.call(f"/api/{number}").status for number in range(20)} == {200}


def test_one_of_a_hundred_calls_probes(serve, api, background):
    guard = serve(breaker=PATIENT_PROBES, retry=NO_RETRIES)
    wait_for_probe_turn(open_breaker(guard, api))
    before, gate = len(api.ledger), threading.Event()
    api.handler = after(gate, reply(200))
    calls = [background.submit(guard.call, f"/api/{number}") for number in range(100)]
    wait_for(lambda: sum(call.done() for call in calls) >= 99, "all but the probe to end")
    gate.set()
    assert sorted(call.result().status for call in calls) == [200] + [503] * 99
    assert len(api.ledger) == before + 1


def test_a_probe_whose_caller_hangs_up_frees_its_turn(serve, api):
    guard = serve(breaker=PATIENT_PROBES, retry=NO_RETRIES)
    with hanging_probe(guard, api):
        assert guard.call("/api/meanwhile").refused == "breaker"
    wait_for_success(guard)


def test_a_probe_that_hangs_gives_up_its_turn(serve, api):
    guard = serve(breaker=QUICK_PROBES, retry=NO_RETRIES)
    with hanging_probe(guard, api) as before:
        wait_for_success(guard)
    probe, following = api.ledger[before:]
    assert following.at - probe.at > 0.5


def test_a_late_success_leaves_the_breaker_open(serve, api, background):
    gate = threading.Event()
    api.handler = after(gate, reply(200))
    guard = serve(breaker=SLOW_PROBES, retry=NO_RETRIES)
    slow = background.submit(guard.call, "/api/slow")
    api.wait_for_calls(1)
    open_breaker(guard, api)
    gate.set()
    assert slow.result().status == 200
    assert guard.call("/api/next").refused == "breaker"


def test_sixty_404s_leave_the_breaker_closed(serve, api):
    api.handler = reply(404)
    guard = serve()
    assert {guard.call(f"/api/{number}").status for number in range(60)} == {404}
    assert len(api.ledger) == 60


def test_404s_between_500s_do_not_keep_the_breaker_closed(serve, api):
    api.handler = in_turn(*[reply(404), reply(500)] * 30)
    guard = serve(breaker=SLOW_PROBES, retry=NO_RETRIES)
    answers = [guard.call(f"/api/{number}") for number in range(60)]
    assert answers[-1].refused == "breaker"


def test_calls_wait_out_an_outage_when_asked_to(serve, api, background):
    api.handler = reply(503)
    guard = serve(breaker={**QUICK_PROBES, "wait": "14s"}, retry={"attempts": 10, "budget": "100%"})
    calls = [background.submit(guard.call, f"/api/{number}") for number in range(12)]
    guard.wait_for_log(r"breaker.*open")
    api.handler = reply(200)
    assert [call.result().status for call in calls] == [200] * 12
