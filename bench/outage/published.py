"""Limits that the API publishes in the headers of every response, as GitHub and OpenAI do."""

import asyncio
import json
import math
import random
import time
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Protocol

from figures import Figure
from harness.llm.api import honest
from harness.llm.formats import CHAT
from harness.llm.wire import Order, Reply, encode
from outage import judge
from outage.api import LATENCY, Attempt, Bucket, Response, Window
from outage.stage import Call, Workloads, arrivals, gets, play

ACCOUNT = {"Authorization": "Bearer key"}
CHAT_LATENCY = 0.5


class Provider(Protocol):
    """An API's behaviour. Its headers give what remained when the request arrived."""

    @property
    def settings(self) -> Mapping[str, object]: ...

    async def __call__(self, attempt: Attempt) -> Response: ...

    def calls(self, times: Iterable[float], rng: random.Random) -> list[Call]: ...

    def cost(self, body: bytes) -> int: ...

    def allowed(self, seconds: float) -> float:
        """The most that it would serve from its first call, in the unit of `cost`."""


class GitHub:
    """A fixed window that opens with the first call, and resets on a whole second."""

    def __init__(self, size: int, period: int) -> None:
        self.settings: Mapping[str, object] = {}
        self._window = Window(size, period)

    async def __call__(self, attempt: Attempt) -> Response:
        window, now = self._window, time.time()
        window.ends = window.ends or math.ceil(now) + window.period
        status = 200 if window.take(now) else 429
        headers = {
            "x-ratelimit-limit": str(window.size),
            "x-ratelimit-remaining": str(int(window.left)),
            "x-ratelimit-used": str(window.size - int(window.left)),
            "x-ratelimit-reset": str(int(window.ends)),
            "x-ratelimit-resource": "core",
        }
        await asyncio.sleep(LATENCY)
        return Response(status, headers)

    def calls(self, times: Iterable[float], rng: random.Random) -> list[Call]:
        return gets(times, headers=ACCOUNT)

    def cost(self, body: bytes) -> int:
        return 1

    def allowed(self, seconds: float) -> float:
        return self._window.size * math.ceil(seconds / self._window.period)


def go_duration(seconds: float) -> str:
    minutes, millis = divmod(math.ceil(1000 * seconds), 60_000)
    if minutes:
        return f"{minutes}m{millis / 1000:g}s"
    return f"{millis}ms" if 0 < millis < 1000 else f"{millis / 1000:g}s"


class OpenAi:
    """Limits a minute on requests and on tokens, of which only that on `unit` is ever reached.

    A chat is charged as it arrives, for its prompt and all the output that it allows.
    """

    def __init__(self, unit: str, size: int) -> None:
        self.settings: Mapping[str, object] = {"profile": "openai"}
        sizes = {"requests": 10_000, "tokens": 10_000_000, unit: size}
        self._buckets = {name: Bucket(size, 60) for name, size in sizes.items()}
        self._unit = unit

    async def __call__(self, attempt: Attempt) -> Response:
        order = self._order(bytes(attempt.request.body))
        usage = honest(order)
        costs = {"requests": 1, "tokens": usage.total}
        headers, fits = {"Content-Type": "application/json"}, True
        for name, bucket in self._buckets.items():
            fits &= bucket.take(attempt.at, costs[name])
            headers[f"x-ratelimit-limit-{name}"] = str(bucket.size)
            headers[f"x-ratelimit-remaining-{name}"] = str(int(bucket.left))
            headers[f"x-ratelimit-reset-{name}"] = go_duration(bucket.full_in)
        if not fits:
            bucket = self._buckets[self._unit]
            wait = go_duration((costs[self._unit] - bucket.left) * bucket.period / bucket.size)
            message = f"Rate limit reached for {self._unit}. Please try again in {wait}."
            error = {"message": message, "type": self._unit, "code": "rate_limit_exceeded"}
            return Response(429, headers, encode({"error": error}))
        await asyncio.sleep(CHAT_LATENCY)
        reply = Reply(order, 0, [attempt.request.target], usage, Decimal(0))
        return Response(200, headers, encode(CHAT.answer(reply)))

    def calls(self, times: Iterable[float], rng: random.Random) -> list[Call]:
        """Of about 400 tokens each: from 120 to 680."""
        calls = []
        for number, due in enumerate(times):
            prompt = f"Question {number}: " + "why " * rng.randrange(50, 350)
            chat = CHAT.request(prompt=prompt, model="gpt-4o", cap=rng.randrange(50, 300))
            headers = {**chat.headers, **ACCOUNT}
            calls.append(Call(due, f"{chat.target}?n={number}", "POST", headers, chat.body))
        return calls

    def cost(self, body: bytes) -> int:
        return honest(self._order(body)).total if self._unit == "tokens" else 1

    def allowed(self, seconds: float) -> float:
        bucket = self._buckets[self._unit]
        return bucket.size * (1 + seconds / bucket.period)

    @staticmethod
    def _order(body: bytes) -> Order:
        return CHAT.order(CHAT.path, json.loads(body), len(body))


async def over(seed: int, *, make: Callable[[], Provider], guards: int) -> list[Figure]:
    seconds, rng, provider = 60, random.Random(seed), make()
    calls = provider.calls(arrivals(rng, (20, seconds)), rng)
    api = await play(provider, calls, provider.settings, guards)
    accepted = [attempt for attempt in api.between(0, seconds) if attempt.status == 200]
    used = sum(provider.cost(bytes(attempt.request.body)) for attempt in accepted)
    return [
        Figure("429s from the API", sum(it.status == 429 for it in api.attempts), at_most=0),
        Figure("limit used, %", judge.percent(used, provider.allowed(seconds)), at_least=95),
    ]


async def burst(seed: int, *, make: Callable[[], Provider]) -> list[Figure]:
    """Five calls show the guard the headers. Then four fifths of the rest are asked for at once."""
    lead, provider = 5, make()
    calls = provider.calls([number / 2 for number in range(lead)] + [4] * 100, random.Random(seed))
    left = provider.allowed(0.001) - sum(provider.cost(call.body) for call in calls[:lead])
    while sum(provider.cost(call.body) for call in calls[lead:]) > 0.8 * left:
        calls.pop()
    await play(provider, calls, provider.settings)
    return [
        Figure("calls in the burst", len(calls) - lead),
        Figure("calls failed", judge.failed(calls), at_most=0),
        *judge.undelayed(calls[lead:]),
    ]


# 20 calls a second are twice the first, and drain the others in 20 s.
_REACHED: dict[str, Callable[[], Provider]] = {
    "github": partial(GitHub, 100, 10),
    "requests": partial(OpenAi, "requests", 300),
    "tokens": partial(OpenAi, "tokens", 120_000),
}
# About a call a second, so that any pacing of a burst shows.
_SLOW: dict[str, Callable[[], Provider]] = {
    "github": partial(GitHub, 60, 60),
    "requests": partial(OpenAi, "requests", 60),
    "tokens": partial(OpenAi, "tokens", 24_000),
}

WORKLOADS: Workloads = {
    **{f"headers-{name}": partial(over, make=it, guards=1) for name, it in _REACHED.items()},
    **{f"headers-{name}-fleet": partial(over, make=it, guards=3) for name, it in _REACHED.items()},
    **{f"burst-{name}": partial(burst, make=it) for name, it in _SLOW.items()},
}
