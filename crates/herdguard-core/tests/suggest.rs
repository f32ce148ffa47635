//! Suggested limits, played against the traffic that they came from and against a loop.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

// Only a part of the policies' driver is needed here.
#[allow(dead_code)]
#[path = "virtual_time/world.rs"]
mod world;

use std::collections::BTreeMap;
use std::time::Duration;

use herdguard_core::suggest::{LEAST_SPEND, LOOP, Rate, Suggestion, Traffic};
use world::*;

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;
const CENT: u64 = 10_000_000;

/// Random arrivals, at a rate a second that never passes `most`.
fn arrivals(seed: u64, span: f64, most: f64, rate: impl Fn(f64) -> f64) -> Vec<f64> {
    let (mut dice, mut now, mut times) = (Jitter::new(seed), 0.0, Vec::new());
    while now < span {
        now -= (1.0 - draw(&mut dice)).ln() / most;
        times.extend((draw(&mut dice) * most < rate(now)).then_some(now));
    }
    times
}

fn kinds_of_traffic(seed: u64) -> [(&'static str, Vec<f64>); 6] {
    let daily = |now: f64| 0.005 + 0.3 * (now / DAY * std::f64::consts::PI).sin().powi(8);
    let batches =
        (0..48).flat_map(|run| (0..100).map(move |n| f64::from(run * 300) + f64::from(n) * 0.01));
    [
        ("steady", arrivals(seed, 120.0, 50.0, |_| 50.0)),
        ("sparse", arrivals(seed, 2.0 * DAY, 0.01, |_| 0.01)),
        ("daily", arrivals(seed, 2.0 * DAY, 0.305, daily)),
        (
            "office",
            arrivals(seed, 2.0 * DAY, 0.1, |now| if now % DAY < 8.0 * HOUR { 0.1 } else { 0.0 }),
        ),
        (
            "spike",
            arrivals(seed, 2.0 * HOUR, 20.0, |now| {
                if (900.0..930.0).contains(&now) { 20.0 } else { 1.0 }
            }),
        ),
        ("batches", batches.collect()),
    ]
}

fn suggest(times: &[f64], cost: u64) -> Suggestion {
    let mut traffic = Traffic::default();
    times.iter().for_each(|&time| traffic.add(time as u64, 1, cost));
    traffic.suggest()
}

fn play(rate: Rate, times: impl Iterator<Item = f64>) -> World {
    let limit =
        RateLimit { limit: Frequency { count: rate.limit, per: secs(60) }, burst: rate.burst };
    let limits = Limits { rates: vec![limit], ..Limits::default() };
    let mut world =
        World::new(&UpstreamPolicy { limits, ..UpstreamPolicy::default() }, script(&[status(200)]));
    for (url, time) in (1..).zip(times) {
        world.call(Time::ZERO + Duration::from_secs_f64(time), get(url));
    }
    world.run();
    world
}

#[test]
fn the_rate_delays_none_of_the_traffic_and_stops_a_loop_when_it_says() {
    for (name, times) in (1..=3).flat_map(kinds_of_traffic) {
        let rate = suggest(&times, 0).rate.unwrap();
        let replayed = play(rate, times.iter().copied());
        assert!(
            replayed.calls.iter().all(|call| call.served() && call.took() == LATENCY),
            "{name}"
        );

        let (gap, within) =
            (60.0 / (rate.usual * LOOP as f64), rate.seconds_to_stop_loop().unwrap() as f64);
        assert!(within < HOUR / 2.0, "{name}: {rate:?}");
        let looped = play(
            rate,
            (0..).map(|n| f64::from(n) * gap).take_while(|&it| it < within * 1.2 + 60.0),
        );
        let first = looped.calls.iter().find(|call| call.refused() == Some("rate")).unwrap();
        assert!(
            first.began.since(Time::ZERO).as_secs_f64() < within * 1.1 + 3.0,
            "{name}: {rate:?}"
        );
    }
}

#[test]
fn the_caps_hold_any_period_of_the_traffic_in_any_time_zone() {
    for (name, times) in kinds_of_traffic(1).into_iter().skip(1) {
        let Suggestion { quota, spend, .. } = suggest(&times, 7 * CENT);
        let (quota, spend) = (quota.unwrap(), spend.unwrap());
        let period = if quota.is_daily { DAY } else { HOUR };
        for offset in [0.0, 0.3, 0.77] {
            let mut counts = BTreeMap::<_, u64>::new();
            times
                .iter()
                .for_each(|time| *counts.entry((time / period + offset) as u64).or_default() += 1);
            let most = counts.into_values().max().unwrap();
            assert!(
                (most * 3 / 2..most * 5).contains(&quota.limit),
                "{name}: {quota:?} for {most}"
            );
            assert!(
                (most * 10 * CENT..most * 35 * CENT).contains(&spend.limit),
                "{name}: {spend:?}"
            );
        }
    }
}

#[test]
fn too_little_traffic_gets_no_limit() {
    let paced = |count: u32, gap: f64| (0..count).map(|n| f64::from(n) * gap).collect::<Vec<_>>();
    for times in [Vec::new(), paced(99, 1000.0), paced(5000, 0.01)] {
        let Suggestion { rate, quota, spend, calls, .. } = suggest(&times, CENT);
        assert_eq!((rate, quota, spend, calls), (None, None, None, times.len() as u64));
    }
    let ten_minutes = suggest(&paced(600, 1.0), CENT);
    assert_eq!(
        (ten_minutes.rate.is_some(), ten_minutes.quota, ten_minutes.spend),
        (true, None, None)
    );
    assert_eq!(suggest(&paced(600, 10.0), 0).spend, None);
    assert_eq!(suggest(&paced(600, 10.0), 1).spend.unwrap().limit, LEAST_SPEND);
}
