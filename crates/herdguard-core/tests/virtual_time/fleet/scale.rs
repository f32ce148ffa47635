//! What a fleet costs its store. `--nocapture` shows the figures.

use super::rig::*;

fn exchanges(fleet: &Fleet, millis: std::ops::Range<u64>) -> usize {
    let span = at(millis.start)..at(millis.end);
    fleet.nodes.iter().flat_map(|node| &node.exchanges).filter(|at| span.contains(at)).count()
}

#[test]
fn an_idle_upstream_makes_no_exchange() {
    let mut policy = monthly(1000);
    (policy.limits.rates, policy.limits.concurrency) = (vec![per_second(60, 6)], Some(10));
    let mut fleet = Fleet::new(&policy, 4, 1);
    fleet.offer(40.0, 0..2000);
    fleet.finish(300_000);
    assert_eq!(exchanges(&fleet, 20_000..300_000), 0);
    assert!((0..4).all(|n| fleet.usage(n).used == fleet.sent() as u64));
}

#[test]
fn healthy_calls_with_no_limits_wait_for_nothing_and_seldom_sync() {
    let mut fleet = Fleet::new(&UpstreamPolicy::default(), 4, 1);
    fleet.offer(400.0, 1000..21_000);
    fleet.finish(22_000);
    assert!(fleet.calls().all(|call| call.took() == LATENCY));
    assert!(exchanges(&fleet, 1000..21_000) <= 4 * 5);
}

#[test]
fn two_hundred_busy_instances_share_the_rate_at_a_pace_that_the_store_can_take() {
    let (size, rate) = (200, per_second(1000, 100));
    let mut fleet = Fleet::new(&limited(|limits| limits.rates = vec![rate]), size, 1);
    (1..size).for_each(|n| fleet.offer_to(n, 10.0, 2000..9000, get));
    fleet.offer_to(0, 50.0, 5000..9000, get);
    fleet.finish(11_000);
    let (used, syncs) = (fleet.sent_in(4000..9000) / 5, exchanges(&fleet, 4000..9000) / 5);
    let newcomer = fleet.nodes[0].world.sent_in(5000..7000);
    println!("{used}/s, {syncs} exchanges/s, {newcomer} for the newcomer in 2 s");
    assert!(fleet.keeps_to(rate) && used >= 950 && syncs <= 3600 && newcomer >= 9);
}

#[test]
fn one_instance_of_a_large_fleet_can_use_most_of_the_rate() {
    let (size, rate) = (100, per_second(2000, 200));
    let mut fleet = Fleet::new(&limited(|limits| limits.rates = vec![rate]), size, 1);
    (1..size).for_each(|n| fleet.offer_to(n, 2.0, 2000..6000, get));
    fleet.offer_to(0, 1500.0, 2000..6000, get);
    fleet.finish(8000);
    assert!(fleet.keeps_to(rate));
    assert_eq!(fleet.failed(), 0);
}

#[test]
fn sixty_instances_send_few_calls_into_an_outage() {
    for seed in 0..4 {
        let mut fleet = Fleet::new(&UpstreamPolicy::default(), 60, seed);
        fleet.set_api(|_| outage(3000..13_000));
        fleet.offer(50.0, 0..20_000);
        fleet.finish(22_000);
        println!("{} calls", fleet.sent_in(3000..13_000));
        assert!(fleet.sent_in(3000..13_000) <= 40, "seed {seed}");
        let late = fleet.calls().filter(|call| call.began > at(15_500) && !call.served());
        assert!(late.count() <= 6, "seed {seed}");
    }
}

#[test]
fn random_failures_do_not_open_a_large_fleets_breaker() {
    let mut fleet = Fleet::new(&UpstreamPolicy::default(), 60, 1);
    fleet.set_api(|_| {
        |a: &Attempt, dice: &mut Jitter| {
            status(if a.at > at(3000) && draw(dice) < 0.3 { 503 } else { 200 })
        }
    });
    fleet.offer(300.0, 2000..15_000);
    fleet.finish(20_000);
    assert_eq!(fleet.openings(), 0);
}
