//! When a lease syncs, what it tells the fleet, and what it makes of the reply.

use super::*;
use crate::policy::LabelKind;
use crate::sync::{Notice, When};

pub fn recalls(sent: &Sent) -> bool {
    sent.posts.iter().any(|post| matches!(post.notice, Notice::Recall(_)))
}

fn counted(sent: &Sent) -> Option<(Time, When)> {
    let post = sent.posts.iter().find(|post| matches!(post.notice, Notice::Counted(_)))?;
    Some((post.moment, post.when))
}

#[test]
fn the_count_is_read_as_soon_as_the_time_is_known() {
    let mut rig = Rig::unsynced(&Quota::new(100, Per::Day), Scope::Upstream, 1);
    assert!(!rig.lease.is_unread());
    assert_eq!(rig.sync().lease(), None);
    assert_eq!((rig.lease.is_unread(), rig.next_sync()), (true, Some(Duration::ZERO)));
    rig.sync();
    assert_eq!((rig.lease.is_unread(), rig.next_sync()), (false, None));
}

#[test]
fn a_first_grant_whose_reply_was_lost_is_not_wasted() {
    let mut rig = Rig::unsynced(&Quota::new(100, Per::Day), Scope::Upstream, 1);
    rig.sync();
    for _ in 0..2 {
        rig.now += secs(1);
        rig.offer(Need::exactly(40));
        let lost = rig.send(false);
        let reply = rig.ledger.apply("this", &lost.request, rig.store_time()).unwrap();
        assert_eq!(reply.counters[0].unwrap().granted, 40);
        assert!(!rig.lease.can_be_forgotten());
    }
    rig.spend(100);
    assert_eq!(rig.used(), 100);
    assert!(rig.lease.can_be_forgotten());
}

#[test]
fn a_sync_that_arrives_in_the_next_period_is_made_again() {
    let mut rig = Rig::daily(100, 1);
    rig.now = at(DAY) - ms(1);
    rig.offer(Need::exactly(1));
    let sent = rig.send(false);
    rig.now = at(DAY);
    rig.answer(&sent);
    assert_eq!((rig.check(Need::exactly(1)), rig.next_sync()), (WAITS, Some(ms(50))));
}

#[test]
fn a_store_clock_that_is_set_back_past_the_periods_start_ends_the_period() {
    let used_after = |set_back: u64| {
        let mut rig = Rig::daily(100, 1);
        rig.spend(10);
        rig.epoch -= set_back;
        rig.sync();
        rig.used()
    };
    assert_eq!([3_600_000_000, 3_600_000_001].map(used_after), [10, 0]);
}

#[test]
fn a_lease_with_nothing_to_say_stays_out_of_a_sync() {
    for fleet_size in [1, 2] {
        assert_eq!(Rig::daily(100, fleet_size).sync().lease(), None);
    }
    // Spending what is held changes nothing in a store that no other instance reads.
    let mut rig = Rig::daily(1_728_000, 1);
    rig.spend(1);
    rig.now += secs(5);
    assert_eq!((rig.sync().lease(), rig.next_sync()), (None, Some(secs(10))));
}

#[test]
fn a_review_that_is_half_due_goes_with_another_sync() {
    let mut rig = Rig::daily(1_728_000, 2);
    rig.spend(1);
    rig.now += ms(499);
    assert_eq!(rig.sync().lease(), None);
    rig.now += ms(1);
    assert_eq!(rig.sync().lease().unwrap().held, 99);
    assert_eq!(rig.next_sync(), Some(secs(1)));
}

#[test]
fn a_large_lease_for_reservations_is_reviewed_each_second() {
    let next_sync = |need, extra| {
        let mut rig = Rig::daily(2000, 1);
        rig.take(need);
        rig.offer(Need::exactly(extra));
        rig.sync();
        rig.read();
        rig.next_sync()
    };
    assert_eq!(next_sync(reservation(10, 1), 11), Some(secs(1)));
    assert_eq!(next_sync(reservation(10, 1), 10), Some(secs(10)));
    assert_eq!(next_sync(Need::exactly(10), 11), Some(secs(10)));
}

#[test]
fn a_change_is_announced_with_a_lag_that_grows_with_the_fleet() {
    for (fleet_size, lag) in [(2, secs(1)), (12, secs(3)), (1000, secs(30))] {
        let mut rig = Rig::daily(100, fleet_size);
        rig.offer(Need::exactly(1));
        assert_eq!(counted(&rig.sync()), Some((rig.now + lag, When::OlderThan(lag - TIMEOUT))));
    }
    let mut rig = Rig::daily(100, 2);
    rig.store.params.timeout = secs(5);
    rig.offer(Need::exactly(1));
    assert_eq!(counted(&rig.sync()).unwrap().1, When::OlderThan(ms(750)));
}

