"""One mock API for every workload, and the behaviours that several of them give it.

Every time is in seconds since the workload's traffic began.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from email.utils import formatdate
from typing import Protocol

from harness.mock import Arrival, Exchange

LATENCY = 0.1
# In place of a status: the API breaks the connection.
RESET = 0


class Clock:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._start = time.monotonic()
        self.epoch = time.time()

    def now(self) -> float:
        return time.monotonic() - self._start


@dataclass(frozen=True)
class Response:
    """With no `body`, it has one that names the request."""

    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None


@dataclass
class Attempt:
    """A request as the API saw it. `at_once` counts it too, and `status` is set when it ends."""

    request: Arrival
    at: float
    at_once: int
    ended: float = math.inf
    status: int | None = None
    body: bytes = b""


Behaviour = Callable[[Attempt], Awaitable[Response]]


class Api:
    """A handler for a mock, which answers as its behaviour says and keeps the record."""

    def __init__(self, behaviour: Behaviour, clock: Clock) -> None:
        self.attempts: list[Attempt] = []
        self._behaviour, self._clock = behaviour, clock
        self._at_once = 0

    async def __call__(self, exchange: Exchange) -> None:
        await exchange.read_all()
        self._at_once += 1
        attempt = Attempt(exchange.request, self._clock.now(), self._at_once)
        self.attempts.append(attempt)
        response = await self._behaviour(attempt)
        self._at_once -= 1
        attempt.ended, attempt.status = self._clock.now(), response.status
        attempt.body = response.body or f"{response.status} for {attempt.request.target}".encode()
        if response.status == RESET:
            await exchange.reset()
        else:
            headers = {"Date": formatdate(usegmt=True), **response.headers}
            await exchange.respond(response.status, attempt.body, headers)

    def between(self, start: float, end: float) -> list[Attempt]:
        return [attempt for attempt in self.attempts if start <= attempt.at < end]


def healthy(latency: Callable[[Attempt], float] = lambda _: LATENCY) -> Behaviour:
    async def behave(attempt: Attempt) -> Response:
        await asyncio.sleep(latency(attempt))
        return Response()

    return behave


def down_between(down: float, up: float, status: int = 503) -> Behaviour:
    async def behave(attempt: Attempt) -> Response:
        await asyncio.sleep(LATENCY)
        return Response(status if down <= attempt.at < up else 200)

    return behave


class Limit(Protocol):
    """`size` units in each `period`. The size may be changed at any time."""

    size: int
    left: float

    def take(self, at: float, cost: int = 1) -> bool: ...


class Bucket:
    """Starts full, and refills evenly."""

    def __init__(self, size: int, period: float) -> None:
        self.size, self.period = size, period
        self.left: float = size
        self._at = 0.0

    def take(self, at: float, cost: int = 1) -> bool:
        self.left = min(self.size, self.left + (at - self._at) * self.size / self.period)
        self._at = at
        fits = self.left >= cost
        if fits:
            self.left -= cost
        return fits

    @property
    def full_in(self) -> float:
        return (self.size - self.left) * self.period / self.size


class Window:
    """Refills all at once at `ends`, and after each period from then."""

    def __init__(self, size: int, period: float, ends: float = 0) -> None:
        self.size, self.period, self.ends = size, period, ends
        self.left: float = size

    def take(self, at: float, cost: int = 1) -> bool:
        while at >= self.ends:
            self.ends += self.period
            self.left = self.size
        fits = self.left >= cost
        if fits:
            self.left -= cost
        return fits
