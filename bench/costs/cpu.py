"""CPU time a request, always as a comparison of loads that ran by turns."""

import shutil
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from costs import servers
from costs.servers import Proxy, guarded, herdguard, upstream
from costs.slices import Load, compare
from figures import Figure, Workloads
from harness.redis_server import RedisServer

SECONDS = 4.0

# "Flat" allows for this much more, where the method repeats within about 4%.
FLAT = 1.10


def against_peers(traffic: str, tls: bool, target: float | None, seed: int) -> list[Figure]:
    peers = {"nginx": servers.nginx, "HAProxy": servers.haproxy}
    if shutil.which("envoy"):
        peers["Envoy"] = servers.envoy
    with ExitStack() as stack:
        api = stack.enter_context(upstream())
        proxies: dict[str, AbstractContextManager[Proxy]] = {
            "herdguard": herdguard({"upstreams": {"api": guarded(api, tls)}})
        }
        proxies |= {name: start(api, tls) for name, start in peers.items()}
        loads = {name: Load(stack.enter_context(it), [traffic]) for name, it in proxies.items()}
        costs = compare(loads, SECONDS, seed)
    ratio = Figure("herdguard / nginx", costs["herdguard"] / costs["nginx"], at_most=target)
    return [*(Figure(f"{name}, µs", cost) for name, cost in costs.items()), ratio]


def ratio(loads: dict[str, Load], at_most: float | None, seed: int) -> list[Figure]:
    """The second load's cost against the first's."""
    (base_name, base), (name, cost) = costs = compare(loads, SECONDS, seed).items()
    figures = [Figure(f"{name}, µs", cost) for name, cost in costs]
    return [*figures, Figure(f"{name} / {base_name}", cost / base, at_most=at_most)]


def workers(seed: int) -> list[Figure]:
    with upstream() as api:
        config = {"upstreams": {"api": guarded(api, tls=True)}}
        with (
            herdguard({**config, "workers": 1}, is_pinned=False) as one,
            herdguard({**config, "workers": 2}, is_pinned=False) as two,
        ):
            return ratio({"one": Load(one, ["sdk"]), "two": Load(two, ["sdk"])}, 1.15, seed)


def redis(seed: int) -> list[Figure]:
    with upstream() as api, RedisServer() as server:
        servers.move_to_load_core(int(server.info("server")["process_id"]))
        config = {"upstreams": {"api": guarded(api)}}
        with herdguard(config) as embedded, herdguard({**config, "store": server.url}) as shared:
            return ratio({"embedded": Load(embedded), "Redis": Load(shared)}, 1.15, seed)


def refusal(seed: int) -> list[Figure]:
    with upstream() as api:
        spent = guarded(api, rate={"limit": "1/h"})
        with (
            herdguard({"upstreams": {"api": guarded(api)}}) as forwards,
            herdguard({"upstreams": {"api": spent}}) as refuses,
        ):
            loads = {"forwarded": Load(forwards), "refused": Load(refuses, refused=True)}
            return ratio(loads, 1.0, seed)


def many_upstreams(seed: int) -> list[Figure]:
    with upstream() as api:
        config = {"upstreams": {f"api{number}": guarded(api) for number in range(1000)}}
        with (
            herdguard({"upstreams": {"api0": guarded(api)}}) as one,
            herdguard(config) as many,
            herdguard(config) as spread,
        ):
            idle = many.mebibytes()
            loads = {
                "one": Load(one, ["spread", "1"]),
                "one of 1,000": Load(many, ["spread", "1"]),
                "all 1,000": Load(spread, ["spread", "1000"]),
            }
            costs = compare(loads, SECONDS, seed)
            return [
                *(Figure(f"{name}, µs", cost) for name, cost in costs.items()),
                Figure("one of 1,000 / one", costs["one of 1,000"] / costs["one"], at_most=FLAT),
                Figure("all 1,000 / one", costs["all 1,000"] / costs["one"], at_most=1.5),
                Figure("MiB, idle", idle),
                Figure("MiB, all", spread.mebibytes()),
            ]


def many_upstreams_on_nginx(seed: int) -> list[Figure]:
    """What a connection for each upstream costs a proxy that keeps little else for it."""
    with (
        upstream() as api,
        servers.nginx_with_upstreams(api, 1) as one,
        servers.nginx_with_upstreams(api, 1000) as spread,
    ):
        loads = {"one": Load(one, ["spread", "1"]), "all 1,000": Load(spread, ["spread", "1000"])}
        return ratio(loads, None, seed)


WORKLOADS: Workloads = {
    "sdk-tls": partial(against_peers, "sdk", True, 1.0),
    "tls": partial(against_peers, "get", True, 0.95),
    "get": partial(against_peers, "get", False, 1.10),
    "post": partial(against_peers, "post", False, 1.10),
    "distinct": partial(against_peers, "distinct", False, 1.10),
    "sdk": partial(against_peers, "sdk", False, None),
    "workers": workers,
    "redis": redis,
    "refusal": refusal,
    "upstreams": many_upstreams,
    "upstreams-nginx": many_upstreams_on_nginx,
}
