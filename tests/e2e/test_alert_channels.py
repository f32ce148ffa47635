"""PagerDuty, Discord and the webhook's template. The mocks hold each request to the API's docs."""

import json
import subprocess
import time
from datetime import datetime

import pytest

from alert_support import QUICK, bodies, looping, send_samples
from harness.guard import binary, wait_for_fleet
from harness.handlers import in_turn, reply, reply_json
from harness.waiting import wait_for
from proxy_support import reload_with

ROUTING_KEY = "hunter2" + "0" * 25
TWO_ORDERS = ["/api/track/1", "/api/track/2"]
ODD_NAME = '``` @everyone <@1> **x** "\\'


@pytest.fixture(autouse=True)
def failing_api(api):
    api.handler = reply(503)


class PagerDuty:
    """The Events API v2. `open` holds the payload of each alert that is not resolved."""

    def __init__(self):
        self.open = {}

    @staticmethod
    def errors(event):
        if len(event["routing_key"]) != 32:
            yield "Length of 'routing_key' is incorrect (should be 32 characters)"
        if len(event["dedup_key"]) > 255 or event["event_action"] not in ("trigger", "resolve"):
            yield "Invalid event"
        if event["event_action"] == "trigger":
            payload = event["payload"]
            datetime.fromisoformat(payload["timestamp"])
            if not (0 < len(payload["summary"]) <= 1024 and payload["source"]):
                yield "Invalid payload"
            if payload["severity"] not in ("critical", "error", "warning", "info"):
                yield "Invalid severity"

    async def __call__(self, exchange):
        event = json.loads(await exchange.read_all())
        if exchange.request.path != "/v2/enqueue":
            answer = reply(404)
        elif errors := list(self.errors(event)):
            answer = reply_json(400, {"status": "invalid event", "errors": errors})
        else:
            self.open.pop(event["dedup_key"], None)
            if event["event_action"] == "trigger":
                self.open[event["dedup_key"]] = event["payload"]
            answer = reply_json(202, {"status": "success", "dedup_key": event["dedup_key"]})
        await answer(exchange)


def pagerduty(mock, **more):
    return {"pagerduty": {"routing_key": ROUTING_KEY, "api_url": mock.url, **more}}


def test_each_alert_opens_and_resolves_its_own_incident_across_a_restart(serve, start_api):
    service = PagerDuty()
    mock = start_api(service, tls=None)
    guard = serve({"alerts": {**QUICK, **pagerduty(mock, severity="critical")}})
    with looping([guard], TWO_ORDERS):
        wait_for(lambda: len(service.open) == 2, "two incidents")
        opened = sorted(service.open.values(), key=lambda payload: payload["summary"])
        assert "hunter2" not in guard.log + json.dumps(guard.status())
        guard.kill()
    assert opened[0]["summary"].startswith("runaway-loop on api (GET /track/1): ")
    assert (opened[0]["severity"], opened[0]["class"]) == ("critical", "runaway-loop")
    assert opened[1]["custom_details"]["request"] == "GET /track/2"
    guard.start()
    wait_for(lambda: not service.open, "both to resolve", 30)


def test_a_guard_that_restarts_leaves_open_what_another_has_taken_on(
    serve, start_api, redis, stack
):
    service = PagerDuty()
    mock = start_api(service, tls=None)
    top = {"store": redis.url, "alerts": {**QUICK, **pagerduty(mock)}}
    first, second = serve(top), serve(top)
    wait_for_fleet([first, second])
    with looping([first]):
        wait_for(lambda: service.open, "the incident")
        stack.enter_context(looping([second]))
        first.stop()
    wait_for(lambda: len(mock.ledger) > 1, "the second guard to take it on", 40)
    first.start()
    # A new alert of its own comes after the 5 s in which the old one could have fired again.
    time.sleep(7)
    with looping([first], ["/api/track/2"]):
        wait_for(lambda: len(service.open) == 2, "both incidents to be open", 30)


def test_pagerduty_that_a_reload_adds_is_told_of_what_is_firing(serve, start_api):
    service, hook = PagerDuty(), start_api(tls=None)
    guard = serve({"alerts": {**QUICK, "webhook": hook.url}})
    with looping([guard]):
        wait_for(lambda: hook.ledger, "the alert")
        assert reload_with(guard, alerts={**QUICK, **pagerduty(start_api(service, tls=None))})
        wait_for(lambda: service.open, "the incident")


def test_pagerduty_is_retried_from_the_event_that_it_refused(serve, start_api):
    service = PagerDuty()
    mock = start_api(in_turn(service, reply(429), service), tls=None)
    guard = serve({"alerts": {**QUICK, **pagerduty(mock)}})
    with looping([guard], TWO_ORDERS):
        wait_for(lambda: len(service.open) == 2, "two incidents")
    first, refused, again = (event["dedup_key"] for event in bodies(mock)[:3])
    assert first != refused == again


