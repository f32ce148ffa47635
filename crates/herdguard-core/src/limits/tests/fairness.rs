//! Which of a fleet's callers goes first, and how long a claim stands.

use super::*;
use crate::call::QueueKind::Reservations;
use crate::policy::Priority::{High, Low, Normal};
use crate::sync::When;

const RIVAL: Label = Label(0xa);
const CALLER: Label = Label(0xb);

fn pair() -> [Rig; 2] {
    [(); 2].map(|()| Rig::in_fleet(&Limits::default(), 2))
}

impl Rig {
    /// No reply serves a call in this queue, so the instance is short from its next sync on.
    fn wait_as(&mut self, priority: Priority, caller: Label) -> Place {
        let call = Place { caller, ..self.call(priority) };
        self.join(Reservations, call);
        call
    }

    fn send_as(&mut self, caller: Label, attempts: usize) {
        for _ in 0..attempts {
            let call = Place { caller, ..self.call(Normal) };
            self.limiter.take(call, &needs(0), self.now, &mut self.store);
        }
    }

    /// The other instance learns that it is short, and then claims the limit.
    fn be_claimed_by(&mut self, other: &mut Self) -> SyncRequest {
        self.sync_other(other);
        self.sync_other(other)
    }

    fn stands_back(&mut self, call: Place) -> bool {
        self.sync();
        self.limiter.is_outranked(Reservations, call)
    }
}

#[test]
fn a_caller_stands_back_for_a_higher_priority_or_for_an_equal_that_has_had_clearly_less() {
    // The priority and the attempts of the rival, and those of the caller.
    for (rival, caller, stands_back) in [
        ((High, 5), (Normal, 0), true),
        ((Low, 0), (Normal, 5), false),
        ((Normal, 5), (Normal, 0), false),
        ((Normal, 0), (Normal, 1), false),
        ((Normal, 0), (Normal, 2), true),
        ((Normal, 10), (Normal, 12), false),
        ((Normal, 10), (Normal, 13), true),
    ] {
        let [mut rig, mut other] = pair();
        let call = rig.wait_as(caller.0, CALLER);
        rig.send_as(CALLER, caller.1);
        // Having claimed first is no advantage.
        let mut rig = rig.started();
        other.wait_as(rival.0, RIVAL);
        other.send_as(RIVAL, rival.1);
        rig.be_claimed_by(&mut other);
        assert_eq!(rig.stands_back(call), stands_back, "{rival:?} {caller:?}");
    }
}

#[test]
fn a_callers_use_counts_on_whichever_instance_it_was_and_halves_every_second() {
    for (here, there) in [(8, 0), (0, 8), (4, 4)] {
        let [mut rig, mut other] = pair();
        let call = rig.wait_as(Normal, CALLER);
        rig.send_as(CALLER, here);
        other.wait_as(Normal, CALLER);
        other.wait_as(Normal, RIVAL);
        other.send_as(CALLER, there);
        rig.be_claimed_by(&mut other);
        assert!(rig.stands_back(call));

        // The caller waits here no longer, so only what is remembered of it fades.
        rig.queue(Reservations, 0);
        rig.wait_as(Low, Label::NONE);
        let later = [(); 6].map(|()| {
            rig.now += ms(500);
            rig.sync_other(&mut other);
            rig.stands_back(call)
        });
        assert_eq!(later, [true, true, true, true, true, false], "{here} {there}");
    }
}

