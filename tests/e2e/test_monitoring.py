"""The shipped rules and dashboard, against Prometheus's own tools."""

import json
import re

import pytest

from harness.guard import ROOT
from harness.handlers import by_path, counting_down, reply
from harness.llm.billing import MODEL_PRICES, budget
from harness.quotas import monthly
from harness.waiting import wait_for
from money_support import BIG, send
from scraping import MONITORING, Prometheus, promtool
from support import succeeds

RULES = (MONITORING / "alerts.yaml").read_text()
DASHBOARD = json.loads((MONITORING / "grafana-dashboard.json").read_text())
TOKEN = "sesame"


def queries(title=None, upstream=".+"):
    """With the variables filled in as Grafana would, by default for all upstreams."""
    return [
        target["expr"].replace("$target", upstream).replace("$__rate_interval", "1m")
        for panel in DASHBOARD["panels"]
        for target in panel.get("targets", [])
        if title in (None, panel["title"])
    ]


def test_the_rules_pass_their_cases_and_each_alert_has_one():
    promtool("check", "rules", "alerts.yaml")
    promtool("test", "rules", "alerts.test.yaml")
    cases = (MONITORING / "alerts.test.yaml").read_text()
    assert set(re.findall(r"alert: (\w+)", RULES)) == set(re.findall(r'alertname="(\w+)"', cases))


def test_each_documented_metric_has_a_panel_and_no_panel_has_another():
    manual = (ROOT / "docs/metrics.md").read_text()
    documented = set(re.findall(r"^\| `((?:herdguard|outbound)_\w+)`", manual, re.MULTILINE))
    charted = re.findall(r"\b(?:herdguard|outbound)_\w+", " ".join(queries()))
    assert {name.removesuffix("_bucket") for name in charted} == documented


def test_no_two_panels_share_an_id_or_a_place():
    panels = DASHBOARD["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    cells = [
        (x, y)
        for box in (panel["gridPos"] for panel in panels)
        for x in range(box["x"], box["x"] + box["w"])
        for y in range(box["y"], box["y"] + box["h"])
    ]
    assert len(set(cells)) == len(cells)


def test_prometheus_scrapes_a_fleet_and_every_query_has_data(
    serve, api, llm, start_api, redis, stack, tmp_path
):
    api.handler = by_path({"/stuck": reply(500), BIG.target: llm}, otherwise=reply(200))
    alerts = {"webhook": start_api(tls=None).url}
    top = {"store": redis.url, "auth": {"token": TOKEN}, "alerts": alerts, "spend": budget(200)}
    overage = {"price": 1, "currency": "USD", "max_spend": 100}
    quota = monthly(100_000, on_limit="allow", overage=overage)
    limits = {"quota": quota, "spend": budget(100), "model_prices": MODEL_PRICES}
    limits["each"] = {"tenant": {"concurrency": 10}}
    other = start_api(counting_down(30), tls=None)
    top["upstreams"] = {
        "api": {"url": api.url, **limits, "breaker": {"failure_rate": "100%"}},
        "cached": {"url": other.url, "cache": "on", "fallback": "api", "quota": monthly(1000)},
        "limited": other.url,
        "many": {"hosts": ["*.example.test"]},
        "observed": {"url": start_api(tls=None).url, "mode": "observe", "rate": "1/hour"},
    }
    guards = [serve(top) for _ in range(2)]
    succeeds(guards[0], "quota", "set", "cached", "990")
    for guard in guards:
        assert send(guard, headers={"Herdguard-Token": TOKEN}).status == 200
    prometheus = Prometheus(stack, tmp_path, guards, TOKEN)
    wait_for(lambda: prometheus.values("up") == [1, 1], "both guards to be scraped", 45)

    empty = set(queries())

    def all_have_data():
        for guard in guards:
            for path in ("/api/fine", "/limited/", "/observed/", *["/api/stuck"] * 3):
                guard.call(path, headers={"Herdguard-Token": TOKEN})
        empty.difference_update([query for query in empty if prometheus.values(query)])
        return not empty and prometheus.values('ALERTS{alertname="HerdguardRunawayLoop"}')

    try:
        wait_for(all_have_data, "every query to have data, and the loop's alert to fire", 45)
    finally:
        print("without data:", empty)

    (used,) = queries("Quota used", "api")
    wait_for(
        lambda: prometheus.values(used) == [len(api.ledger) / 100_000],
        "the fleet's use to be counted once",
    )
    (spent,) = queries("Spend used")
    shares = pytest.approx([float(llm.paid / limit) for limit in (200, 100)])
    wait_for(lambda: sorted(prometheus.values(spent)) == shares, "the spend to be counted once")
    attempts = 'sum(outbound_http_requests_total{target="api"})'
    wait_for(
        lambda: prometheus.values(attempts) == [len(api.ledger)],
        "the instances' attempts to add up",
    )
    # A misspelt name or label in a rule would be silent for ever.
    for selector in set(re.findall(r"(?<![:\w])(?:herdguard|outbound)_\w+(?:\{.*?\})?", RULES)):
        assert prometheus.values(selector), selector
    rules = [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
    assert prometheus.get("label/target/values") == ["*", *top["upstreams"]]
