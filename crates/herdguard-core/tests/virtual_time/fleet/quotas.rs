//! Quotas, on a store of one instance's own and on a shared one.

use super::rig::*;

fn allowing(limit: u64, max_spend: Option<u128>) -> UpstreamPolicy {
    let (price, max_spend) = (Money::from_billionths(10), max_spend.map(Money::from_billionths));
    let overage = Some(Overage { price, per: 1, currency: None, max_spend });
    let quota = Quota { on_limit: OnLimit::Allow, overage, ..Quota::new(limit, Per::Month) };
    limited(|limits| limits.quotas = vec![quota])
}

#[test]
fn exactly_the_ceiling_is_sent() {
    for (policy, ceiling) in [(monthly(1000), 1000), (monthly(7), 7), (allowing(50, Some(305)), 80)]
    {
        for mut fleet in on_each_store(&policy) {
            fleet.offer(300.0, 0..ceiling * 4 + 1000);
            fleet.finish(7000);
            assert_eq!(fleet.sent() as u64, ceiling);
            assert_eq!(fleet.refused("quota"), fleet.failed());
            assert_eq!(fleet.usage(0).used, ceiling);
        }
    }
}

#[test]
fn a_crowd_on_a_small_quota_is_served_to_the_limit() {
    for mut fleet in on_each_store(&monthly(150)) {
        fleet.nodes[0].world.stream(at(100), 200, ms(0), get);
        fleet.finish(3000);
        assert_eq!((fleet.sent(), fleet.refused("quota")), (150, 50));
    }
}

#[test]
fn five_crashes_waste_little_and_never_overshoot() {
    for mut fleet in on_each_store(&monthly(1000)) {
        fleet.offer(200.0, 0..8000);
        for crash in 0..5 {
            fleet.run_until(700 * (crash + 1));
            fleet.restart(crash as usize % fleet.nodes.len());
        }
        fleet.finish(9000);
        println!("five crashes: {} sent", fleet.sent());
        assert!((940..=1000).contains(&fleet.sent()));
    }
}

#[test]
fn a_route_spends_its_cost_from_its_own_quota_and_the_upstreams() {
    let mut policy = monthly(100);
    let own = Limits { quotas: vec![Quota::new(32, Per::Day)], ..Limits::default() };
    policy.routes.push(RoutePolicy { cost: 5, ..route("/a", CallPolicy::default(), own) });
    for mut fleet in on_each_store(&policy) {
        fleet.offer_to(0, 50.0, 0..1000, |url| get(url).on_route("/a"));
        fleet.offer(100.0, 2000..5000);
        fleet.finish(6000);
        assert_eq!((fleet.sent_in(0..2000), fleet.sent_in(2000..6000)), (6, 70));
    }
}

#[test]
fn each_period_resets_by_itself() {
    let quotas = vec![Quota::new(40, Per::Hour), Quota::new(60, Per::Day)];
    for mut fleet in on_each_store(&limited(|limits| limits.quotas = quotas.clone())) {
        fleet.epoch = NOON - 3;
        fleet.offer(50.0, 0..6000);
        fleet.finish(7000);
        assert_eq!((fleet.sent_in(0..3000), fleet.sent_in(3000..7000)), (40, 20));
        assert_eq!(fleet.refused("store"), 0);
    }
}

#[test]
fn a_lease_does_not_outlive_its_period() {
    let policy = limited(|limits| limits.quotas = vec![Quota::new(10_000, Per::Hour)]);
    for mut fleet in on_each_store(&policy) {
        fleet.epoch = NOON - 2;
        fleet.offer(50.0, 0..4000);
        fleet.finish(7000);
        assert_eq!(fleet.failed(), 0);
        assert_eq!(fleet.usage(0).used, fleet.sent_in(2000..7000) as u64);
    }
}

#[test]
fn an_attempt_that_never_left_costs_nothing() {
    for mut fleet in on_each_store(&monthly(20)) {
        fleet.set_api(|_| script(&[fault(Fault::Connect), status(200)]));
        fleet.offer(20.0, 0..5000);
        fleet.finish(7000);
        assert_eq!(fleet.calls().filter(|call| call.served()).count(), 20);
    }
}

#[test]
fn with_the_store_down_a_blocking_quota_spends_its_lease_and_then_refuses() {
    for store in [Store::Killed, Store::Frozen] {
        for mut fleet in on_each_store(&monthly(2000)) {
            fleet.offer(50.0, 0..9000);
            fleet.break_store(store, 2000..7000);
            fleet.finish(10_000);
            assert!((1..=10 * fleet.nodes.len()).contains(&fleet.sent_in(2000..7000)));
            assert_eq!(fleet.refused("store"), fleet.failed());
            assert!(fleet.calls().all(|call| call.served() || call.began < at(7300)));
        }
    }
}

