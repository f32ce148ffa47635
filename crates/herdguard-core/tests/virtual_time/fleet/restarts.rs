//! A lone instance's rate, over its restarts.

use super::rig::*;

/// One turn in 10 s.
const SLOW: RateLimit = RateLimit { limit: Frequency { count: 6, per: secs(60) }, burst: 5 };

fn lone(rate: RateLimit) -> Fleet {
    let mut policy = limited(|limits| limits.rates = vec![rate]);
    policy.calls.wait = secs(0);
    Fleet::on(SQLITE, &policy, 1, 0)
}

fn stop_and_start(fleet: &mut Fleet, millis: u64) {
    fleet.run_until(millis);
    fleet.leave(0);
    fleet.run_until(millis + 10);
    fleet.restart(0);
}

/// Twenty calls or so, which end before a beat has passed.
fn flood(fleet: &mut Fleet, millis: u64) {
    fleet.offer_to(0, 1000.0, millis + 20..millis + 40, get);
}

#[test]
fn clean_restarts_neither_add_to_the_rate_nor_take_from_it() {
    let mut fleet = lone(SLOW);
    for millis in (0..35_000).step_by(200) {
        flood(&mut fleet, millis);
        stop_and_start(&mut fleet, millis + 190);
    }
    assert!(fleet.keeps_to(SLOW));
    assert_eq!(fleet.sent(), 5 + 3);
}

#[test]
fn a_crash_forgets_nothing_that_is_a_beat_old() {
    let mut fleet = lone(SLOW);
    for millis in (0..35_000).step_by(300) {
        flood(&mut fleet, millis);
        fleet.run_until(millis + 300);
        fleet.restart(0);
    }
    assert!(fleet.keeps_to(SLOW));
    assert_eq!(fleet.sent(), 5 + 3);
}

#[test]
fn a_clock_that_is_set_back_costs_one_burst_however_many_restarts_follow() {
    let mut fleet = lone(SLOW);
    flood(&mut fleet, 0);
    stop_and_start(&mut fleet, 500);
    fleet.epoch -= 365 * 24 * 3600;
    for second in 1..=51 {
        fleet.run_until(second * 1000);
        fleet.restart(0);
    }
    flood(&mut fleet, 51_000);
    fleet.finish(52_000);
    assert_eq!(fleet.sent(), 5 + 5);
}

#[test]
fn a_busy_rate_is_stored_four_times_a_second_and_an_idle_one_never() {
    let mut fleet = lone(per_second(100, 50));
    fleet.offer(500.0, 1000..6000);
    fleet.finish(7000);
    let burst = |fleet: &Fleet| fleet.spaces.upstream.facts.get("burst//1000ms/0").cloned();
    let (stored, exchanges) = (burst(&fleet), fleet.nodes[0].exchanges.len());
    assert!((3..=4).contains(&fleet.chatter(1000..6000)));
    fleet.run_until(60_000);
    assert_eq!(fleet.nodes[0].exchanges.len(), exchanges);
    stop_and_start(&mut fleet, 61_000);
    fleet.run_until(62_000);
    assert!(stored.is_some() && burst(&fleet).is_none());
}

#[test]
fn attempts_made_while_the_store_is_down_are_stored_once_it_is_back() {
    let mut fleet = lone(SLOW);
    fleet.set_store(Store::Killed);
    flood(&mut fleet, 0);
    fleet.run_until(1000);
    assert_eq!(fleet.sent(), 5);
    fleet.set_store(Store::Up);
    fleet.run_until(2000);
    fleet.restart(0);
    flood(&mut fleet, 2000);
    fleet.finish(3000);
    assert_eq!(fleet.sent(), 5);
}

#[test]
fn storing_a_rate_leaves_the_leases_alone() {
    let mut policy = monthly(1_000_000);
    policy.limits.rates = vec![SLOW];
    let mut fleet = Fleet::on(SQLITE, &policy, 1, 0);
    fleet.run_until(1000);
    fleet.steer(0, |guard, now| {
        let mut call = guard.begin(get(0).request, now);
        let later = now + ms(1);
        assert!(guard.sync_request(false, later).counters.is_empty());
        guard.poll(&mut call, later);
        assert_eq!(guard.sync_request(false, later).counters.len(), 1);
    });
}
