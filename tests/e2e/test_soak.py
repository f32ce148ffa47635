"""A short soak on each store, and proof that its checks can fail."""

import pytest

from soaking.judge import most_within
from soaking.run import STORES, soak
from soaking.sabotage import SABOTAGES

# On a starved machine the faults go on until each has bitten.
pytestmark = pytest.mark.timeout(300)


@pytest.mark.parametrize("store", STORES)
def test_every_promise_holds_through_a_mix_of_faults(store):
    verdict = soak(store, seconds=22, seed=1)
    assert not verdict.missed, str(verdict)


# No two of a group spoil the same figure, so none can pass on another's account.
GROUPS = {
    "with-a-relay": "rate resend swap drop permit cap job hoard reveal share stray forward persist"
    " overcharge mislabel forget",
    "with-a-leak": "quota trust splice leak price tenant rekey token admit repost"
    " cut tokens detour",
}


def test_each_sabotage_is_tried_and_none_hides_behind_another():
    assert sorted(" ".join(GROUPS.values()).split()) == sorted(SABOTAGES)
    for group in GROUPS.values():
        spoiled = [figure for name in group.split() for figure in SABOTAGES[name]]
        assert len(spoiled) == len(set(spoiled))


@pytest.mark.parametrize("group", GROUPS)
def test_a_broken_guard_fails_the_checks_for_what_is_broken_and_no_others(group):
    sabotages = GROUPS[group].split()
    verdict = soak("sqlite", seconds=10, seed=1, sabotages=sabotages)
    ceilings = {figure.name for figure in verdict.figures if figure.at_most is not None}
    expected = set().union(*(SABOTAGES[name] for name in sabotages))
    assert verdict.missed & ceilings == expected, str(verdict)


def test_attempts_that_were_read_late_and_together_are_not_taken_for_a_burst():
    assert most_within([(second, 10, 1) for second in range(10)], 1.5) == 1
    assert most_within([(9, 10, 1)] * 10, 1.5) == 10
