"""An incident reaches people, and so does its end."""

import json
import time

import pytest

from alert_support import (
    KEY,
    QUICK,
    TOKEN,
    MailServer,
    alertmanager,
    bodies,
    looping,
    telegram,
    titles,
    wait_for_text,
)
from harness.client import call
from harness.handlers import in_turn, reply, reply_json, reset
from harness.waiting import wait_for

FIRING = "[herdguard] FIRING: runaway-loop on api"
OVER = "[herdguard] OVER: runaway-loop on api"


@pytest.fixture(autouse=True)
def failing_api(api):
    api.handler = reply(503)


@pytest.fixture
def chat(start_api):
    return start_api(tls=None)


def listed(guard):
    return call(guard.admin_url, "/api/alerts").json()


def test_with_default_settings_a_loop_reaches_telegram_in_15_seconds(start_guard, start_api, chat):
    upstreams = {"api": start_api(reply(503), tls=None).url}
    guard = start_guard({"upstreams": upstreams, "alerts": {"telegram": telegram(chat)}})
    with looping([guard]):
        started = time.monotonic()
        body = wait_for_text(chat, "runaway-loop", timeout=15)
        print(f"delivered after {time.monotonic() - started:.1f} s:\n{body['text']}")
    assert chat.ledger[0].path == f"/bot{TOKEN}/sendMessage"
    assert body["chat_id"] == -100
    assert "parse_mode" not in body
    for words in ("on api: GET /track/5512", "The guard sent", "What to do"):
        assert words in body["text"]
    spooled = "".join(file.read_text() for file in guard.folder.rglob("pending.json"))
    assert "/track/5512" in spooled
    for text in (body["text"], guard.log, spooled, json.dumps(listed(guard))):
        assert KEY not in text
        assert "hunter2" not in text


def test_every_channel_hears_of_a_loop_and_of_its_end(serve, start_api, stack, tmp_path, authority):
    bot, slack, hook, pager = start_api(), start_api(), start_api(), start_api(tls=None)
    mail = stack.enter_context(MailServer())
    channels = {
        "telegram": telegram(bot, thread_id=7),
        "slack": f"{slack.url}/services/hunter2",
        "webhook": {"url": f"{hook.url}/in?k=hunter2", "headers": {"X-Key": "hunter2"}},
        "alertmanager": stack.enter_context(alertmanager(tmp_path, pager.url)),
        "email": mail.settings(tls="none"),
    }
    guard = serve({"alerts": {**QUICK, **channels, "ca_file": str(authority.ca_file)}})
    with looping([guard]):
        wait_for(lambda: bodies(pager), "Alertmanager to notify")
    wait_for(lambda: bodies(pager)[-1]["status"] == "resolved", "Alertmanager to resolve")
    for mock in (bot, slack, hook):
        wait_for_text(mock, "OVER")
        assert titles(mock) == [FIRING, OVER]
    wait_for(lambda: len(mail.letters) == 2, "two letters")

    assert [letter["Subject"] for letter in mail.letters] == [FIRING, OVER]
    assert "GET /track/5512" in mail.letters[0].get_content()
    assert bodies(bot)[0]["message_thread_id"] == 7
    assert (hook.ledger[0].target, hook.ledger[0].headers["X-Key"]) == ("/in?k=hunter2", "hunter2")
    [fired], [ended] = (body["alerts"] for body in bodies(hook))
    assert (fired["status"], fired["ended_at"], ended["status"]) == ("firing", None, "resolved")
    assert fired["started_at"] == ended["started_at"] < ended["ended_at"]
    [paged] = bodies(pager)[0]["alerts"]
    assert paged["labels"]["alertname"] == "runaway-loop"
    assert paged["labels"]["request"] == fired["request"]
    assert "hunter2" not in guard.log


def test_with_no_channel_an_alert_is_logged_and_listed_until_its_rule_is_off(serve, api):
    guard = serve()
    with looping([guard]):
        guard.wait_for_log("alert runaway-loop at GET /track/5512")
    assert "runaway-loop" in [alert["rule"] for alert in listed(guard)["firing"]]
    rules = {"rules": {"runaway-loop": "off"}}
    guard.write_config({"upstreams": {"api": {"url": api.url, "alerts": rules}}})
    assert guard.reload()
    guard.wait_for_log("alert runaway-loop .* is over")
    recent = [alert for alert in listed(guard)["recent"] if alert["rule"] == "runaway-loop"]
    assert [alert["status"] for alert in recent] == ["resolved", "firing"]
    assert not (guard.folder / "herdguard-data/alerts").exists()


def test_a_failing_channel_is_retried_as_it_asks_even_with_no_spool(serve, chat):
    def refusal(status, **parameters):
        return reply_json(status, {"ok": False, "parameters": parameters})

    moved = refusal(400, migrate_to_chat_id=-1009876543210)
    chat.handler = in_turn(refusal(429, retry_after=2), reset, reply(502), moved, reply(200))
    guard = serve({"store": "data", "alerts": {**QUICK, "telegram": telegram(chat)}})
    guard.listener("calls")
    (guard.folder / "data/alerts").write_text("a file where the folder should be")
    with looping([guard]):
        wait_for(lambda: len(bodies(chat)) == 5, "five attempts", 30)
    assert chat.ledger[1].at - chat.ledger[0].at >= 2
    assert [body["chat_id"] for body in bodies(chat)] == [-100] * 4 + [-1009876543210]
    assert set(titles(chat)) == {FIRING}
    guard.wait_for_log("alerts: cannot write in")


def test_a_waiting_message_and_its_over_survive_kill_9_with_redis_down(serve, chat, redis):
    chat.handler = reply(404)
    rules = {**QUICK["rules"], "store-down": "off"}
    alerts = {**QUICK, "rules": rules, "webhook": chat.url}
    guard = serve({"store": redis.url, "alerts": alerts})
    with looping([guard]):
        first = wait_for_text(chat, "FIRING")
    guard.kill()
    redis.kill()
    chat.ledger.clear()
    chat.handler = reply(200)
    guard.start()
    wait_for_text(chat, "OVER")
    assert titles(chat) == [FIRING, OVER]
    assert bodies(chat)[0] == first
    spool = guard.folder / "herdguard-data/alerts"
    wait_for(lambda: not any(spool.iterdir()), "the spool to empty")
