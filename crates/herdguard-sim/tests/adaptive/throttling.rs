//! An API that rejects what is beyond a limit which it does not publish.

use herdguard_core::{Lesson, Measure};
use herdguard_sim::dice::Dice;

use crate::apis::{InProgress, REJECTION, Rule, Spread, throttled};
use crate::figures::{at_least, at_most, for_seeds};
use crate::rig::{Asked, Play, Shape, burst, poisson, status, stream};

const RULES: [Rule; 6] = [
    Rule::Bucket(1.0),
    Rule::Bucket(0.3),
    Rule::Bucket(0.0),
    Rule::Bucket(5.0),
    Rule::Fixed(1.0),
    Rule::Sliding(1.0),
];

#[test]
fn a_hidden_rate_is_found_within_ten_seconds_and_so_is_its_doubling() {
    for rule in RULES {
        for (offered, latency) in
            [(Shape::Poisson(20.0), 0.1), (Shape::Even(20.0), 0.01), (Shape::Poisson(60.0), 2.0)]
        {
            let bounds = [
                ("rejected", at_most(0.1)),
                ("served", at_least(8.5)),
                ("served later", at_least(17.0)),
                ("rejected later", at_most(0.1)),
            ];
            for_seeds(&format!("{rule:?}, {latency} s"), bounds, |seed| {
                let api = throttled(rule, |at| if at < 60.0 { 10.0 } else { 20.0 }, 429, latency);
                let run = Play::of([stream(offered, 0.0..130.0), poisson(20.0, 60.0..130.0)])
                    .run(api, seed, 0.0);
                [
                    run.rejected(10.0..60.0),
                    run.served_rate(10.0..60.0),
                    run.served_rate(100.0..130.0),
                    run.rejected(100.0..130.0),
                ]
            });
        }
    }
}

#[test]
fn it_is_found_at_any_scale() {
    for (rate, from, until) in [(0.5, 60.0, 600.0), (2.0, 20.0, 200.0), (300.0, 5.0, 25.0)] {
        for rule in [Rule::Bucket(2.0), Rule::Bucket(0.0)] {
            let bounds = [
                ("rejected", at_most(0.12)),
                ("used", at_least(if rate > 100.0 { 0.6 } else { 0.8 })),
            ];
            for_seeds(&format!("{rule:?}, {rate}/s"), bounds, |seed| {
                let api = throttled(rule, |_| rate, 429, 0.1);
                let run = Play::of([poisson(rate * 4.0, 0.0..until)]).run(api, seed, 0.0);
                [run.rejected(from..until), run.served_rate(from..until) / rate]
            });
        }
    }
}

#[test]
fn a_long_window_is_used_up_and_then_left_alone() {
    for rule in [Rule::Fixed(10.0), Rule::Fixed(60.0), Rule::Sliding(10.0), Rule::Sliding(60.0)] {
        for_seeds(
            &format!("{rule:?}"),
            [("rejected", at_most(0.25)), ("served", at_least(8.5))],
            |seed| {
                let run = Play::of([poisson(20.0, 0.0..360.0)]).run(
                    throttled(rule, |_| 10.0, 429, 0.1),
                    seed,
                    0.0,
                );
                [run.rejected(60.0..360.0), run.served_rate(60.0..360.0)]
            },
        );
    }
}

#[test]
fn an_api_that_counts_rejected_calls_serves_again() {
    for_seeds("penalising", [("served", at_least(3.5))], |seed| {
        let api = throttled(Rule::Penalising(1.0), |_| 10.0, 429, 0.1);
        [Play::of([poisson(20.0, 0.0..120.0)]).run(api, seed, 0.0).served_rate(20.0..120.0)]
    });
}

#[test]
fn a_limit_that_falls_is_followed() {
    for rule in RULES {
        for_seeds(
            &format!("falls, {rule:?}"),
            [("rejected", at_most(0.1)), ("served", at_least(8.5))],
            |seed| {
                let api = throttled(rule, |at| if at < 30.0 { 40.0 } else { 10.0 }, 429, 0.1);
                let run = Play::of([poisson(60.0, 0.0..90.0)]).run(api, seed, 0.0);
                [run.rejected(40.0..90.0), run.served_rate(40.0..90.0)]
            },
        );
    }
}

#[test]
fn a_limit_that_answers_503_is_found_too() {
    // A window that answers 503 looks like an API that comes and goes, and is left to the breaker.
    for rule in [Rule::Bucket(1.0), Rule::Bucket(0.3), Rule::Bucket(0.0)] {
        for offered in [15.0, 20.0, 30.0] {
            let bounds = [("rejected", at_most(0.1)), ("served", at_least(8.5))];
            for_seeds(&format!("503, {rule:?}, {offered}/s"), bounds, |seed| {
                let run = Play::of([poisson(offered, 0.0..70.0)]).run(
                    throttled(rule, |_| 10.0, 503, 0.02),
                    seed,
                    0.0,
                );
                [run.rejected(20.0..70.0), run.served_rate(20.0..70.0)]
            });
        }
    }
}

#[test]
fn a_limit_on_calls_at_once_is_learned_as_a_concurrency() {
    for (slots, spread, rejection) in [
        (5, Spread::None, 429),
        (5, Spread::Exponential, 429),
        (5, Spread::Uniform, 503),
        (1, Spread::Uniform, 429),
        (40, Spread::Uniform, 429),
    ] {
        let capacity = slots as f64 / 0.2;
        let bounds = [("rejected", at_most(0.1)), ("used", at_least(0.85))];
        for_seeds(&format!("{slots} at once, {spread:?}, {rejection}"), bounds, |seed| {
            let mut busy = InProgress::default();
            let api = |asked: Asked, dice: &mut Dice| {
                if busy.count(asked.at) >= slots {
                    return status(rejection, REJECTION);
                }
                let takes = spread.draw(0.2, dice);
                busy.0.push(asked.at + takes);
                status(200, takes)
            };
            let run = Play::of([poisson(capacity * 2.0, 0.0..50.0)]).run(api, seed, 0.0);
            [run.rejected(10.0..50.0), run.served_rate(10.0..50.0) / capacity]
        });
    }
}

