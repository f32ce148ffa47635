//! What an instance has learned of the API outlasts it, on either store.

use super::rig::*;

/// One instance, which crashes every 2 s for a minute, with a call every 60 ms.
fn crashing<A: Api>(api: impl Fn() -> A, caller: fn(u64) -> Caller) -> [Fleet; 2] {
    [SQLITE, REDIS].map(|terms| {
        let mut fleet = Fleet::on(terms, &UpstreamPolicy::default(), 1, 1);
        fleet.set_api(|_| api());
        fleet.offer_to(0, 16.0, 0..60_000, caller);
        for crash in 1..30 {
            fleet.run_until(crash * 2000);
            fleet.restart(0);
        }
        fleet.finish(70_000);
        fleet
    })
}

#[test]
fn a_breaker_stays_open() {
    let mut steady = Fleet::on(SQLITE, &UpstreamPolicy::default(), 1, 1);
    steady.set_api(|_| outage(0..70_000));
    steady.offer_to(0, 16.0, 0..60_000, get);
    steady.finish(70_000);
    for fleet in crashing(|| outage(0..70_000), get) {
        assert!(fleet.sent() <= steady.sent() + 3, "{} against {}", fleet.sent(), steady.sent());
    }
}

#[test]
fn a_breaker_still_closes() {
    for fleet in crashing(|| outage(0..20_000), get) {
        let late = fleet.calls().filter(|call| call.began > at(26_000));
        assert_eq!(late.filter(|call| call.refused().is_some()).count(), 0);
    }
}

#[test]
fn a_breaker_keeps_to_its_lanes() {
    let api = || outage_on(0..70_000, |lane| lane.model.0 == 1);
    for fleet in crashing(api, |url| post(url).on_lane(1, 1, pick(url, 0, 2))) {
        let mut healthy = fleet.calls().filter(|call| call.caller.request.model.0 == 0);
        assert!(healthy.all(|call| call.refused().is_none()));
        assert!(fleet.sends().filter(|send| send.lane.model.0 == 1).count() <= 40);
    }
}

#[test]
fn a_providers_pause_stays() {
    let wait = answer(Answer { wait: Some(secs(600)), ..Answer::plain(429) }).after(ms(1));
    for fleet in crashing(|| script(&[wait]), get) {
        assert_eq!(fleet.sent(), 1);
    }
}

#[test]
fn a_hold_stays_and_keeps_growing() {
    for (failure, most) in [(500, 15), (401, 20)] {
        let api = || script(&[status(failure).after(ms(5))]);
        for fleet in crashing(api, |_| get(1).on_lane(1, 1, 0)) {
            assert!(fleet.sent() <= most, "{failure}: {}", fleet.sent());
        }
    }
}

#[test]
fn an_outage_of_long_ago_refuses_nothing() {
    for terms in [SQLITE, REDIS] {
        let mut fleet = Fleet::on(terms, &UpstreamPolicy::default(), 1, 1);
        fleet.set_api(|_| outage(0..5000));
        fleet.offer(50.0, 0..3000);
        fleet.run_until(4000);
        fleet.crash(0);
        fleet.run_until(70_000);
        fleet.restart(0);
        fleet.offer(500.0, 70_000..71_000);
        fleet.finish(72_000);
        assert!(fleet.calls().all(|call| call.began < at(70_000) || call.served()));
    }
}
