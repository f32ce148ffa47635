//! `runaway-loop`.

use herdguard_core::detect::MAX_LOOPS;

use crate::watcher::*;

fn stuck_below(url: u64) -> impl Api {
    move |attempt: &Attempt, _: &mut Jitter| match attempt.url < url {
        true => fault(Fault::Reset).after(ms(20)),
        false => status(200),
    }
}

fn failed(call: LoggedCall) -> LoggedCall {
    LoggedCall { failed: true, ..call }
}

#[test]
fn four_stuck_orders_are_each_named_once_with_the_calls_and_money_saved() {
    let mut policy = UpstreamPolicy::default();
    let (price, currency) = (Money::from_billionths(950_000_000_000), Some("RUB".to_owned()));
    policy
        .routes
        .push(RoutePolicy { cost: 2, ..route("/t", (*policy.calls).clone(), Limits::default()) });
    let mut world = World::new(&policy, stuck_below(5));
    world.poisson(2.0, at(1_300_000), get);
    for order in 1..5 {
        world.call(at(100_000), get(order).on_route("/t").looping(ms(90)..ms(130), at(1_300_000)));
    }
    world.run();
    let overage = Some(Overage { price, per: 1000, currency, max_spend: None });
    policy.limits.quotas.push(Quota { overage, ..Quota::new(100_000, Per::Month) });
    Watcher::with(&Thresholds::default(), &policy).watch(&world).none(Rule::Refusals);
    let rules = Thresholds { errors: None, ..Thresholds::default() };
    let watcher = Watcher::with(&rules, &policy).watch(&world);

    let incidents = watcher.incidents(Rule::RunawayLoop);
    assert_eq!((incidents.len(), watcher.labels.get()), (4, 4));
    for Incident { fired, resolved, first, last } in incidents {
        println!("failing at 9/s: {} s", fired - 100.0);
        assert!(fired <= 106.0 && (1355.0..1365.0).contains(&resolved), "{fired} {resolved}");
        assert_eq!(first.request, Some(format!("GET /track/{}", first.key)));
        assert_eq!((first.since, first.route), (at(100_000), RouteId::of("/t")));
        let Evidence::RunawayLoop { count, rate, failing: true, sent, saved, money_saved, .. } =
            last.evidence
        else {
            panic!("{last:?}")
        };
        let calls = || world.calls.iter().filter(|call| call.url() == last.key);
        assert_eq!(count, calls().count() as u64);
        assert_eq!(saved, calls().filter(|call| call.refused().is_some()).count() as u64);
        assert_eq!(sent, calls().map(|call| u64::from(call.attempts)).sum::<u64>());
        assert!((8.5..9.5).contains(&rate), "{rate}");
        assert_eq!(money_saved.unwrap().amount.billionths(), u128::from(saved) * 1_900_000_000);
    }
}

#[test]
fn a_slow_failing_loop_is_caught_within_ten_seconds() {
    let mut slowest = 0f64;
    for seed in 0..50 {
        let mut world = World::seeded(&UpstreamPolicy::default(), seed, stuck_below(2));
        world.call(at(0), get(1).looping(ms(200)..ms(460), at(60_000)));
        slowest = slowest.max(Watcher::of(world).only(Rule::RunawayLoop).fired);
    }
    println!("failing at 3/s: {slowest} s");
    assert!(slowest <= 10.0);
}

#[test]
fn loops_are_caught_amid_thousands_of_distinct_calls_a_second() {
    let mut calls: Vec<_> = poisson(1, 5000.0, 0.0..22.0).map(fresh).collect();
    calls.extend(poisson(2, 3.0, 10.0..22.0).map(|now| failed(call(now, 1))));
    calls.extend(paced(0.2, 10.0..22.0).map(|now| call(now, 2)));
    let incidents = Watcher::of_log(calls).incidents(Rule::RunawayLoop);
    println!("amid 5,000/s: {:?}", incidents.iter().map(|it| it.fired - 10.0).collect::<Vec<_>>());
    assert_eq!(incidents.len(), 2);
    assert!(incidents.iter().all(|incident| incident.fired <= 20.0));
}

