"""Ways to reach Redis, and what a fleet does when it fails."""

import re
import signal
from urllib.parse import urlencode

import pytest

from harness import redis_groups
from harness.callers import NO_ANSWER, Callers
from harness.guard import ROOT, wait_for_fleet
from harness.load import peak
from harness.mock import reserve_port
from harness.quotas import monthly
from harness.redis_server import RedisServer
from harness.stamps import StampingApi
from harness.waiting import wait_for
from support import (
    assert_refused,
    call_anew,
    quota_of,
    settled_call,
    spend,
    spend_all,
    succeeds,
    wait_for_store,
    wait_for_used,
)

FAULTS = {
    "killed": (RedisServer.kill, RedisServer.start),
    "frozen": (RedisServer.freeze, RedisServer.thaw),
}


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_fleet_logs_in_with_a_password(stack, serve_fleet, api, authority, tls):
    server = RedisServer(password="p@ss/w:rd?", authority=authority if tls else None)
    guards = serve_fleet(2, stack.enter_context(server).url, quota=monthly(20))
    spend(guards[0], 12)
    spend_all(*guards)
    assert len(api.ledger) == 20


def test_a_redis_whose_certificate_is_not_trusted_is_not_used(stack, serve, api, authority):
    redis = stack.enter_context(RedisServer(authority=authority))
    guard = serve({"store": f"rediss://{redis.address}"}, quota=monthly(20))
    guard.wait_for_log("(?i)certificate")
    assert (redis.ask("DBSIZE"), api.ledger) == (0, [])


def test_a_client_certificate_is_shown_to_redis(stack, serve, authority):
    redis = stack.enter_context(
        RedisServer([f'tls-ca-cert-file "{authority.ca_file}"'], authority=authority)
    )
    redis.ask("CONFIG", "SET", "tls-auth-clients", "yes")
    assert_refused(call_anew(serve({"store": redis.url}, quota=monthly(20))), 503, "store")
    url = f"{redis.url}&{urlencode(authority.client('guard'))}"
    spend(serve({"store": url}, quota=monthly(20)), 1)


