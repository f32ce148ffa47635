"""A call to a model in OpenAI's Chat format, and what the API bills for it."""

import hashlib
import json
import random
from dataclasses import dataclass

PATH = "/chat/completions"
MODEL = "soak-model"
# USD for a million tokens, which makes each bill a whole number of millionths.
PRICES = {"input": 2, "output": 10}

_BYTES_A_TOKEN = 4
_EVENTS = 8


def _text(seed: str, tokens: int) -> str:
    return hashlib.shake_128(seed.encode()).hexdigest(tokens * _BYTES_A_TOKEN // 2)


@dataclass(frozen=True, slots=True)
class Chat:
    """Always within the guard's bound and its estimates, so that no cap may be passed.

    A lost answer is estimated at 1,024 tokens, so none is longer.
    """

    prompt_tokens: int = 100
    max_tokens: int = 600
    completion_tokens: int = 600
    streamed: bool = False
    asks_for_usage: bool = False

    @property
    def bill(self) -> int:
        return self.prompt_tokens * PRICES["input"] + self.completion_tokens * PRICES["output"]

    @property
    def reservation(self) -> int:
        """The guard's bound: a token for each byte of the request, and all of `max_tokens`."""
        return len(self.request("")) * PRICES["input"] + self.max_tokens * PRICES["output"]

    def request(self, seed: str) -> bytes:
        request: dict[str, object] = {
            "model": MODEL,
            "messages": [{"role": "user", "content": _text(seed, self.prompt_tokens)}],
            "max_tokens": self.max_tokens,
            "stream": self.streamed,
        }
        if self.asks_for_usage:
            request["stream_options"] = {"include_usage": True}
        return json.dumps(request).encode()

    def is_asked_for_usage(self, seed: str, received: bytes) -> bool:
        """Raises `ValueError` if the guard did more to the request than add that option."""
        request = self.request(seed)
        if received == request:
            return self.asks_for_usage
        asking = json.loads(request) | {"stream_options": {"include_usage": True}}
        if not self.streamed or self.asks_for_usage or json.loads(received) != asking:
            raise ValueError("not the caller's request")
        return True

    def response(self, seed: str, *, with_usage: bool) -> bytes:
        """A plain one has its usage in any case."""
        text = _text(seed, self.completion_tokens)
        usage = {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
        }
        if not self.streamed:
            choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            return json.dumps({"model": MODEL, "choices": [choice], "usage": usage}).encode()
        step = len(text) // _EVENTS + 1
        events: list[dict[str, object]] = [
            {"choices": [{"index": 0, "delta": {"content": text[start : start + step]}}]}
            for start in range(0, len(text), step)
        ]
        events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
        if with_usage:
            events.append({"choices": [], "usage": usage})
        lines = [*(json.dumps({"model": MODEL, **event}) for event in events), "[DONE]"]
        return "".join(f"data: {line}\n\n" for line in lines).encode()


# Costs about as much as the mean of those that are drawn.
TYPICAL = Chat()


def draw_chat(rng: random.Random) -> Chat:
    """Most of `max_tokens` is used, as estimates far over the bill would hide an overshoot."""
    most, streamed = rng.randint(250, 1000), rng.random() < 0.5
    return Chat(
        prompt_tokens=rng.randint(20, 200),
        max_tokens=most,
        completion_tokens=rng.randint(most * 4 // 5, most),
        streamed=streamed,
        asks_for_usage=streamed and rng.random() < 0.5,
    )
