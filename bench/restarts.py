"""Replaces and restarts the release binary under traffic, with each figure beside its target.

Exits with 0 if every run meets every target, 1 on a miss, and 2 if it could not run.
"""

from figures import main
from restart_workloads import WORKLOADS

if __name__ == "__main__":
    main(__doc__, WORKLOADS, jobs=1)
