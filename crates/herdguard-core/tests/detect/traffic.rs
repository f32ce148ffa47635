//! `retry-waves`, `rate-spike` and `timeouts`.

use std::ops::Range;

use crate::watcher::*;

/// Retries of `size` requests, spread over 300 ms from each of these times.
fn waves(starts: impl Iterator<Item = f64>, size: u64) -> impl Iterator<Item = LoggedCall> {
    let mut dice = Jitter::new(3);
    let calls = starts.flat_map(move |start| (0..size).map(move |n| (start, n)));
    calls.map(move |(start, n)| LoggedCall {
        repeat: true,
        ..call(start + draw(&mut dice) * 0.3, n)
    })
}

fn period(alert: &Alert) -> f64 {
    let Evidence::RetryWaves { period, .. } = alert.evidence else { panic!("{alert:?}") };
    period.as_secs_f64()
}

fn distinct(rate: f64, span: Range<f64>) -> impl Iterator<Item = LoggedCall> {
    poisson(span.start as u64, rate, span).map(fresh)
}

#[test]
fn the_retry_storm_is_one_alert_for_its_waves_and_one_for_its_breaker() {
    let mut world = World::new(&UpstreamPolicy::default(), outage(60_000..100_000));
    world.poisson(45.0, at(200_000), get);
    // Each of twelve instances has a backlog, and retries it three times, 2 s apart.
    let mut dice = Jitter::new(1);
    for wave in 0..20 {
        for order in 0..120 {
            let when = at(60_000 + wave * 2000) + dice.between(ms(80), ms(150));
            world.call(when, get(wave / 4 * 120 + order));
        }
    }
    let watcher = Watcher::of(world);
    let Incident { fired, first, last, .. } = watcher.only(Rule::RetryWaves);
    let breaker = watcher.only(Rule::BreakerOpen);
    println!("storm: waves {} s, breaker {} s", fired - 60.0, breaker.fired - 60.0);
    assert!(fired < 66.0 && (period(&first) - 2.0).abs() < 0.1, "{fired} {first:?}");
    assert!(matches!(last.evidence, Evidence::RetryWaves { waves: 20, peak: 120.., .. }));
    assert!(breaker.fired <= 65.0);
    watcher.none(Rule::RunawayLoop);
}

#[test]
fn waves_are_caught_by_the_third_at_a_normal_average_rate() {
    for (seed, gap) in (0..40).zip([1.0, 2.0, 5.0, 30.0, 120.0].into_iter().cycle()) {
        // Half of the usual 45 calls a second go on, and the other half come in waves.
        let end = 100.0 + gap * 6.0;
        let calls = distinct(45.0, 0.0..100.0)
            .chain(poisson(100 + seed, 22.0, 100.0..end).map(fresh))
            .chain(waves(paced(gap, 100.0 + gap..end), (gap * 23.0).max(60.0) as u64));
        let watcher = Watcher::of_log(calls.collect());
        let Incident { fired, last, .. } = watcher.only(Rule::RetryWaves);
        let after_third = fired - 100.0 - gap * 3.0;
        println!("waves {gap} s apart: {after_third} s after the third, {}", period(&last));
        assert!(after_third <= 1.0 && (period(&last) - gap).abs() < 0.1);
        watcher.none(Rule::RateSpike);
    }
}

#[test]
fn waves_of_exponential_backoff_without_jitter_are_caught() {
    let calls = waves([10.0, 12.0, 16.0, 24.0].into_iter(), 50);
    assert!(Watcher::of_log(calls.collect()).only(Rule::RetryWaves).fired <= 17.0);
}

#[test]
fn waves_that_time_out_are_timed_by_when_they_came() {
    let patient = policy(|calls| (calls.breaker, calls.retry.attempts) = (None, 1));
    let mut world = World::new(&patient, script(&[hang()]));
    for wave in 0..5 {
        world.stream(at(wave * 5000), 40, ms(2), |url| get(url).giving_up(secs(3)));
    }
    let Incident { fired, last, .. } = Watcher::of(world).only(Rule::RetryWaves);
    assert!(fired <= 14.0 && (period(&last) - 5.0).abs() < 0.05);
}

