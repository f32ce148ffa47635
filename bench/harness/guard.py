"""Runs the real binary in a folder of its own, on ports that the system picks."""

import copy
import json
import os
import re
import signal
import subprocess
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from harness.client import Answer, Connection, call
from harness.messages import Fields
from harness.waiting import PATIENCE, wait_for

ROOT = Path(__file__).resolve().parents[2]
ANY_PORT = "127.0.0.1:0"


def binary() -> Path:
    path = Path(os.environ.get("HERDGUARD_BIN") or ROOT / "target/release/herdguard").resolve()
    if not path.is_file():
        raise FileNotFoundError(f"no {path}; run `cargo build --release` or set HERDGUARD_BIN")
    return path


def forget_proxies() -> None:
    """A proxy named in the environment would take loopback calls off this machine."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]


class Guard:
    """One `herdguard serve`. With no `config`, its folder has no configuration file.

    A `wrapper` is a command that prepares the process and then becomes the guard. A `program` is
    a build to serve with in place of the one under test. Without `any_ports`, the addresses are
    those of the file.
    """

    def __init__(
        self,
        config: Mapping[str, object] | None = None,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
        program: Path | None = None,
        *,
        any_ports: bool = True,
    ) -> None:
        self.wrapper = wrapper
        self._command = [str(program or binary()), "serve", *args]
        for flag in ("--listen", "--admin"):
            if any_ports and flag not in args:
                self._command += [flag, ANY_PORT]
        self._env = {**os.environ, **(env or {})}
        self._temporary = tempfile.TemporaryDirectory(prefix="herdguard-")
        self._owns_folder = True
        self.folder = Path(self._temporary.name)
        self._log_file = self.folder / "output.log"
        if config is not None:
            self.write_config(config)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        if self._owns_folder:
            self._temporary.cleanup()

    def twin(self, *flags: str) -> Self:
        """Another guard, not yet started, with the same folder and command and a log of its own."""
        twin = copy.copy(self)
        twin._command = [*self._command, *(flag for flag in flags if flag not in self._command)]
        twin._log_file = self.folder / f"output-{uuid.uuid4()}.log"
        twin._owns_folder = False
        return twin

    def write_config(self, config: Mapping[str, object]) -> None:
        (self.folder / "herdguard.yaml").write_text(json.dumps(config, indent=2))

    def start(self) -> None:
        """Also restarts a guard that has ended: in the same folder, with a new log and ports."""
        with self._log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, *self._command],
                cwd=self.folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def signal(self, number: signal.Signals) -> None:
        self.process.send_signal(number)

    def wait(self) -> int:
        return self.process.wait(PATIENCE)

    def kill(self) -> None:
        self.process.kill()
        self.wait()

    def stop(self) -> None:
        self.signal(signal.SIGTERM)
        if self.wait() != 0:
            raise RuntimeError(f"the guard did not stop cleanly:\n{self.log}")

    def restart(self) -> None:
        """With a clean stop."""
        self.stop()
        self.start()

    def reload(self) -> bool:
        """Whether it took the file."""

        def verdicts() -> list[str]:
            return re.findall(r"(?:not )?reloaded\b", self.log)

        self.listener("calls")
        before = len(verdicts())
        self.signal(signal.SIGHUP)
        return wait_for(lambda: verdicts()[before:], "the reload")[-1] == "reloaded"

    def command(self, *args: str) -> subprocess.CompletedProcess[str]:
        """Runs `status`, `pause` or the like against this guard."""
        command = [str(binary()), *args, "--admin", self.admin_url.removeprefix("http://")]
        return subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE
        )

    def status(self) -> Any:
        return call(self.admin_url, "/api/status").json()

    def alerts(self, rule: str) -> list[str]:
        """Each recent `firing` and `resolved` of the rule, oldest first."""
        recent = call(self.admin_url, "/api/alerts").json()["recent"]
        return [alert["status"] for alert in reversed(recent) if alert["rule"] == rule]

    @property
    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        def find() -> re.Match[str] | None:
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            if ended and not match:
                raise RuntimeError(f"the guard ended before logging {pattern!r}:\n{self.log}")
            return match

        return wait_for(find, f"the guard to log {pattern!r}")

    def listener(self, name: str) -> str:
        """The URL of `calls`, `admin` or an upstream's own port, once that is open."""
        return self.wait_for_log(rf"listening for {re.escape(name)} on (https?://\S+)\s")[1]

    @property
    def url(self) -> str:
        return self.listener("calls")

    @property
    def admin_url(self) -> str:
        return self.listener("admin")

    def connect(self) -> Connection:
        return Connection(self.url)

    def call(
        self, target: str, method: str = "GET", headers: Fields = (), body: bytes | None = None
    ) -> Answer:
        return call(self.url, target, method, headers, body)


def wait_for_fleet(guards: Sequence[Guard]) -> None:
    """Until each has reached the store, and counts these guards and no others."""

    def joined(guard: Guard) -> bool:
        store = guard.status()["store"]
        return bool(store["healthy"] and store["fleet_size"] == len(guards))

    wait_for(lambda: all(map(joined, guards)), "the guards to find each other")
