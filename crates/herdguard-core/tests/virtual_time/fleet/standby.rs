//! Quotas while a fleet's store is down.

use super::rig::*;

const MINUTE: u64 = 60_000;

/// Three instances with uneven traffic, 12 calls a second in all, on a quota that is 45% used.
fn usual(limit: u64, until: u64, seed: u64) -> Fleet {
    let mut fleet = Fleet::new(&monthly(limit), 3, seed);
    fleet.run_until(100);
    let id = LimitId::quota(RouteId::NONE, Per::Month);
    fleet.steer(0, |guard, now| guard.set_used(id, Some(limit / 100 * 45), now));
    for (n, rate) in [10.0, 1.8, 0.2].into_iter().enumerate() {
        fleet.offer_to(n, rate, 200..until, get);
    }
    fleet
}

fn left(limit: u64) -> usize {
    (limit / 100 * 55) as usize
}

#[test]
fn five_minutes_of_usual_traffic_are_served_and_then_counted() {
    for (seed, store) in [(0, Store::Killed), (1, Store::Frozen), (2, Store::Killed)] {
        let mut fleet = usual(20_000, 6 * MINUTE, seed);
        fleet.break_store(store, MINUTE / 2..MINUTE / 2 + 5 * MINUTE);
        if seed == 2 {
            fleet.spaces = Spaces::default();
        }
        fleet.finish(7 * MINUTE);
        assert_eq!(fleet.failed(), 0, "seed {seed}");
        // A store that has lost the count cannot tell which leases had gone back.
        let excess = fleet.reserved().checked_sub(9000 + fleet.sent() as u64);
        assert!(
            excess.is_some_and(|excess| excess <= if seed == 2 { 60 } else { 0 }),
            "{excess:?}"
        );
    }
}

#[test]
fn a_flood_during_the_outage_does_not_pass_the_quota() {
    let mut fleet = usual(20_000, MINUTE, 1);
    fleet.offer(600.0, 31_000..75_000);
    fleet.break_store(Store::Killed, 30_000..MINUTE);
    assert!(fleet.refused("store") > 0);
    fleet.finish(80_000);
    assert_eq!(fleet.sent(), left(20_000));
}

#[test]
fn an_instance_that_alone_is_cut_off_does_not_pass_the_quota() {
    let mut fleet = usual(20_000, MINUTE, 1);
    fleet.run_until(20_000);
    fleet.nodes[0].is_cut_off = true;
    fleet.set_sharing(0, true);
    fleet.offer(900.0, 21_000..MINUTE);
    fleet.finish(MINUTE + 2000);
    assert!(fleet.nodes[0].world.sent_in(21_000..MINUTE) > 3000);
    assert!((left(20_000) - 200..=left(20_000)).contains(&fleet.sent()), "{}", fleet.sent());
}

#[test]
fn standbys_come_back_before_they_cost_a_call() {
    let mut fleet = usual(20_000, 20_000, 1);
    fleet.offer_to(2, 2000.0, 20_000..27_000, get);
    fleet.finish(30_000);
    assert_eq!(fleet.sent(), left(20_000));
    let last_sent = fleet.sends().map(|send| send.at).max().unwrap();
    let early = fleet.calls().filter(|call| !call.served() && call.began + ms(3000) < last_sent);
    assert_eq!(early.count(), 0);
    assert_eq!(fleet.refused("quota"), fleet.failed());
}

#[test]
fn a_crash_does_not_count_the_standby_as_used_and_it_is_free_again_later() {
    let mut fleet = usual(20_000, 20_000, 1);
    fleet.run_until(20_500);
    fleet.restart(0);
    fleet.run_until(MINUTE);
    assert!(fleet.reserved() <= 9000 + fleet.sent() as u64 + 100);
    fleet.offer(1000.0, 21 * MINUTE..21 * MINUTE + 12_000);
    fleet.finish(22 * MINUTE);
    assert!(fleet.sent() >= left(20_000) - 100);
}

#[test]
fn a_standby_outlasts_the_period() {
    let mut fleet =
        Fleet::new(&limited(|it| it.quotas = vec![Quota::new(20_000, Per::Hour)]), 2, 1);
    fleet.epoch = NOON - 60;
    fleet.offer(4.0, 0..2 * MINUTE);
    fleet.break_store(Store::Killed, 30_000..90_000);
    fleet.finish(3 * MINUTE);
    assert_eq!(fleet.failed(), 0);
    assert_eq!(fleet.usage(0).used, fleet.sent_in(MINUTE..3 * MINUTE) as u64);
}

#[test]
fn idle_standbys_come_back_when_the_providers_count_leaves_too_little() {
    let mut fleet = Fleet::new(&monthly(100_000), 3, 1);
    fleet.offer(60.0, 0..20_000);
    fleet.run_until(MINUTE);
    let id = LimitId::quota(RouteId::NONE, Per::Month);
    fleet.steer(0, |guard, now| guard.observe_usage(id, 98_000, now, now));
    fleet.offer_to(0, 5.0, 61_000..90_000, get);
    fleet.finish(2 * MINUTE);
    assert_eq!(fleet.failed(), 0);
}

#[test]
fn the_first_call_after_a_dead_standby_has_lapsed_is_served() {
    let mut fleet = Fleet::new(&monthly(100_000), 2, 1);
    fleet.offer_to(0, 20.0, 0..20_000, get);
    fleet.run_until(40_000);
    fleet.crash(0);
    let id = LimitId::quota(RouteId::NONE, Per::Month);
    fleet.steer(1, |guard, now| guard.observe_usage(id, 98_000, now, now));
    fleet.nodes[1].world.call(at(21 * MINUTE), get(1));
    fleet.finish(22 * MINUTE);
    assert_eq!(fleet.failed(), 0);
}

#[test]
fn a_dead_standby_is_shown_when_it_is_needed_and_the_operator_can_free_it() {
    let mut fleet = Fleet::new(&monthly(3000), 1, 1);
    fleet.offer(3.0, 0..4000);
    fleet.run_until(4500);
    fleet.restart(0);
    fleet.offer(500.0, 6000..11_000);
    fleet.run_until(15_000);
    let (usage, refused) = (fleet.usage(0), fleet.refused("quota"));
    assert!(refused > 0 && usage.stranded > 1000, "{usage:?}");
    assert_eq!(usage.used + usage.stranded, 3000);

    let id = LimitId::quota(RouteId::NONE, Per::Month);
    fleet.steer(0, |guard, now| guard.set_used(id, Some(usage.used), now));
    fleet.offer(200.0, 16_000..20_000);
    fleet.finish(30_000);
    assert_eq!((fleet.refused("quota"), fleet.usage(0).stranded), (refused, 0));
}
