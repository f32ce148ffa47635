//! The units that an instance may spend while its store is down.

use super::*;
use crate::limits::quota::standby::{Outlook, Standby};
use crate::policy::OnLimit;
use crate::sync::CounterReply;

const AMPLE: Outlook =
    Outlook { ceiling: 1_000_000, remainder: 1_000_000, recent: 0, recent_span: secs(5) };

/// By second 110 its pace is a unit a second, and each call needs two.
fn in_use() -> Standby {
    let mut standby = Standby::default();
    standby.record_use(10, 2, at(100));
    standby
}

/// What it keeps and what it asks for, if it has anything to say. It is granted all of it.
fn sync(standby: &mut Standby, outlook: Outlook, now: Time) -> Option<(u64, u64)> {
    let asked = standby.sync_request(KEY, Some(outlook), false, now)?;
    let reply = CounterReply { granted: asked.want, ..CounterReply::default() };
    standby.on_sync_reply(&asked, reply, now);
    Some((asked.held, asked.want))
}

#[test]
fn it_covers_ten_minutes_at_the_usual_or_the_recent_pace_and_eight_calls() {
    assert_eq!(sync(&mut in_use(), AMPLE, at(110)), Some((0, 616)));
    assert_eq!(sync(&mut in_use(), Outlook { recent: 20, ..AMPLE }, at(110)), Some((0, 2416)));
}

#[test]
fn a_pace_needs_a_second_and_some_use() {
    assert_eq!(sync(&mut in_use(), AMPLE, at(101) - ms(1)), None);
    assert_eq!(sync(&mut in_use(), AMPLE, at(101)), Some((0, 6016)));
    let mut unused = Standby::default();
    unused.record_use(0, 2, at(100));
    assert_eq!(sync(&mut unused, AMPLE, at(110)), None);
}

#[test]
fn use_that_is_over_an_hour_old_counts_for_half() {
    let mut standby = Standby::default();
    standby.record_use(3600, 0, at(0));
    let mut wanted_at = |now| {
        let asked = standby.sync_request(KEY, Some(AMPLE), false, now).unwrap();
        standby.on_sync_reply(&asked, CounterReply::default(), now);
        asked.want
    };
    assert_eq!([3600, 5400, 7200, 7201].map(|it| wanted_at(at(it))), [600, 600, 300, 300]);
}

#[test]
fn once_old_use_is_forgotten_the_pace_starts_with_the_next_call() {
    let mut standby = Standby::default();
    standby.record_use(1, 0, at(0));
    assert_eq!(sync(&mut standby, AMPLE, at(4000)), None);
    standby.record_use(10, 2, at(5000));
    assert_eq!(sync(&mut standby, AMPLE, at(5010)), Some((0, 616)));
}

#[test]
fn it_leaves_a_quarter_of_the_remainder_and_must_cover_five_minutes() {
    let outlook = |remainder| Outlook { remainder, ..AMPLE };
    assert_eq!(sync(&mut in_use(), outlook(400), at(110)), Some((0, 300)));
    assert_eq!(sync(&mut in_use(), outlook(398), at(110)), None);
    let asked = in_use().sync_request(KEY, Some(outlook(400)), false, at(110)).unwrap();
    assert_eq!(asked.ceiling, Some(1_000_000 - 100));
}

#[test]
fn it_shares_the_room_with_other_standbys_but_keeps_its_five_minutes() {
    let wanted_beside = |others| {
        let mut standby = in_use();
        let reply = CounterReply { others, ..CounterReply::default() };
        standby.on_sync_reply(&CounterRequest::default(), reply, at(100));
        sync(&mut standby, Outlook { remainder: 2400, ..AMPLE }, at(110)).unwrap().1
    };
    assert_eq!([0, 3, 9].map(wanted_beside), [616, 450, 375]);
}

#[test]
fn it_changes_only_when_it_is_far_from_what_it_should_be() {
    // A recent use of 10 wants 1,200 units, and 16 to spare.
    let after = |units, outlook| {
        let mut standby = in_use();
        let reply = CounterReply { granted: units, ..CounterReply::default() };
        standby.on_sync_reply(&CounterRequest::default(), reply, at(100));
        sync(&mut standby, outlook, at(110))
    };
    let busy = Outlook { recent: 10, ..AMPLE };
    assert_eq!([911, 912].map(|units| after(units, busy)), [Some((911, 305)), None]);
    assert_eq!([2432, 2433].map(|units| after(units, busy)), [None, Some((1216, 0))]);
}

