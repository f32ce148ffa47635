//! Attempts that reserve the most that they can cost, and settle later.

use super::*;

const AWAITS: Result<(), Shortfall> = Err(Shortfall::Reserved);

fn reserved(rig: &mut Rig) -> u64 {
    rig.lease.usage(rig.now, &rig.store).unwrap().reserved
}

#[test]
fn only_a_reservation_of_something_can_hold_up_other_calls() {
    let needs = [reservation(1, 0), reservation(0, 0), Need::exactly(1)];
    assert_eq!(needs.map(Need::reserves_some), [true, false, false]);
}

#[test]
fn a_call_waits_for_reservations_that_leave_it_too_little() {
    let mut rig = Rig::daily(100, 1);
    let first = rig.take(reservation(60, 10));
    assert!(rig.lease.has_reserved_for(first) && !rig.lease.has_reserved_for(CallId(99)));
    assert_eq!((rig.check(reservation(40, 10)), rig.check(reservation(41, 10))), (WAITS, AWAITS));
    rig.settle(first, 30);
    assert_eq!((rig.used(), reserved(&mut rig)), (30, 0));
    rig.take(reservation(41, 10));
}

#[test]
fn near_the_limit_a_call_goes_alone_with_all_that_is_left() {
    let mut rig = Rig::daily(100, 1);
    rig.spend(70);
    assert_eq!(rig.check(reservation(60, 31)), spent_until(at(DAY)));
    rig.take(reservation(60, 30));
    assert_eq!((reserved(&mut rig), rig.check(reservation(1, 1))), (30, AWAITS));
}

#[test]
fn a_call_that_reserves_nothing_is_still_settled() {
    let mut rig = Rig::daily(100, 1);
    let call = rig.take(reservation(0, 0));
    assert!(rig.lease.has_reserved_for(call));
    rig.settle(call, 7);
    assert_eq!((rig.used(), rig.next_sync()), (7, Some(Duration::ZERO)));
}

#[test]
fn without_the_store_a_call_waits_only_for_this_instances_reservations() {
    let mut rig = Rig::daily(100, 2);
    rig.other(0, 50, 0);
    let call = rig.take(reservation(10, 1));
    let large = reservation(80, 1);
    rig.store.on_sync_error(rig.now);
    assert_eq!(rig.check(large), AWAITS);
    rig.settle(call, 10);
    assert_eq!(rig.check(large), IS_BLOCKED);
    rig.other(0, 50, 0);
    assert_eq!(rig.check(large), AWAITS);

    // With nothing held elsewhere, it goes alone as usual.
    rig.other(50, 0, 0);
    rig.store.on_sync_error(rig.now);
    assert_eq!(rig.check(large), WAITS);
}

#[test]
fn a_call_that_waits_for_another_instance_has_the_counter_polled_and_recalled() {
    let mut rig = Rig::daily(100, 2);
    rig.take(reservation(30, 1));
    rig.offer(reservation(80, 1));
    assert_eq!(rig.next_sync(), Some(secs(1)));

    rig.other(0, 50, 0);
    rig.offer(reservation(80, 1));
    assert_eq!(rig.next_sync(), Some(ms(50)));
    assert!(super::syncing::recalls(&rig.read()));
    assert!(!super::syncing::recalls(&rig.read()));
}

#[test]
fn a_removed_limit_settles_only_what_it_had_reserved() {
    let mut rig = Rig::daily(100, 1);
    let before = rig.take(reservation(20, 1));
    rig.reconfigure(None);
    let after = rig.take(reservation(20, 1));
    rig.settle(before, 5);
    rig.settle(after, 7);
    assert_eq!(rig.used(), 5);
}

#[test]
fn a_settlement_is_stored_sooner_the_more_it_matters() {
    let next_sync = |fleet_size, most, cost, is_recalled: bool| {
        let mut rig = Rig::daily(2000, fleet_size);
        let call = rig.take(reservation(most, 1));
        if is_recalled {
            rig.lease.on_recall(rig.now);
        }
        (rig.lease.held, rig.lease.review_at) = (0, Time::NEVER);
        rig.settle(call, cost);
        rig.next_sync()
    };
    assert_eq!(next_sync(1, 50, 51, false), Some(Duration::ZERO));
    assert_eq!(next_sync(2, 50, 50, true), Some(ms(50)));
    assert_eq!(next_sync(2, 50, 50, false), Some(secs(1)));
    // Alone, only a lease above a two-hundredth of the limit is worth a write.
    assert_eq!(next_sync(1, 50, 39, false), Some(secs(1)));
    assert_eq!(next_sync(1, 50, 40, false), None);
}

#[test]
fn standing_back_gives_up_what_is_held_for_reservations() {
    let mut rig = Rig::daily(1_000_000, 2);
    rig.spend(1);
    rig.lease.stand_back(rig.now);
    assert_eq!(rig.lease.held, 56);

    rig.take(reservation(1, 1));
    rig.lease.stand_back(rig.now);
    assert_eq!(rig.next_sync(), Some(Duration::ZERO));
    let sent = rig.sync();
    assert_eq!(sent.lease().map(|it| (it.held, it.want)), Some((1, 0)));
    rig.lease.stand_back(rig.now);
    assert_eq!(rig.next_sync(), Some(secs(1)));
}

#[test]
fn a_recalled_lease_stays_lean_for_a_second_and_a_half() {
    let mut rig = Rig::daily(1_000_000, 2);
    let call = rig.take(reservation(10, 1));
    rig.lease.on_recall(rig.now);
    rig.now += ms(1499);
    rig.read();
    assert_eq!(rig.lease.held, 0);
    rig.now += ms(1);
    rig.read();
    assert_eq!(rig.lease.held, 57);
    rig.settle(call, 10);
    assert_eq!(rig.next_sync(), Some(secs(1)));
}

#[test]
fn a_reply_is_progress_for_a_reservation_and_only_a_grant_for_other_calls() {
    let mut rig = Rig::daily(100, 1);
    rig.spend(1);
    let granted_at = rig.now;
    rig.now += secs(1);
    rig.read();
    assert_eq!(rig.lease.progressed_at(Need::exactly(1)), granted_at);
    assert_eq!(rig.lease.progressed_at(reservation(1, 1)), rig.now);
}