def test_an_event_that_pagerduty_rejects_does_not_take_the_next_with_it(serve, start_api):
    service = PagerDuty()
    rejection = reply_json(400, {"status": "invalid event", "errors": ["No good"]})
    mock = start_api(in_turn(rejection, service), tls=None)
    guard = serve({"alerts": {**QUICK, **pagerduty(mock)}})
    with looping([guard], TWO_ORDERS):
        guard.wait_for_log("gave up on a message to pagerduty: it answered 400: No good")
        wait_for(lambda: service.open, "the other incident")
    assert bodies(mock)[0]["dedup_key"] not in service.open


def test_a_message_waits_for_a_wrong_routing_key_to_be_mended(start_guard, start_api):
    service = PagerDuty()
    mock, api = start_api(service, tls=None), start_api(reply(503), tls=None)

    def config(**key):
        return {"upstreams": {"api": api.url}, "alerts": {**QUICK, **pagerduty(mock, **key)}}

    guard = start_guard(config(routing_key="short"))
    with looping([guard]):
        guard.wait_for_log("cannot deliver to pagerduty: it answered 400: Length of 'routing_key'")
        guard.write_config(config())
        assert guard.reload()
        wait_for(lambda: service.open, "the incident")


def test_discord_gets_a_callers_name_as_code_once_its_rate_limit_has_passed(serve, start_api):
    limited = {"message": "You are being rate limited.", "retry_after": 1.5, "global": False}
    mock = start_api(in_turn(reply_json(429, limited), reply_json(200, {"id": "1"})), tls=None)
    url = f"{mock.url}/api/webhooks/1/hunter2?thread_id=7"
    guard = serve({"alerts": {**QUICK, "discord": url}})
    with looping([guard], headers={"Herdguard-Caller": ODD_NAME}):
        wait_for(lambda: len(bodies(mock)) >= 2, "the second try")
    assert mock.ledger[1].at - mock.ledger[0].at >= 1.5
    assert mock.ledger[1].target == "/api/webhooks/1/hunter2?thread_id=7&wait=true"
    body = bodies(mock)[1]
    assert body["allowed_mentions"] == {"parse": []}
    before, text, after = body["content"].split("```")
    assert (before, after) == ("", "")
    assert "Caller: ''' \N{FULLWIDTH COMMERCIAL AT}everyone" in text
    assert "hunter2" not in guard.log


def test_the_test_command_closes_its_incident_and_shows_no_secret(tmp_path, start_api):
    service = PagerDuty()
    pager = start_api(service, tls=None)
    gone = reply_json(404, {"message": "Unknown Webhook hunter2", "code": 10015})
    discord = f"{start_api(gone, tls=None).url}/api/webhooks/1/hunter2"
    result = send_samples(tmp_path, {**pagerduty(pager), "discord": discord})
    assert result.stdout.splitlines() == [
        "discord: failed: it answered 404: Unknown Webhook …",
        "pagerduty: delivered",
    ]
    assert [event["event_action"] for event in bodies(pager)] == ["trigger", "resolve"]
    assert not service.open
    check = subprocess.check_output([binary(), "check"], cwd=tmp_path, text=True)
    assert "alerts: discord, pagerduty\n" in check
    assert "hunter2" not in check


def test_a_template_shapes_the_webhooks_body_and_a_callers_name_stays_text(serve, start_api):
    hook = start_api(tls=None)
    template = """{"state": "{{ status }}", "by": "<{{ alerts[0].caller }}>",
                   "rules": {{ alerts | map(attribute="rule") | list | tojson }}}"""
    guard = serve({"alerts": {**QUICK, "webhook": {"url": hook.url, "template": template}}})
    with looping([guard], headers={"Herdguard-Caller": ODD_NAME}):
        first = wait_for(lambda: bodies(hook), "a message")[0]
    assert first == {"state": "firing", "by": f"<{ODD_NAME}>", "rules": ["runaway-loop"]}
    wait_for(lambda: bodies(hook)[-1]["state"] == "resolved", "its end")


def test_a_template_that_fails_on_a_real_message_gives_way_to_the_usual_body(tmp_path, start_api):
    hook = start_api(tls=None)
    template = """ "{{ nothing if alerts[0].rule == 'test' else id }}" """
    result = send_samples(tmp_path, {"webhook": {"url": hook.url, "template": template}})
    assert result.returncode == 1
    assert "template fails on its line 1: undefined" in result.stdout
    assert bodies(hook)[0].keys() == {"id", "text", "alerts"}


def test_check_says_where_a_template_is_wrong_without_showing_it(tmp_path):
    template = '{"key": "hunter2",\n "text": "{{ txet }}"}'
    alerts = {"webhook": {"url": "https://hooks.example", "template": template}}
    config = {"upstreams": {"api": "https://api.example"}, "alerts": alerts}
    (tmp_path / "herdguard.yaml").write_text(json.dumps(config, indent=2))
    result = subprocess.run([binary(), "check"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode != 0
    assert "fails on its line 2: undefined" in result.stderr
    assert "txet" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr
