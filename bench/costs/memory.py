"""Resident memory at rest, and whether it and the cost stay flat as the work grows."""

import contextlib
import http.client
import itertools
import re
import resource
import socket
import threading
import time
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlsplit

from costs.cpu import FLAT, ratio
from costs.servers import GUARDS, Api, Proxy, guarded, herdguard, on_core, upstream
from costs.slices import Load, Wrk, run_alone
from figures import Figure, Workloads
from harness.client import call
from harness.guard import Guard
from harness.mock import Exchange, MockApi
from harness.waiting import PATIENCE

CONNECTIONS = 10_000
STREAMS = 5000
SETTLE = 2.0
GIVE_BACK = 15.0
AT_REST = 25
MEGABYTE = bytes(10**6)

# What the allocator may keep or give back between two readings.
FLAT_MEBIBYTES = 4.0


def _connect(proxy: Proxy) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(urlsplit(proxy.url).netloc, timeout=PATIENCE)


def _expect_ok(connection: http.client.HTTPConnection) -> http.client.HTTPResponse:
    response = connection.getresponse()
    if response.status != 200:
        raise RuntimeError(f"the guard answered {response.status}: {response.read(500)!r}")
    return response


def _allow_open_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2 * CONNECTIONS), most))


def idle(_seed: int) -> list[Figure]:
    _allow_open_files()
    with contextlib.ExitStack() as stack:
        api = stack.enter_context(upstream())
        guard = stack.enter_context(herdguard({"upstreams": {"api": guarded(api, tls=True)}}))
        time.sleep(SETTLE)
        at_rest = guard.mebibytes()
        run_alone(Load(guard, ["sdk"], connections=8), 1.0)
        time.sleep(GIVE_BACK)
        after_calls = guard.mebibytes()
        for number in range(CONNECTIONS):
            connection = stack.enter_context(contextlib.closing(_connect(guard)))
            connection.request("GET", f"/api/v1/track/{number}")
            _expect_ok(connection).read()
        time.sleep(SETTLE)
        return [
            Figure("MiB, idle", at_rest, at_most=AT_REST),
            Figure("MiB, idle after calls", after_calls, at_most=AT_REST),
            Figure("MiB, 10,000 idle connections", guard.mebibytes(), at_most=130),
        ]


async def _endless_stream(exchange: Exchange) -> None:
    await exchange.start_stream(headers={"Content-Type": "text/event-stream"})
    await exchange.send_piece(b"data: 1\n\n")
    await exchange.hang()


def burst(_seed: int) -> list[Figure]:
    _allow_open_files()
    with (
        MockApi(_endless_stream, None) as api,
        herdguard({"upstreams": {"api": {"url": api.url, **GUARDS}}}, is_pinned=False) as guard,
    ):
        time.sleep(SETTLE)
        before = guard.mebibytes()
        with contextlib.ExitStack() as stack:
            for number in range(STREAMS):
                connection = stack.enter_context(contextlib.closing(_connect(guard)))
                connection.request("GET", f"/api/v1/events/{number}")
                stack.enter_context(_expect_ok(connection))
            peak = guard.mebibytes()
        time.sleep(GIVE_BACK)
        after = guard.mebibytes()
    return [
        Figure("MiB, 5,000 streams", peak),
        Figure("MiB, 15 s later", after, at_most=AT_REST),
        Figure("share of the growth given back", (peak - after) / (peak - before), at_least=0.9),
    ]


def priced(_seed: int) -> list[Figure]:
    """A limit on money makes the guard read its table of prices."""
    with (
        upstream() as api,
        herdguard({"upstreams": {"llm": guarded(api, tls=True, spend="50 USD/day")}}) as guard,
    ):
        time.sleep(GIVE_BACK)
        return [Figure("MiB, idle", guard.mebibytes(), at_most=AT_REST)]


@contextlib.contextmanager
def _mirror(requests: int) -> Iterator[int]:
    """An API that reads a body, and then answers with as many bytes."""

    def serve() -> None:
        for _ in range(requests):
            with listener.accept()[0] as peer, peer.makefile("rb") as reader:
                reader.readline()
                length = int(http.client.parse_headers(reader)["Content-Length"])
                for _ in range(length // len(MEGABYTE)):
                    reader.read(len(MEGABYTE))
                head = f"HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
                peer.sendall(head.encode())
                for _ in range(length // len(MEGABYTE)):
                    peer.sendall(MEGABYTE)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def _stream(guard: Proxy, megabytes: int) -> float:
    """Gives the CPU seconds that it took."""
    before, length = guard.cpu_seconds(), megabytes * len(MEGABYTE)
    with contextlib.closing(_connect(guard)) as connection:
        body = itertools.repeat(MEGABYTE, megabytes)
        connection.request("POST", "/api/file", body, {"Content-Length": str(length)})
        response = _expect_ok(connection)
        received = sum(map(len, iter(lambda: response.read(len(MEGABYTE)), b"")))
    if received != length:
        raise RuntimeError(f"{received} of {length} bytes came back")
    return guard.cpu_seconds() - before


def stream(_seed: int) -> list[Figure]:
    with (
        _mirror(requests=11) as port,
        herdguard({"upstreams": {"api": {"url": f"http://127.0.0.1:{port}", **GUARDS}}}) as guard,
    ):
        small = sum(_stream(guard, 100) for _ in range(5))
        peak = guard.mebibytes("VmHWM")
        large = _stream(guard, 1000)
        growth = guard.mebibytes("VmHWM") - peak
        small += sum(_stream(guard, 100) for _ in range(5))
    return [
        Figure("Peak MiB, 100 MB each way", peak),
        Figure("MiB more with 1 GB", growth, at_most=FLAT_MEBIBYTES),
        Figure("CPU seconds, 1 GB each way", large),
        Figure("1 GB / ten of 100 MB", large / small, at_most=FLAT),
    ]


def urls(seed: int) -> list[Figure]:
    with upstream() as api:
        config = {"upstreams": {"api": guarded(api)}}
        with herdguard(config) as worn:
            load, served, sizes = Load(worn, ["distinct"]), 0, []
            for requests in (10**6, 10**7):
                while served < requests:
                    served += run_alone(load, 5.0)[0]
                sizes.append(worn.mebibytes())
            with herdguard(config) as fresh:
                costs = ratio({"fresh": Load(fresh, ["distinct"]), "worn": load}, FLAT, seed)
    return [
        Figure("MiB after a million", sizes[0]),
        Figure("MiB more after ten million", sizes[1] - sizes[0], at_most=FLAT_MEBIBYTES),
        *costs,
    ]


def _attempts(guard: Guard, result: str) -> int:
    metrics = call(guard.admin_url, "/metrics").body.decode()
    pattern = rf'^outbound_http_requests_total{{.*result="{result}".*}} (\d+)$'
    return sum(map(int, re.findall(pattern, metrics, re.MULTILINE)))


def _wear_lanes(api: Api, part: str, status: int, result: str) -> list[float]:
    """MiB once 200,000 distinct lanes have had `status` from the API, and once a million have."""
    # A backoff would hold up one of wrk's few connections.
    config = {"upstreams": {"api": guarded(api, retry={"attempts": 1})}}
    with Guard(config, wrapper=on_core("proxy")) as guard:
        proxy, sizes, reached = Proxy(guard.url, guard.process.pid), [], 0
        wrk = Wrk(Load(proxy, [part, str(status)]))
        try:
            for lanes in (200_000, 10**6):
                while reached < lanes:
                    wrk.run_for(1.0)
                    before, reached = reached, _attempts(guard, result)
                    if reached < before + 100:
                        raise RuntimeError(f"new {part} stopped reaching the API at {reached}")
                sizes.append(proxy.mebibytes())
        finally:
            wrk.kill()
    return sizes


def lanes(_seed: int, *, part: str) -> list[Figure]:
    figures = []
    with upstream() as api:
        for status, result in ((200, "success"), (503, "failure"), (429, "rate-limit")):
            early, late = _wear_lanes(api, part, status, result)
            figures += [
                Figure(f"{status}: MiB after 200,000", early),
                Figure(f"{status}: MiB more after a million", late - early, at_most=FLAT_MEBIBYTES),
            ]
    return figures


WORKLOADS: Workloads = {
    "idle": idle,
    "priced": priced,
    "burst": burst,
    "stream": stream,
    "urls": urls,
    "endpoints": partial(lanes, part="endpoints"),
    "models": partial(lanes, part="models"),
}
