"""Plays a fleet's limits and failures on the release binary, with each figure beside its target.

Exits with 0 if every run meets every target, 1 on a miss, and 2 if it could not run.
"""

from figures import main
from fleet_workloads import WORKLOADS

if __name__ == "__main__":
    main(__doc__, WORKLOADS, jobs=1)
