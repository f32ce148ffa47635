"""What the meter costs, always beside a guard that passes the same traffic without one."""

import statistics
import time
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

from costs.cpu import ratio
from costs.servers import GUARDS, Proxy, guarded, herdguard, upstream
from costs.slices import Load
from figures import Figure, Workloads
from harness.client import Connection
from harness.handlers import reply
from harness.llm.formats import CHAT
from harness.llm.wire import Request, Step
from spending.traffic import PROMPT, SENTENCE, completion, metering, on_load_core, posting, stream

# The method repeats within about this much.
SAME = 1.04
MEGABYTE = 10**6
TURNS = 300


def unmetered(url: str) -> AbstractContextManager[Proxy]:
    return herdguard({"upstreams": {"api": {"url": url, **GUARDS}}})


def with_and_without(
    url: str, request: Request, connections: int, at_most: float, seed: int
) -> list[Figure]:
    with unmetered(url) as plain, metering(url) as metered:
        proxies = {"unmetered": plain, "metered": metered}
        loads = {name: posting(proxy, request, connections) for name, proxy in proxies.items()}
        return ratio(loads, at_most, seed)


def plain_answer(seed: int) -> list[Figure]:
    with upstream(completion().decode()) as api:
        return with_and_without(api.url(tls=False), CHAT.request(prompt=PROMPT), 64, 1.5, seed)


def streamed_answer(seed: int, *, at_once: bool, caller_asks: bool) -> list[Figure]:
    """Unless the caller asks for usage, the guard does, and has to take that event out."""
    more = {"stream_options": {"include_usage": True}} if caller_asks else {}
    request = CHAT.request(prompt=PROMPT, cap=1000, stream=True, more=more)
    with on_load_core(stream(at_once=at_once)) as url:
        return with_and_without(url, request, 4, 1.3, seed)


def milliseconds(connection: Connection, request: Request) -> float:
    start = time.perf_counter()
    connection.request(f"/api{request.target}", "POST", request.headers, request.body)
    if (answer := connection.answer()).status != 200:
        raise RuntimeError(f"the guard answered {answer}")
    return 1000 * (time.perf_counter() - start)


def large_prompt(_seed: int) -> list[Figure]:
    """The difference of the median times, with one call at a time."""
    code = 'if name == "fox":\n    print("jumps", over)\n' * 50
    steps = [Step("read_file", {"path": f"{at}.py"}, f"# {at}\n{code}") for at in range(370)]
    requests = {
        "prose": CHAT.request(prompt=SENTENCE * (MEGABYTE // len(SENTENCE) + 1)),
        "370 tool calls": CHAT.request(history=steps),
    }
    figures = []
    with ExitStack() as stack:
        answer = reply(200, completion(), {"Content-Type": "application/json"})
        url = stack.enter_context(on_load_core(answer))
        proxies = [stack.enter_context(start(url)) for start in (unmetered, metering)]
        connections = [stack.enter_context(Connection(proxy.url)) for proxy in proxies]
        for name, request in requests.items():
            turns = [[milliseconds(it, request) for it in connections] for _ in range(TURNS)]
            plain, metered = map(statistics.median, zip(*turns, strict=True))
            figures += [
                Figure(f"{name}, MB", len(request.body) / MEGABYTE, at_least=1),
                Figure(f"{name}, unmetered, ms", plain),
                Figure(f"{name}, added, ms", metered - plain, at_most=2),
            ]
    return figures


def against_earlier(earlier: Path, seed: int) -> list[Figure]:
    figures = []
    with upstream() as api:
        config = {"upstreams": {"api": guarded(api)}}
        with herdguard(config, earlier) as before, herdguard(config) as now:
            for kind in ("get", "post"):
                loads = {f"{kind} before": Load(before, [kind]), f"{kind} now": Load(now, [kind])}
                figures += ratio(loads, SAME, seed)
    return figures


WORKLOADS: Workloads = {
    "completion": plain_answer,
    "stream": partial(streamed_answer, at_once=False, caller_asks=True),
    "stream-edited": partial(streamed_answer, at_once=False, caller_asks=False),
    "burst": partial(streamed_answer, at_once=True, caller_asks=True),
    "burst-edited": partial(streamed_answer, at_once=True, caller_asks=False),
    "prompt": large_prompt,
}
