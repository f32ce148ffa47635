//! Spend limits: reserving, settling, and what is left at the end.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::rig::*;

/// Amounts are written in thousandths.
const MILLI: u64 = 1_000_000;

fn capped(limit: u64) -> UpstreamPolicy {
    crate::world::capped(limit * MILLI)
}

fn costing(url: u64, [most, least, cost]: [u64; 3]) -> Caller {
    let bill = |cost| Bill { cost: cost * MILLI, ..Bill::default() };
    let if_lost = Bill { is_estimate: true, ..bill(least) };
    let estimate =
        Estimate { most: most * MILLI, least: least * MILLI, if_lost, ..Estimate::default() };
    Caller { estimate: Some(estimate), bill: Some(bill(cost)), ..post(url) }
        .with(|request| request.is_long_running = true)
}

/// What the API has billed, which includes the calls that a crash lost.
fn paid(fleet: &Fleet) -> u64 {
    let by = |node: &Node| -> u64 {
        let bills =
            node.world.sends.iter().filter_map(|send| node.world.calls[send.call].caller.bill);
        bills.map(|bill| bill.cost).sum()
    };
    fleet.nodes.iter().map(by).sum::<u64>() / MILLI
}

fn used(fleet: &mut Fleet) -> u64 {
    fleet.usage(0).used / MILLI
}

/// So many callers, spread over the fleet, that each call again at once.
fn crowd(fleet: &mut Fleet, callers: u64, until: u64, costs: impl Fn(u64) -> [u64; 3]) {
    let size = fleet.nodes.len();
    for n in 0..callers {
        let caller = costing(n, costs(n))
            .with(|it| it.fingerprint = None)
            .looping(ms(1)..ms(200), at(until));
        fleet.nodes[n as usize % size].world.call(at(100), caller);
    }
}

#[test]
fn a_crowd_spends_nearly_all_of_the_limit_and_no_more() {
    let policy = capped(5000);
    for mut fleet in on_each_store(&policy).into_iter().chain([Fleet::new(&policy, 12, 4)]) {
        crowd(&mut fleet, 200, 30_000, |n| [60, 20, 5 + n % 15]);
        fleet.finish(40_000);
        assert!((4980..=5000).contains(&paid(&fleet)), "{}", paid(&fleet));
        assert_eq!((used(&mut fleet), fleet.usage(0).reserved), (paid(&fleet), 0));
        assert_eq!(fleet.refused("spend"), fleet.failed());
    }
}

/// Five calls' reservations fit at once, and they cost next to nothing. The batch wants thirty.
fn batch_and_checkout([batch, checkout]: [(&str, Priority); 2], batch_on: &[usize]) -> Fleet {
    let mut fleet = Fleet::new(&capped(1_000_000), 4, 1);
    let call = |n, (name, priority): (&str, Priority)| {
        let call = costing(n, [180_000, 1, 1]);
        if name.is_empty() { call } else { call.by(name, priority) }
    };
    for n in 0..1500 {
        let node = batch_on[n as usize % batch_on.len()];
        fleet.nodes[node].world.call(at(1000 + n * 10 / 3), call(n, batch));
    }
    for n in 0..10 {
        fleet.nodes[0].world.call(at(2000 + n * 400), call(10_000 + n, checkout));
    }
    fleet
}

#[test]
fn checkout_gets_reserved_money_whichever_guards_the_batch_floods() {
    use Priority::{High, Low, Normal};
    for batch_on in [&[1][..], &[1, 2, 3]] {
        for callers in [
            [("batch", Low), ("checkout", High)],
            [("batch", Normal), ("checkout", Normal)],
            [("", Normal), ("checkout", Normal)],
        ] {
            let mut fleet = batch_and_checkout(callers, batch_on);
            fleet.finish(120_000);
            for call in &fleet.nodes[0].world.calls {
                assert!(call.served() && call.took() <= ms(500), "{callers:?}: {:?}", call.took());
            }
            let sent = fleet.sent_in(2000..6000);
            assert!(sent >= 150, "{callers:?} on {batch_on:?}: {sent}");
        }
    }
}

#[test]
fn callers_of_every_priority_spend_nearly_all_of_the_limit_and_no_more() {
    for seed in 0..8 {
        let mut fleet = Fleet::new(&capped(2000), 6, seed);
        for n in 0..60 {
            let priority = Priority::ALL[pick(n, seed, 3) as usize];
            let caller = costing(n, [200, 20, 5 + n % 15])
                .by(&format!("caller-{}", n % 5), priority)
                .with(|it| it.fingerprint = None)
                .looping(ms(1)..ms(900), at(30_000));
            fleet.nodes[n as usize % 6].world.call(at(100), caller);
        }
        fleet.finish(40_000);
        assert!((1980..=2000).contains(&paid(&fleet)), "{seed}: {}", paid(&fleet));
        assert_eq!(fleet.refused("spend"), fleet.failed());
    }
}

