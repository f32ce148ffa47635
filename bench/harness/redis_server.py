"""One real Redis on loopback that keeps nothing on disk, so that a restart finds it empty."""

import os
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from harness import resp
from harness.certs import Authority
from harness.mock import reserve_port
from harness.waiting import PATIENCE, wait_for


def redis_binary() -> str:
    found = shutil.which(os.environ.get("REDIS_SERVER") or "redis-server")
    if not found:
        raise FileNotFoundError("no redis-server; run scripts/setup or set REDIS_SERVER")
    return found


class RedisServer:
    """`settings` are lines of redis.conf. With an `authority` it speaks only TLS."""

    def __init__(
        self,
        settings: Sequence[str] = (),
        *,
        password: str | None = None,
        authority: Authority | None = None,
        is_sentinel: bool = False,
    ) -> None:
        self._command = [redis_binary(), "redis.conf", *(["--sentinel"] if is_sentinel else [])]
        self._password, self._authority = password, authority
        self._temporary = tempfile.TemporaryDirectory(prefix="herdguard-redis-")
        self.folder = Path(self._temporary.name)
        # Held throughout, so that nothing else is given the port while the server is dead.
        self._reserved = reserve_port()
        self.port: int = self._reserved.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

        lines = ["bind 127.0.0.1", f"port {0 if authority else self.port}"]
        if not is_sentinel:
            lines += ['save ""', "rdbcompression no", "repl-diskless-sync-delay 0"]
        if password:
            lines += [f'requirepass "{password}"', f'masterauth "{password}"']
        if authority:
            files = authority.server_files(self.folder)
            lines += [f"tls-port {self.port}", "tls-auth-clients no"]
            lines += [
                f'tls-cert-file "{files["cert_file"]}"',
                f'tls-key-file "{files["key_file"]}"',
            ]
        (self.folder / "redis.conf").write_text("\n".join([*lines, *settings, ""]))

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._reserved.close()
        self._temporary.cleanup()

    @property
    def url(self) -> str:
        login = f":{quote(self._password, safe='')}@" if self._password else ""
        if self._authority:
            return f"rediss://{login}{self.address}?ca_file={quote(str(self._authority.ca_file))}"
        return f"redis://{login}{self.address}"

    def start(self, *, from_snapshot: bool = False) -> None:
        """Also restarts a server that was killed, on the same port."""
        if not from_snapshot:
            (self.folder / "dump.rdb").unlink(missing_ok=True)
        log_file = self.folder / "output.log"
        with log_file.open("wb") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        def answers() -> bool:
            if self._process.poll() is not None:
                raise RuntimeError(f"Redis did not start:\n{log_file.read_text()}")
            try:
                return bool(self.ask("PING"))
            except (OSError, resp.RedisError):
                return False

        wait_for(answers, "Redis to start")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait(PATIENCE)

    def freeze(self) -> None:
        """Connections stay open and new ones are accepted, but nothing is answered."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def ask(self, *words: str | bytes | int) -> Any:
        with self._connect() as connection:
            if self._password:
                resp.ask(connection, "AUTH", self._password)
            return resp.ask(connection, *words)

    def info(self, section: str) -> dict[str, str]:
        fields = (line.partition(":") for line in self.ask("INFO", section).decode().splitlines())
        return {name: value for name, colon, value in fields if colon}

    def cpu_seconds(self) -> float:
        cpu = self.info("cpu")
        return float(cpu["used_cpu_sys"]) + float(cpu["used_cpu_user"])

    def dump(self) -> bytes:
        """All that it holds, uncompressed."""
        self.ask("SAVE")
        return (self.folder / "dump.rdb").read_bytes()

    def _connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        if not self._authority:
            return connection
        context = ssl.create_default_context(cafile=self._authority.ca_file)
        return context.wrap_socket(connection, server_hostname="127.0.0.1")
