"""What the first release wrote and offered, which every later version must keep.

`record` runs the released binary and keeps the results in `FIXTURES`. The tests need only those.
"""

from harness.guard import ROOT

FIXTURES = ROOT / "tests/e2e/released"
