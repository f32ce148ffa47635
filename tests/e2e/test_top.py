"""Who is calling: in `top`, the alerts, the access log and the status."""

import json
import re
from decimal import Decimal

from alert_support import QUICK, looping, telegram, wait_for_text
from harness.client import call
from harness.guard import binary
from harness.handlers import by_path, reply
from harness.llm.billing import budget
from harness.waiting import wait_for
from money_support import BIG_COST, assert_becomes, room_for, send, wait_for_alert
from proxy_support import execute
from scraping import series, total
from support import NO_RETRIES, assert_own_answer, succeeds, upstream_of


def labels(**names):
    return {f"Herdguard-{kind}": name for kind, name in names.items()}


def top(guard, *flags):
    return json.loads(succeeds(guard, "top", "--json", *flags))


def figures(rows):
    return [(row["name"], row["calls"], row["failures"], row["refusals"]) for row in rows]


def logged(guard, count):
    def read():
        lines = (guard.folder / "access.log").read_text().split("\n")[:-1]
        return lines if len(lines) >= count else None

    return [json.loads(line) for line in wait_for(read, f"{count} lines")]


def test_top_ranks_by_calls_failures_and_refusals(start_guard, start_api):
    api = start_api(by_path({"/bad": reply(500)}, otherwise=reply(404)), tls=None)
    upstreams = {"api": {"url": api.url, "retry": NO_RETRIES}, "other": api.url}
    guard = start_guard({"upstreams": upstreams})
    assert "no call to any upstream" in succeeds(guard, "top")
    succeeds(guard, "pause", "other")
    for number in range(5):
        guard.call(f"/api/{number}", headers=labels(caller="batch", tenant="acme", job="j1"))
    guard.call("/api/bad", headers=labels(caller="checkout", tenant="acme"))
    for _ in range(2):
        guard.call("/other/a", headers={"User-Agent": "curl/8"})

    batch, checkout, unnamed = ("batch", 5, 0, 0), ("checkout", 1, 1, 0), (None, 2, 0, 2)
    report = top(guard)
    assert figures(report["callers"]) == [batch, unnamed, checkout]
    assert figures(report["tenants"] + report["jobs"]) == [("acme", 6, 1, 0), ("j1", 5, 0, 0)]
    assert [report["callers"][1][key] for key in ("peer", "user_agent")] == ["127.0.0.1", "curl/8"]
    assert not report["approximate"]
    assert figures(top(guard, "--by", "failures", "--limit", "1")["callers"]) == [checkout]
    assert figures(top(guard, "--by", "refusals")["callers"]) == [unnamed, batch, checkout]
    assert guard.reload()
    assert figures(top(guard, "api")["callers"]) == [batch, checkout]
    assert re.search(r"^127\.0\.0\.1 \(curl/8\) +2 +0 +2 +-$", succeeds(guard, "top"), re.M)

    assert "did you mean `api`?" in guard.command("top", "apj").stderr
    for query in ("by=money", "limit=0", "limit=101", "upsteam=api"):
        assert_own_answer(call(guard.admin_url, f"/api/top?{query}"), 400, "bad-request", "")


def test_a_heavy_tenant_is_found_among_thousands_and_none_adds_a_series(start_guard, start_api):
    guard = start_guard({"upstreams": {"api": start_api(tls=None).url}})
    before = series(guard).keys()
    with guard.connect() as connection:
        for number in range(2000):
            tenant = "heavy" if number % 50 == 0 else f"t{number}"
            connection.request(f"/api/{number}", headers=labels(tenant=tenant))
            assert connection.answer().status == 200
    report = top(guard)
    assert (figures(report["tenants"])[0], report["approximate"]) == (("heavy", 40, 0, 0), True)
    assert series(guard).keys() == before


def test_the_spender_leads_by_money_and_the_totals_alert_names_it(serve_llm):
    guard = serve_llm({"spend": budget(room_for(2))}, spend=None)
    for _ in range(5):
        guard.call("/api/v1/models", headers=labels(caller="poller"))
    answers = [send(guard, headers=labels(caller="agent", job="run-7")) for _ in range(3)]
    assert [answer.status for answer in answers] == [200, 200, 429]
    report = top(guard, "--by", "spend")
    assert [row["name"] for row in report["callers"]] == ["agent", "poller"]
    assert Decimal(report["jobs"][0]["spend"]["USD"]) == 2 * BIG_COST
    alert = wait_for_alert(guard, "spend-spent")
    assert (alert["upstream"], alert["caller"], alert["caller_basis"]) == ("*", "agent", "spend")


def test_a_loop_names_its_light_caller_as_text_everywhere(serve, api, start_api):
    api.handler = by_path({"/stuck": reply(500)}, otherwise=reply(200))
    bot, slack, hook = (start_api(tls=None) for _ in range(3))
    channels = {"telegram": telegram(bot), "slack": slack.url, "webhook": hook.url}
    guard = serve({"alerts": {**QUICK, **channels}}, retry=NO_RETRIES)
    name = "<!channel> @all"
    for number in range(100):
        guard.call(f"/api/{number}", headers=labels(caller="batch"))
    with looping([guard], ["/api/stuck"], labels(caller=name, job="7")):
        (alert,) = wait_for_text(hook, "FIRING")["alerts"]
    assert (alert["caller"], alert["caller_basis"]) == (f"{name}, job 7", "request")
    line = "Caller: <!channel> \N{FULLWIDTH COMMERCIAL AT}all, job 7"
    wait_for_text(slack, line.replace("<", "&lt;").replace(">", "&gt;"))
    message = wait_for_text(bot, line)
    start = message["text"].index(line)
    assert message["entities"][-1] == {"type": "code", "offset": start, "length": len(line)}
    guard.wait_for_log(f"alert runaway-loop .* Caller: {name}, job 7")


