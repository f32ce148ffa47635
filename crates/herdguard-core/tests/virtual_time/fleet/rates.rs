//! One rate over a fleet, with its store and without. `--nocapture` shows the figures.

use super::rig::*;

fn rate(count: u64, per: u64, burst: u64) -> RateLimit {
    RateLimit { limit: Frequency { count, per: secs(per) }, burst }
}

/// Twelve instances are offered five times their limit, and half of it goes to one.
fn saturated(wait: u64, seed: u64, until: u64) -> Fleet {
    let mut policy = limited(|limits| limits.rates = vec![per_second(60, 6)]);
    policy.calls.wait = secs(wait);
    let mut fleet = Fleet::new(&policy, 12, seed);
    for n in 0..12 {
        fleet.offer_to(n, if n == 0 { 150.0 } else { 150.0 / 11.0 }, 1000..until, get);
    }
    fleet
}

#[test]
fn a_saturated_fleet_uses_its_rate_and_no_more() {
    for (seed, wait, round_trip) in [(0, 1, 1), (1, 0, 1), (2, 1, 10), (3, 0, 10)] {
        let mut fleet = saturated(wait, seed, 7000);
        fleet.round_trip = ms(round_trip);
        fleet.finish(9000);
        let (used, chatter) = (fleet.sent_in(2000..7000) / 5, fleet.chatter(2000..7000));
        let all: usize = fleet.nodes.iter().map(|node| node.exchanges.len()).sum();
        println!("saturated, wait {wait}: {used}/s, exchanges {chatter}/s at most, {all} in all");
        assert!(fleet.keeps_to(per_second(60, 6)));
        assert!(used >= 57 && chatter <= 100, "{used}/s, {chatter} exchanges a second");
    }
}

#[test]
fn the_rate_holds_and_calls_flow_while_the_store_is_down() {
    for seed in 0..8 {
        let (store, wait) = ([Store::Killed, Store::Frozen][seed as usize % 2], seed / 2 % 2);
        let mut fleet = saturated(wait, seed, 12_000);
        fleet.break_store(store, 2000..7500);
        if seed >= 4 && store == Store::Killed {
            fleet.spaces = Spaces::default();
        }
        fleet.finish(14_000);
        let least = (2..11).map(|n| fleet.sent_in(n * 1000..n * 1000 + 1000)).min().unwrap();
        let waits = fleet.calls().map(|c| c.took() - LATENCY * u32::from(c.attempts));
        let longest = waits.max().unwrap();
        println!("{store:?}, wait {wait}: at least {least}/s, longest wait {longest:?}");
        assert!(fleet.keeps_to(per_second(60, 6)), "seed {seed}");
        assert!(least >= 30 && fleet.sent_in(10_000..12_000) >= 114, "seed {seed}");
        assert!(longest <= secs(wait) + ms(250), "seed {seed}");
    }
}

#[test]
fn the_rate_holds_when_the_store_loses_writes() {
    for seed in 0..4 {
        let mut fleet = saturated(1, seed, 7000);
        fleet.run_until(1500);
        let old = if seed % 2 == 0 { fleet.spaces.clone() } else { Spaces::default() };
        fleet.break_store(Store::Killed, 3000..3500);
        fleet.spaces = old;
        fleet.finish(9000);
        assert!(fleet.keeps_to(per_second(60, 6)), "seed {seed}");
        assert!(fleet.sent_in(2000..7000) >= 250);
    }
}

#[test]
fn a_store_that_forgets_the_fleet_does_not_enlarge_a_share() {
    let mut fleet = Fleet::new(&limited(|limits| limits.rates = vec![per_second(60, 6)]), 6, 1);
    fleet.offer_to(0, 100.0, 1500..3000, get);
    fleet.offer(300.0, 2200..5000);
    fleet.run_until(2000);
    fleet.spaces = Spaces::default();
    fleet.break_store(Store::Killed, 2100..6000);
    fleet.finish(7000);
    assert!(fleet.keeps_to(per_second(60, 6)));
}

#[test]
fn slow_limits_and_a_burst_of_one_are_kept_and_used() {
    for (limit, offered, span, least) in [
        (rate(10, 60, 1), 2.0, 120, 17),
        (rate(5000, 3600, 500), 20.0, 60, 570),
        (rate(10, 1, 1), 50.0, 10, 90),
    ] {
        let mut fleet = Fleet::new(&limited(|limits| limits.rates = vec![limit]), 4, 1);
        fleet.offer(offered, 0..span * 1000);
        fleet.finish(span * 1000 + 2000);
        println!("{limit:?}: {} sent, {} exchanges/s", fleet.sent(), fleet.chatter(0..span * 1000));
        assert!(fleet.keeps_to(limit) && fleet.sent() >= least, "{limit:?}");
        assert!(fleet.chatter(0..span * 1000) <= 50);
    }
}

#[test]
fn a_slow_limit_holds_across_outages_of_the_store() {
    for seed in 0..6 {
        let limit = rate(10, 60, 1);
        let mut fleet = Fleet::new(&limited(|limits| limits.rates = vec![limit]), 3, seed);
        fleet.offer(10.0, 2000..45_000);
        fleet.break_store(Store::Killed, 10_000..30_000 + seed * 1000);
        fleet.finish(47_000);
        let times: Vec<_> = fleet.sends().map(|send| send.at).collect();
        assert!(fleet.keeps_to(limit) && times.len() >= 5, "seed {seed}: {times:?}");
    }
}

