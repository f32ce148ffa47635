//! A learned limit covers the lanes that earned it, and gives way to the user's settings.

use std::collections::BTreeMap;
use std::time::Duration;

use herdguard_core::policy::{Frequency, Priority, RateLimit};
use herdguard_sim::dice::Dice;

use crate::apis::{Limiter, REJECTION, Rule, Workers, throttled};
use crate::figures::{at_least, at_most, for_seeds, mean};
use crate::rig::{Answer, Asked, Play, Stream, poisson, status};

/// `limit_of` gives the key and the rate of a call's limit, if it has one.
fn limited_by(limit_of: fn(Asked) -> Option<(u64, f64)>) -> impl FnMut(Asked, &mut Dice) -> Answer {
    let mut limiters = BTreeMap::new();
    move |asked, _| {
        let mut admits = |(key, rate)| {
            limiters
                .entry(key)
                .or_insert_with(|| Limiter::new(Rule::Bucket(1.0)))
                .admits(rate, asked.at)
        };
        if limit_of(asked).is_none_or(&mut admits) {
            status(200, 0.1)
        } else {
            status(429, REJECTION)
        }
    }
}

#[test]
fn a_throttled_account_slows_no_other_nor_its_own_healthy_endpoint() {
    for endpoints in [1, 2, 3, 6, 5000] {
        let bounds = [
            ("rejected", at_most(0.12)),
            ("served", at_least(8.5)),
            ("the others' wait", at_most(0.0)),
        ];
        for_seeds(&format!("{endpoints} endpoints"), bounds, |seed| {
            let throttled = Stream { endpoints: 1..1 + endpoints, ..poisson(20.0, 2.0..70.0) };
            let other = Stream { account: 2, ..throttled.clone() };
            let api =
                limited_by(|asked| (asked.account == 1 && asked.endpoint > 0).then_some((0, 10.0)));
            let run = Play::of([throttled, other, poisson(20.0, 0.0..70.0)]).run(api, seed, 0.0);
            let served = || {
                run.attempts_in(20.0..70.0)
                    .filter(|it| it.stream == 0)
                    .map(|it| f64::from(it.is_served))
            };
            [
                1.0 - mean(served()),
                served().sum::<f64>() / 50.0,
                run.longest_wait(|it| it.stream > 0),
            ]
        });
    }
}

#[test]
fn each_endpoint_can_have_a_limit_of_its_own() {
    for endpoints in [2, 5] {
        for_seeds(
            &format!("{endpoints} limits"),
            [("rejected", at_most(0.1)), ("least used", at_least(0.85))],
            |seed| {
                let rate = |endpoint: u32| 5.0 * f64::from(1 + endpoint);
                let of =
                    |n: u32| Stream { endpoints: n..n + 1, ..poisson(rate(n) + 15.0, 0.0..80.0) };
                let api = limited_by(|asked| {
                    Some((asked.endpoint.into(), 5.0 * f64::from(1 + asked.endpoint)))
                });
                let run = Play::of((0..endpoints).map(of).collect::<Vec<_>>()).run(api, seed, 0.0);
                let served = |n| {
                    run.attempts_in(30.0..80.0)
                        .filter(|it| it.is_served && it.stream == n as usize)
                        .count()
                };
                let used = (0..endpoints).map(|n| served(n) as f64 / 50.0 / rate(n));
                [run.rejected(30.0..80.0), used.fold(f64::MAX, f64::min)]
            },
        );
    }
}

#[test]
fn a_queue_is_limited_on_the_lanes_that_stand_in_it() {
    for (queued, healthy) in [(1, 30.0), (3, 0.001), (500, 0.001)] {
        let bounds = [
            ("latency", at_most(0.3)),
            ("served", at_least(36.0)),
            ("the other's wait", at_most(0.0)),
        ];
        for_seeds(&format!("{queued} queue"), bounds, |seed| {
            let mut workers = Workers::default();
            let api = |asked: Asked, _: &mut Dice| match asked.endpoint {
                0 => status(200, 0.1),
                _ => {
                    status(200, workers.serve(if asked.at < 10.0 { 20 } else { 4 }, 0.1, asked.at))
                }
            };
            let streams = [
                Stream { endpoints: 1..1 + queued, ..poisson(100.0, 0.0..60.0) },
                poisson(healthy, 0.0..60.0),
            ];
            let run = Play::of(streams).run(api, seed, 0.0);
            let took = || run.attempts_in(30.0..60.0).filter(|it| it.stream == 0).map(|it| it.took);
            [
                mean(took()),
                took().count() as f64 / 30.0,
                run.longest_wait(|it| it.stream == 1 && healthy > 1.0),
            ]
        });
    }
}

#[test]
fn a_higher_priority_goes_first() {
    for_seeds("priority", [("served", at_least(0.99)), ("time", at_most(0.3))], |seed| {
        let checkout = Stream { priority: Priority::High, ..poisson(2.0, 0.0..60.0) };
        let api = throttled(Rule::Bucket(1.0), |_| 10.0, 429, 0.1);
        let run = Play::of([checkout, poisson(30.0, 0.0..60.0)]).run(api, seed, 5.0);
        let own = || run.requests_in(10.0..).filter(|it| it.stream == 0);
        [mean(own().map(|it| f64::from(it.is_served))), mean(own().map(|it| it.took))]
    });
}

#[test]
fn the_users_rate_stays_the_ceiling() {
    for guards in [1, 3] {
        let bounds =
            [("rejected", at_most(0.1)), ("served", at_least(8.5)), ("served later", 13.0..15.2)];
        for_seeds(&format!("ceiling, {guards} guards"), bounds, |seed| {
            let mut play = Play::of([poisson(30.0, 0.0..120.0)]).on_guards(guards);
            play.policy.limits.rates =
                vec![RateLimit::new(Frequency { count: 15, per: Duration::from_secs(1) })];
            let run = play.run(
                throttled(Rule::Bucket(1.0), |at| if at < 60.0 { 10.0 } else { 1e4 }, 429, 0.1),
                seed,
                0.0,
            );
            [run.rejected(15.0..60.0), run.served_rate(15.0..60.0), run.served_rate(90.0..120.0)]
        });
    }
}