#[test]
fn it_does_not_grow_until_the_store_has_counted_what_was_spent_of_it() {
    let mut standby = in_use();
    sync(&mut standby, AMPLE, at(110));
    standby.spend(600);
    assert_eq!(sync(&mut standby, AMPLE, at(110)), Some((16, 0)));
    assert_eq!(sync(&mut standby, AMPLE, at(110)), Some((16, 600)));
    assert_eq!(sync(&mut standby, AMPLE, at(110)), None);
}

#[test]
fn it_lasts_twenty_minutes_and_is_renewed_after_ten() {
    let mut standby = in_use();
    assert_eq!((standby.renew_at(), standby.restate(KEY)), (Time::NEVER, None));
    sync(&mut standby, AMPLE, at(110));
    assert!(standby.covers(616, at(1310) - ms(1)));
    assert!(!standby.covers(617, at(110)) && !standby.covers(1, at(1310)));

    assert_eq!(standby.renew_at(), at(710));
    let steady = Outlook { recent: 5, ..AMPLE };
    assert_eq!(sync(&mut standby, steady, at(709)), None);
    assert_eq!(sync(&mut standby, steady, at(710)), Some((616, 0)));
}

#[test]
fn a_full_sync_states_it_again_if_there_is_one() {
    let mut standby = in_use();
    assert_eq!(standby.sync_request(KEY, None, true, at(110)), None);
    sync(&mut standby, AMPLE, at(110));
    assert_eq!(standby.sync_request(KEY, Some(AMPLE), true, at(110)).unwrap().held, 616);
}

#[test]
fn a_grant_whose_reply_was_lost_is_given_back() {
    let mut standby = in_use();
    assert!(!standby.is_stated());
    standby.sync_request(KEY, Some(AMPLE), false, at(110)).unwrap();
    assert!(standby.is_stated());
    assert_eq!(standby.restate(KEY).map(|it| (it.held, it.want)), Some((0, 0)));
}

#[test]
fn a_recall_takes_it_for_a_second() {
    let mut rig = Rig::with_standby();
    rig.lease.on_recall(rig.now);
    assert_eq!(rig.read().standby().map(|it| (it.held, it.want)), Some((0, 0)));
    rig.now += ms(999);
    assert_eq!(rig.read().standby(), None);
    rig.now += ms(1);
    assert!(rig.read().standby().unwrap().want > 0);
}

#[test]
fn a_call_beyond_the_lease_is_paid_from_it_and_stated_at_once() {
    let mut rig = Rig::with_standby();
    assert!(!rig.lease.can_be_forgotten());
    let can_go = |rig: &Rig, cost| rig.lease.can_do_without_store(Need::exactly(cost), rig.now);
    assert!(can_go(&rig, 308) && !can_go(&rig, 309));

    rig.store.on_sync_error(rig.now);
    rig.lease.refill_below = 0;
    rig.lease.take(CallId(98), Need::exactly(99), rig.now, &rig.store);
    assert_eq!(rig.next_sync(), Some(secs(1)));
    rig.lease.take(CallId(99), Need::exactly(8), rig.now, &rig.store);
    assert_eq!(rig.next_sync(), Some(Duration::ZERO));
    assert_eq!(rig.send(false).standby().map(|it| (it.held, it.want)), Some((300, 0)));
}

#[test]
fn a_lower_limit_leaves_it_only_what_the_lease_does_not_hold() {
    let mut rig = Rig::with_standby();
    rig.reconfigure(Some(&Quota::new(130, Per::Day)));
    let can_go = |cost| rig.lease.can_do_without_store(Need::exactly(cost), rig.now);
    assert!(can_go(30) && !can_go(31));
}

#[test]
fn there_is_none_without_a_fleet_and_no_need_of_one_without_a_ceiling() {
    let open = Quota { on_limit: OnLimit::Allow, ..Quota::new(1_728_000, Per::Day) };
    let open = Rig::unsynced(&open, Scope::Upstream, 2).started();
    for (mut rig, can_go) in [(Rig::daily(1_728_000, 1), false), (open, true)] {
        rig.spend(1);
        rig.now += secs(2);
        assert_eq!(rig.read().standby(), None);
        assert_eq!(rig.lease.can_do_without_store(Need::exactly(500), rig.now), can_go);
    }
}

#[test]
fn it_outlasts_the_lease_in_the_store() {
    let sent = Rig::with_standby().read();
    assert_eq!((sent.lease().unwrap().lasts, sent.standby().unwrap().lasts), (secs(5), secs(1200)));
}

#[test]
fn a_recall_does_not_take_it_while_the_store_is_down() {
    let mut rig = Rig::with_standby();
    rig.lease.on_recall(rig.now);
    rig.store.on_sync_error(rig.now);
    assert_eq!(rig.send(false).standby().unwrap().held, 308);
}
