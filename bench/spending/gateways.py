"""LiteLLM's proxy and Portkey's gateway beside the guard: CPU, memory and overshoot.

Neither has a database here. LiteLLM's budgets for keys, teams and the whole proxy need one, so its
cap is a deployment's `max_budget`, which it keeps in memory. Portkey's open-source gateway has no
budget at all, and so no overshoot to measure.
"""

import json
import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from decimal import Decimal

from costs.servers import Proxy, free_port, on_core, program, tool, upstream
from costs.slices import run_alone
from figures import Figure
from harness.llm.api import Llm
from harness.llm.billing import MODEL, PRICE
from harness.llm.callers import Crowd, post
from harness.llm.formats import CHAT
from harness.llm.spending import capped_fleet
from harness.llm.wire import Request
from harness.mock import MockApi
from spending.caps import CALLERS
from spending.traffic import PROMPT, completion, metering, posting

SECONDS = 8.0
CONNECTIONS = 8
SLOW_START = 180
CAP = Decimal(1)
# Short for a model, and long enough for a slow gateway to have its callers in flight together.
LATENCY = 2.0

KEY = "sk-benchmark"
# What it would otherwise fetch from the internet.
LITELLM_FILES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
# Portkey's gateway has no option for its address, and would take every one.
ON_LOOPBACK = """
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", rest.find((it) => typeof it === "function"));
};
"""


def litellm(url: str, cap: Decimal) -> AbstractContextManager[Proxy]:
    deployment = {
        "model": f"openai/{MODEL}",
        "api_base": f"{url}/v1",
        "api_key": KEY,
        "input_cost_per_token": float(PRICE.input) / 1e6,
        "output_cost_per_token": float(PRICE.output) / 1e6,
        "max_budget": float(cap),
        "budget_duration": "30d",
    }
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": deployment}],
        "general_settings": {"master_key": KEY},
        "litellm_settings": {"telemetry": False},
    }
    port = free_port()
    local = [f"LITELLM_LOCAL_{name}=True" for name in LITELLM_FILES]
    command = ["env", *local, "LITELLM_LOG=ERROR", "LITELLM_MODE=PRODUCTION", tool("litellm")]
    command += ["--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    files = {"config.yaml": json.dumps(config, default=str)}
    return program([*on_core("proxy"), *command], port, files, SLOW_START)


def portkey() -> AbstractContextManager[Proxy]:
    port = free_port()
    command = ["env", "NODE_ENV=production", tool("node"), "--require", "./loopback.cjs"]
    command += [tool("gateway"), "--headless", f"--port={port}"]
    return program([*on_core("proxy"), *command], port, {"loopback.cjs": ON_LOOPBACK}, SLOW_START)


def request_with(headers: dict[str, str], cap: int = 100) -> Request:
    request = CHAT.request(prompt=PROMPT, cap=cap)
    return replace(
        request, headers={**request.headers, "Authorization": f"Bearer {KEY}", **headers}
    )


def measure(proxy: Proxy, request: Request, prefix: str) -> tuple[float, float]:
    """Microseconds of CPU a request, and MiB afterwards. By turns, a slow one would never rest."""
    if (answer := post(proxy.url, request, prefix)).status != 200:
        raise RuntimeError(f"{proxy.url} answered {answer}")
    load = posting(proxy, request, CONNECTIONS, prefix)
    run_alone(load, SECONDS / 2)
    requests, seconds = run_alone(load, SECONDS)
    return seconds / requests * 1e6, proxy.mebibytes()


def costs(
    name: str,
    start: Callable[[str], AbstractContextManager[Proxy]],
    headers_for: Callable[[str], dict[str, str]],
) -> list[Figure]:
    with upstream(completion().decode()) as api:
        url = api.url(tls=False)
        with metering(url) as guard:
            our_cpu, our_memory = measure(guard, request_with({}), "/api")
        with start(url) as peer:
            cpu, memory = measure(peer, request_with(headers_for(url)), "")
    return [
        Figure("herdguard, µs", our_cpu),
        Figure(f"{name}, µs", round(cpu)),
        Figure(f"{name} / herdguard", round(cpu / our_cpu, 1)),
        Figure("herdguard, MiB", our_memory),
        Figure(f"{name}, MiB", memory),
    ]


def percent_paid(llm: Llm, url: str, prefix: str, seed: int) -> float:
    def make(rng: random.Random) -> Request:
        return request_with({}, cap=rng.randint(500, 1500))

    with Crowd([url], CALLERS, seed, make, prefix) as crowd:
        crowd.wait()
    return float(100 * llm.paid / CAP)


def against_litellm(seed: int) -> list[Figure]:
    figures = costs("LiteLLM", lambda url: litellm(url, Decimal(10**6)), lambda _: {})
    ours, theirs = Llm(latency=LATENCY), Llm(latency=LATENCY)
    with capped_fleet(ours, CAP, "data", 1) as [guard]:
        paid = percent_paid(ours, guard.url, "/api", seed)
        figures.append(Figure("herdguard, % of the cap paid", paid, at_most=100))
    with MockApi(theirs, None) as api, litellm(api.url, CAP) as peer:
        paid = percent_paid(theirs, peer.url, "", seed)
        figures.append(Figure("LiteLLM, % of the cap paid", paid))
    return figures


def against_portkey(_seed: int) -> list[Figure]:
    def route_to(url: str) -> dict[str, str]:
        return {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{url}/v1"}

    return costs("Portkey", lambda _: portkey(), route_to)
