"""A route's state follows its name through reloads, and is freed when the name goes."""

import itertools
import re

import pytest

from harness.client import call
from harness.footprint import heap_mib
from harness.handlers import reply
from harness.quotas import monthly
from harness.waiting import wait_for
from scraping import series
from support import NO_RETRIES, settled_call, upstream_of


@pytest.fixture
def api(start_api):
    return start_api(tls=None)


def test_breaker_open_resolves_and_fires_again_after_a_route_is_inserted_above(
    start_guard, api, store, background
):
    def config(*names):
        upstream = {
            "url": api.url,
            "retry": NO_RETRIES,
            "breaker": {"wait": "30s", "probe_after": "200ms", "probe_max": "500ms"},
            "routes": [{"name": name, "path": f"/{name}"} for name in names],
        }
        rules = {"breaker-open": {"after": "1s", "clear_after": "1s"}}
        return {"store": store, "upstreams": {"api": upstream}, "alerts": {"rules": rules}}

    def wait_for_alerts(*statuses):
        wait_for(lambda: guard.alerts("breaker-open") == list(statuses), f"alerts {statuses}")

    def fail_calls():
        api.handler = reply(503)
        targets = [f"/api/search/{next(numbers)}" for _ in range(30)]
        return [background.submit(guard.call, target) for target in targets]

    numbers = itertools.count()
    guard = start_guard(config("search"))
    fail_calls()
    wait_for_alerts("firing")
    calls = fail_calls()
    wait_for(lambda: upstream_of(guard)["waiting"] >= 20, "calls to queue")
    guard.write_config(config("inserted", "search"))
    assert guard.reload()
    queued = [each for each in calls if not each.done()]
    api.handler = reply(200)
    assert 200 in [each.result().status for each in queued]
    wait_for_alerts("firing", "resolved")

    fail_calls()
    wait_for_alerts("firing", "resolved", "firing")
    recent = call(guard.admin_url, "/api/alerts").json()["recent"]
    assert {each["route"] for each in recent if each["rule"] == "breaker-open"} == {"search"}


@pytest.mark.parametrize(
    "limits", [{"rate": "100/s"}, {"quota": monthly(1000)}], ids=["rate", "quota"]
)
def test_reloads_with_ever_new_route_names_free_the_old_routes(start_guard, api, store, limits):
    def config(generation):
        routes = [
            {"name": f"g{generation}-{number}", "path": f"/r{number}", **limits}
            for number in range(100)
        ]
        upstream = {"url": api.url, "retry": NO_RETRIES, "routes": routes}
        return {"store": store, "upstreams": {"api": upstream}}

    def rename_routes(generations):
        for generation in generations:
            guard.write_config(config(generation))
            assert guard.reload()
            for number in range(3):
                assert settled_call(guard, f"/api/r{number}/{generation}").status == 200
            page = call(guard.admin_url, "/api/dashboard/upstreams/api")
            assert page.status == 200
        return heap_mib(guard), len(series(guard)), page.body.decode()

    # Each reload leaves its idle connections open for a while, and they would count as growth.
    api.handler = reply(200, headers={"Connection": "close"})
    guard = start_guard(config(0))
    heap_before, series_before, _ = rename_routes(range(1, 21))
    heap, series_now, page = rename_routes(range(21, 121))
    print(f"{heap_before:.1f} MiB, then {heap:.1f} MiB")
    assert series_now == series_before
    assert set(re.findall(r"g(\d+)-\d+", page)) <= {"120"}
    # Keeping 10,000 routes would take about 50 MiB.
    assert heap - heap_before < 10
