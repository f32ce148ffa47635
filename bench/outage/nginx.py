"""The limits of a real nginx, offered twice what they allow and counted from its access log."""

import random
import tempfile
from functools import partial
from pathlib import Path
from string import Template

from costs.servers import free_port, program, tool
from figures import Figure
from outage import judge
from outage.api import healthy
from outage.stage import Stage, Workloads, arrivals, gets

SETTLED, END = 10, 40
CONFIG = Path(__file__).with_name("nginx.conf")


async def limited(seed: int, *, rule: str, rate: int, latency: float, status: int) -> list[Figure]:
    """`rate` is the calls a second that the rule allows."""
    async with Stage() as stage:
        _, url = await stage.serve(healthy(lambda _: latency))
        log = Path(stage.enter_context(tempfile.TemporaryDirectory()), "access.log")
        port = free_port()
        text = Template(CONFIG.read_text()).safe_substitute(
            PORT=port, API=url.removeprefix("http://"), LOG=log, RULE=rule, STATUS=status
        )
        command = [tool("nginx"), "-p", ".", "-e", "stderr", "-c", CONFIG.name]
        nginx = stage.enter_context(program(command, port, {CONFIG.name: text}))
        stage.guard({"api": nginx.url})
        await stage.play(gets(arrivals(random.Random(seed), (2 * rate, END))))
        lines = [line.split() for line in log.read_text().splitlines()]
    judged = [int(code) for at, code in lines if SETTLED <= float(at) - stage.clock.epoch < END]
    return judge.within_limit(judged, rate * (END - SETTLED))


_RULES = {
    "rate": ("limit_req zone=rate", 10, 0.02),
    "burst": ("limit_req zone=rate burst=10", 10, 0.02),
    "nodelay": ("limit_req zone=rate burst=10 nodelay", 10, 0.02),
    "conn": ("limit_conn connections 5", 25, 0.2),
}

WORKLOADS: Workloads = {
    f"nginx-{name}-{status}": partial(limited, rule=rule, rate=rate, latency=latency, status=status)
    for name, (rule, rate, latency) in _RULES.items()
    for status in (429, 503)
}