#[test]
fn a_dead_guards_claim_on_money_lapses() {
    let mut fleet =
        batch_and_checkout([("batch", Priority::Low), ("checkout", Priority::High)], &[1]);
    for url in 20_000..20_500 {
        let call = costing(url, [180_000, 1, 1]).by("checkout", Priority::High);
        fleet.nodes[2].world.call(at(2000), call);
    }
    fleet.run_until(5000);
    assert_eq!(fleet.nodes[1].world.sent_in(3000..5000), 0);
    // What it has reserved stays charged, so the limit is raised to make room.
    fleet.reconfigure(&capped(2_000_000));
    fleet.crash(2);
    fleet.run_until(8000);
    assert!(fleet.nodes[1].world.sent_in(6000..8000) >= 50);
}

#[test]
fn every_guard_comes_to_show_the_last_call() {
    for seed in 0..12 {
        let mut fleet = Fleet::new(&capped(1000), 12, seed);
        crowd(&mut fleet, 60, 600 + seed * 300, |n| [60, 5 + n % 40, 2 + n % 4]);
        fleet.finish(30_000);
        let shown: Vec<_> = (0..12).map(|n| fleet.usage(n).used / MILLI).collect();
        assert_eq!(shown, [paid(&fleet); 12], "seed {seed}");
    }
}

#[test]
fn a_call_that_fits_once_others_have_settled_waits_for_them() {
    for mut fleet in on_each_store(&capped(1000)) {
        crowd(&mut fleet, 100, 0, |_| [400, 300, 1]);
        fleet.finish(60_000);
        assert_eq!((fleet.failed(), fleet.most_in_flight(0..60_000)), (0, 2));
    }
}

#[test]
fn a_call_whose_bound_does_not_fit_goes_alone() {
    for mut fleet in on_each_store(&capped(100)) {
        crowd(&mut fleet, 10, 0, |_| [500, 1, 30]);
        fleet.finish(60_000);
        // Only the last one's error passes the limit.
        assert_eq!((paid(&fleet), fleet.most_in_flight(0..60_000)), (120, 1));
        assert_eq!(used(&mut fleet), 120);
    }
}

#[test]
fn a_bill_above_the_reservation_is_charged_in_full_and_stops_the_next_call() {
    for mut fleet in on_each_store(&capped(100)) {
        fleet.nodes[0].world.call(at(100), costing(1, [10, 10, 250]));
        let last = fleet.nodes.len() - 1;
        fleet.nodes[last].world.call(at(300), costing(2, [1, 1, 1]));
        fleet.finish(5000);
        assert_eq!((fleet.sent(), fleet.refused("spend"), used(&mut fleet)), (1, 1, 250));
    }
}

#[test]
fn a_call_that_is_too_dear_is_refused_at_once_and_holds_up_no_other() {
    for mut fleet in on_each_store(&capped(100)) {
        let dear = fleet.nodes[0].world.call(at(100), costing(1, [300, 200, 1]));
        fleet.nodes[0].world.call(at(100), costing(2, [10, 10, 1]));
        fleet.finish(1000);
        let Some(End::Refused(refusal)) = fleet.nodes[0].world.calls[dear].end else { panic!() };
        assert!(
            refusal.reason.to_string().ends_with("has 0.10 left, and this call could cost 0.20")
        );
        assert_eq!((fleet.failed(), refusal.reason.is_final()), (1, true));
    }
}

#[test]
fn an_error_and_an_unsent_attempt_are_free_and_a_lost_answer_is_not() {
    let lost = [fault(Fault::Reset), fault(Fault::Timeout)].map(|reply| (reply, 20));
    let free = [status(500), status(400), fault(Fault::Connect)].map(|reply| (reply, 0));
    for (reply, cost) in free.into_iter().chain(lost) {
        let mut fleet = Fleet::on(SQLITE, &capped(1000), 1, 1);
        fleet.set_api(|_| script(&[reply]));
        fleet.nodes[0].world.call(at(100), costing(1, [50, 20, 5]));
        fleet.finish(60_000);
        assert_eq!((used(&mut fleet), fleet.usage(0).reserved), (cost, 0), "{reply:?}");
    }
}

#[test]
fn a_caller_that_hangs_up_is_charged_the_estimate() {
    let mut fleet = Fleet::on(SQLITE, &capped(1000), 1, 1);
    fleet.nodes[0].world.call(at(100), costing(1, [50, 20, 5]).giving_up(ms(50)));
    fleet.finish(1000);
    assert_eq!((used(&mut fleet), fleet.usage(0).reserved), (20, 0));
}

#[test]
fn crashes_never_let_the_limit_be_passed() {
    for mut fleet in on_each_store(&capped(20_000)) {
        crowd(&mut fleet, 20, 60_000, |_| [30, 20, 20]);
        for crash in 0..5 {
            fleet.run_until(700 * (crash + 1));
            fleet.restart(crash as usize % fleet.nodes.len());
            crowd_again(&mut fleet, crash);
        }
        fleet.finish(70_000);
        assert!((18_000..=20_000).contains(&paid(&fleet)), "{}", paid(&fleet));
    }
}