#[test]
fn only_a_change_is_announced() {
    let mut rig = Rig::daily(1_728_000, 2);
    rig.spend(1);
    assert!(counted(&rig.read()).is_some());
    assert!(rig.read().posts.is_empty());
    assert!(rig.lease.observe(50, rig.now, rig.now, &rig.store));
    assert!(counted(&rig.sync()).is_some());
}

#[test]
fn nothing_is_announced_alone_or_to_a_store_that_is_down_or_of_a_label() {
    let posts = |scope, fleet_size, is_down: bool| {
        let mut rig = Rig::unsynced(&Quota::new(100, Per::Day), scope, fleet_size).started();
        if is_down {
            rig.store.on_sync_error(rig.now);
        }
        rig.offer(Need::exactly(1));
        rig.send(false).posts.len()
    };
    assert_eq!(posts(Scope::Upstream, 2, false), 1);
    assert_eq!(posts(Scope::Upstream, 1, false), 0);
    assert_eq!(posts(Scope::Upstream, 2, true), 0);
    assert_eq!(posts(Scope::Each(LabelKind::Job), 2, false), 0);
}

#[test]
fn an_announced_change_is_read_until_it_has_settled() {
    let mut rig = Rig::daily(100, 2);
    rig.lease.on_counted(rig.now + secs(1));
    rig.lease.on_counted(rig.now + secs(3));
    rig.read();
    assert_eq!(rig.next_sync(), Some(secs(1)));
    for next in [Some(secs(2)), None] {
        rig.now = rig.lease.next_sync();
        assert!(rig.sync().lease().is_some());
        assert_eq!(rig.next_sync(), next);
    }
}

#[test]
fn another_instances_lease_is_read_again_in_case_it_lapses() {
    let mut rig = Rig::daily(100, 2);
    rig.other(0, 1, 0);
    assert_eq!(rig.next_sync(), Some(ms(2500)));
}

#[test]
fn standbys_are_recalled_once_they_are_over_six_times_what_is_free() {
    let mut rig = Rig::daily(70, 2);
    rig.other(0, 0, 60);
    assert!(!recalls(&rig.read()));
    rig.other(0, 0, 61);
    assert_eq!(rig.next_sync(), Some(ms(50)));
    rig.now += TIMEOUT - ms(1);
    assert!(recalls(&rig.sync()));

    // Once the recall has had its time, it is repeated only with a change.
    rig.now += ms(1);
    assert!(!recalls(&rig.read()));
    rig.now += secs(1);
    rig.sync();
    assert_eq!(rig.next_sync(), Some(ms(2500)));
    rig.offer(Need::exactly(1));
    assert!(recalls(&rig.sync()));
}

#[test]
fn standbys_are_recalled_when_they_keep_a_call_from_its_lease() {
    let is_recalled = |spent, standby, cost| {
        let mut rig = Rig::daily(100, 2);
        rig.offer(Need::exactly(cost));
        rig.other(spent, 0, standby);
        recalls(&rig.read())
    };
    assert!(is_recalled(0, 50, 51));
    assert!(!is_recalled(0, 50, 50));
    assert!(!is_recalled(50, 0, 51));
}

#[test]
fn the_operators_figure_is_sent_until_the_store_has_it_and_recalls_the_standbys() {
    let mut rig = Rig::daily(1_728_000, 2);
    rig.spend(1);
    rig.now += secs(2);
    assert!(rig.sync().standby().unwrap().want > 0);
    rig.lease.set_used = Some(40);
    let sent = rig.send(false);
    assert!(recalls(&sent) && sent.standby().unwrap().held == 0);

    rig.lease.set_used = Some(50);
    rig.answer(&sent);
    assert_eq!((rig.used(), rig.lease.set_used), (40, Some(50)));
    rig.sync();
    assert_eq!((rig.used(), rig.lease.set_used), (50, None));
}

#[test]
fn while_a_store_settles_only_the_operator_can_lower_the_count() {
    let mut rig = Rig::daily(100, 2);
    rig.other(60, 0, 0);
    rig.store.settling = true;
    rig.other(20, 0, 0);
    assert_eq!((rig.used(), rig.next_sync()), (60, Some(secs(1))));
    rig.lease.set_used = Some(10);
    rig.sync();
    assert_eq!(rig.used(), 10);
}

#[test]
fn a_jobs_count_lasts_until_it_has_been_idle_for_a_day() {
    let mut rig =
        Rig::unsynced(&Quota::new(100, Per::Job), Scope::Each(LabelKind::Job), 1).started();
    for _ in 0..3 {
        rig.now += secs(DAY - 1);
        rig.spend(10);
    }
    assert_eq!(rig.used(), 30);
    // A call for the job may come during the last sync.
    let sent = rig.send(true);
    assert!(!sent.lease().unwrap().spending.as_ref().unwrap().is_last);
    rig.now += secs(DAY);
    assert_eq!(rig.used(), 0);
}
