"""Limits that are learned from the API, and where they are shown."""

import contextlib
import itertools
import re
import threading
import time

import pytest
from playwright.sync_api import expect

from dashboard_support import browser, visit
from harness.handlers import counting_down, reply
from harness.waiting import wait_for
from scraping import total
from support import NO_RETRIES, assert_refused

__all__ = ["browser", "visit"]

THROTTLED, OTHER = {"Authorization": "Bearer first"}, {"Authorization": "Bearer second"}


def hidden_limit(rate):
    """Takes the first account's calls only so far apart, and says nothing of it."""
    free_at = 0.0

    async def handle(exchange):
        nonlocal free_at
        now = time.monotonic()
        is_limited = exchange.request.headers.get("Authorization") == THROTTLED["Authorization"]
        is_early = is_limited and now < free_at - 0.3
        if is_limited and not is_early:
            free_at = max(free_at, now) + 1 / rate
        await exchange.respond(429 if is_early else 200)

    return handle


@contextlib.contextmanager
def flooding(guards, workers=16):
    """Gives the answers so far."""
    done, numbers, answers = threading.Event(), itertools.count(), []

    def work(guard):
        while not done.wait(0.05):
            answers.append(guard.call(f"/api/orders/{next(numbers)}", headers=THROTTLED))

    chosen = itertools.islice(itertools.cycle(guards), workers)
    threads = [threading.Thread(target=work, args=[guard]) for guard in chosen]
    for thread in threads:
        thread.start()
    try:
        yield answers
    finally:
        done.set()
        for thread in threads:
            thread.join()


def learned(guard):
    return guard.status()["upstreams"][0]["learned"]


def wait_for_limit(guard):
    def proven():
        return [limit for limit in learned(guard) if not limit["on_trial"]]

    return wait_for(proven, "a limit to be learned")[0]


def test_a_hidden_rate_is_learned_for_one_account_and_shown(serve, api, visit):
    api.handler = hidden_limit(10)
    guard = serve(retry=NO_RETRIES)
    page = visit(guard)
    expect(page.locator("#learned")).to_be_hidden()
    with flooding([guard]) as answers:
        limit = wait_for_limit(guard)
        assert (limit["from"], limit["measure"]) == ("throttling", "rate")
        assert limit["calls"] == "GET /orders/{id}, one account"
        assert 5 < limit["limit"] < 20

        refusal = wait_for(
            lambda: [it for it in answers if it.headers.get("Herdguard-Refused")], "a refusal"
        )[0]
        assert_refused(refusal, 429, "rate")
        assert "the API throttled such calls" in refusal.json()["error"]["message"]
        assert {guard.call(f"/api/orders/{n}", headers=OTHER).status for n in range(100)} == {200}

        table = guard.command("status").stdout
        assert re.search(
            r"api +[\d.]+/s.* GET /orders/\{id\}, one account +the API throttled", table
        )
        assert total(guard, "herdguard_learned_limits", **{"from": "throttling"}) == 1
        assert 5 < total(guard, "herdguard_learned_limit", target="api", measure="rate") < 20
        expect(page.locator("#learned .why")).to_have_text("The API throttled such calls")
        expect(page.locator("#learned .limit")).to_contain_text("/s")
        expect(page.locator("#conditions")).to_contain_text("Slowed by 1 learned limit")
    assert "a limit on rate is in force" in guard.log


def test_a_guard_with_no_calls_has_the_fleets_limit(serve_fleet, api):
    api.handler = hidden_limit(10)
    *busy, idle = serve_fleet(3, retry=NO_RETRIES)
    with flooding(busy):
        limit = wait_for_limit(idle)
    assert limit["calls"] == "calls made through other guards"
    assert 5 < limit["limit"] < 20


def test_switching_it_off_lifts_the_limit(serve, api):
    api.handler = hidden_limit(10)
    guard = serve(retry=NO_RETRIES)
    with flooding([guard]):
        wait_for_limit(guard)
        config = guard.folder / "herdguard.yaml"
        config.write_text(config.read_text().replace('"url"', '"adaptive": "off", "url"'))
        assert guard.reload()
        assert learned(guard) == []
    api.handler = reply(200)
    assert {guard.call(f"/api/new/{n}", headers=THROTTLED).status for n in range(100)} == {200}


@pytest.mark.parametrize(("adaptive", "sent"), [("on", 30), ("off", 31)])
def test_what_the_headers_say_remains_is_used_and_no_more(serve, api, adaptive, sent):
    api.handler = counting_down(30)
    guard = serve(adaptive=adaptive, retry=NO_RETRIES)
    statuses = [guard.call(f"/api/orders/{n}", headers=THROTTLED).status for n in range(40)]
    assert statuses == [200] * 30 + [429] * 10
    assert len(api.ledger) == sent
    assert [limit["from"] for limit in learned(guard)] == ["headers"] * (adaptive == "on")
    api.handler = reply(200)
    assert guard.call("/api/orders/1", headers=OTHER).status == 200
