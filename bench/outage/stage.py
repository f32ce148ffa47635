"""Guards in front of mock APIs, and open-loop traffic through them."""

import asyncio
import contextlib
import math
import random
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from figures import Figure
from harness import load
from harness.guard import Guard, wait_for_fleet
from harness.messages import encode_head, parse_head, read_body
from harness.mock import MockApi
from harness.redis_server import RedisServer
from outage.api import Api, Behaviour, Clock
from sharing.client import Pool

Workloads = Mapping[str, Callable[[int], Coroutine[Any, Any, list[Figure]]]]


@dataclass
class Call:
    """A caller's request, which is `due` at a time, and what came of it.

    `reached` is when an API first saw its target. It is `served` only if its answer is a 200 that
    an API really gave for that target.
    """

    due: float
    target: str
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    hangs_up_after: float | None = None

    sent: float = math.inf
    reached: float = math.inf
    ended: float = math.inf
    status: int | None = None
    answer: bytes = b""
    served: bool = False


def arrivals(rng: random.Random, *phases: tuple[float, float]) -> list[float]:
    """Poisson arrivals, at each phase's rate until its end."""
    times: list[float] = []
    start = 0.0
    for rate, end in phases:
        times += [start + offset for offset in load.poisson(rate, end - start, rng)]
        start = end
    return times


def gets(times: Iterable[float], first: int = 0, **keys: Any) -> list[Call]:
    return [Call(due, f"/orders/{number}", **keys) for number, due in enumerate(times, first)]


def posts(times: Iterable[float], first: int = 0) -> list[Call]:
    headers = {"Content-Type": "application/json"}
    return [
        Call(due, f"/orders/{number}", "POST", headers, b'{"order":%d}' % number)
        for number, due in enumerate(times, first)
    ]


class Caller(Pool):
    async def make(self, call: Call, clock: Clock) -> None:
        call.sent = clock.now()
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            async with asyncio.timeout(call.hangs_up_after):
                await self._make(call)
        call.ended = clock.now()

    async def _make(self, call: Call) -> None:
        fields = {"Host": self._address.netloc, **call.headers}
        if call.body:
            fields["Content-Length"] = str(len(call.body))
        head = encode_head(f"{call.method} /api{call.target} HTTP/1.1", fields.items())
        reader, writer = await self._connection()
        try:
            writer.write(head + call.body)
            line, headers = parse_head(await reader.readuntil(b"\r\n\r\n"))
            call.answer = b"".join([piece async for piece in read_body(reader, headers)])
        except BaseException:
            writer.close()
            raise
        call.status = int(line.split(" ")[1])
        if headers.get("Connection") == "close":
            writer.close()
        else:
            self._idle.append((reader, writer))


class Stage(contextlib.AsyncExitStack):
    """Holds a workload's servers. Its calls go to the upstream named `api`."""

    def __init__(self) -> None:
        super().__init__()
        self.clock = Clock()
        self._apis: list[Api] = []
        self._callers: list[Caller] = []

    async def serve(self, behaviour: Behaviour) -> tuple[Api, str]:
        """An API, and its URL."""
        api = Api(behaviour, self.clock)
        self._apis.append(api)
        mock = await self.enter_async_context(MockApi(api, None).on_this_loop())
        return api, mock.url

    def guard(self, upstreams: Mapping[str, object], guards: int = 1) -> None:
        """Several guards share a Redis."""
        config: dict[str, object] = {"upstreams": upstreams}
        if guards > 1:
            config["store"] = self.enter_context(RedisServer()).url
        fleet = [self.enter_context(Guard(config)) for _ in range(guards)]
        self._callers = [self.enter_context(Caller(guard.url)) for guard in fleet]
        if guards > 1:
            wait_for_fleet(fleet)

    async def play(self, calls: Sequence[Call], patience: float = 30) -> None:
        """Sends each call to a guard at random. All hang up `patience` after the last is sent."""
        rng = random.Random(len(calls))
        self.clock.restart()
        tasks = []
        for call in sorted(calls, key=lambda call: call.due):
            await asyncio.sleep(call.due - self.clock.now())
            tasks.append(asyncio.create_task(rng.choice(self._callers).make(call, self.clock)))
        done, waiting = await asyncio.wait(tasks, timeout=patience)
        for task in waiting:
            task.cancel()
        await asyncio.gather(*done)

        attempts = sorted((it for api in self._apis for it in api.attempts), key=lambda it: it.at)
        first = {it.request.target: it.at for it in reversed(attempts)}
        given = {(it.request.target, it.body) for it in attempts if it.status == 200}
        for call in calls:
            call.reached = first.get(call.target, math.inf)
            call.served = call.status == 200 and (call.target, call.answer) in given


async def play(
    behaviour: Behaviour,
    calls: Sequence[Call],
    settings: Mapping[str, object] | None = None,
    guards: int = 1,
    patience: float = 30,
) -> Api:
    """Plays the calls against one API, and returns its record."""
    async with Stage() as stage:
        api, url = await stage.serve(behaviour)
        stage.guard({"api": {"url": url, **(settings or {})}}, guards)
        await stage.play(calls, patience)
    return api
