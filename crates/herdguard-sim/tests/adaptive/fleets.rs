//! Many guards agree on one limit.

use herdguard_core::policy::Priority;
use herdguard_sim::fleet::Reply;

use crate::apis::{Rule, Spread, throttled};
use crate::figures::{at_least, at_most, for_seeds, mean};
use crate::queues::queueing;
use crate::relapses::{Cold, OUTAGE, WARMING};
use crate::rig::{Play, Stream, poisson};

#[test]
fn a_fleet_finds_a_hidden_rate_and_its_doubling() {
    for (guards, rate) in [(2, 10.0), (3, 10.0), (12, 10.0), (40, 50.0)] {
        for rule in [Rule::Bucket(1.0), Rule::Fixed(1.0)] {
            let bounds = [
                ("rejected", at_most(0.1)),
                ("used", at_least(0.85)),
                ("used later", at_least(1.7)),
            ];
            for_seeds(&format!("{guards} guards, {rule:?}"), bounds, |seed| {
                let api = throttled(rule, |at| if at < 40.0 { rate } else { 2.0 * rate }, 429, 0.1);
                let streams = [poisson(2.0 * rate, 0.0..100.0), poisson(2.0 * rate, 40.0..100.0)];
                let run = Play::of(streams).on_guards(guards).run(api, seed, 0.0);
                [
                    run.rejected(10.0..40.0),
                    run.served_rate(10.0..40.0) / rate,
                    run.served_rate(85.0..100.0) / rate,
                ]
            });
        }
    }
}

#[test]
fn every_guard_shows_the_same_limit_and_one_that_takes_over_keeps_to_it() {
    let bounds = [("apart", at_most(0.15)), ("rejected", at_most(0.25)), ("served", at_least(8.5))];
    for_seeds("moving", bounds, |seed| {
        let on = |guard, during| Stream { guard: Some(guard), ..poisson(30.0, during) };
        let api = throttled(Rule::Bucket(1.0), |_| 10.0, 429, 0.1);
        let run = Play::of([on(0, 0.0..30.0), on(1, 30.0..60.0)]).on_guards(3).run(api, seed, 0.0);
        let [first, idle] = [0, 2].map(|guard| run.shown[25][guard][0].limit);
        [(first / idle - 1.0).abs(), run.rejected(30.0..36.0), run.served_rate(30.0..60.0)]
    });
}

#[test]
fn a_light_caller_on_another_guard_keeps_its_calls() {
    for (priority, rate) in [(Priority::High, 2.0), (Priority::High, 6.0), (Priority::Normal, 2.0)]
    {
        for_seeds(
            &format!("{priority:?} at {rate}/s"),
            [("served", at_least(0.95)), ("all served", at_least(8.5))],
            |seed| {
                let checkout = Stream { priority, guard: Some(0), ..poisson(rate, 0.0..80.0) };
                let batch = Stream { guard: Some(1), ..poisson(30.0, 0.0..80.0) };
                let api = throttled(Rule::Bucket(1.0), |_| 10.0, 429, 0.1);
                let run = Play::of([checkout, batch]).on_guards(2).run(api, seed, 5.0);
                let own = run.requests_in(10.0..).filter(|it| it.stream == 0);
                [mean(own.map(|it| f64::from(it.is_served))), run.served_rate(10.0..80.0)]
            },
        );
    }
}

#[test]
fn a_fleet_relieves_a_queue() {
    // With less than a slot each, the guards keep to the limit only on average.
    for (guards, latency) in [(3, 0.3), (12, 0.7)] {
        for_seeds(
            &format!("queue, {guards} guards"),
            [("served", at_least(36.0)), ("latency", at_most(latency))],
            |seed| {
                let api = queueing(Spread::Uniform, |at| (if at < 10.0 { 20 } else { 4 }, 0.1));
                let run =
                    Play::of([poisson(100.0, 0.0..80.0)]).on_guards(guards).run(api, seed, 0.0);
                [run.served_rate(45.0..80.0), run.api_latency(45.0..80.0)]
            },
        );
    }
}

#[test]
fn a_fleet_warms_up_a_cold_api() {
    for (guards, crashes, by) in [(3, 2.0, 25.0), (12, 6.0, 45.0)] {
        for_seeds(
            &format!("cold, {guards} guards"),
            [("crashes", at_most(crashes)), ("served", at_least(0.95))],
            |seed| {
                let api = Cold::new(10, WARMING, Reply::Status(503));
                let run =
                    Play::of([poisson(60.0, 0.0..80.0)]).on_guards(guards).run(api, seed, 0.0);
                [run.api.crashes.len() as f64, run.served_share(OUTAGE.end + by..)]
            },
        );
    }
}
