"""Distinct alerts stay distinct, and a channel's refusal loses no more than it must."""

import itertools

import pytest

from alert_support import (
    QUICK,
    MailServer,
    alertmanager,
    bodies,
    looping,
    send_samples,
    telegram,
)
from harness.client import call
from harness.guard import wait_for_fleet
from harness.handlers import in_turn, reply, reply_json
from harness.quotas import monthly
from harness.waiting import wait_for
from support import spend

OPS, CTO = "ops@example.com", "cto@example.com"
UNVERIFIED = "554 Message rejected: Email address is not verified"


@pytest.fixture
def mail(stack):
    return stack.enter_context(MailServer())


@pytest.fixture
def raise_alert(serve, api, stack):
    """Starts a guard with these channels, and a loop that lasts as long as the test."""

    def raise_alert(**channels):
        api.handler = reply(503)
        guard = serve({"alerts": {**QUICK, **channels}})
        stack.enter_context(looping([guard]))
        return guard

    return raise_alert


def active(url, rule):
    alerts = call(url, "/api/v2/alerts").json()
    return [alert for alert in alerts if alert["labels"]["alertname"] == rule]


def test_a_days_and_a_months_quota_are_two_alerts_to_alertmanager(
    start_guard, start_api, stack, tmp_path
):
    api = start_api(tls=None)
    url = stack.enter_context(alertmanager(tmp_path, start_api(tls=None).url))

    def config(daily):
        quota = [{"limit": daily, "per": "day"}, monthly(3)]
        alerts = {**QUICK, "alertmanager": url}
        return {"upstreams": {"api": {"url": api.url, "quota": quota}}, "alerts": alerts}

    guard = start_guard(config(3))
    spend(guard, 3)
    wait_for(lambda: len(active(url, "quota-spent")) == 2, "two alerts")
    guard.write_config(config(1000))
    assert guard.reload()
    wait_for(lambda: len(active(url, "quota-spent")) == 1, "the day's alert to resolve")
    [left] = active(url, "quota-spent")
    assert "in the month" in left["annotations"]["summary"]
    assert left["labels"].keys() == {"alertname", "service", "upstream", "alert_id"}


def test_loops_that_differ_only_in_a_secret_have_two_ids_which_a_fleet_shares(
    serve, api, start_api, redis
):
    api.handler = reply(503)
    top = {"store": redis.url, "alerts": {**QUICK, "webhook": start_api(tls=None).url}}
    guards = [serve(top), serve(top)]
    wait_for_fleet(guards)

    def loops(guard):
        firing = call(guard.admin_url, "/api/alerts").json()["firing"]
        found = {(it["id"], it["request"]) for it in firing if it["rule"] == "runaway-loop"}
        return found if len(found) == 2 else None

    with looping(guards, ["/api/login?password=0271", "/api/login?password=0272"]):
        first, second = (wait_for(lambda at=it: loops(at), "both loops", 30) for it in guards)
    assert first == second
    assert {request for _, request in first} == {"GET /login?password=***"}


@pytest.mark.parametrize("step", ["MAIL", OPS, "DATA"])
def test_email_from_an_unverified_sender_is_kept_for_a_retry(raise_alert, mail, step):
    mail.refusals[step] = iter([UNVERIFIED])
    guard = raise_alert(email=mail.settings(tls="none"))
    wait_for(lambda: mail.letters, "the letter")
    assert "FIRING" in mail.letters[0]["Subject"]
    assert "not verified; it will be tried again" in guard.log


@pytest.mark.parametrize("refusal", ["552 Too large", "554 5.6.0 Malformed"])
def test_a_letter_that_is_itself_at_fault_is_dropped(raise_alert, mail, refusal):
    mail.refusals["DATA"] = itertools.repeat(refusal)
    guard = raise_alert(email=mail.settings(tls="none"))
    guard.wait_for_log(f"gave up on a message to email: .*{refusal[4:]}")


def test_a_letter_that_is_taken_for_spam_does_not_hold_up_the_next(serve, api, mail):
    accept = mail.handle_DATA

    async def filter_spam(server, session, envelope):
        is_spam = b"/casino" in envelope.content
        return "554 5.7.1 Spam" if is_spam else await accept(server, session, envelope)

    mail.handle_DATA, api.handler = filter_spam, reply(503)
    guard = serve({"alerts": {**QUICK, "email": mail.settings(tls="none")}})
    with looping([guard], ["/api/casino"]):
        guard.wait_for_log("cannot deliver to email")
        with looping([guard]):
            wait_for(lambda: mail.letters, "the next letter", 30)
            guard.wait_for_log("gave up on a message to email: .*Spam")


def test_an_unknown_recipient_does_not_keep_email_from_the_other(raise_alert, mail, tmp_path):
    mail.refusals[OPS] = itertools.repeat("550 5.1.1 No such user")
    email = mail.settings(tls="none", to=[OPS, CTO])
    result = send_samples(tmp_path, {"email": email})
    assert result.returncode == 1
    assert f"it reached 1 of 2 recipients; {OPS}" in result.stdout
    raise_alert(email=email).wait_for_log("gave up on a message to email: .*No such user")
    assert mail.deliveries[:2] == [[CTO], [CTO]]


def test_a_recipient_that_is_put_off_gets_it_later_and_the_other_only_once(raise_alert, mail):
    mail.refusals[OPS] = iter(["450 4.2.0 Greylisted"])
    raise_alert(email=mail.settings(tls="none", to=[OPS, CTO]))
    wait_for(lambda: len(mail.letters) >= 2, "both letters")
    assert mail.deliveries[:2] == [[CTO], [OPS]]
    assert mail.letters[0]["Message-ID"] == mail.letters[1]["Message-ID"]


def test_a_200_that_says_it_failed_fails_the_test_command(tmp_path, start_api):
    said = {"ok": False, "error": "channel_not_found", "description": "chat not found"}
    chat = start_api(reply_json(200, said), tls=None)
    channels = {"telegram": telegram(chat), "slack": chat.url, "webhook": chat.url}
    result = send_samples(tmp_path, channels)
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        'telegram: failed: it answered 200 with `"ok": false`: chat not found',
        'slack: failed: it answered 200 with `"ok": false`: channel_not_found',
        'webhook: failed: it answered 200 with `"ok": false`: channel_not_found',
    ]


@pytest.mark.parametrize(
    "refusal",
    [reply_json(200, {"ok": False, "error": "not_in_channel"}), reply(400, b"user_not_found")],
    ids=["200", "400"],
)
def test_a_message_that_slack_refuses_for_its_settings_is_sent_again(
    raise_alert, start_api, refusal
):
    slack = start_api(in_turn(refusal, reply_json(200, {"ok": True})), tls=None)
    guard = raise_alert(slack=slack.url)
    guard.wait_for_log("slack works again")
    assert bodies(slack)[0] == bodies(slack)[1]
