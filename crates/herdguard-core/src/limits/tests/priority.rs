//! An instance that stands back for a more deserving call on another.

use super::*;
use crate::call::QueueKind::{Concurrency, Rate, Reservations, Tokens};

/// Enough for one call of 60 tokens, once `contest` has taken a slot and 40 tokens.
fn scarce() -> Limits {
    let (rates, tokens) = (vec![rate(1, 1, 1)], vec![rate(1, 1, 100)]);
    Limits { concurrency: Some(2), rates, tokens, ..daily(100_000) }
}

fn costly() -> Needs {
    Needs { units: Need::exactly(0), money: reservation(100, 1), tokens: 0 }
}

fn wait(rig: &mut Rig, kind: QueueKind, priority: Priority) -> Place {
    let call = rig.call(priority);
    rig.join(kind, call);
    call
}

/// Another instance syncs so many times for its urgent calls. Then a call of low priority waits at
/// this one, which syncs.
fn contest(rig: &mut Rig, kind: QueueKind, calls: usize, syncs: usize) -> Place {
    rig.queue(Tokens, 1);
    rig.limiter.on_awaiting_tokens(40);
    rig.queue(Tokens, 0);
    rig.sync_for(Concurrency, 1);
    let mut other = Rig::in_fleet(&scarce(), 2);
    for _ in 0..calls {
        wait(&mut other, kind, Priority::High);
    }
    for _ in 0..syncs {
        other.limiter.on_awaiting_tokens(60);
        rig.sync_other(&mut other);
    }
    let call = wait(rig, kind, Priority::Low);
    rig.sync();
    call
}

#[test]
fn a_call_stands_back_only_for_one_that_the_store_has_left_waiting() {
    for kind in QueueKind::ALL {
        // No reply serves a call that waits for reservations.
        for (calls, syncs, yields) in [(2, 2, true), (2, 1, false), (1, 2, kind == Reservations)] {
            let mut rig = Rig::in_fleet(&scarce(), 2);
            let call = contest(&mut rig, kind, calls, syncs);
            assert_eq!(rig.limiter.is_outranked(kind, call), yields, "{kind:?} {calls} {syncs}");
        }
    }
}

#[test]
fn an_instance_asks_for_nothing_for_a_call_that_stands_back_but_claims_the_next_turn() {
    for kind in [Concurrency, Rate, Tokens] {
        let mut rig = Rig::in_fleet(&scarce(), 2);
        contest(&mut rig, kind, 2, 2);
        if kind == Concurrency {
            // Even the slot that is in use is to go back once it is free.
            rig.limiter.concurrency.take();
        }
        rig.sync();
        rig.now += ms(400);
        rig.limiter.on_awaiting_tokens(60);
        let request = rig.sync_in_full();
        assert!(request.turns.iter().all(|turns| turns.want == 0), "{kind:?}");
        if kind == Concurrency {
            assert!(request.counters.iter().all(|counter| counter.need == 0));
        }
        assert!(request.facts.iter().any(|fact| fact.until > 0), "{kind:?}");
    }
}

#[test]
fn money_that_has_been_settled_is_left_to_the_more_deserving_call() {
    let lease = |rig: &mut Rig| {
        rig.offer(Priority::Low, &Needs { money: reservation(1000, 1), ..costly() });
        let lease = rig.sync_in_full().counters.into_iter().find(|it| it.key == "/spend/day");
        lease.map(|it| (it.held > 0, it.want > 0)).unwrap()
    };
    for (calls, expected) in [(0, (true, true)), (1, (false, false))] {
        let mut rig = Rig::in_fleet(&daily(100_000), 2);
        let call = rig.lease_and_take(costly());
        rig.settle(call, UNUSED);
        let call = contest(&mut rig, Reservations, calls, 2);
        assert!(!rig.limiter.yields_reservation(call, Need::exactly(1)));
        assert_eq!(lease(&mut rig), expected);
        // The claim is no longer being read, and may have been withdrawn.
        rig.queue(Reservations, 0);
        assert!(!rig.limiter.yields_reservation(call, costly().money));
    }
}

#[test]
fn an_instance_keeps_reading_the_claims_while_a_call_with_a_priority_waits_for_a_shared_limit() {
    for (fleet_size, kind, reads) in
        [(Some(2), Rate, true), (Some(2), Concurrency, false), (None, Rate, false)]
    {
        // The default limit on unanswered calls is each instance's own.
        let limits = Limits { max_unanswered: Some(1), ..per_second(10, 5) };
        let mut rig = Rig::unsynced(&limits, fleet_size).started();
        wait(&mut rig, kind, Priority::High);
        assert_eq!(rig.next_sync(), reads.then_some(Duration::ZERO), "{kind:?}");
        let has_read = rig.sync().facts.iter().any(|fact| fact.key.contains("claim"));
        assert_eq!((has_read, rig.next_sync()), (reads, reads.then_some(ms(200))), "{kind:?}");
    }
}
