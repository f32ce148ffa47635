"""Shares limits among callers, jobs, tenants and hosts, with each figure beside its target.

Exits with 0 if every run meets every target, 1 on a miss, and 2 if it could not run.
"""

import argparse
import resource
from collections.abc import Callable
from functools import partial

from figures import Figure, Workloads, main
from sharing import cpu, jobs, shares, tenants, webhooks

if __name__ == "__main__":
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument(
        "--quick", action="store_true", help="a tenth of the jobs, tenants and hosts, and less time"
    )
    given, _ = options.parse_known_args()

    # The mock holds a connection for each of 10,000 hosts.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    sized: dict[str, Callable[..., list[Figure]]] = {
        **shares.WORKLOADS,
        **jobs.WORKLOADS,
        **tenants.WORKLOADS,
        **webhooks.WORKLOADS,
    }
    workloads = {name: partial(play, quick=given.quick) for name, play in sized.items()}
    everything: Workloads = {**workloads, **cpu.WORKLOADS}
    main(__doc__, everything, jobs=1, run_alone=everything, parents=[options])
