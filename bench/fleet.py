"""Plays a fleet's limits and failures on the release binary, with each figure beside its target.

Exits with 0 if every run meets every target, 1 on a miss, and 2 if it could not run.
"""

from crash_workloads import WORKLOADS as CRASHES
from figures import main
from fleet_workloads import WORKLOADS as FLEETS
from store_workloads import WORKLOADS as STORES
from upgrade_workloads import WORKLOADS as UPGRADES

if __name__ == "__main__":
    main(__doc__, {**FLEETS, **CRASHES, **STORES, **UPGRADES}, jobs=1)
