//! The concurrency limit.

use super::*;
use crate::call::QueueKind::{Concurrency, Rate};

/// How many more calls could leave, up to a hundred.
fn room(rig: &Rig) -> usize {
    (0..100).take_while(|&ahead| rig.limiter.concurrency.has_room_behind(ahead)).count()
}

#[test]
fn the_default_limit_on_unanswered_calls_applies_only_where_no_other_is_set() {
    // With two calls in flight and unanswered: the room, and whether there is more in reserve.
    for (concurrency, max_unanswered, expected) in [
        (None, None, (100, false)),
        (Some(5), None, (3, false)),
        (Some(5), Some(3), (3, false)),
        (None, Some(5), (3, true)),
        (None, Some(2), (0, true)),
        (None, Some(1), (0, false)),
    ] {
        let mut rig = Rig::alone(&Limits { concurrency, max_unanswered, ..Limits::default() });
        rig.send_calls(2);
        rig.limiter.concurrency.unanswered = 2;
        assert_eq!((room(&rig), rig.limiter.concurrency.has_reserve()), expected);
        assert_eq!(rig.limiter.concurrency.is_limited(), room(&rig) < 100);
    }
}

#[test]
fn a_call_that_makes_room_wakes_the_first_that_waits() {
    let mut rig = Rig::alone(&slots(1));
    rig.send_calls(1);
    rig.queue(Concurrency, 2);
    assert_eq!(rig.limiter.release(&mut rig.store), Some(CallId(2)));
    assert_eq!((room(&rig), rig.next_sync()), (1, None));

    rig.configure(&Limits { max_unanswered: Some(1), ..Limits::default() });
    rig.limiter.concurrency.unanswered = 1;
    assert_eq!((rig.limiter.concurrency.on_answered(), room(&rig)), (Some(CallId(2)), 1));
}

#[test]
fn slots_are_leased_for_the_calls_that_wait_and_two_of_those_at_a_rate() {
    for (for_slots, for_store, for_rate, leased) in
        [(0, 0, 0, 0), (3, 0, 0, 3), (3, 2, 0, 5), (3, 0, 5, 5), (20, 0, 0, 10)]
    {
        let mut rig = Rig::in_fleet(&slots(10), 2);
        for _ in 0..for_store {
            let call = rig.call(Priority::Normal);
            rig.store.queue.join(call);
        }
        rig.queue(Rate, for_rate);
        rig.sync_for(Concurrency, for_slots);
        assert_eq!((room(&rig), rig.limiter.concurrency.was_denied()), (leased, false));
    }
}

#[test]
fn spare_slots_go_back_soon_and_those_in_use_are_renewed() {
    let sync = |rig: &mut Rig| {
        rig.sync();
        (room(rig), rig.next_sync())
    };
    let mut rig = Rig::in_fleet(&slots(10), 2);
    rig.sync_for(Concurrency, 4);
    rig.send_calls(2);
    assert_eq!(sync(&mut rig), (1, Some(ms(50))));
    assert_eq!(sync(&mut rig), (0, Some(secs(1))));
    rig.limiter.release(&mut rig.store);
    rig.limiter.release(&mut rig.store);
    assert_eq!(rig.next_sync(), Some(ms(50)));
    assert!(!rig.limiter.can_be_forgotten(rig.now, &rig.store));
    assert_eq!(sync(&mut rig), (0, None));
    assert!(rig.limiter.can_be_forgotten(rig.now, &rig.store));
}

#[test]
fn an_instance_that_is_denied_a_slot_soon_asks_again() {
    let [mut rig, mut other] = [(); 2].map(|()| Rig::in_fleet(&slots(2), 2));
    other.queue(Concurrency, 2);
    rig.sync_other(&mut other);
    rig.sync_for(Concurrency, 1);
    assert!(rig.limiter.concurrency.was_denied());
    assert_eq!((room(&rig), rig.next_sync()), (0, Some(ms(50))));
}

#[test]
fn without_the_store_an_instance_has_its_share_of_the_slots_and_at_least_one() {
    for (limit, share) in [(11, 3), (2, 1)] {
        let mut rig = Rig::in_fleet(&slots(limit), 3);
        rig.lose_store();
        assert_eq!(room(&rig), share);
    }
}

#[test]
fn a_share_of_the_slots_outlasts_a_failed_sync_but_not_a_clean_stop() {
    for (is_leaving, left) in [(false, 3), (true, 0)] {
        let mut rig = Rig::in_fleet(&slots(9), 3);
        rig.lose_store();
        rig.send(is_leaving);
        assert_eq!(room(&rig), left);
    }
}

#[test]
fn a_spare_slot_is_not_used_once_it_is_on_its_way_back_and_another_instance_can_have_it() {
    let [mut rig, mut other] = [(); 2].map(|()| Rig::in_fleet(&slots(2), 2));
    assert_eq!(rig.sync().counters, []);
    assert_eq!(rig.sync_for(Rate, 2).counters[0].key, "/slots");
    assert_eq!(room(&rig), 2);
    let request = rig.send(false);
    assert_eq!(room(&rig), 0);
    rig.answer(&request);
    other.queue(Concurrency, 2);
    rig.sync_other(&mut other);
    assert_eq!(room(&other), 2);
}

#[test]
fn an_instance_keeps_to_an_even_share_only_while_another_is_short_and_the_odd_slot_goes_round() {
    for (others_calls, expected) in [(1, [4; 5]), (5, [3, 3, 2, 2, 3])] {
        let [mut rig, mut other] = [(); 2].map(|()| Rig::in_fleet(&slots(5), 2));
        rig.sync_for(Concurrency, 4);
        other.queue(Concurrency, others_calls);
        rig.sync_other(&mut other);
        let held = [0, 199, 1, 0, 0].map(|pause| {
            rig.now += ms(pause);
            rig.sync_for(Concurrency, 10);
            room(&rig)
        });
        assert_eq!(held, expected);
    }
}

#[test]
fn an_instance_keeps_the_slots_that_it_is_using_when_a_second_one_comes() {
    let mut rig = Rig::alone(&slots(5));
    rig.send_calls(2);
    rig.set_shared(true);
    rig.limiter.release(&mut rig.store);
    assert_eq!(room(&rig), 1);
}
