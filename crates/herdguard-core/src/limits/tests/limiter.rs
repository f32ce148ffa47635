//! An upstream's or a route's limits together: their keys, their counts, reloads and restarts.

use super::*;
use crate::policy::{LabelKind, RouteId, Scope};

/// Of the units and of the money.
fn used(rig: &mut Rig) -> Vec<u64> {
    let leases = rig.limiter.quotas.iter_mut();
    leases.map(|lease| lease.usage(rig.now, &rig.store).unwrap().used).collect()
}

#[test]
fn each_limit_has_the_key_in_the_store_that_other_versions_give_it() {
    let rates = vec![rate(1, 1, 1), rate(9, 60, 1), rate(5, 1, 5)];
    let limits = Limits { rates, tokens: vec![rate(1, 1, 1)], ..daily(100) };
    for (limiter, scope) in [
        (Limiter::named("chat"), Scope::Route(RouteId::of("chat"))),
        (Limiter::for_label("chat".to_owned(), LabelKind::Job), Scope::Each(LabelKind::Job)),
    ] {
        let mut rig = Rig { limiter, ..Rig::in_fleet(&Limits::default(), 2) };
        rig.configure(&limits);
        let request = rig.sync_in_full();
        let counters = request.counters.iter().map(|it| &it.key);
        let keys: Vec<_> = counters.chain(request.turns.iter().map(|it| &it.key)).collect();
        let expected = ["day", "spend/day", "tokens/1000ms/0", "1000ms/0", "60000ms/0", "1000ms/1"];
        assert_eq!(keys, expected.map(|key| format!("chat/{key}")).each_ref());
        assert!(rig.limiter.quotas.iter().all(|lease| lease.id.scope == scope));
    }
}

#[test]
fn units_are_settled_only_if_they_were_reserved_and_money_always_is() {
    for (units, expected) in [(Need::exactly(5), [5, 30]), (reservation(5, 1), [2, 30])] {
        let mut rig = Rig::alone(&daily(10_000));
        let call = rig.lease_and_take(Needs { units, money: reservation(40, 1), tokens: 0 });
        rig.settle(call, Used { units: 2, money: 30, ..UNUSED });
        assert_eq!(used(&mut rig), expected);
    }
}

#[test]
fn a_settlement_wakes_the_calls_that_wait_for_money_and_for_tokens() {
    let mut rig = Rig::alone(&Limits::default());
    let call = rig.take(needs(0));
    QueueKind::ALL.into_iter().for_each(|kind| rig.queue(kind, 2));
    assert_eq!(rig.limiter.queue_heads().collect::<Vec<_>>(), [2, 4, 6, 8].map(CallId));
    assert_eq!(rig.settle(call, UNUSED), [2, 8].map(CallId));
}

#[test]
fn an_observed_call_is_counted_past_the_limit_and_the_fleet_hears_of_it() {
    let mut rig = Rig::in_fleet(&daily(3), 2);
    let needs = Needs { units: Need::exactly(5), ..needs(0) };
    rig.limiter.charge(CallId(1), &needs, rig.now, &mut rig.store);
    assert_eq!((used(&mut rig), rig.next_sync()), (vec![5, 0], Some(secs(1))));
    rig.now += secs(1);
    rig.sync();
    assert_eq!(rig.posts, 1);
}

#[test]
fn drift_is_reported_for_the_quota_that_has_it() {
    let mut rig = Rig::alone(&daily(100));
    rig.limiter.quotas[0].observe(7, rig.now, rig.now, &rig.store);
    let request = rig.send(false);
    assert_eq!(rig.answer(&request), [(LimitId::quota(RouteId::NONE, Per::Day), 7)]);
}

#[test]
fn a_reload_changes_a_quota_and_keeps_its_count() {
    let mut rig = Rig::alone(&daily(100));
    rig.lease_and_take(needs(0));
    rig.configure(&Limits { spend: vec![], ..daily(50) });
    let leases: Vec<_> = rig.limiter.quotas.iter().map(|it| (it.quota.limit, it.retired)).collect();
    assert_eq!((leases, used(&mut rig)), (vec![(50, false), (100, true)], vec![1, 0]));
}

#[test]
fn a_reload_gives_no_new_burst_and_keeps_the_permits_of_a_rate_that_is_unchanged() {
    let mut rig = Rig::alone(&per_second(10, 2));
    rig.send_calls(2);
    rig.configure(&per_second(20, 2));
    assert_eq!(rig.send_calls(2), [50, 100]);
    assert!(rig.limiter.has_rate());
    rig.configure(&Limits::default());
    assert!(!rig.limiter.has_rate());

    let mut rig = Rig::in_fleet(&per_second(10, 2), 2);
    rig.sync_for(QueueKind::Rate, 1);
    rig.configure(&per_second(10, 2));
    assert_eq!(rig.send_calls(2), [0]);
}

#[test]
fn a_rate_that_is_added_while_the_store_is_down_starts_on_its_share() {
    let mut rig = Rig::in_fleet(&Limits::default(), 3);
    rig.lose_store();
    rig.configure(&per_second(10, 5));
    assert_eq!(rig.send_calls(2), [300, 600]);
}

#[test]
fn a_burst_is_saved_if_it_will_still_be_in_use_and_is_read_after_a_restart() {
    let mut rig = Rig::alone(&per_second(10, 20));
    rig.send_calls(2);
    assert_eq!(rig.next_sync(), None);
    rig.send_calls(18);
    assert_eq!(rig.next_sync(), Some(ms(250)));
    assert!(!rig.limiter.can_be_forgotten(rig.now, &rig.store));
    rig.sync();

    let mut next = Rig::unsynced(&per_second(10, 20), None);
    assert!(next.limiter.has_unread_rate(&next.store));
    rig.sync_other(&mut next);
    assert!(!next.limiter.has_unread_rate(&next.store));
    assert_eq!(next.send_calls(1), [100]);
}

#[test]
fn attempts_whose_connections_are_ready_together_still_leave_at_the_rate() {
    let mut rig = Rig::alone(&per_second(10, 2));
    let departures = [(); 4].map(|()| {
        let at = rig.limiter.departure_at(rig.now);
        rig.limiter.book_departure(at);
        rig.millis_until(at)
    });
    assert_eq!(departures, [0, 0, 100, 200]);
}

#[test]
fn limits_are_in_use_while_any_call_is_in_flight_unanswered_or_waiting() {
    for (in_flight, unanswered, waiting) in [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)] {
        let mut rig = Rig::alone(&Limits::default());
        rig.send_calls(in_flight);
        rig.limiter.concurrency.unanswered = unanswered;
        rig.queue(QueueKind::Tokens, waiting);
        assert_eq!(rig.limiter.is_unused(), (in_flight, unanswered, waiting) == (0, 0, 0));
    }
}
