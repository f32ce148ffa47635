"""Measures the guard's CPU and memory beside nginx, HAProxy and, if it is on PATH, Envoy.

Exits with 0 if every run meets every target, 1 on a miss, and 2 if it could not run.
"""

from costs.cpu import WORKLOADS as CPU
from costs.memory import WORKLOADS as MEMORY
from figures import main

if __name__ == "__main__":
    workloads = {**CPU, **MEMORY}
    main(__doc__, workloads, jobs=1, run_alone=workloads)
