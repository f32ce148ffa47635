//! An upstream's or a route's limits together: their keys, their counts, reloads and restarts.

use super::*;
use crate::limits::{ReportedUnits, price_of};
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
fn fractions_of_a_unit_add_up_to_whole_units_and_their_price_is_rounded_up() {
    const TENTH: u64 = 100_000_000;
    let mut units = ReportedUnits::default();
    assert_eq!([4, 4, 2, 25, 5, 1].map(|tenths| units.count(tenths * TENTH)), [1, 0, 0, 3, 0, 1]);
    assert_eq!(units.largest, 3);
    assert_eq!([0, 1, 25].map(|tenths| price_of(tenths * TENTH, 3)), [0, 1, 8]);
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
fn a_burst_is_written_once_and_only_to_a_folder() {
    for (fleet_size, writes) in [(None, [1, 0]), (Some(2), [0, 0])] {
        let mut rig = Rig::unsynced(&per_second(10, 20), fleet_size);
        rig.latency = ms(10);
        let mut rig = rig.started();
        rig.sync_for(QueueKind::Rate, 10);
        rig.send_calls(10);
        assert_eq!([(); 2].map(|()| rig.sync().facts.len()), writes);
    }
}

#[test]
fn a_saved_burst_holds_a_call_up_for_one_permit_at_most_and_is_replaced_if_the_clock_went_back() {
    for (set_back, is_shared, saves_again) in
        [(0, false, false), (0, true, false), (1000, false, false), (1001, false, true)]
    {
        let mut rig = Rig::alone(&per_second(10, 20));
        rig.send_calls(20);
        rig.sync();
        let mut next = Rig::unsynced(&per_second(10, 20), None);
        next.epoch -= set_back * 1000;
        next.set_shared(is_shared);
        rig.sync_other(&mut next);
        let wait = next.millis_until(next.limiter.rate_readiness(0, next.now).at);
        assert_eq!((wait, next.next_sync().is_some()), (100, saves_again), "{set_back}");
    }
}

#[test]
fn a_call_waits_for_a_saved_burst_only_from_a_folder_and_if_it_takes_over_a_second_to_refill() {
    for (fleet_size, burst, waits) in [(None, 11, true), (None, 10, false), (Some(2), 11, false)] {
        let rig = Rig::unsynced(&per_second(10, burst), fleet_size);
        assert_eq!(rig.limiter.has_unread_rate(&rig.store), waits, "{fleet_size:?} {burst}");
    }
}

#[test]
fn a_rate_is_forgotten_only_once_its_burst_is_whole_or_would_be_read_back_from_the_store() {
    for (fleet_size, burst, is_down, after, is_forgotten) in [
        (None, 11, false, 0, true),
        (None, 10, false, 0, false),
        (None, 11, true, 499, false),
        (None, 11, true, 500, true),
        (Some(2), 10, false, 0, true),
        (Some(2), 10, true, 0, false),
    ] {
        let mut rig = Rig::unsynced(&per_second(10, burst), fleet_size).started();
        rig.sync_for(QueueKind::Rate, 5);
        for _ in rig.send_calls(5) {
            rig.limiter.book_departure(rig.now);
        }
        rig.sync();
        if is_down {
            rig.lose_store();
        }
        let can = rig.limiter.can_be_forgotten(rig.now + ms(after), &rig.store);
        assert_eq!(can, is_forgotten, "{fleet_size:?} {burst} {is_down} {after}");
    }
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
