"""Priority, turns and the limits in `each`, on real stores."""

import threading

import pytest

from harness.client import call
from harness.handlers import after, reply
from harness.llm.billing import budget
from harness.waiting import wait_for
from money_support import BASE_URL, BIG, assert_serves, room_for, send, wait_for_alert
from support import assert_refused, upstream_of, wait_for_store


def get(guard, path="/api/x", **labels):
    """The first answer that is not a refusal for want of the store, which can be late."""
    headers = {f"Herdguard-{kind.title()}": name for kind, name in labels.items()}

    def attempt():
        answer = call(guard.url, path, headers=headers)
        return None if answer.refused == "store" else answer

    return wait_for(attempt, "the store to answer")


def statuses(guard, count, **labels):
    return [get(guard, **labels).status for _ in range(count)]


def test_a_slot_goes_by_priority_and_then_by_turns(serve, api, background):
    gate = threading.Event()
    api.handler = after(gate, reply(200))
    callers = {"checkout": {"priority": "high"}, "batch": {"priority": "low"}}
    guard = serve({"callers": callers}, concurrency=1, wait="30s")
    calls = [background.submit(get, guard, "/api/first")]
    api.wait_for_calls(1)
    arrivals = [("batch", {}), ("a", {}), ("a", {}), ("a", {}), ("b", {}), ("checkout", {})]
    arrivals += [("checkout", {"priority": "low"}), ("b", {"priority": "high"})]
    for caller, more in arrivals:
        calls.append(background.submit(get, guard, f"/api/{caller}", caller=caller, **more))
        wait_for(lambda: upstream_of(guard)["waiting"] == len(calls) - 1, "the call to queue")
    gate.set()
    assert {each.result().status for each in calls} == {200}
    order = [arrival.target.strip("/") for arrival in api.ledger]
    assert order == ["first", "checkout", "a", "b", "a", "b", "a", "batch", "checkout"]


def test_a_tenants_quota_is_its_own_and_outlasts_a_stop_and_a_crash(serve, store):
    guard = serve({"store": store}, each={"tenant": {"quota": "3/day"}})
    assert statuses(guard, 2, tenant="acme") == [200, 200]
    guard.restart()
    assert statuses(guard, 2, tenant="acme") == [200, 429]
    guard.kill()
    guard.start()
    refusal = get(guard, tenant="acme")
    assert_refused(refusal, 429, "quota")
    assert "under each.tenant" in refusal.json()["error"]["message"]
    assert "(tenant: acme)" in refusal.json()["error"]["message"]
    assert statuses(guard, 3, tenant="globex") + statuses(guard, 4) == [200] * 7
    assert "`each.tenant.quota`: acme." in wait_for_alert(guard, "quota-spent")["summary"]


def test_a_fleet_shares_each_tenants_quota(serve_fleet):
    guards = serve_fleet(3, each={"tenant": {"quota": "7/day"}})
    for tenant in ("acme", "globex"):
        answers = [get(guards[n % 3], tenant=tenant).status for n in range(12)]
        assert answers.count(200) == 7


def test_a_slow_rate_of_one_tenant_outlasts_a_restart(serve, store):
    guard = serve({"store": store}, each={"tenant": {"rate": "1/hour"}})
    assert statuses(guard, 2, tenant="acme") == [200, 429]
    guard.restart()
    assert_refused(get(guard, tenant="acme"), 429, "rate")
    assert get(guard, tenant="globex").status == 200


def test_each_credential_has_a_limit(serve):
    guard = serve(each={"credential": {"rate": "1/hour"}})
    keys = ["sk-one", "sk-two", "sk-one"]
    answers = [
        call(guard.url, "/api/x", headers={"Authorization": f"Bearer {key}"}) for key in keys
    ]
    assert [answer.status for answer in answers] == [200, 200, 429]
    assert b"sk-one" not in answers[-1].body


def test_a_new_name_gets_no_new_allowance(serve):
    guard = serve({"callers": {"checkout": {}}}, each={"caller": {"rate": "1/hour"}})
    names = ["one", "checkout", "two", "checkout"]
    assert [get(guard, caller=name).status for name in names] == [200, 200, 429, 429]


def test_a_call_with_no_label_can_be_refused(serve, api):
    guard = serve(each={"job": {"rate": "100/s", "unlabelled": "refuse"}})
    refusal = get(guard)
    assert_refused(refusal, 400, "unlabelled")
    assert "Herdguard-Job" in refusal.json()["error"]["message"]
    assert get(guard, job="7").status == 200
    assert len(api.ledger) == 1


@pytest.mark.parametrize("level", ["top", "upstream"])
def test_a_jobs_budget_stops_that_job_alone(serve_llm, store, level):
    each = {"job": {"spend": f"{room_for(2)} USD"}}
    top = {"store": store} | ({"each": each} if level == "top" else {})
    guard = serve_llm(top, spend=None, each=each if level == "upstream" else None)
    wait_for_store(guard, healthy=True)
    assert send(guard, headers={"Herdguard-Job": "a"}).status == 200
    guard.restart()
    assert_serves(guard, 1, headers={"Herdguard-Job": "a"})
    assert_serves(guard, 2, headers={"Herdguard-Job": "b"})
    assert send(guard).status == 200
    alert = wait_for_alert(guard, "spend-spent")
    assert alert["upstream"] == ("*" if level == "top" else "api")
    assert "job a" in alert["caller"]


def test_a_job_that_begins_while_redis_is_frozen_keeps_its_whole_budget(serve_llm, redis):
    each = {"job": {"spend": f"{room_for(2)} USD"}}
    guard = serve_llm({"store": redis.url}, spend=None, each=each)
    assert send(guard, headers={"Herdguard-Job": "a"}).status == 200
    redis.freeze()
    with BASE_URL.open(guard, BIG, {"Herdguard-Job": "b"}) as connection:
        assert connection.answer().refused == "store"
    # Redis now grants what was asked for, though nobody is left to hear it.
    redis.thaw()
    assert_serves(guard, 2, headers={"Herdguard-Job": "b"})


def test_the_total_holds_over_jobs_that_are_within_their_own(serve_llm):
    top = {"spend": budget(room_for(3)), "each": {"job": {"spend": f"{room_for(2)} USD"}}}
    guard = serve_llm(top, spend=None)
    assert_serves(guard, 2, headers={"Herdguard-Job": "a"})
    assert_serves(guard, 1, headers={"Herdguard-Job": "b"})


def test_each_tenant_has_tokens_of_its_own(serve_llm):
    guard = serve_llm(spend=None, each={"tenant": {"tokens": "12_000/day"}})
    for tenant in ("acme", "globex"):
        answers = [send(guard, headers={"Herdguard-Tenant": tenant}) for _ in range(3)]
        assert (answers[0].status, answers[-1].refused) == (200, "tokens")
