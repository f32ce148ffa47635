"""Plays the incidents against the release binary, and prints each figure beside its target.

Exits with 0 if every run meets every target, 1 on a miss, and 2 if it could not run.
"""

from figures import main
from workloads import RUN_ALONE, WORKLOADS

if __name__ == "__main__":
    main(__doc__, WORKLOADS, jobs=3, run_alone=RUN_ALONE)
