"""The stores and files that the first release wrote open whole, and what they hold is enforced."""

import ssl
import time

import pytest

from alert_support import bodies
from harness.release import stores
from harness.waiting import wait_for
from proxy_support import address_of, get, strict_context, tunnel
from support import (
    assert_refused,
    call_anew,
    seconds_until_retry,
    settled_call,
    succeeds,
    upstream_of,
)

# By route and period: the units used, and the drift among them.
FIGURES = {
    (None, "month"): (12, 5),
    (None, "day"): (7, 0),
    (None, "hour"): (7, 0),
    ("dear", "month"): (4, 0),
}
# OpenSSL's X509_V_FLAG_NO_CHECK_TIME, as the recorded certificate will expire one day.
AT_ANY_TIME = 0x200000


@pytest.fixture
def api(start_api):
    return start_api(tls=None)


@pytest.fixture
def guard(request, start_guard, api, tmp_path, store):
    """A guard on the store that the release left."""
    if store == "data":
        store = str(tmp_path)
        stores.restore_sqlite(tmp_path)
    else:
        stores.restore_redis(request.getfixturevalue("redis"))
    return start_guard(stores.config(store, api.url))


@pytest.fixture
def member(start_guard, api, redis):
    """A guard that joins the fleet that the release left."""
    stores.restore_redis(redis)
    return start_guard(stores.config(redis.url, api.url))


def wait_for_state(guard, name, **fields):
    wait_for(lambda: fields.items() <= upstream_of(guard, name).items(), f"{name}: {fields}")


def served_until_spent(guard, target):
    for served in range(30):
        answer = settled_call(guard, f"{target}/{served}")
        if answer.status != 200:
            assert_refused(answer, 429, "quota", "metered")
            return served
    raise AssertionError("30 calls left the quota unspent")


def test_quotas_keep_their_counts_and_allow_only_the_rest(guard, api):
    wait_for(lambda: None not in sum(stores.quota_figures(guard).values(), ()), "the counts")
    assert stores.quota_figures(guard) == FIGURES
    assert served_until_spent(guard, "/metered/dear") == 2
    assert served_until_spent(guard, "/metered/plain") == 4
    assert len(api.ledger) == 6


def test_the_provider_is_not_asked_for_its_count_again_within_the_hour(guard, api):
    wait_for(lambda: stores.quota_figures(guard) == FIGURES, "the counts")
    # A guard looks for its turn within a second of starting.
    time.sleep(1.5)
    assert api.ledger == []


def test_a_pause_holds_until_it_is_lifted_and_a_lifted_one_stays_so(guard, api):
    wait_for_state(guard, "paused", paused=True)
    assert_refused(call_anew(guard, "paused"), 429, "paused", "paused")
    assert api.ledger == []
    assert call_anew(guard, "resumed").status == 200
    succeeds(guard, "resume", "paused")
    guard.restart()
    assert call_anew(guard, "paused").status == 200


def test_a_rate_that_was_used_up_stays_so(guard, api):
    for name, target, period in (("limited", "/", 3600), ("routed", "/slow", 86400)):
        answer = guard.call(f"/{name}{target}")
        assert_refused(answer, 429, "rate", name)
        assert period - 120 < seconds_until_retry(answer) < period + 1
    assert api.ledger == []


def test_a_held_request_is_known_by_the_same_hash(member):
    wait_for_state(member, "looping", held=1)
    assert_refused(member.call(*stores.STUCK), 429, "loop", "looping")
    assert call_anew(member, "looping").status == 200


def test_an_account_that_the_provider_paused_is_known_by_the_same_hash(member):
    wait_for_state(member, "throttled", provider_pauses=1)
    answer = member.call("/throttled/", headers=stores.THROTTLED_ACCOUNT)
    assert_refused(answer, 429, "paused", "throttled")
    assert 480 < seconds_until_retry(answer) < 660
    assert member.call("/throttled/", headers={"Authorization": "Bearer other"}).status == 200


def test_an_open_breaker_stays_open(member, api):
    wait_for_state(member, "down", breaker="open")
    assert_refused(call_anew(member, "down"), 503, "breaker", "down")
    assert api.ledger == []


def test_spooled_alerts_are_delivered_and_then_resolved(start_guard, start_api, api, tmp_path):
    first_attempt, hook = stores.restore_spool(tmp_path), start_api(tls=None)
    config = stores.spool_config(hook.url, api.url)
    config["alerts"]["group_interval"] = "1s"
    start_guard({**config, "store": str(tmp_path)})

    def told():
        alerts = (alert for body in bodies(hook) for alert in body["alerts"])
        return sorted((alert["request"], alert["status"]) for alert in alerts)

    wait_for(lambda: len(told()) >= 4, "both alerts to be told and resolved", 30)
    assert told() == [
        (request, status)
        for request in ("GET /first", "GET /second")
        for status in ("firing", "resolved")
    ]
    resent = bodies(hook)[0]
    assert resent["id"] == first_attempt["id"]
    assert resent["alerts"][0].items() >= first_attempt["alerts"][0].items()
    wait_for(lambda: not any((tmp_path / "alerts").iterdir()), "the spool to empty")


def test_a_client_that_trusts_the_old_ca_is_still_served(serve, start_api, tmp_path):
    stores.restore_ca(tmp_path)
    secure = start_api()
    guard = serve({"intercept": True, "store": str(tmp_path)}, url=secure.url)
    context = strict_context(stores.CA / "ca.pem")
    context.verify_flags |= ssl.VerifyFlags(AT_ANY_TIME)
    with tunnel(guard, address_of(secure.url), context) as connection:
        assert get(connection).attempts == 1
    assert (tmp_path / "ca.key").read_bytes() == (stores.CA / "ca.key").read_bytes()
