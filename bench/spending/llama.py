"""The meter against a real server. llama.cpp's metrics count tokens apart from its answers."""

import random
import re
from pathlib import Path

from costs.servers import free_port, program, tool
from figures import Figure
from harness.client import call
from harness.guard import Guard
from harness.llm.billing import MODEL, MODEL_PRICES, budget
from harness.llm.callers import post
from harness.llm.formats import CHAT, FORMATS
from harness.llm.spending import spend_figure
from harness.llm.wire import Request
from harness.waiting import wait_for

SLOW_START = 120
THINGS = ["sheep", "goats", "geese", "bees", "wolves", "fences", "meadows", "winters"]


def requests(rng: random.Random) -> list[Request]:
    """They start alike, so that some of their input comes from the server's cache."""

    def prompt() -> str:
        return f"You are a shepherd. Tell me of {', '.join(rng.sample(THINGS, rng.randint(1, 8)))}."

    asked = {"stream_options": {"include_usage": True}}
    return [
        CHAT.request(prompt=prompt(), cap=12, stream=True, more=asked),
        *(
            FORMATS[name].request(prompt=prompt(), cap=rng.randint(4, 24), stream=stream)
            for name in ("chat", "responses", "anthropic")
            for stream in (False, True, False, True)
        ),
    ]


def counted_by(url: str, name: str) -> float:
    found = re.search(rf"^llamacpp:{name} (\S+)$", call(url, "/metrics").body.decode(), re.M)
    if not found:
        raise RuntimeError(f"llama-server has no metric {name}")
    return float(found[1])


def count_tokens(model: Path, seed: int) -> list[Figure]:
    port, calls = free_port(), requests(random.Random(seed))
    command = [tool("llama-server"), "--model", str(model), "--alias", MODEL, "--metrics"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--ctx-size", "1024"]
    with program([*command, "--offline"], port, {}, SLOW_START) as server:
        wait_for(lambda: call(server.url, "/health").status == 200, "the model", SLOW_START)
        upstream = {"url": server.url, "spend": budget(5), "model_prices": MODEL_PRICES}
        with Guard({"upstreams": {"api": upstream}}) as guard:
            served = sum(post(guard.url, request).status == 200 for request in calls)
            wait_for(lambda: not spend_figure(guard, "reserved"), "the last call to settle")
            [ours] = guard.status()["upstreams"][0]["models"]
        given = counted_by(server.url, "prompt_tokens_total")
        made = counted_by(server.url, "tokens_predicted_total")
    return [
        Figure("calls served", served, at_least=len(calls)),
        Figure("calls estimated", ours["estimated_calls"], at_most=0),
        Figure("fresh input, llama.cpp", given, at_least=1),
        Figure("fresh input, the guard's error", abs(ours["input_tokens"] - given), at_most=0),
        Figure("cached input", ours["cached_input_tokens"], at_least=1),
        Figure("output, llama.cpp", made, at_least=1),
        Figure("output, the guard's error", abs(ours["output_tokens"] - made), at_most=0),
    ]