/// The callers of a guard that has crashed come back.
fn crowd_again(fleet: &mut Fleet, crash: u64) {
    let (now, size) = (fleet.now, fleet.nodes.len());
    let caller = costing(0, [30, 20, 20])
        .with(|it| it.fingerprint = None)
        .looping(ms(1)..ms(200), at(60_000));
    for _ in 0..20 / size {
        fleet.nodes[crash as usize % size].world.call(now + ms(1), caller.clone());
    }
}

#[test]
fn a_reservation_is_carried_into_the_next_period() {
    let mut fleet = Fleet::on(SQLITE, &capped(100), 1, 1);
    fleet.epoch = NOON + 12 * 3600 - 1;
    fleet.set_api(|_| script(&[status(200).after(secs(2))]));
    fleet.nodes[0].world.call(at(500), costing(1, [80, 80, 70]));
    fleet.nodes[0].world.call(at(1500), costing(2, [80, 80, 70]));
    fleet.finish(10_000);
    assert_eq!((fleet.sent(), used(&mut fleet)), (1, 70));
}

#[test]
fn a_spent_limit_stops_unmetered_calls_and_not_free_ones() {
    let mut fleet = Fleet::on(SQLITE, &capped(10), 1, 1);
    let world = &mut fleet.nodes[0].world;
    let before = world.call(at(100), post(1));
    world.call(at(300), costing(2, [10, 10, 10]));
    let after = world.call(at(500), post(3));
    let free = world.call(at(500), Caller { estimate: Some(Estimate::default()), ..get(4) });
    fleet.finish(1000);
    let world = &fleet.nodes[0].world;
    assert_eq!([before, after, free].map(|n| world.calls[n].served()), [true, false, true]);
    let is_unmetered = |kind| matches!(kind, EventKind::Charged(bill) if bill.unpriced == Some(Unpriced::Unmetered));
    assert_eq!(world.times(is_unmetered).len(), 1);
}

#[test]
fn a_unit_price_is_paid_for_each_attempt_that_leaves() {
    let mut policy = capped(100);
    policy.calls.metering = Metering { unit_price: Some(7 * MILLI), ..Metering::default() };
    for mut fleet in on_each_store(&policy) {
        fleet.set_api(|_| script(&[status(503), status(200)]));
        fleet.offer(20.0, 0..5000);
        fleet.finish(10_000);
        assert_eq!((fleet.sent(), used(&mut fleet)), (14, 98));
    }
}

#[test]
fn reported_units_count_against_a_quota_to_the_fraction() {
    let mut policy = monthly(100);
    policy.calls.metering.meter = Meter::Pointer("/cost".to_owned());
    for (billionths, calls) in [(25_000_000_000, 4), (400_000_000, 248)] {
        let mut fleet = Fleet::on(SQLITE, &policy, 1, 1);
        let bill = Some(Bill { units: Some(billionths), ..Bill::default() });
        let world = &mut fleet.nodes[0].world;
        world.call(at(100), Caller { bill, ..get(1) });
        world.stream(at(500), 300, ms(1), |url| Caller { bill, ..get(url) });
        fleet.finish(100_000);
        assert_eq!((fleet.sent(), fleet.usage(0).used), (calls, 100));
    }
}

#[test]
fn usual_spending_goes_on_while_the_store_is_down() {
    let mut fleet = Fleet::new(&capped(500_000), 3, 1);
    for n in 0..3 {
        fleet.offer_to(n, 2.0, 0..400_000, |url| costing(url, [160, 10, 5]));
    }
    fleet.break_store(Store::Killed, 60_000..360_000);
    fleet.finish(420_000);
    assert_eq!((fleet.failed(), used(&mut fleet)), (0, paid(&fleet)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn honest_bills_never_pass_the_limit_and_no_reservation_is_left(
        seed in 0..1000u64,
        size in 1..6usize,
        callers in 1..60u64,
        limit in 50..3000u64,
        is_store_lost: bool,
    ) {
        let mut fleet = Fleet::new(&capped(limit), size, seed);
        fleet.set_api(|_| |_: &Attempt, dice: &mut Jitter| status(200).after(dice.up_to(secs(1))));
        crowd(&mut fleet, callers, 8000, |n| {
            let least = 1 + pick(n, seed, 40);
            [least + pick(n, seed + 1, 200), least, 1 + pick(n, seed + 2, least)]
        });
        if is_store_lost {
            fleet.break_store(Store::Frozen, 1000..2500);
        }
        fleet.finish(120_000);
        prop_assert!(paid(&fleet) <= limit);
        prop_assert_eq!((used(&mut fleet), fleet.usage(0).reserved), (paid(&fleet), 0));
        prop_assert!(is_store_lost || fleet.refused("spend") == fleet.failed());
    }
}