def test_a_tenant_in_a_summary_is_no_link_or_command(serve, start_api):
    bot = start_api(tls=None)
    top = {"alerts": {**QUICK, "telegram": telegram(bot)}}
    guard = serve(top, each={"tenant": {"quota": "1/day"}})
    for _ in range(3):
        guard.call("/api/", headers=labels(tenant="/start https://shop.example"))
    message = wait_for_text(bot, "/start https\N{FULLWIDTH COLON}//shop.example")
    plain = list(message["text"])
    for entity in reversed(message["entities"]):
        del plain[entity["offset"] : entity["offset"] + entity["length"]]
    assert "/start" not in "".join(plain)


def test_an_outage_names_the_unnamed_caller_with_most_failures(serve, api):
    api.handler = reply(503)
    guard = serve({"alerts": {"rules": {"breaker-open": {"after": "1s"}}}}, retry=NO_RETRIES)
    for number in range(40):
        guard.call(f"/api/{number}", headers={"User-Agent": "cron/1"})
    for number in range(60):
        assert guard.call(f"/api/{number}", headers=labels(caller="late")).status >= 429
    alert = wait_for_alert(guard, "breaker-open")
    assert (alert["caller"], alert["caller_basis"]) == ("127.0.0.1 (cron/1)", "failures")


def test_the_access_log_names_the_caller_and_logs_still_reads_it(serve, api):
    api.handler = reply(500)
    guard = serve({"access_log": "access.log"}, retry=NO_RETRIES)
    guard.call("/api/a", headers={"User-Agent": "curl/8", **labels(tenant='a"b')})
    with looping([guard], ["/api/track/5512"], labels(caller="batch", tenant="acme", job="j1")):
        lines = logged(guard, 100)
    fields = ("caller", "tenant", "job", "peer", "user_agent", "host")
    unnamed, named, *_ = ({k: it[k] for k in fields if k in it} for it in lines)
    assert unnamed == {"peer": "127.0.0.1", "user_agent": "curl/8", "tenant": 'a"b'}
    assert named == {"caller": "batch", "tenant": "acme", "job": "j1"}

    report = execute([binary(), "logs", "--json", "access.log"], cwd=guard.folder).stdout
    (finding,) = json.loads(report)["findings"]
    assert finding["rule"] == "runaway-loop"
    assert "GET /track/5512" in json.dumps(finding)
    assert "one: batch" in execute([binary(), "logs", "access.log"], cwd=guard.folder).stdout


def test_one_dead_host_is_logged_by_name_and_is_no_outage_of_its_pattern(start_guard, start_api):
    dead = start_api(reply(503), tls=None)
    hooks = {"hosts": ["127.0.0.1"], "allow_networks": ["127.0.0.0/8"], "retry": NO_RETRIES}
    guard = start_guard({"upstreams": {"api": hooks}, "access_log": "access.log"})
    assert any(guard.call(f"/api/{dead.url}/{n}").refused == "breaker" for n in range(60))
    assert logged(guard, 1)[0]["host"].startswith("127.0.0.1")
    assert upstream_of(guard)["many_hosts"]
    assert call(guard.admin_url, "/api/dashboard/upstreams/api").json()["outages"] == []
    assert total(guard, "herdguard_open_host_breakers") == 1
    assert not any(name.startswith("herdguard_open_breakers") for name in series(guard))


def test_the_status_and_metrics_show_the_limits_for_each(serve_llm):
    each = {"tenant": {"rate": "50/s", "quota": "1000/day", "concurrency": 3}}
    guard = serve_llm({"each": {"job": {"spend": "2 USD"}}}, each=each, spend=None)
    for headers in (labels(tenant="a", job="1"), labels(tenant="b", job="1"), labels(job="2")):
        assert send(guard, headers=headers).status == 200

    assert_becomes(lambda: guard.status()["each"][0]["live"], 2)
    (tenant,) = upstream_of(guard)["each"]
    assert (tenant["live"], tenant["unlabelled_calls"], tenant["overflowed_calls"]) == (2, 1, 0)
    text = succeeds(guard, "status")
    assert re.search(r"^job +all upstreams +2 +0 +0 +spend 2 USD$", text, re.M)
    assert re.search(
        r"^tenant +api +2 +1 +0 +concurrency 3, rate 50/s, quota 1000/day$", text, re.M
    )
    assert total(guard, "herdguard_each_live_labels", target="*", kind="job") == 2
    assert total(guard, "herdguard_each_unlabelled_calls_total", kind="tenant") == 1
    assert "has no spend limit" in guard.command("spend", "set", "*", "1").stderr
