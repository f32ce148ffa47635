"""Guards on one Redis send one set of messages."""

import time

import pytest

from alert_support import QUICK, bodies, looping, wait_for_text
from harness.guard import wait_for_fleet
from harness.handlers import reply
from harness.waiting import wait_for

ORDERS = [f"/api/track/{order}" for order in range(5512, 5516)]


@pytest.fixture
def hook(start_api):
    return start_api(tls=None)


@pytest.fixture
def fleet(serve, api, redis, hook):
    api.handler = reply(503)
    rules = {**QUICK["rules"], "store-down": {"after": "1s"}}
    alerts = {**QUICK, "rules": rules, "webhook": hook.url}
    guards = [serve({"store": redis.url, "alerts": alerts}, breaker="off") for _ in range(3)]
    wait_for_fleet(guards)
    return guards


def told(hook, status, rule="runaway-loop"):
    alerts = (alert for body in bodies(hook) for alert in body["alerts"])
    return [each["request"] for each in alerts if (each["status"], each["rule"]) == (status, rule)]


def wait_for_loops(guards, count):
    for guard in guards:
        guard.wait_for_log(rf"(?s)(alert runaway-loop at \S+ \S+: .*){{{count}}}")


def test_four_stuck_orders_on_three_guards_are_each_told_once(fleet, hook):
    requests = [f"GET {order.removeprefix('/api')}" for order in ORDERS]
    with looping(fleet, ORDERS):
        wait_for_loops(fleet, 4)
        wait_for(lambda: len(told(hook, "firing")) >= 4, "every order to be named")
    wait_for(lambda: len(told(hook, "resolved")) >= 4, "every order to be over")
    # The other guards must find, once the leases lapse, that there is nothing left to say.
    time.sleep(13)
    assert sorted(told(hook, "firing")) == sorted(told(hook, "resolved")) == requests
    assert len(bodies(hook)) <= 4


def test_another_guard_says_that_it_is_over_if_the_first_has_died(fleet, hook):
    with looping(fleet):
        wait_for_loops(fleet, 1)
        wait_for_text(hook, "FIRING")
        [speaker] = [guard for guard in fleet if any(guard.folder.rglob("pending.json"))]
    speaker.kill()
    wait_for_text(hook, "OVER", timeout=30)
    assert len(told(hook, "firing")) == len(told(hook, "resolved")) == 1


def test_two_of_three_guards_report_that_the_store_is_down(fleet, hook, redis):
    wait_for(lambda: redis.ask("HEXISTS", "herdguard:{api}:facts", "claim/alert-seat-1"), "seats")
    redis.kill()
    for guard in fleet:
        guard.wait_for_log("alert store-down")
    wait_for(lambda: len(told(hook, "firing", "store-down")) >= 2, "two reports")
    time.sleep(2)
    assert len(bodies(hook)) == 2
