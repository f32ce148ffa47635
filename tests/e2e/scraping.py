"""Reading a guard's metrics, directly and through a real Prometheus."""

import json
import re
import subprocess
from urllib.parse import urlencode

from harness.client import call
from harness.guard import ROOT
from harness.mock import reserve_port
from harness.waiting import wait_for

MONITORING = ROOT / "monitoring"


def metrics_text(guard):
    answer = call(guard.admin_url, "/metrics")
    assert answer.status == 200
    return answer.body.decode()


def series(guard):
    """Each series, as it is written, with its value."""
    lines = (line for line in metrics_text(guard).splitlines() if not line.startswith("#"))
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}


def total(guard, metric, **labels):
    """The sum of the series that have these labels, of which there must be one."""
    wanted = labels.items()
    values = [
        value
        for name, value in series(guard).items()
        if name.partition("{")[0] == metric and wanted <= set(re.findall(r'(\w+)="(.*?)"', name))
    ]
    assert values, f"no {metric} with {labels}"
    return sum(values)


def promtool(*args, text=None):
    result = subprocess.run(
        ["promtool", *args], input=text, cwd=MONITORING, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, result.stdout + result.stderr


class Prometheus:
    """Scrapes the guards with a token, and evaluates the shipped rules."""

    def __init__(self, stack, folder, guards, token):
        job = {
            "job_name": "herdguard",
            "authorization": {"credentials": token},
            "static_configs": [{"targets": [g.admin_url.removeprefix("http://") for g in guards]}],
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(MONITORING / "alerts.yaml")],
            "scrape_configs": [job],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{stack.enter_context(reserve_port()).getsockname()[1]}"
        self.url = f"http://{address}"
        command = [
            "prometheus",
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={address}",
        ]
        process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL))
        stack.callback(process.kill)
        wait_for(self._is_ready, "Prometheus to start", 45)

    def _is_ready(self):
        try:
            return call(self.url, "/-/ready").status == 200
        except OSError:
            return False

    def get(self, path, **params):
        document = call(self.url, f"/api/v1/{path}?{urlencode(params)}").json()
        assert document["status"] == "success", (params, document)
        return document["data"]

    def values(self, query):
        results = self.get("query", query=query)["result"]
        return [float(each["value"][1]) for each in results if each["value"][1] != "NaN"]