#[test]
fn a_process_that_has_just_started_has_the_whole_burst() {
    let limit = rate(5000, 3600, 500);
    let mut fleet = Fleet::new(&limited(|limits| limits.rates = vec![limit]), 1, 1);
    fleet.nodes[0].world.stream(at(100), 200, ms(0), get);
    fleet.finish(1000);
    assert_eq!(fleet.failed(), 0);
}

#[test]
fn every_rate_in_a_list_and_on_a_route_holds() {
    let (fast, slow, own) = (per_second(50, 5), rate(600, 60, 100), per_second(4, 2));
    let mut policy = limited(|limits| limits.rates = vec![fast, slow]);
    let limits = Limits { rates: vec![own], ..Limits::default() };
    policy.routes.push(route("/a", CallPolicy::default(), limits));
    let mut fleet = Fleet::new(&policy, 4, 1);
    fleet.offer(80.0, 0..15_000);
    (0..4).for_each(|n| fleet.offer_to(n, 5.0, 0..15_000, |url| get(url).on_route("/a")));
    fleet.finish(17_000);
    let routed: Vec<_> =
        fleet.sends().filter(|s| s.route == RouteId::of("/a")).map(|s| s.departs).collect();
    println!(
        "lists: {} sent, {} routed, {}/s",
        fleet.sent(),
        routed.len(),
        fleet.chatter(0..15_000)
    );
    assert!(fleet.keeps_to(fast) && fleet.keeps_to(slow) && within_rate(routed.clone(), own));
    assert!(fleet.sent() >= 225 && routed.len() >= 10);
    assert!(fleet.chatter(0..15_000) <= 100);
}

#[test]
fn a_fleet_under_its_limits_refuses_nothing() {
    for (limit, offered) in [(per_second(60, 6), 40.0), (per_second(1000, 100), 700.0)] {
        let mut fleet = Fleet::new(&limited(|limits| limits.rates = vec![limit]), 4, 1);
        fleet.offer(offered, 0..5000);
        fleet.finish(7000);
        let longest = fleet.calls().map(Record::took).max().unwrap();
        println!("{offered}/s: {} exchanges/s, longest {longest:?}", fleet.chatter(0..5000));
        assert_eq!(fleet.failed(), 0);
    }
}

#[test]
fn a_busy_instance_seldom_asks_or_waits() {
    let mut policy = monthly(100_000_000);
    policy.limits.rates = vec![per_second(10_000, 1000)];
    let mut fleet = Fleet::new(&policy, 2, 1);
    fleet.set_api(|_| script(&[status(200).after(ms(20))]));
    fleet.offer(6000.0, 0..3000);
    fleet.finish(25_000);
    let warm: Vec<_> = fleet.calls().filter(|call| call.began > at(1000)).collect();
    let waited = warm.iter().filter(|call| call.took() > ms(20)).count();
    let (busy, idle) = (fleet.chatter(1000..3000), fleet.chatter(15_000..25_000));
    println!("busy: {waited} of {} waited, {busy} exchanges/s, idle {idle}/s", warm.len());
    assert_eq!(fleet.failed(), 0);
    assert!(waited * 50 < warm.len() && busy <= 60 && idle <= 1);
}

#[test]
fn two_rates_are_both_kept_and_the_slower_is_used_with_few_exchanges() {
    for (fast, slow, size) in [(1, 6, 1), (1, 6, 3), (1, 1, 1), (1, 1, 3)] {
        let fast = per_second(5, fast);
        let slow = RateLimit { limit: Frequency { count: 60, per: secs(60) }, burst: slow };
        let mut policy = limited(|limits| limits.rates = vec![fast, slow]);
        policy.calls.wait = secs(5);
        let mut fleet = Fleet::new(&policy, size, 1);
        fleet.offer(20.0, 0..30_000);
        fleet.finish(40_000);
        let (sent, chatter) = (fleet.sent(), fleet.chatter(0..30_000));
        assert!(fleet.keeps_to(fast) && fleet.keeps_to(slow));
        assert!(sent >= 28 && chatter <= 50, "{slow:?}, {size}: {sent} sent, {chatter}/s");
    }
}

#[test]
fn an_instance_that_was_idle_since_one_outage_has_its_share_after_the_next() {
    let mut policy = limited(|limits| limits.rates = vec![per_second(100, 10)]);
    policy.calls.wait = ms(500);
    let mut fleet = Fleet::new(&policy, 2, 1);
    fleet.break_store(Store::Killed, 1000..2000);
    fleet.nodes[1].world.call(at(20_000), get(1));
    fleet.nodes[0].world.stream(at(20_100), 10, ms(100), get);
    fleet.run_until(19_999);
    fleet.nodes[1].is_cut_off = true;
    fleet.run_until(20_005);
    fleet.nodes[1].is_cut_off = false;
    fleet.finish(25_000);
    assert_eq!(fleet.failed(), 0);
}
