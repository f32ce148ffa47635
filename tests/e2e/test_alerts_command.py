"""`herdguard alerts test`, and what `check` says of the channels."""

import json
import subprocess

import pytest

from alert_support import PASSWORD, TOKEN, MailServer, send_samples, telegram, wait_for_text
from harness.guard import binary
from harness.handlers import reply, reply_json
from support import url_of


def test_it_says_which_channels_failed_and_why(tmp_path, start_api, closed_port):
    hook = start_api(tls=None)
    bot = start_api(reply_json(401, {"description": f"Unauthorized: {TOKEN}"}), tls=None)
    slack = start_api(reply(404, b"no_service"), tls=None)
    alerts = {
        "telegram": telegram(bot),
        "slack": f"{slack.url}/hunter2",
        "webhook": hook.url,
        "alertmanager": f"{url_of(closed_port)}/hunter2",
    }
    result = send_samples(tmp_path, alerts, "--json")
    errors = {each["channel"]: each["error"] for each in json.loads(result.stdout)["channels"]}
    assert result.returncode == 1
    assert errors["webhook"] is None
    assert errors["telegram"].startswith("it answered 401: Unauthorized")
    assert errors["slack"] == "it answered 404: no_service"
    assert "refused" in errors["alertmanager"]
    assert wait_for_text(hook, "herdguard alerts test")["alerts"][0]["rule"] == "test"

    check = subprocess.check_output([binary(), "check"], cwd=tmp_path, text=True)
    assert "alerts: telegram, slack, webhook, alertmanager\n" in check
    assert "hunter2" not in result.stdout + result.stderr + check
    assert not (tmp_path / "herdguard-data").exists()


def test_with_no_channel_it_cannot_run(tmp_path):
    result = send_samples(tmp_path, {})
    assert (result.returncode, result.stdout) == (2, "")
    assert "has no alert channel" in result.stderr


@pytest.mark.parametrize("mode", ["starttls", "implicit"])
def test_email_needs_the_right_login_and_a_trusted_server(tmp_path, stack, authority, mode):
    mail = stack.enter_context(MailServer(authority.server(), implicit=mode == "implicit"))
    to = ["ops@example.com", "cto@example.com"]

    def send(password, **trust):
        email = mail.settings(tls=mode, username="guard", password=password, to=to)
        return send_samples(tmp_path, {"email": email, **trust})

    trust = {"ca_file": str(authority.ca_file)}
    assert "certificate" in send(PASSWORD).stdout
    assert "535" in send("wrong", **trust).stdout
    assert not mail.letters
    result = send(PASSWORD, **trust)
    assert (result.returncode, result.stdout) == (0, "email: delivered\n")
    assert mail.recipients == to


def test_email_is_not_sent_in_the_clear_to_a_server_without_starttls(tmp_path, stack):
    mail = stack.enter_context(MailServer())
    result = send_samples(tmp_path, {"email": mail.settings()})
    assert (result.returncode, mail.letters) == (1, [])
    assert "STARTTLS" in result.stdout