@pytest.mark.parametrize(("name", "is_valid"), [("localhost", True), ("other.example", False)])
def test_a_cluster_node_at_an_address_may_show_the_urls_name(
    stack, serve, authority, name, is_valid
):
    bus = stack.enter_context(reserve_port()).getsockname()[1]
    settings = ["cluster-enabled yes", f"cluster-port {bus}", "cluster-announce-ip 127.0.0.1"]
    settings += ["tls-cluster yes", f'tls-ca-cert-file "{authority.ca_file}"']
    redis = stack.enter_context(RedisServer(settings, authority=authority))
    redis.ask("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    wait_for(lambda: b"cluster_state:ok" in redis.ask("CLUSTER", "INFO"), "the cluster")
    cert, key = authority.client(name).values()
    redis.ask("CONFIG", "SET", "tls-cert-file", cert, "tls-key-file", key)
    url = redis.url.replace("rediss://127.0.0.1", "rediss+cluster://localhost")
    assert call_anew(serve({"store": url}, quota=monthly(20))).status == (200 if is_valid else 503)


def test_the_documented_acl_is_enough_and_has_nothing_to_spare(redis, serve_fleet, api):
    rule = re.search(r"ACL SETUSER[^`]+", (ROOT / "docs/fleet.md").read_text())[0].split()
    redis.ask(*rule)
    url = f"redis://herdguard:PASSWORD@{redis.address}/1"
    guards = serve_fleet(2, url, quota=monthly(20), rate="1000/s", concurrency=4)
    spend_all(*guards)
    assert (len(api.ledger), redis.ask("ACL", "LOG")) == (20, [])

    # Some commands are needed only after a fault, so the rest are taken from the source.
    files = (ROOT / "crates/herdguard-runtime/src/store/redis").rglob("*.*")
    quoted = set(re.findall(r"['\"]([A-Z]+)['\"]", "".join(file.read_text() for file in files)))
    used = {word.lower() for word in quoted if redis.ask("COMMAND", "INFO", word) != [None]}
    granted = {word[1:] for word in rule if word.startswith("+")}
    # The redis crate spells out SUBSCRIBE.
    used.add("subscribe")
    # READONLY is also the name of an error.
    assert granted == used - {"auth", "cluster", "role", "readonly"}


def test_a_guard_starts_without_redis_and_joins_when_it_is_up(start_guard, start_api, redis):
    redis.kill()
    url = start_api(tls=None).url
    upstreams = {"api": {"url": url, "quota": monthly(10)}, "free": url}
    guard = start_guard({"store": redis.url, "upstreams": upstreams})
    assert_refused(call_anew(guard), 503, "store")
    assert call_anew(guard, "free").status == 200
    assert not guard.status()["store"]["healthy"]
    redis.start()
    spend(guard, 10)
    assert_refused(settled_call(guard), 429, "quota")


@pytest.mark.parametrize(("fail", "mend"), FAULTS.values(), ids=FAULTS)
def test_the_rate_holds_and_calls_flow_while_redis_is_down(stack, serve_fleet, redis, fail, mend):
    api = stack.enter_context(StampingApi())
    guards = serve_fleet(3, url=api.url, rate={"limit": "20/s", "burst": 5})
    with Callers([guard.url for guard in guards] * 4) as callers:
        callers.wait_for_more(20)
        fail(redis)
        callers.wait_for_more(40)
        mend(redis)
        wait_for_fleet(guards)
        callers.wait_for_more(50)
    assert peak(api.arrivals) <= 25
    assert callers.results.keys() <= {200, "rate"}


def test_a_quota_runs_on_its_lease_and_then_refuses_while_redis_is_frozen(serve, api, redis):
    guard = serve({"store": redis.url}, quota=monthly(1000))
    spend(guard, 20)
    redis.freeze()
    answers = [call_anew(guard) for _ in range(10)]
    assert_refused(answers[-1], 503, "store")
    assert len(api.ledger) <= 25
    redis.thaw()
    spend(guard, 5)
    wait_for_used(guard, len(api.ledger))


@pytest.mark.parametrize(("fail", "mend"), FAULTS.values(), ids=FAULTS)
def test_a_quota_with_room_runs_on_its_standby_and_is_counted_later(
    serve_fleet, api, redis, fail, mend
):
    guards = serve_fleet(2, quota=monthly(1_000_000))
    with Callers([guard.url for guard in guards], pause=0.05) as callers:
        # The totals, and each guard's lease and standby.
        leases = "herdguard:{api}:leases:/month"
        wait_for(lambda: redis.ask("HLEN", leases) == 6, "the standbys")
        fail(redis)
        # More than a lease holds.
        callers.wait_for_more(300)
        mend(redis)
    assert callers.results.keys() == {200}
    wait_for_fleet(guards)
    # A Redis that has lost the count cannot tell which leases had gone back.
    wait_for(lambda: 0 <= quota_of(guards[0])["used"] - len(api.ledger) <= 200, "the count")


def test_a_guard_that_stops_without_redis_says_what_it_never_stored(serve_fleet, redis):
    (guard,) = serve_fleet(1, quota=monthly(1_000_000))
    with Callers([guard.url], pause=0.05) as callers:
        leases = "herdguard:{api}:leases:/month"
        wait_for(lambda: redis.ask("HLEN", leases) == 4, "the standby")
        redis.kill()
        callers.wait_for_more(150)
    guard.signal(signal.SIGTERM)
    guard.wait_for_log("units of a quota were spent and never stored")


def test_a_user_that_may_not_subscribe_still_hears_the_news(redis, serve_fleet):
    redis.ask("ACL", "SETUSER", "old", "on", ">secret", "~herdguard:*", "resetchannels", "+@all")
    first, second = serve_fleet(2, f"redis://old:secret@{redis.address}")
    succeeds(first, "pause", "api")
    wait_for(lambda: call_anew(second).refused == "paused", "the pause to spread")
    assert "&herdguard:*" in second.log


def test_a_redis_that_restarts_empty_is_given_back_the_count_and_the_pause(
    serve, serve_fleet, api, redis
):
    guards = serve_fleet(2, quota=monthly(100))
    for guard in guards:
        spend(guard, 25)
    # A lease that is given back while Redis is down would be counted as used.
    [counter] = redis.ask("KEYS", "*:quota:*")
    wait_for(lambda: redis.ask("HGET", counter, "reserved") == b"50", "the leases to go back", 30)
    for guard in guards:
        wait_for_used(guard, 50)
    # So would one that a guard last saw the other hold. A new count shows a later look.
    succeeds(guards[0], "quota", "set", "api", "60")
    for guard in guards:
        wait_for_used(guard, 60)
    succeeds(guards[0], "pause", "api")
    redis.kill()
    for guard in guards:
        wait_for_store(guard, healthy=False)
    redis.start()
    wait_for_fleet(guards)

    newcomer = serve({"store": redis.url}, quota=monthly(100))
    assert_refused(call_anew(newcomer), 429, "paused")
    wait_for_used(newcomer, 60)
    succeeds(newcomer, "resume", "api")
    spend_all(newcomer, *guards)
    assert len(api.ledger) == 50 + 40


def test_a_redis_that_restarts_from_a_snapshot_is_told_of_a_departed_guards_spend(
    serve_fleet, api, redis
):
    leaving, staying = serve_fleet(2, quota=monthly(100))
    redis.ask("SAVE")
    spend(leaving, 90)
    wait_for_used(staying, 90)
    # A guard may hold a spare unit for a moment, and a crash would rightly count that as used.
    counter = "herdguard:{api}:quota:/month"
    wait_for(lambda: redis.ask("HGET", counter, "reserved") == b"90", "the lease to go back")
    # This makes it sync, so that the last count it saw is the one without the lease.
    succeeds(staying, "resume", "api")
    leaving.kill()
    redis.kill()
    wait_for_store(staying, healthy=False)
    redis.start(from_snapshot=True)
    wait_for_store(staying, healthy=True)
    spend_all(staying)
    assert len(api.ledger) == 100


def test_a_redis_that_restarts_empty_under_load_lets_nothing_over(stack, serve_fleet, redis):
    api = stack.enter_context(StampingApi())
    guards = serve_fleet(3, url=api.url, quota=monthly(1000))
    with Callers([guard.url for guard in guards] * 2) as callers:
        callers.wait_for_more(300)
        redis.kill()
        redis.start()
        callers.wait_for_more(300)
    spend_all(*guards)
    assert 940 <= len(api.arrivals) <= 1000


@pytest.mark.parametrize("topology", [redis_groups.sentinel, redis_groups.cluster])
def test_the_quota_outlives_the_primary_and_the_guards_recover(stack, serve_fleet, topology):
    group, api = stack.enter_context(topology()), stack.enter_context(StampingApi())
    guards = serve_fleet(2, group.url, url=api.url, quota=monthly(1000))
    with Callers([guard.url for guard in guards] * 2, pause=0.02) as callers:
        callers.wait_for_more(300)
        primary, replica = group.pair_holding("herdguard:{api}:head")
        primary.kill()
        redis_groups.wait_for_promotion(replica)
        callers.wait_for_more(100)
    wait_for_fleet(guards)
    wait_for(lambda: quota_of(guards[0])["used"] >= 400, "the count")
    spend_all(*guards)
    assert 940 <= len(api.arrivals) <= 1000
    assert NO_ANSWER not in callers.results
