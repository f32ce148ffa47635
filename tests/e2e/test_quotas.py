"""What a quota counts and where it stops, on each store."""

from datetime import datetime
from zoneinfo import ZoneInfo

from harness.handlers import reply
from harness.quotas import monthly, spend_through_kills
from support import (
    assert_refused,
    quota_of,
    seconds_until_retry,
    settled_call,
    spend,
    spend_all,
    succeeds,
    upstream_of,
    url_of,
    wait_for_used,
)


def test_a_blocking_quota_stops_at_the_limit_until_its_period_ends(serve, api, store):
    guard = serve({"store": store}, quota=monthly(25))
    spend(guard, 25)
    refusal = settled_call(guard)
    assert_refused(refusal, 429, "quota")
    assert seconds_until_retry(refusal) > 86400
    assert "Retry-After" not in refusal.headers
    assert len(api.ledger) == 25


def test_overage_stops_at_max_spend_and_is_priced_exactly(serve, api, store):
    # In floating point three tenths come to more than 0.3, and the third call would be refused.
    overage = {"price": "0.1", "currency": "EUR", "max_spend": "0.3"}
    guard = serve({"store": store}, quota=monthly(10, on_limit="allow", overage=overage))
    spend_all(guard)
    quota = quota_of(guard)
    assert (len(api.ledger), quota["used"], quota["remaining"]) == (13, 13, 0)
    assert (quota["spend"], quota["currency"]) == ("0.30", "EUR")


def test_a_route_spends_its_cost_and_what_is_left_goes_to_cheaper_calls(serve, api, store):
    routes = [
        {"name": "dear", "path": "/dear", "cost": 5},
        {"name": "free", "path": "/free", "cost": 0},
    ]
    guard = serve({"store": store}, quota=monthly(12), routes=routes)
    paths = ["dear"] * 3 + ["plain"] * 3 + ["free"]
    statuses = [settled_call(guard, f"/api/{path}").status for path in paths]
    assert statuses == [200, 200, 429, 200, 200, 429, 200]
    assert (len(api.ledger), quota_of(guard)["used"]) == (5, 12)


def test_retries_count_and_end_with_the_quota(serve, api, store):
    api.handler = reply(503, b"down")
    guard = serve({"store": store}, quota=monthly(5))
    answers = [settled_call(guard) for _ in range(6)]
    assert max(answer.attempts for answer in answers) > 1
    assert {answer.body for answer in answers if answer.attempts} == {b"down"}
    assert_refused(answers[-1], 429, "quota")
    assert len(api.ledger) == 5


def test_an_attempt_that_got_no_connection_spends_nothing(serve, store, closed_port):
    guard = serve({"store": store}, url=url_of(closed_port), quota=monthly(1))
    assert [settled_call(guard).status for _ in range(2)] == [502, 502]
    wait_for_used(guard, 0)


def test_a_clean_stop_keeps_the_exact_count(serve, api, store):
    guard = serve({"store": store}, quota=monthly(100_000))
    spend(guard, 37)
    guard.restart()
    spend(guard, 3)
    wait_for_used(guard, 40)
    assert len(api.ledger) == 40


def test_a_spent_quota_is_still_spent_after_a_crash(serve, api, store):
    guard = serve({"store": store}, quota=monthly(10))
    spend_all(guard)
    guard.kill()
    guard.start()
    assert_refused(settled_call(guard), 429, "quota")
    assert len(api.ledger) == 10


def test_five_kills_under_load_waste_little_and_never_overshoot(store):
    kills, calls = spend_through_kills(store, guards=1 if store == "data" else 3, seed=1)
    assert 940 <= calls <= 1000
    assert kills[-1] < calls


def test_the_operator_can_raise_and_lower_the_amount_used(serve, api, store):
    guard = serve({"store": store}, quota=monthly(1000))
    spend(guard, 5)
    assert "990 of 1,000" in succeeds(guard, "quota", "set", "api", "990")
    guard.restart()
    spend_all(guard)
    assert len(api.ledger) == 15
    succeeds(guard, "quota", "set", "api", "996")
    spend_all(guard)
    assert len(api.ledger) == 19


def test_periods_end_in_the_providers_time_zone_and_on_its_billing_day(serve):
    zone = "Asia/Kolkata"
    quotas = [{"limit": 9, "per": per, "timezone": zone} for per in ("hour", "day")]
    guard = serve(quota=[*quotas, {"limit": 9, "timezone": zone, "reset_day": 17}])
    ends = {
        quota["per"]: datetime.fromisoformat(quota["resets_at"]).astimezone(ZoneInfo(zone))
        for quota in upstream_of(guard)["quotas"]
    }
    assert f"{ends['hour']:%M:%S}" == "00:00"
    assert f"{ends['day']:%T}" == "00:00:00"
    assert f"{ends['month']:%d %T}" == "17 00:00:00"
