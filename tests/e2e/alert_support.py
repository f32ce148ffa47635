"""What the tests of alerts share: a caller stuck in a loop, and the servers that receive alerts."""

import contextlib
import email
import email.policy
import itertools
import json
import re
import shutil
import subprocess
import threading

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from harness.client import call
from harness.guard import binary
from harness.waiting import PATIENCE, wait_for

KEY = "sk-live-4f9a"
ORDER = f"/api/track/5512?api_key={KEY}"
TOKEN = "123456:bot-hunter2"
PASSWORD = "smtp-hunter2"
# So that an alert resolves, and says so, within a test.
QUICK = {
    "group_interval": "1s",
    "rules": {
        "runaway-loop": {"failures": 5, "within": "2s", "clear_after": "2s"},
        "breaker-open": "off",
        "budget-empty": "off",
        "refusals": "off",
        "errors": "off",
    },
}


def telegram(mock, **more):
    return {"token": TOKEN, "chat_id": -100, "api_url": mock.url, **more}


def bodies(mock):
    """The JSON of each request that has arrived in full."""
    whole = (each for each in mock.ledger if len(each.body) == int(each.headers["Content-Length"]))
    return [json.loads(each.body) for each in whole]


def wait_for_text(mock, words, timeout=PATIENCE):
    def find():
        return next((body for body in bodies(mock) if words in body["text"]), None)

    return wait_for(find, f"a message with {words!r}", timeout)


def titles(mock):
    return [body["text"].splitlines()[0] for body in bodies(mock)]


@contextlib.contextmanager
def looping(guards, targets=(ORDER,), headers=()):
    """Repeats each request on each guard, whatever the answer, and whether or not it is up.

    `{n}` in a target is a new number each time.
    """
    stop, numbers = threading.Event(), itertools.count()

    def repeat(url, target):
        while not stop.wait(0.05):
            with contextlib.suppress(OSError, EOFError):
                call(url, target.replace("{n}", str(next(numbers))), headers=headers)

    pairs = [(guard.url, target) for guard in guards for target in targets]
    threads = [threading.Thread(target=repeat, args=pair) for pair in pairs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def send_samples(folder, alerts, *flags):
    file = folder / "herdguard.yaml"
    file.write_text(json.dumps({"upstreams": {"api": "http://127.0.0.1:1"}, "alerts": alerts}))
    command = [binary(), "alerts", "test", "--config", file, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


class _AnyPort(Controller):
    def _trigger_server(self):
        self.port = self.server.sockets[0].getsockname()[1]
        super()._trigger_server()


class MailServer:
    """With a `context` it insists on a login, and on STARTTLS or, if `implicit`, TLS at once.

    `refusals` has an iterator of error replies for a recipient's address, `MAIL` or `DATA`.
    """

    def __init__(self, context=None, implicit=False):
        self.letters = []
        self.recipients = []
        self.deliveries = []
        self.refusals = {}
        options = {}
        if implicit:
            options = {"ssl_context": context, "auth_require_tls": False}
        elif context:
            options = {"tls_context": context, "require_starttls": True, "auth_required": True}
        self._controller = _AnyPort(self, "127.0.0.1", 0, authenticator=self._check, **options)

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def settings(self, **more):
        where = {"host": "127.0.0.1", "port": self._controller.port}
        return {**where, "from": "guard@example.com", "to": "ops@example.com", **more}

    @staticmethod
    def _check(server, session, envelope, mechanism, given):
        right = (given.login, given.password) == (b"guard", PASSWORD.encode())
        return AuthResult(success=right, handled=False)

    def _refusal(self, key):
        return next(self.refusals.get(key, iter(())), None)

    async def handle_MAIL(self, server, session, envelope, address, options):
        if refusal := self._refusal("MAIL"):
            return refusal
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if refusal := self._refusal(address):
            return refusal
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if refusal := self._refusal("DATA"):
            return refusal
        assert envelope.content.isascii()
        self.deliveries.append(envelope.rcpt_tos)
        self.recipients = envelope.rcpt_tos
        self.letters.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@contextlib.contextmanager
def alertmanager(folder, receiver_url):
    """The real one, passing each alert straight on to `receiver_url`. Gives its URL."""
    program = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
    assert program, "Alertmanager is missing; run scripts/setup"
    route = {"receiver": "test", "group_wait": "0s", "group_interval": "1s"}
    receiver = {"name": "test", "webhook_configs": [{"url": receiver_url}]}
    config, log = folder / "alertmanager.yml", folder / "alertmanager.log"
    config.write_text(json.dumps({"route": route, "receivers": [receiver]}))
    flags = [f"--config.file={config}", f"--storage.path={folder / 'alertmanager'}"]
    flags += ["--web.listen-address=127.0.0.1:0", "--cluster.listen-address="]
    with log.open("w") as output:
        process = subprocess.Popen([program, *flags], stdout=output, stderr=output)
    try:
        pattern = r'Listening on" address=(127\.0\.0\.1:[1-9]\d*)\s'
        yield "http://" + wait_for(lambda: re.search(pattern, log.read_text()), "Alertmanager")[1]
    finally:
        process.kill()
        process.wait()
