"""Money shows wherever a user looks, and prompts and answers show nowhere."""

import json
import re
from datetime import date
from decimal import Decimal
from functools import partial

import pytest

from alert_support import wait_for_text
from harness.client import call
from harness.handlers import reply_json
from harness.llm.billing import MODEL, Tokens, budget
from harness.llm.callers import run_agent
from harness.llm.formats import CHAT, FORMATS, STREAMED
from harness.llm.wire import Request, Step
from harness.waiting import wait_for
from money_support import (
    EVERY_KIND,
    LONG,
    assert_becomes,
    assert_serves,
    assert_used,
    models_of,
    room_for,
    rules_fired,
    send,
    settled,
    spend_of,
    wait_for_alert,
)
from scraping import metrics_text, promtool, series, total
from support import succeeds, upstream_of

MARK = "Zq8xV3kP7wN2"
BATCH = Request("/v1/batches", f'{{"note":"{MARK}"}}'.encode())


def access_lines(guard):
    path = guard.folder / "access.log"
    return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []


def test_the_status_gives_each_limit_in_decimal_strings_and_dates_the_prices(serve_llm, llm):
    guard = serve_llm({"spend": budget(200)})
    send(guard)
    assert_used(guard, llm.paid)
    status = guard.status()
    for limit, amount in ((status["spend"][0], 200), (spend_of(guard), 100)):
        money = [limit.pop(name) for name in ("limit", "used", "reserved")]
        assert all(re.fullmatch(r"\d+(\.\d{1,9})?", each) for each in money)
        assert list(map(Decimal, money)) == [amount, llm.paid, 0]
        assert limit.pop("forecast").keys() == {"per_day", "projected", "runs_out_at"}
        assert limit.pop("resets_at")
        assert limit == {"route": None, "per": "month", "currency": "USD"}
    assert upstream_of(guard)["currency"] == "USD"
    assert date.fromisoformat(status["price_table"]["date"]).year >= 2025


def test_the_status_command_shows_the_sum_and_the_limit(serve_llm, llm):
    llm.always_bills(Tokens(output=100_000))
    guard = serve_llm(spend=budget(77))
    send(guard)
    assert_used(guard, "1.13")
    text = succeeds(guard, "status")
    assert all(words in text for words in ("1.13", "77", "USD", MODEL))


def test_the_metrics_count_money_and_tokens(serve_llm, llm):
    llm.always_bills(EVERY_KIND)
    guard = serve_llm(routes=[{"name": "talk", "path": "/v1/messages"}])
    for _ in range(3):
        send(guard, FORMATS["anthropic"].request(prompt=LONG))
    assert_used(guard, llm.paid)
    paid, where = pytest.approx(float(llm.paid)), {"upstream": "api", "currency": "USD"}
    assert total(guard, "herdguard_cost_total", route="talk", **where) == paid
    gauges = (f"herdguard_spend_{name}" for name in ("limit", "used", "reserved"))
    assert [total(guard, gauge, per="month", **where) for gauge in gauges] == [100, paid, 0]
    by_kind = [
        value
        for name, value in series(guard).items()
        if name.startswith("herdguard_tokens_total") and 'route="talk"' in name
    ]
    assert sorted(by_kind) == [3 * 29, 3 * 53, 3 * (41 + 17), 3 * 101]
    promtool("check", "metrics", text=metrics_text(guard))


def test_endless_model_names_do_not_grow_the_status_and_are_all_charged(serve_llm, llm):
    guard = serve_llm(model_prices={"default": {"input": "3.1", "output": "11.3"}})
    for number in range(600):
        send(guard, CHAT.request(model=f"model-{number}"))
    assert_used(guard, llm.paid)
    models = models_of(guard)
    assert len(models) < 300
    assert sum(each["cost"] for each in models.values()) == llm.paid


def test_the_access_log_says_what_each_attempt_cost_and_how_that_is_known(serve_llm, llm, api):
    llm.always_bills(EVERY_KIND)
    guard = serve_llm({"access_log": "access.log"})
    send(guard, CHAT.request(prompt=LONG, stream=True))
    llm.reports_usage = False
    send(guard)
    api.handler = reply_json(200, {})
    send(guard, BATCH)
    assert_becomes(lambda: len(access_lines(guard)), 3)
    lines = {line["metered"]: line for line in access_lines(guard)}
    assert lines.keys() == {"reported", "estimated", "unmetered"}
    reported, cost = lines["reported"], Decimal(lines["reported"]["cost"])
    fields = [reported[name] for name in ("model", "currency", "input_tokens", "output_tokens")]
    assert fields == [MODEL, "USD", EVERY_KIND.all_input, EVERY_KIND.all_output]
    assert cost == llm.bills[0].cost
    assert cost + Decimal(lines["estimated"]["cost"]) == settled(guard)


def test_alerts_warn_of_the_pace_then_of_the_last_tenth_then_of_the_end(serve_llm, start_api):
    hook = start_api(tls=None)
    alerts = {"webhook": hook.url, "group_interval": "1s"}
    guard = serve_llm({"alerts": alerts}, spend=budget(room_for(20)))
    for calls, rule in ((10, "spend-pace"), (9, "spend-low")):
        assert rule not in rules_fired(guard)
        for _ in range(calls):
            send(guard)
        assert wait_for_alert(guard, rule)["upstream"] == "api"
    assert "spend-spent" not in rules_fired(guard)
    assert_serves(guard, 1)
    assert "USD" in wait_for_alert(guard, "spend-spent")["summary"]
    wait_for_text(hook, "spend-spent")
    assert total(guard, "herdguard_refusals_total", reason="spend") == 1


def test_the_top_level_limit_alerts_for_all_upstreams(serve_llm):
    guard = serve_llm({"spend": budget(room_for(1))}, spend=None)
    assert_serves(guard, 1)
    assert wait_for_alert(guard, "spend-spent")["upstream"] == "*"


def test_no_prompt_or_answer_reaches_a_log_an_alert_or_the_store(
    serve_llm, llm, api, start_api, store, request
):
    hook, llm.words = start_api(tls=None), [f"answer {MARK}"] * 4
    alerts = {"webhook": hook.url, "group_interval": "1s"}
    top = {"store": store, "access_log": "access.log", "alerts": alerts}
    guard = serve_llm(top, env={"RUST_LOG": "herdguard=trace"})
    for name in STREAMED:
        for stream in (False, True):
            send(guard, FORMATS[name].request(prompt=MARK, stream=stream))
    step = Step("read_file", {"path": MARK}, MARK)
    refusal = run_agent(partial(send, guard), [step] * 10, prompt=MARK)[-1]
    assert refusal.refused == "loop"
    llm.cuts = True
    send(guard, CHAT.request(prompt=MARK, model="unheard-of"))
    api.handler = reply_json(200, {"usage": MARK})
    send(guard, BATCH)
    send(guard, Request(CHAT.path, f'{{"messages": {MARK}'.encode(), CHAT.request().headers))
    for rule in ("agent-loop", "unpriced"):
        wait_for_text(hook, rule)
    wait_for(lambda: len(access_lines(guard)) > len(llm.bills), "the access log")

    paths = ("/api/status", "/api/alerts", "/metrics")
    shown = [call(guard.admin_url, path).body for path in paths]
    guard.stop()
    kept = [file.read_bytes() for file in guard.folder.rglob("*") if file.is_file()]
    if store != "data":
        kept.append(request.getfixturevalue("redis").dump())
    for text in (*shown, *kept, refusal.body, *(each.body for each in hook.ledger)):
        assert MARK.encode() not in text