#[test]
fn a_succeeding_loop_is_caught_within_ten_seconds_even_from_a_cold_start() {
    for pause in [ms(0)..ms(1), ms(5)..ms(15), ms(200)..ms(260)] {
        let mut world = World::new(&UpstreamPolicy::default(), stuck_below(0));
        world.call(at(0), get(1).looping(pause.clone(), at(300_000)));
        let Incident { fired, last, .. } = Watcher::of(world).only(Rule::RunawayLoop);
        println!("succeeding, pausing {pause:?}: {fired} s");
        assert!(fired <= 10.0);
        assert!(matches!(last.evidence, Evidence::RunawayLoop { failing: false, saved: 0, .. }));
    }
}

#[test]
fn a_loop_with_uneven_latency_is_known_by_calls_that_never_overlap() {
    let api =
        |_: &Attempt, dice: &mut Jitter| status(200).after(ms(400).mul_f64(draw(dice).powi(3)));
    let mut world = World::new(&UpstreamPolicy::default(), api);
    world.call(at(0), get(1).looping(ms(1)..ms(2), at(30_000)));
    assert!(Watcher::of(world).only(Rule::RunawayLoop).fired <= 10.0);
}

#[test]
fn a_poll_that_turns_into_a_loop_is_caught_and_clears_while_the_poll_goes_on() {
    let times = paced(5.0, 0.0..1500.0).chain(poisson(1, 9.0, 602.0..900.0));
    let watcher = Watcher::of_log(times.map(|now| call(now, 1)).collect());
    let Incident { fired, resolved, .. } = watcher.only(Rule::RunawayLoop);
    assert!(fired <= 612.0 && resolved < 970.0, "{fired} {resolved}");
}

#[test]
fn a_url_that_has_always_been_popular_is_no_loop() {
    for (seed, rate) in [1.0, 2.0, 3.0, 9.0, 40.0].into_iter().cycle().take(20).enumerate() {
        let calls = poisson(seed as u64, rate, 0.0..400.0).map(|now| call(now, 1));
        Watcher::of_log(calls.collect()).none(Rule::RunawayLoop);
    }
}

#[test]
fn a_popular_url_is_no_loop_when_the_whole_api_is_down() {
    let mut world = World::new(&UpstreamPolicy::default(), outage(120_000..180_000));
    world.poisson(45.0, at(240_000), |url| get(if url % 5 == 0 { 1 } else { url }));
    let watcher = Watcher::of(world);
    watcher.none(Rule::RunawayLoop);
    watcher.only(Rule::BreakerOpen);
}

#[test]
fn a_popular_url_that_the_guard_holds_is_named_until_it_works_again() {
    let mut world = World::new(&UpstreamPolicy::default(), outage(120_000..180_000));
    world.poisson(9.0, at(600_000), |_| get(1));
    let Incident { fired, resolved, .. } = Watcher::of(world).only(Rule::RunawayLoop);
    assert!(fired <= 130.0 && resolved < 280.0, "{fired} {resolved}");
}

#[test]
fn an_outage_of_many_requests_names_only_one_that_never_gives_up() {
    let retried = |start: f64| paced(0.5, start..start + 8.0).map(move |now| (now, fresh(start)));
    let bounded = poisson(1, 20.0, 0.0..60.0).flat_map(retried);
    let mut calls: Vec<_> =
        bounded.map(|(now, call)| failed(LoggedCall { at: second(now), ..call })).collect();
    Watcher::of_log(calls.clone()).none(Rule::RunawayLoop);
    calls.extend(paced(0.11, 5.0..60.0).map(|now| failed(call(now, 1))));
    let Incident { fired, first, .. } = Watcher::of_log(calls).only(Rule::RunawayLoop);
    assert!(fired <= 15.0 && first.key == 1);
}

#[test]
fn a_loop_that_pauses_is_one_incident() {
    let times = paced(60.0, 0.0..600.0).flat_map(|start| paced(0.1, start..start + 20.0));
    Watcher::of_log(times.map(|now| failed(call(now, 1))).collect()).only(Rule::RunawayLoop);
}

#[test]
fn only_so_many_loops_are_named() {
    let calls = (0..100).flat_map(|url| paced(0.2, 0.0..20.0).map(move |now| call(now, url)));
    let watcher = Watcher::of_log(calls.collect());
    assert_eq!(watcher.incidents(Rule::RunawayLoop).len(), MAX_LOOPS);
    assert_eq!(watcher.labels.get() as usize, MAX_LOOPS);
}
