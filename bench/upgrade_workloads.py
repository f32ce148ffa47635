"""A rolling upgrade on one Redis, from the first release's own binary to the one under test."""

import contextlib
import time
from collections import Counter
from collections.abc import Sequence

from figures import Figure, Workloads
from fleet_workloads import RATE
from harness import load
from harness.callers import Callers
from harness.guard import Guard, wait_for_fleet
from harness.quotas import monthly
from harness.redis_server import RedisServer
from harness.release.build import released_binary
from harness.stamps import StampingApi

STEP = 4
# At the rate, `early` runs out while the fleet is mixed, and `late` once all of it is new.
QUOTAS = {"early": 600, "late": 1400}


class Member:
    """A guard with its callers, who leave before it stops, as behind a load balancer."""

    def __init__(self, stack: contextlib.ExitStack, guard: Guard) -> None:
        self.guard = guard
        self._traffic = stack.enter_context(contextlib.ExitStack())
        # A limit never refuses a call to `roomy`, so each must be served.
        self.roomy = self._traffic.enter_context(Callers([guard.url], "roomy", pause=0.05))
        for name in QUOTAS:
            self._traffic.enter_context(Callers([guard.url], name))

    def stop(self) -> None:
        self._traffic.close()
        self.guard.stop()


def service(name: str, members: Sequence[Member]) -> list[Figure]:
    results = sum((member.roomy.results for member in members), Counter[str | int]())
    return [
        Figure(f"{name}: served", results[200], at_least=1),
        Figure(f"{name}: not served", results.total() - results[200], at_most=0),
    ]


def upgrade(_seed: int) -> list[Figure]:
    released = released_binary()
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(RedisServer())
        apis = {name: stack.enter_context(StampingApi()) for name in [*QUOTAS, "roomy"]}
        limits: dict[str, dict[str, object]] = {
            name: {"rate": RATE, "quota": monthly(limit)} for name, limit in QUOTAS.items()
        }
        limits["roomy"] = {"rate": "1000/s", "quota": monthly(1_000_000)}
        upstreams = {name: {"url": api.url, **limits[name]} for name, api in apis.items()}
        config = {"store": redis.url, "upstreams": upstreams}

        def replace(member: Member) -> Member:
            time.sleep(STEP)
            member.stop()
            return Member(stack, stack.enter_context(Guard(config)))

        def restart(member: Member) -> Member:
            time.sleep(STEP)
            member.stop()
            member.guard.start()
            return Member(stack, member.guard)

        guards = [stack.enter_context(Guard(config, program=released)) for _ in range(3)]
        wait_for_fleet(guards)
        old = [Member(stack, guard) for guard in guards]
        new = [replace(old[0])]
        restarted = restart(old[1])
        new += [replace(old[2]), replace(restarted)]
        time.sleep(3 * STEP)

    figures = service("old guards", old) + service("restarted old guard", [restarted])
    figures += service("new guards", new)
    for name, limit in QUOTAS.items():
        calls = len(apis[name].arrivals)
        figures.append(Figure(f"calls to {name}", calls, at_least=0.94 * limit, at_most=limit))
    busiest = max(load.peak(apis[name].arrivals) for name in QUOTAS)
    return [*figures, Figure("most calls in a second", busiest)]


WORKLOADS: Workloads = {"upgrade": upgrade}