#[test]
fn rejections_at_random_cost_few_calls() {
    for rejection in [429, 503] {
        for (share, rate) in
            [(0.03, 50.0), (0.12, 20.0), (0.3, 3.0), (0.3, 20.0), (0.3, 100.0), (0.7, 20.0)]
        {
            for_seeds(
                &format!("{share} get {rejection} at {rate}/s"),
                [("served, against no limit", at_least(if share > 0.5 { 0.8 } else { 0.95 }))],
                |seed| {
                    let api = |_, dice: &mut Dice| {
                        if dice.unit() < share {
                            status(rejection, REJECTION)
                        } else {
                            status(200, 0.1)
                        }
                    };
                    let play = Play::of([poisson(rate, 0.0..(4000.0 / rate).max(100.0))]);
                    let with = play.run(api, seed, 5.0).served_share(..);
                    [with / play.not_adaptive().run(api, seed, 5.0).served_share(..)]
                },
            );
        }
    }
}

#[test]
fn blips_that_have_nothing_to_do_with_the_load_cost_few_calls() {
    for rejection in [429, 503] {
        for (down, up) in [(0.1, 0.3), (0.3, 1.0), (1.0, 3.0)] {
            let case = format!("{rejection} for {down} s in {up} s");
            for_seeds(&case, [("served, against no limit", at_least(0.9))], |seed| {
                let api = || {
                    let (mut dice, mut is_down, mut until) = (Dice::new(seed), true, 0.0);
                    move |asked: Asked, _: &mut Dice| {
                        while asked.at >= until {
                            is_down = !is_down;
                            until += dice.exponential(if is_down { down } else { up });
                        }
                        if is_down { status(rejection, REJECTION) } else { status(200, 0.1) }
                    }
                };
                let play = Play::of([poisson(30.0, 0.0..200.0)]);
                let with = play.run(api(), seed, 5.0).served_share(..);
                [with / play.not_adaptive().run(api(), seed, 5.0).served_share(..)]
            });
        }
    }
}

#[test]
fn a_spell_of_rejections_leaves_no_limit_behind() {
    for (rejection, share) in [(429, 1.0), (429, 0.5), (503, 0.35)] {
        let bounds = [("served 3 s later", at_least(0.995)), ("limits at the end", at_most(0.0))];
        for_seeds(&format!("spell of {share} {rejection}"), bounds, |seed| {
            let api = |asked: Asked, dice: &mut Dice| match (10.0..15.0).contains(&asked.at)
                && dice.unit() <= share
            {
                true => status(rejection, REJECTION),
                false => status(200, 0.1),
            };
            let run = Play::of([poisson(30.0, 0.0..60.0)]).run(api, seed, 0.0);
            [run.served_share(18.0..), run.shown[59][0].len() as f64]
        });
    }
}

#[test]
fn a_limit_is_forgotten_once_it_is_lifted() {
    let api = throttled(Rule::Bucket(1.0), |at| if at < 30.0 { 10.0 } else { 1e4 }, 429, 0.1);
    let run = Play::of([poisson(20.0, 0.0..80.0), burst(300, 75.0)]).run(api, 1, 5.0);
    let learned = run.shown[25][0][0];
    assert_eq!(
        (learned.lesson, learned.measure, learned.is_on_trial),
        (Lesson::Throttling, Measure::Rate, false)
    );
    assert!((8.5..12.5).contains(&learned.limit), "{learned:?}");
    assert_eq!(run.longest_wait(|request| request.at > 70.0), 0.0);
}

#[test]
fn bursts_that_mostly_fit_are_served_as_before() {
    for (every, size) in [(20.0, 120), (5.0, 70), (3.0, 30)] {
        for_seeds(
            &format!("{size} every {every} s"),
            [("served, against no limit", at_least(0.95))],
            |seed| {
                let bursts = (0..20).map(|turn| burst(size, f64::from(turn) * every));
                let play =
                    Play::of(bursts.chain([poisson(2.0, 0.0..20.0 * every)]).collect::<Vec<_>>());
                let api = || throttled(Rule::Bucket(10.0), |_| 10.0, 429, 0.1);
                let with = play.run(api(), seed, 5.0).served_share(..);
                [with / play.not_adaptive().run(api(), seed, 5.0).served_share(..)]
            },
        );
    }
}

#[test]
fn a_limit_with_retry_after_is_still_used() {
    for rule in RULES {
        for_seeds(
            &format!("Retry-After, {rule:?}"),
            [("served, against no limit", at_least(0.85))],
            |seed| {
                let api = || {
                    let mut inner = throttled(rule, |_| 10.0, 429, 0.1);
                    move |asked, dice: &mut Dice| {
                        let mut answer = inner(asked, dice);
                        answer.headers.push(("retry-after", "1".into()));
                        answer
                    }
                };
                let play = Play::of([poisson(20.0, 0.0..100.0)]);
                let with = play.run(api(), seed, 5.0).served_share(..);
                [with / play.not_adaptive().run(api(), seed, 5.0).served_share(..)]
            },
        );
    }
}
