"""The upstream and the proxies under test, each pinned to a core."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

from harness.certs import Authority
from harness.guard import Guard
from harness.mock import reserve_port
from harness.waiting import PATIENCE, wait_for

CONFIGS = Path(__file__).with_name("configs")

# Limits that are checked on every call and never reached.
GUARDS: Mapping[str, object] = {
    "rate": {"limit": "1000000/s"},
    "quota": {"limit": 10**12, "per": "month"},
}


@dataclass(frozen=True)
class Api:
    port: int
    tls_port: int
    ca_file: Path

    def url(self, tls: bool) -> str:
        return f"https://localhost:{self.tls_port}" if tls else f"http://127.0.0.1:{self.port}"


@dataclass(frozen=True)
class Proxy:
    url: str
    pid: int

    def cpu_seconds(self) -> float:
        """User and system time of all its threads, from the process's own CPU clock."""
        return time.clock_gettime((~self.pid << 3) | 2)

    def mebibytes(self, field: str = "VmRSS") -> float:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def tool(name: str) -> str:
    found = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not found:
        raise FileNotFoundError(f"no {name}; run scripts/setup")
    return found


def _core(role: str) -> int:
    """The proxy has one core. The callers, the upstream and Redis share another."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise FileNotFoundError("no second core to run the load on")
    return cores[0] if role == "proxy" else cores[-1]


def on_core(role: str) -> list[str]:
    return [tool("taskset"), "-c", str(_core(role))]


def move_to_load_core(pid: int) -> None:
    os.sched_setaffinity(pid, {_core("load")})


def free_port() -> int:
    with reserve_port() as reserved:
        return int(reserved.getsockname()[1])


@contextlib.contextmanager
def program(
    command: Sequence[str], port: int, files: Mapping[str, str], patience: float = PATIENCE
) -> Iterator[Proxy]:
    """Runs a server in a folder that holds the files, once it listens on the port."""
    with tempfile.TemporaryDirectory(prefix="herdguard-cost-") as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        log_file = Path(folder, "output.log")
        with log_file.open("wb") as log:
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

        def listens() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"{command} did not start:\n{log_file.read_text()}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for(listens, f"{command} to listen", patience)
            yield Proxy(f"http://127.0.0.1:{port}", process.pid)
        finally:
            process.send_signal(signal.SIGKILL)
            process.wait(PATIENCE)


def _server(
    command: Sequence[str], config: str, port: int, values: Mapping[str, object]
) -> contextlib.AbstractContextManager[Proxy]:
    text = Template((CONFIGS / config).read_text()).safe_substitute(values, PORT=port)
    return program(command, port, {config: text})


def _nginx(role: str, config: str) -> list[str]:
    return [*on_core(role), tool("nginx"), "-p", ".", "-e", "stderr", "-c", config]


@contextlib.contextmanager
def upstream(body: str = "x" * 1024) -> Iterator[Api]:
    """nginx takes a body of up to 4,090 bytes, with no `$`, `'` or backslash."""
    with tempfile.TemporaryDirectory(prefix="herdguard-ca-") as folder:
        authority = Authority(Path(folder))
        files = authority.client("localhost")
        api = Api(free_port(), free_port(), authority.ca_file)
        values = {"TLS_PORT": api.tls_port, "CERT": files["cert_file"], "KEY": files["key_file"]}
        values["BODY"] = body
        with _server(_nginx("load", "upstream.conf"), "upstream.conf", api.port, values):
            yield api


def nginx(api: Api, tls: bool) -> contextlib.AbstractContextManager[Proxy]:
    port, scheme = (api.tls_port, "https") if tls else (api.port, "http")
    values = {"API_PORT": port, "SCHEME": scheme, "CA": api.ca_file}
    return _server(_nginx("proxy", "nginx.conf"), "nginx.conf", free_port(), values)


def nginx_with_upstreams(api: Api, count: int) -> contextlib.AbstractContextManager[Proxy]:
    server = f"server 127.0.0.1:{api.port} max_fails=5;"
    pool = f"{server} keepalive 256; keepalive_requests 1000000000;"
    names = [f"api{number}" for number in range(count)]
    values = {
        "UPSTREAMS": "\n".join(f"upstream {name} {{ {pool} }}" for name in names),
        "LOCATIONS": "\n".join(f"location /{it}/ {{ proxy_pass http://{it}/; }}" for it in names),
    }
    return _server(_nginx("proxy", "nginx-many.conf"), "nginx-many.conf", free_port(), values)


def haproxy(api: Api, tls: bool) -> contextlib.AbstractContextManager[Proxy]:
    secure = f"ssl verify required verifyhost localhost ca-file {api.ca_file}"
    values = {"API_PORT": api.tls_port if tls else api.port, "TLS": secure if tls else ""}
    command = [*on_core("proxy"), tool("haproxy"), "-db", "-f", "haproxy.cfg"]
    return _server(command, "haproxy.cfg", free_port(), values)


def envoy(api: Api, tls: bool) -> contextlib.AbstractContextManager[Proxy]:
    context = {
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        "common_tls_context": {
            "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
            "validation_context": {"trusted_ca": {"filename": str(api.ca_file)}},
        },
    }
    secure = f"transport_socket: {json.dumps({'name': 'tls', 'typed_config': context})}"
    values = {"API_PORT": api.tls_port if tls else api.port, "TLS": secure if tls else ""}
    flags = ["--concurrency", "1", "--disable-hot-restart", "-l", "warn"]
    command = [*on_core("proxy"), tool("envoy"), "-c", "envoy.yaml", *flags]
    return _server(command, "envoy.yaml", free_port(), values)


@contextlib.contextmanager
def herdguard(
    config: Mapping[str, object], build: Path | None = None, *, is_pinned: bool = True
) -> Iterator[Proxy]:
    with Guard(config, wrapper=on_core("proxy") if is_pinned else (), program=build) as guard:
        guard.listener("admin")
        yield Proxy(guard.url, guard.process.pid)


def guarded(api: Api, tls: bool = False, **settings: object) -> dict[str, object]:
    """An upstream's settings, with every guard on."""
    trust = {"tls": {"ca_file": str(api.ca_file)}} if tls else {}
    return {"url": api.url(tls), **GUARDS, **trust, **settings}