#[test]
fn a_quota_with_no_ceiling_carries_on_without_its_store_and_counts_later() {
    for mut fleet in on_each_store(&allowing(10, None)) {
        fleet.offer(50.0, 0..4000);
        fleet.break_store(Store::Killed, 1000..5000);
        fleet.finish(8000);
        assert_eq!(fleet.failed(), 0);
        assert_eq!(fleet.reserved(), fleet.sent() as u64);
    }
}

#[test]
fn leases_go_back_on_leaving_and_when_idle() {
    for leaves in [true, false] {
        for mut fleet in on_each_store(&monthly(100_000)) {
            fleet.offer(100.0, 0..2000);
            fleet.run_until(2200);
            assert!(fleet.reserved() > fleet.sent() as u64);
            (0..fleet.nodes.len()).filter(|_| leaves).for_each(|n| fleet.leave(n));
            fleet.finish(if leaves { 2300 } else { 25_000 });
            assert_eq!(fleet.reserved(), fleet.sent() as u64);
        }
    }
}

#[test]
fn the_operators_figure_raises_or_lowers_the_count() {
    for mut fleet in on_each_store(&monthly(1000)) {
        for (from, used) in [(100, 990), (5000, 970)] {
            fleet.run_until(from);
            assert!(fleet.steer(0, |g, now| g.set_used(
                LimitId::quota(RouteId::NONE, Per::Month),
                Some(used),
                now
            )));
            fleet.offer(50.0, from + 1100..from + 4000);
        }
        fleet.finish(10_000);
        assert_eq!((fleet.sent_in(0..5000), fleet.sent_in(5000..10_000)), (10, 30));
    }
}

#[test]
fn the_operator_can_reopen_a_quota_that_the_running_guards_have_spent() {
    for mut fleet in on_each_store(&monthly(400)) {
        fleet.offer(200.0, 0..5000);
        fleet.run_until(7000);
        let id = LimitId::quota(RouteId::NONE, Per::Month);
        fleet.steer(0, |guard, now| guard.set_used(id, Some(10), now));
        fleet.run_until(8100);
        assert!((0..fleet.nodes.len()).all(|n| fleet.usage(n).used == 10));
        fleet.offer(200.0, 8100..14_000);
        fleet.finish(16_000);
        assert_eq!((fleet.sent_in(0..7000), fleet.sent_in(7000..16_000)), (400, 390));
    }
}

fn tell(fleet: &mut Fleet, millis: u64, per: Per, used: u64) -> (u64, u64) {
    fleet.run_until(millis);
    fleet.steer(0, |guard, now| {
        guard.observe_usage(LimitId::quota(RouteId::NONE, per), used, now, now)
    });
    fleet.run_until(millis + 200);
    let usage = fleet.usage(0);
    (usage.used, usage.drift)
}

#[test]
fn the_providers_figure_counts_from_the_start_and_never_lowers_the_count() {
    for mut fleet in on_each_store(&monthly(100)) {
        fleet.nodes[0].world.stream(at(0), 10, ms(10), get);
        assert_eq!(tell(&mut fleet, 2000, Per::Month, 70), (70, 60));
        assert_eq!(tell(&mut fleet, 3000, Per::Month, 20), (70, 60));
        fleet.offer(50.0, 4000..7000);
        fleet.finish(8000);
        assert_eq!(fleet.sent(), 40);
    }
}

#[test]
fn last_periods_figure_is_ignored_just_after_a_reset() {
    for mut fleet in on_each_store(&limited(|l| l.quotas = vec![Quota::new(100, Per::Hour)])) {
        fleet.epoch = NOON - 1;
        assert_eq!(tell(&mut fleet, 5000, Per::Hour, 100), (0, 0));
        assert_eq!(tell(&mut fleet, 40_000, Per::Hour, 3), (3, 3));
    }
}

#[test]
fn instances_restore_what_the_store_has_lost() {
    for seed in 0..8 {
        let mut fleet = Fleet::new(&monthly(600), 6, seed);
        fleet.offer(200.0, 0..9000);
        fleet.run_until(1500);
        let old = if seed % 2 == 0 { fleet.spaces.clone() } else { Spaces::default() };
        let lost_at = if seed < 4 { 2800 } else { 4500 };
        fleet.break_store(Store::Killed, lost_at..lost_at + 500);
        fleet.spaces = old;
        fleet.finish(10_000);
        assert!((590..=600).contains(&fleet.sent()), "seed {seed}: {}", fleet.sent());
    }
}

#[test]
fn a_spent_quota_resets_when_the_clock_has_jumped_to_the_next_period() {
    for mut fleet in on_each_store(&limited(|l| l.quotas = vec![Quota::new(20, Per::Day)])) {
        fleet.offer(50.0, 0..2000);
        fleet.run_until(90_000);
        fleet.epoch += 24 * 3600;
        fleet.offer(50.0, 100_000..104_000);
        fleet.finish(106_000);
        assert_eq!(fleet.sent(), 40);
    }
}
