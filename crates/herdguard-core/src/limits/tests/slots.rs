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
