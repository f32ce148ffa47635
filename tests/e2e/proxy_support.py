"""Unchanged client programs, and the means to point them at a proxy."""

import base64
import contextlib
import json
import os
import re
import ssl
import subprocess
import sys
from pathlib import Path

from harness.client import Connection
from harness.guard import ROOT
from harness.mock import reserve_port
from harness.waiting import wait_for

NODE_FOLDER = Path(__file__).parent / "node"
SLOW_START = 60


def _python(library):
    code = f"import sys, {library}; r = {library}.get(sys.argv[1]); print(r.status_code)"
    return [sys.executable, "-c", code]


def _axios(package):
    code = (
        f"require({json.dumps(str(NODE_FOLDER / 'node_modules' / package))} + "
        "'/dist/node/axios.cjs').get(process.argv[1], {validateStatus: null})"
        ".then((r) => console.log(String(r.status)))"
    )
    return ["node", "-e", code]


# Each takes a URL and prints the status. The old axios sends even https URLs in absolute form.
CLIENTS = {
    "curl": ["curl", "-sS", "-o", os.devnull, "-w", "%{http_code}\n"],
    "requests": _python("requests"),
    "httpx": _python("httpx"),
    "axios": _axios("axios"),
    "axios-old": _axios("axios-old"),
}


# The examples of docs/clients.md that are for the forward proxy.
RECIPES = {"urllib3", "Stripe for Node"}


def examples():
    """The language and code of the example under each heading."""
    found = {}
    for section in re.split(r"^#+ ", (ROOT / "docs/clients.md").read_text(), flags=re.M):
        blocks = re.findall(r"^```(\w+)\n(.*?)^```", section, flags=re.M | re.S)
        if runnable := [block for block in blocks if block[0] != "text"]:
            (found[section.partition("\n")[0]],) = runnable
    return found


def execute(command, env=None, **options):
    env = {**os.environ, **(env or {})}
    return subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=SLOW_START, **options
    )


def status_from(client, url, env):
    result = execute([*CLIENTS[client], url], env)
    assert result.returncode == 0, result.stderr
    return int(result.stdout)


def variables(guard):
    result = guard.command("env", "--json", "--bundle", "bundle.pem")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def ca_of(guard):
    guard.listener("admin")
    return guard.folder / "herdguard-data" / "ca.pem"


def strict_context(ca_file):
    """With the flags that Python 3.13 sets by default."""
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


@contextlib.contextmanager
def tunnel(guard, address, context=None, headers=()):
    """A connection through CONNECT, with TLS inside it if there is a `context`."""
    with Connection(guard.url) as connection:
        connection.request(address, "CONNECT", {"Host": address, **dict(headers)})
        with connection.stream() as response:
            assert response.status == 200
            assert "Content-Length" not in response.headers
        if context:
            host = address.rpartition(":")[0]
            connection.socket = context.wrap_socket(connection.socket, server_hostname=host)
        yield connection


def get(connection, path="/", headers=()):
    connection.request(path, headers=headers)
    return connection.answer()


def basic(user, password=""):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def login(user, password=""):
    """What a client makes of `user:password@` in its proxy's URL."""
    return {"Proxy-Authorization": basic(user, password)}


def connect(guard, address, headers=()):
    """The answer to a CONNECT that is expected to fail."""
    return guard.call(address, "CONNECT", {"Host": address, **dict(headers)})


def reload_with(guard, **top):
    """Replaces top-level keys, or with `None` removes them. Says whether the guard took that."""
    config = {**json.loads((guard.folder / "herdguard.yaml").read_text()), **top}
    guard.write_config({key: value for key, value in config.items() if value is not None})
    return guard.reload()


def address_of(url):
    return url.partition("://")[2]


class Tinyproxy:
    """A real outbound proxy that wants a password."""

    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        # The port stays bound, and so is nobody else's, until tinyproxy has it too.
        with reserve_port() as reserved:
            port = reserved.getsockname()[1]
            self.url = f"http://worker:hunter2@127.0.0.1:{port}"
            settings, log = self._folder / "tinyproxy.conf", self._folder / "tinyproxy.log"
            settings.write_text(f"Listen 127.0.0.1\nPort {port}\nBasicAuth worker hunter2\n")
            with log.open("wb") as output:
                self._process = subprocess.Popen(
                    ["tinyproxy", "-d", "-c", settings], stdout=output, stderr=output
                )
            self._log = log
            wait_for(lambda: "Accepting connections" in log.read_text(), "tinyproxy to listen")
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    @property
    def requests(self):
        """The method and target of each."""
        lines = self._log.read_text().splitlines()
        return [" ".join(line.split()[-3:-1]) for line in lines if "Request (file" in line]
