//! An API that queues what it cannot serve.

use herdguard_sim::dice::Dice;

use crate::apis::{InProgress, Spread, Workers};
use crate::figures::{at_least, at_most, for_seeds, mean};
use crate::rig::{Answer, Asked, Play, Shape, burst, poisson, status, stream};

/// `service(time)` gives its workers and their mean time for a call.
pub fn queueing(
    spread: Spread,
    service: impl Fn(f64) -> (usize, f64),
) -> impl FnMut(Asked, &mut Dice) -> Answer {
    let mut workers = Workers::default();
    move |asked, dice| {
        let (count, work) = service(asked.at);
        status(200, workers.serve(count, spread.draw(work, dice), asked.at))
    }
}

#[test]
fn a_fall_in_capacity_is_served_nearly_in_full_with_no_queue() {
    // The workers and the time for a call, before and after, and the calls a second.
    let cases = [
        ((20, 0.1), (4, 0.1), 100.0),
        ((20, 0.1), (20, 0.5), 100.0),
        ((5, 0.05), (1, 0.05), 60.0),
        ((100, 0.2), (20, 0.2), 130.0),
        ((50, 2.0), (10, 2.0), 15.0),
    ];
    for (before, after, rate) in cases {
        for spread in [Spread::None, Spread::Uniform, Spread::Exponential] {
            let (capacity, unloaded): (f64, f64) = (after.0 as f64 / after.1, after.1);
            let scale = unloaded.max(0.25) * 4.0;
            let (fall, settled, end) = (10.0 * scale, 40.0 * scale, 80.0 * scale);
            // With calls this uneven, a round of results is a rough measure.
            let used = if matches!(spread, Spread::Exponential) { 0.8 } else { 0.9 };
            let bounds = [
                ("used", at_least(used)),
                ("latency at the API", at_most(3.0)),
                ("for callers", at_most(4.0)),
            ];
            for_seeds(&format!("{before:?} to {after:?}, {spread:?}"), bounds, |seed| {
                let api = queueing(spread, |at| if at < fall { before } else { after });
                let run = Play::of([poisson(rate, 0.0..end)]).run(api, seed, 0.0);
                let took =
                    mean(run.requests_in(settled..end).filter(|it| it.is_served).map(|it| it.took));
                [
                    run.served_rate(settled..end) / capacity,
                    run.api_latency(settled..end) / unloaded,
                    took / unloaded,
                ]
            });
        }
    }
}

#[test]
fn callers_who_give_up_and_retry_do_not_keep_it_down() {
    for (timeout, rate) in [(3.0, 100.0), (1.0, 100.0), (3.0, 45.0), (2.0, 190.0)] {
        let bounds = [("used", at_least(0.9)), ("latency", at_most(3.0))];
        for_seeds(&format!("{timeout} s timeout, {rate}/s"), bounds, |seed| {
            let api = queueing(Spread::Uniform, |at| (if at < 10.0 { 20 } else { 4 }, 0.1));
            let run =
                Play::of([poisson(rate, 0.0..90.0)]).with_timeout(timeout, 3).run(api, seed, 0.0);
            [run.served_rate(50.0..90.0) / 40.0, run.api_latency(50.0..90.0) / 0.1]
        });
    }
}

#[test]
fn an_api_that_shares_its_time_among_calls_is_relieved_too() {
    for_seeds("sharing", [("served", at_least(36.0)), ("latency", at_most(0.3))], |seed| {
        let mut busy = InProgress::default();
        let api = |asked: Asked, dice: &mut Dice| {
            let cores = if asked.at < 10.0 { 20.0 } else { 4.0 };
            let crowding = ((busy.count(asked.at) + 1) as f64 / cores).max(1.0);
            let takes = Spread::Uniform.draw(0.1, dice) * crowding;
            busy.0.push(asked.at + takes);
            status(200, takes)
        };
        let run = Play::of([poisson(100.0, 0.0..80.0)]).run(api, seed, 0.0);
        [run.served_rate(40.0..80.0), run.api_latency(40.0..80.0)]
    });
}

#[test]
fn capacity_that_comes_back_is_used_at_once() {
    let bounds = [("served 2 s later", at_least(0.999)), ("limits at the end", at_most(0.0))];
    for_seeds("back", bounds, |seed| {
        let api =
            queueing(Spread::Uniform, |at| (if (10.0..40.0).contains(&at) { 4 } else { 20 }, 0.1));
        let run = Play::of([poisson(100.0, 0.0..80.0)]).run(api, seed, 0.0);
        [run.served_share(42.0..), run.shown[79][0].len() as f64]
    });
}

#[test]
fn a_queue_that_would_have_cleared_loses_no_call() {
    let surges =
        (1..6).map(|turn| poisson(200.0, f64::from(turn) * 30.0..f64::from(turn) * 30.0 + 3.0));
    let cases = [
        ("bursts", (1..6).map(|turn| burst(600, f64::from(turn) * 25.0)).collect::<Vec<_>>()),
        ("surges", surges.collect()),
        ("workers", vec![stream(Shape::Workers { count: 200, ramp: 5.0 }, 10.0..100.0)]),
    ];
    for (name, mut streams) in cases {
        streams.push(poisson(10.0, 0.0..160.0));
        for_seeds(name, [("served", at_least(1.0))], |seed| {
            let api = queueing(Spread::Uniform, |_| (4, 0.1));
            [Play::of(streams.clone()).run(api, seed, 30.0).served_share(..)]
        });
    }
}
