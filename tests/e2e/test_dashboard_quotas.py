"""The dashboard gives a quota's figures as `herdguard status` does."""

import re

from playwright.sync_api import expect

from dashboard_support import browser, fact, history, visit
from harness.quotas import monthly
from harness.waiting import wait_for
from support import quota_of, spend, spend_all, succeeds

__all__ = ["browser", "visit"]

OVERAGE = {"price": 2, "currency": "EUR", "max_spend": 7}


def test_a_quota_has_its_use_its_cap_and_its_own_time_zone(serve, visit):
    quota = monthly(1000, timezone="America/Los_Angeles", on_limit="allow", overage=OVERAGE)
    guard = serve(quota=quota)
    spend(guard, 3)
    page = visit(guard, timezone_id="Asia/Tokyo")
    expect(fact(page, "#quota", "Used")).to_have_text("3")
    expect(fact(page, "#quota", "Overage cap")).to_have_text("7 EUR")
    resets = re.search(r"00:00 P[SD]T", succeeds(guard, "status"))[0]
    expect(fact(page, "#quota", "Resets")).to_contain_text(resets)
    expect(page.locator("#zone")).to_have_text("Charts are in Asia/Tokyo time")


def test_a_small_pace_is_not_rounded_to_nothing(serve, visit):
    guard = serve(quota="2/day")
    lasting = fact(visit(guard), "#quota", "Pace that would last")
    expect(lasting).to_have_text(re.compile(r"^[1-9][\d,]* a day$"))
    guard = serve(quota=monthly(2))
    expect(fact(visit(guard), "#quota", "Pace that would last")).to_have_text("under 1 a day")


def test_a_spent_quota_names_its_route(serve, visit):
    guard = serve(
        quota=monthly(1000), routes=[{"name": "new", "path": "/new/*", "quota": monthly(2)}]
    )
    spend_all(guard)
    page = visit(guard)
    expect(page.locator("#upstreams .state")).to_have_text("Quota spent on new")
    expect(page.locator("#quota option:checked")).to_have_text("new: 2 a month")


def test_a_quota_that_only_prices_calls_is_spent_at_its_cap_and_not_before(serve, visit):
    guard = serve(quota=monthly(0, on_limit="allow", overage=OVERAGE))
    spend(guard, 1)
    page = visit(guard)
    expect(fact(page, "#quota", "Overage so far")).to_have_text("2 EUR")
    expect(page.locator("#quota")).not_to_contain_text("Already spent")
    expect(page.locator("#conditions")).not_to_contain_text("cap reached")
    spend_all(guard)
    expect(page.locator("#conditions")).to_contain_text("Overage cap reached")


def test_a_count_that_is_set_leaves_no_cliff(serve_llm, visit):
    guard = serve_llm(quota=monthly(1000))
    wait_for(lambda: quota_of(guard)["used"] == 0, "the store")
    page = visit(guard)
    for units, money in ((600, 60), (900, 90), (200, 20)):
        succeeds(guard, "quota", "set", "api", str(units))
        succeeds(guard, "spend", "set", "api", str(money))
        expect(fact(page, "#quota", "Used")).to_have_text(str(units))
        burns = history(guard)["burns"]
        drawn = {burn["kind"]: {used for _, used in burn["samples"]} for burn in burns}
        assert drawn == {"quota": {units}, "spend": {money}}
