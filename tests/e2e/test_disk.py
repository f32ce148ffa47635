"""A disk that takes no writes stops what has a blocking quota, and nothing else."""

import pytest

from harness import disks
from harness.quotas import monthly
from support import assert_refused, call_anew, spend, wait_for_used


@pytest.fixture(params=["full", "read-only", "failing"])
def disk(request, stack, tmp_path):
    if request.param == "full":
        return stack.enter_context(disks.fillable(tmp_path))
    return disks.ReadOnly(tmp_path) if request.param == "read-only" else disks.SizeLimit()


@pytest.fixture
def paid(start_api):
    return start_api(tls=None)


@pytest.fixture
def start(start_guard, start_api, paid, disk, tmp_path):
    upstreams = {"api": {"url": paid.url, "quota": monthly(1000)}, "free": start_api(tls=None).url}
    return lambda: start_guard(
        {"store": str(tmp_path), "upstreams": upstreams}, wrapper=disk.wrapper
    )


def test_a_guard_starts_on_a_bad_disk_and_counts_once_it_mends(start, disk, paid):
    disk.spoil(None)
    guard = start()
    assert_refused(call_anew(guard), 503, "store")
    assert call_anew(guard, "free").status == 200
    assert paid.ledger == []
    assert "cannot write" in guard.status()["store"]["error"]
    disk.mend(guard)
    spend(guard, 3)
    wait_for_used(guard, 3)


def test_a_disk_that_goes_bad_lets_only_the_lease_be_spent(start, disk, paid):
    guard = start()
    spend(guard, 5)
    disk.spoil(guard)
    answers = [call_anew(guard) for _ in range(15)]
    assert_refused(answers[-1], 503, "store")
    assert len(paid.ledger) <= 10
    assert call_anew(guard, "free").status == 200
    disk.mend(guard)
    spend(guard, 3)
    guard.restart()
    wait_for_used(guard, len(paid.ledger))
