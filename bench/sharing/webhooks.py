"""Webhooks to many hosts, of which one in twenty is dead. One mock is every host. Linux only."""

import asyncio
import json
import random
import socket
import time
from collections.abc import Awaitable, Sequence

from figures import Figure
from harness.footprint import peak_mib
from harness.guard import Guard
from harness.handlers import hang, reply, reset
from harness.llm.wire import Request
from harness.mock import Exchange, Handler, MockApi
from sharing.client import Pool

DEAD_EVERY = 20
DEATHS = [reset, reply(500), hang]
HEALTHY_CALLS = 3
# Senders try a dead host again and again.
DEAD_CALLS = 30
CALLER_TIMEOUT = 20

# The first, one for each `group_interval` of a run, and two to spare.
MOST_MESSAGES = 5

UPSTREAM = {"hosts": ["*"], "allow_networks": ["127.0.0.0/8"], "timeout": {"attempt": "5s"}}


def every_loopback_address() -> socket.socket:
    """One port at all of 127.0.0.0/8. Bound to the device, it is shut to other machines."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    reserved.bind(("0.0.0.0", 0))
    return reserved


def host_of(exchange: Exchange) -> str:
    """The address that the guard dialled."""
    return str(exchange.writer.get_extra_info("sockname")[0])


async def deliver(url: str, hosts: Sequence[str], port: int, seconds: int) -> list[str | int]:
    """At an even pace. Slow answers do not slow it down."""
    start, calls = time.monotonic(), []
    with Pool(url) as pool:
        for number, host in enumerate(hosts):
            await asyncio.sleep(start + seconds * number / len(hosts) - time.monotonic())
            body = json.dumps({"event": "order.paid", "order": number}).encode()
            target = f"/webhooks/http://{host}:{port}/hook"
            request = Request(target, body, {"Content-Type": "application/json"})
            calls.append(asyncio.create_task(pool.post(request, CALLER_TIMEOUT)))
        return await asyncio.gather(*calls)


def many_hosts(seed: int, *, quick: bool) -> list[Figure]:
    count, seconds = (1000, 20) if quick else (10_000, 60)
    hosts = [f"127.1.{number // 250}.{1 + number % 250}" for number in range(count)]
    dead: dict[str, Handler] = {
        host: DEATHS[number % len(DEATHS)] for number, host in enumerate(hosts[::DEAD_EVERY])
    }
    healthy = [host for host in hosts if host not in dead]
    calls = healthy * HEALTHY_CALLS + list(dead) * DEAD_CALLS
    random.Random(seed).shuffle(calls)

    def answer(exchange: Exchange) -> Awaitable[None]:
        return dead.get(host_of(exchange), reply(200))(exchange)

    with (
        MockApi(answer, None, every_loopback_address()) as api,
        MockApi(reply(200), None) as channel,
        Guard({"alerts": {"webhook": channel.url}, "upstreams": {"webhooks": UPSTREAM}}) as guard,
    ):
        results = asyncio.run(deliver(guard.url, calls, api.port, seconds))
        peak = peak_mib(guard)
        messages = [json.loads(call.body) for call in channel.ledger if call.body]

    sent = len(healthy) * HEALTHY_CALLS
    to_dead = sum(call.headers["Host"].partition(":")[0] in dead for call in api.ledger)
    answered = sum(
        result == 200 for host, result in zip(calls, results, strict=True) if host not in dead
    )
    return [
        Figure("calls to healthy hosts", sent),
        Figure("that reached them", len(api.ledger) - to_dead, at_least=sent),
        Figure("that got their 200", answered, at_least=sent),
        Figure("calls to dead hosts", len(dead) * DEAD_CALLS),
        Figure("that reached them", to_dead),
        Figure("most MiB", round(peak, 1), at_most=150),
        Figure("alert messages", len(messages), at_least=1, at_most=MOST_MESSAGES),
        Figure("alerts in them", sum(len(message["alerts"]) for message in messages)),
    ]


WORKLOADS = {"webhooks": many_hosts}
