"""A million tenants call once each, after a few have spent their quotas."""

import contextlib
import subprocess
import time
from collections import Counter
from functools import partial
from pathlib import Path

from costs.servers import Proxy, tool
from figures import Figure
from harness.client import call
from harness.guard import Guard, wait_for_fleet
from harness.mock import Exchange, MockApi
from harness.quotas import monthly
from harness.redis_server import RedisServer

QUOTA = 3
SPENT = [f"spent-{number}" for number in range(100)]
CONNECTIONS = 64
LONGEST_TENTH = 600
SCRIPT = Path(__file__).with_name("new_tenants.lua")
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

# "Flat" allows this much more than at the third tenth, by which every cache is full.
FLAT = 1.10


class Ledger:
    """Counts calls by the first segment of their path, as a million lines would not fit."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()

    async def __call__(self, exchange: Exchange) -> None:
        """Serves the whole connection, which saves parsing each head."""
        head = exchange.request.head
        while True:
            self.calls[head.split(b"/", 2)[1].decode()] += 1
            exchange.writer.write(OK)
            head = await exchange.reader.readuntil(b"\r\n\r\n")


def call_as_new_tenants(guard: Guard, prefix: str, count: int) -> None:
    flags = ["-t1", f"-c{CONNECTIONS}", f"-d{LONGEST_TENTH}s", "--timeout", "60s"]
    command = [tool("wrk"), *flags, "-s", str(SCRIPT), guard.url, "--", prefix, str(count)]
    ran = subprocess.run(command, capture_output=True, text=True)
    if "finished" not in ran.stdout:
        raise RuntimeError(f"wrk did not finish:\n{ran.stdout}{ran.stderr}\n{guard.log[-4000:]}")


def call_as_spent_tenants(guard: Guard, times: int) -> Counter[str | int]:
    answers = (
        guard.call(f"/api/{tenant}/{number}", headers={"Herdguard-Tenant": tenant})
        for tenant in SPENT
        for number in range(times)
    )
    return Counter(answer.refused or answer.status for answer in answers)


def series(guard: Guard) -> set[str]:
    lines = call(guard.admin_url, "/metrics").body.decode().splitlines()
    return {line.rpartition(" ")[0] for line in lines if not line.startswith("#")}


def crowd(seed: int, *, quick: bool, shared: bool) -> list[Figure]:
    tenants, ledger = 100_000 if quick else 1_000_000, Ledger()
    with contextlib.ExitStack() as stack:
        api = stack.enter_context(MockApi(ledger, None))
        store = stack.enter_context(RedisServer()).url if shared else "data"
        upstream = {"url": api.url, "each": {"tenant": {"quota": monthly(QUOTA)}}}
        guard = stack.enter_context(Guard({"store": store, "upstreams": {"api": upstream}}))
        wait_for_fleet([guard])
        call_as_spent_tenants(guard, QUOTA + 1)
        at_first = sum(ledger.calls[tenant] for tenant in SPENT)
        before, start, memory = series(guard), time.monotonic(), []
        for tenth in range(10):
            call_as_new_tenants(guard, f"{seed}-{tenth}-", tenants // 10)
            memory.append(Proxy(guard.url, guard.process.pid).mebibytes())
        seconds = time.monotonic() - start
        after = series(guard)
        refused = call_as_spent_tenants(guard, 1)["quota"]

    at_last = sum(ledger.calls[tenant] for tenant in SPENT)
    allowed = QUOTA * len(SPENT)
    return [
        Figure("new tenants a second", round(tenants / seconds)),
        # wrk ends with some calls in flight, which reach the API too.
        Figure("served, %", min(100, 100 * ledger.calls["crowd"] / tenants), at_least=100),
        *(Figure(f"MiB at {10 * tenth}%", round(it, 1)) for tenth, it in enumerate(memory, 1)),
        Figure("most MiB / MiB at 30%", max(memory[2:]) / memory[2], at_most=FLAT),
        Figure("metric series before", len(before)),
        Figure("metric series added", len(after - before), at_most=0),
        Figure("spent tenants' calls at first", at_first, at_least=allowed, at_most=allowed),
        Figure("their calls served at the end", at_last - at_first, at_most=0),
        Figure("refused for their quota", refused, at_least=len(SPENT)),
    ]


WORKLOADS = {
    "tenants-sqlite": partial(crowd, shared=False),
    "tenants-redis": partial(crowd, shared=True),
}
