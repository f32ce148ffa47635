"""`refusals`, `errors` and `slow` reach a channel, and name the caller and the cause."""

import asyncio
import re

from alert_support import looping
from harness.handlers import reply
from money_support import wait_for_alert
from scraping import total

QUICK = {"within": "3s", "count": 3}


def calling(guard, caller, at_once=1):
    return looping([guard], [f"/@{caller}/api/orders/{{n}}"] * at_once)


def test_refusals_names_the_caller_and_the_setting(serve):
    guard = serve(rate="1/min", alerts={"rules": {"refusals": QUICK}})
    with calling(guard, "batch"):
        alert = wait_for_alert(guard, "refusals")
    assert alert["caller"] == "batch"
    assert "`rate`: calls are arriving faster than rate.limit allows" in alert["summary"]


def test_a_revoked_key_is_told_as_errors(serve, api):
    guard = serve(alerts={"rules": {"errors": QUICK}})
    api.handler = reply(401)
    with calling(guard, "checkout"):
        alert = wait_for_alert(guard, "errors")
    assert alert["caller"] == "checkout"
    assert "100% of all, mostly with status 401" in alert["summary"]
    assert "revoked" in alert["advice"]
    assert re.search("errors +api +checkout +The API failed", guard.command("status").stdout)
    assert total(guard, "herdguard_auth_failures_total") == len(api.ledger)


def test_a_slowdown_is_told_as_slow(serve, api):
    guard = serve(alerts={"rules": {"slow": {**QUICK, "floor": "900ms", "factor": 2}}})
    for number in range(100):
        guard.call(f"/api/orders/{number}")

    async def slowly(exchange):
        await asyncio.sleep(1)
        await exchange.respond(200)

    api.handler = slowly
    with calling(guard, "search", at_once=4):
        alert = wait_for_alert(guard, "slow")
    assert (alert["caller"], alert["request"][:12]) == ("search", "GET /orders/")
    assert "is usual" in alert["summary"]