#[test]
fn use_is_counted_only_soon_after_a_wait_and_for_a_bounded_number_of_callers() {
    // The callers that sent an attempt so long ago, and whether a call has waited since.
    for (callers, pause, waiting, is_counted) in [
        (1, 4999, false, true),
        (1, 5000, false, false),
        (255, 0, true, true),
        (256, 4999, true, false),
        (256, 5000, true, true),
    ] {
        let [mut rig, mut other] = pair();
        rig.wait_as(Normal, CALLER);
        rig.queue(Reservations, 0);
        (0..callers).for_each(|number| rig.send_as(Label(100 + number), 1));
        rig.now += ms(pause);
        rig.sync();
        if waiting {
            rig.wait_as(Normal, CALLER);
        }
        rig.send_as(CALLER, 2);
        let call = rig.wait_as(Normal, CALLER);
        other.wait_as(Normal, RIVAL);
        rig.be_claimed_by(&mut other);
        assert_eq!(rig.stands_back(call), is_counted, "{callers} {pause}");
    }
}

#[test]
fn a_claim_ends_with_the_wait_or_soon_after_its_instance_dies() {
    // A large fleet syncs less often.
    for (size, has_left, after, stands) in [
        (2, true, 0, false),
        (2, false, 499, true),
        (2, false, 500, false),
        (300, false, 699, true),
        (300, false, 700, false),
    ] {
        let [mut rig, mut other] = [(); 2].map(|()| Rig::in_fleet(&Limits::default(), size));
        other.wait_as(High, RIVAL);
        rig.be_claimed_by(&mut other);
        if has_left {
            other.queue(Reservations, 0);
            other.limiter.plan_sync(other.now, &mut other.store);
            assert_eq!(other.next_sync(), Some(Duration::ZERO));
            assert_eq!(rig.sync_other(&mut other).facts.len(), 1);
        }
        rig.now += ms(after);
        let call = rig.wait_as(Normal, CALLER);
        assert_eq!(rig.stands_back(call), stands, "{size} {after}");
    }
}

#[test]
fn no_call_stands_back_while_the_store_is_down() {
    let [mut rig, mut other] = pair();
    other.wait_as(High, RIVAL);
    rig.be_claimed_by(&mut other);
    let call = rig.wait_as(Low, CALLER);
    assert!(rig.stands_back(call));
    rig.lose_store();
    rig.send(false);
    assert!(!rig.limiter.is_outranked(Reservations, call));
}

#[test]
fn an_instance_with_plain_calls_claims_nothing_and_looks_for_claims_only_while_it_is_short() {
    let [mut rig, _] = pair();
    for (pause, waiting, looks) in
        [(0, 1, false), (0, 1, true), (199, 1, false), (1, 1, true), (200, 0, false)]
    {
        rig.now += ms(pause);
        let request = rig.sync_for(Reservations, waiting);
        assert!(request.facts.iter().all(|fact| fact.until == 0));
        assert_eq!((!request.facts.is_empty(), rig.next_sync()), (looks, None), "{pause}");
    }
}

#[test]
fn an_instance_with_plain_calls_takes_part_for_five_seconds_after_it_has_seen_a_claim() {
    let [mut rig, mut other] = pair();
    other.wait_as(Low, RIVAL);
    rig.be_claimed_by(&mut other);
    rig.queue(Reservations, 1);
    let mut rig = rig.started();
    assert_eq!(rig.next_sync(), Some(Duration::ZERO));
    for (pause, expected) in [(4999, (true, Some(ms(200)))), (1, (false, None))] {
        rig.now += ms(pause);
        let claims = rig.sync().facts.iter().any(|fact| fact.until > 0);
        assert_eq!((claims, rig.next_sync()), expected);
    }
}

#[test]
fn a_claim_and_a_callers_use_are_stored_as_other_versions_expect() {
    let mut rig = Rig::in_fleet(&Limits::default(), 300);
    rig.wait_as(High, CALLER);
    rig.send_as(CALLER, 1);
    rig.sync();
    let SyncRequest { facts, counters, .. } = rig.sync();
    let (claim, used) = (&facts[0], &counters[0]);
    assert_eq!((&*claim.key, claim.when), ("/reserved/claim/high", When::Below(0x3_ffff_ffef)));
    assert_eq!((&*used.key, used.held, used.lasts), ("/reserved/use/b", 16, ms(1200)));
}