#[test]
fn an_outage_whose_retries_are_not_in_step_makes_no_waves() {
    for rate in [3.0, 8.0, 20.0, 45.0] {
        let calls = distinct(rate, 0.0..1200.0);
        let calls = calls.map(|call| LoggedCall { failed: true, repeat: true, ..call });
        Watcher::of_log(calls.collect()).none(Rule::RetryWaves);
    }
    let calls = waves([10.0, 17.0, 20.0, 45.0, 51.0].into_iter(), 50);
    Watcher::of_log(calls.collect()).none(Rule::RetryWaves);
}

#[test]
fn a_spike_fires_for_all_of_its_plateau_against_a_frozen_baseline() {
    let calls = distinct(2.0, 0.0..3000.0).chain(distinct(35.0, 1000.0..2200.0));
    let Incident { fired, resolved, last, .. } =
        Watcher::of_log(calls.collect()).only(Rule::RateSpike);
    println!("spike from 2/s to 37/s: {} s", fired - 1000.0);
    assert!(fired <= 1010.0 && (2260.0..2330.0).contains(&resolved), "{fired} {resolved}");
    let Evidence::RateSpike { peak, baseline, calls, accepted: false, .. } = last.evidence else {
        panic!("{last:?}")
    };
    assert!((1.8..2.2).contains(&baseline) && peak > 36.0 && (43_000..46_000).contains(&calls));
}

#[test]
fn a_level_that_lasts_becomes_the_baseline() {
    let calls = distinct(1.0, 0.0..1000.0).chain(distinct(8.0, 1000.0..6000.0));
    let Incident { resolved, last, .. } = Watcher::of_log(calls.collect()).only(Rule::RateSpike);
    assert!((4590.0..4620.0).contains(&resolved), "{resolved}");
    assert!(matches!(last.evidence, Evidence::RateSpike { accepted: true, .. }));
}

#[test]
fn a_rate_that_hovers_at_the_line_is_one_spike() {
    let calls = distinct(3.0, 0.0..1000.0).chain(distinct(9.5, 1000.0..3000.0));
    Watcher::of_log(calls.collect()).only(Rule::RateSpike);
}

#[test]
fn neither_a_cold_start_nor_a_rise_below_the_floor_is_a_spike() {
    let cold = distinct(1.0, 5000.0..5060.0).chain(distinct(50.0, 5060.0..5700.0));
    Watcher::of_log(cold.collect()).none(Rule::RateSpike);
    let small = distinct(0.1, 0.0..1000.0).chain(distinct(3.0, 1000.0..2000.0));
    Watcher::of_log(small.collect()).none(Rule::RateSpike);
}

#[test]
fn timeouts_in_a_row_fire_once_and_strays_do_not_keep_them_firing() {
    let calls = paced(5.0, 0.0..900.0)
        .enumerate()
        .map(|(n, now)| LoggedCall { timeout: (20..40).contains(&n) || n % 10 == 5, ..fresh(now) });
    let Incident { fired, resolved, last, .. } =
        Watcher::of_log(calls.collect()).only(Rule::Timeouts);
    assert_eq!((fired, resolved), (121.0, 255.0));
    assert!(matches!(last.evidence, Evidence::Timeouts { in_a_row: 20, total: 21, .. }));
}

#[test]
fn timeouts_far_apart_are_no_run() {
    let calls = paced(20.0, 0.0..900.0).map(|now| LoggedCall { timeout: true, ..fresh(now) });
    Watcher::of_log(calls.collect()).none(Rule::Timeouts);
}

#[test]
fn the_stragglers_of_a_batch_are_no_run_though_they_end_in_a_row() {
    let api = |attempt: &Attempt, _: &mut Jitter| match attempt.url % 20 {
        0 => hang(),
        _ => status(200),
    };
    let mut world = World::new(&UpstreamPolicy::default(), api);
    world.stream(at(0), 200, ms(5), |url| get(url).giving_up(secs(3)));
    Watcher::of(world).none(Rule::Timeouts);
}
