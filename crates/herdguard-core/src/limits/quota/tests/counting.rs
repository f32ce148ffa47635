//! What is counted, and what a call is told when the lease does not cover it.

use super::*;
use crate::limits::quota::RecentUse;

#[test]
fn a_count_lasts_to_the_last_moment_of_its_period() {
    let mut rig = Rig::daily(100, 1);
    rig.spend(100);
    rig.now = at(DAY) - ms(1);
    assert_eq!((rig.used(), rig.check(Need::exactly(1))), (100, spent_until(at(DAY))));
    rig.now = at(DAY);
    assert_eq!(rig.check(Need::exactly(1)), WAITS);
    assert_eq!(rig.used(), 0);
}

#[test]
fn recent_use_is_remembered_for_one_more_span() {
    let peak_at = |now| {
        let mut recent = RecentUse::default();
        recent.add(7, at(100));
        recent.add(3, at(105) - ms(1));
        recent.peak(now)
    };
    assert_eq!([at(105), at(110) - ms(1), at(110)].map(peak_at), [10, 10, 0]);
}

#[test]
fn a_lower_limit_takes_back_what_is_held_beyond_it() {
    let mut rig = Rig::daily(1_000_000, 1);
    rig.spend(10);
    assert_eq!(rig.lease.held, 47);
    rig.reconfigure(Some(&Quota::new(15, Per::Day)));
    assert_eq!(rig.check(Need::exactly(5)), Ok(()));
    assert_eq!(rig.check(Need::exactly(6)), spent_until(at(DAY)));
}

#[test]
fn a_removed_quota_stops_and_counts_nothing() {
    let mut rig = Rig::daily(10, 1);
    rig.spend(10);
    rig.reconfigure(None);
    rig.spend(5);
    rig.lease.charge(CallId(99), Need::exactly(5), rig.now, &rig.store);
    rig.lease.refund(3, rig.now);
    assert_eq!(rig.used(), 10);
}

#[test]
fn a_free_call_needs_no_lease_even_in_a_new_period() {
    let mut rig = Rig::daily(10, 1);
    rig.now = at(DAY);
    assert_eq!(rig.check(Need::exactly(0)), Ok(()));
    assert_eq!(rig.check(reservation(0, 1)), WAITS);
    assert_eq!(rig.check(reservation(1, 0)), WAITS);
}

#[test]
fn what_another_instance_only_holds_may_come_back_soon() {
    let mut rig = Rig::daily(100, 2);
    rig.other(80, 15, 0);
    assert_eq!(rig.check(Need::exactly(5)), WAITS);
    assert_eq!(rig.check(Need::exactly(6)), spent_until(rig.now + secs(1)));
    assert_eq!(rig.check(Need::exactly(20)), spent_until(rig.now + secs(1)));
    assert_eq!(rig.check(Need::exactly(21)), spent_until(at(DAY)));
}

#[test]
fn a_standby_that_no_recall_brings_back_is_stranded() {
    let mut rig = Rig::daily(100, 2);
    rig.other(0, 0, 95);
    for need in [Need::exactly, |cost| reservation(cost, cost)] {
        assert_eq!((rig.check(need(5)), rig.check(need(6))), (WAITS, IS_BLOCKED));
    }
    rig.now += TIMEOUT;
    let stranded = || Err(Shortfall::Spent { until: rig.now + secs(1), stranded: 95 });
    for need in [Need::exactly, |cost| reservation(cost, cost)] {
        assert_eq!((rig.check(need(5)), rig.check(need(6))), (WAITS, stranded()));
    }

    // A store that is down could not have carried the recall.
    rig.store.on_sync_error(rig.now);
    assert_eq!(rig.check(Need::exactly(6)), IS_BLOCKED);
}

#[test]
fn nothing_is_asked_of_a_store_that_is_restoring_its_count() {
    let mut rig = Rig::daily(100, 2);
    rig.now += secs(1);
    rig.ledger = Ledger::default();
    rig.read();
    assert_eq!(rig.check(Need::exactly(1)), IS_BLOCKED);
    assert_eq!(rig.check(reservation(1, 1)), IS_BLOCKED);
    assert_eq!(rig.next_sync(), Some(secs(1)));
}

#[test]
fn a_spent_quota_is_read_again_a_second_after_its_last_reply() {
    let mut rig = Rig::daily(100, 1);
    rig.other(100, 0, 0);
    assert_eq!(rig.next_sync(), None);
    rig.offer(Need::exactly(1));
    assert_eq!(rig.next_sync(), Some(secs(1)));
}

#[test]
fn a_call_that_needs_no_lease_is_stored_within_a_second() {
    let mut rig = Rig::daily(100, 1);
    assert!(rig.lease.can_be_forgotten());
    rig.lease.charge(CallId(1), Need::exactly(120), rig.now, &rig.store);
    assert_eq!((rig.lease.unstored(), rig.next_sync()), (120, Some(secs(1))));
    assert!(!rig.lease.can_be_forgotten());
    rig.sync();
    assert_eq!((rig.lease.unstored(), rig.used()), (0, 120));
    assert!(rig.lease.can_be_forgotten());
}

#[test]
fn a_refund_goes_back_to_the_lease_unless_its_period_is_over() {
    let mut rig = Rig::daily(100, 1);
    rig.spend(10);
    rig.read();
    let spent_at = rig.now;
    rig.lease.refund(4, spent_at);
    assert_eq!((rig.used(), rig.lease.held, rig.next_sync()), (6, 4, Some(secs(1))));

    rig.now = at(DAY);
    rig.spend(10);
    rig.lease.refund(4, spent_at);
    assert_eq!(rig.used(), 10);
    rig.lease.refund(4, at(DAY));
    assert_eq!(rig.used(), 6);
}

#[test]
fn a_providers_figure_is_not_believed_just_after_the_reset() {
    for (per, lag) in [(Per::Hour, 36), (Per::Day, 600)] {
        let mut rig = Rig::unsynced(&Quota::new(100, per), Scope::Upstream, 1);
        rig.now = at(DAY);
        rig = rig.started();
        rig.now = at(DAY + 1000);
        assert!(!rig.lease.observe(50, at(DAY + lag) - ms(1), rig.now, &rig.store));
        assert!(rig.lease.observe(50, at(DAY + lag), rig.now, &rig.store));
    }
}

#[test]
fn a_providers_figure_is_news_if_it_is_higher_or_counting_began_late() {
    let mut rig = Rig::daily(100, 1);
    rig.spend(10);
    let observe = |rig: &mut Rig, used| rig.lease.observe(used, rig.now, rig.now, &rig.store);
    assert!(!observe(&mut rig, u64::MAX));
    assert!(observe(&mut rig, 10));
    rig.sync();
    assert!(!observe(&mut rig, 10));

    for (figure, drift) in [(13, 3), (17, 4)] {
        assert!(observe(&mut rig, figure));
        let sent = rig.send(false);
        assert_eq!((rig.answer(&sent), rig.used()), (drift, figure));
    }
    assert_eq!(rig.read().lease().unwrap().spending.as_ref().unwrap().provider_used, None);
}
