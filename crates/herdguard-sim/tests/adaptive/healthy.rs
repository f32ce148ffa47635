//! An API that is slow, or uneven, and can take any load.

use herdguard_sim::dice::Dice;

use crate::apis::Spread;
use crate::figures::{at_least, at_most, for_seeds, mean};
use crate::rig::{Asked, Play, Stream, poisson, status};

#[test]
fn a_sudden_slowness_holds_no_call_up() {
    for spread in [Spread::None, Spread::Uniform, Spread::Exponential] {
        for rate in [3.0, 40.0] {
            for_seeds(&format!("{spread:?}, {rate}/s"), [("longest wait", at_most(0.0))], |seed| {
                let api = |asked: Asked, dice: &mut Dice| {
                    status(
                        200,
                        spread.draw(if (20.0..80.0).contains(&asked.at) { 8.0 } else { 0.1 }, dice),
                    )
                };
                let play = Play { is_post: true, ..Play::of([poisson(rate, 0.0..100.0)]) };
                [play.run(api, seed, 100.0).longest_wait(|_| true)]
            });
        }
    }
}

/// It looks like a queue until the guard has tried holding back.
#[test]
fn a_gradual_slowness_fails_no_call() {
    for over in [3.0, 10.0, 30.0, 120.0] {
        for spread in [Spread::None, Spread::Uniform] {
            let bounds = [
                ("served", at_least(1.0)),
                ("longest wait", at_most(if over < 10.0 { 14.0 } else { 7.0 })),
            ];
            for_seeds(&format!("over {over} s, {spread:?}"), bounds, |seed| {
                let api = |asked: Asked, dice: &mut Dice| {
                    status(
                        200,
                        spread.draw(0.1 + 7.9 * ((asked.at - 20.0) / over).clamp(0.0, 1.0), dice),
                    )
                };
                let run = Play::of([poisson(40.0, 0.0..over + 60.0)]).run(api, seed, 30.0);
                [run.served_share(..), run.longest_wait(|_| true)]
            });
        }
    }
}

#[test]
fn calls_of_every_size_and_tenfold_bursts_are_never_limited() {
    type Size = fn(Asked, &mut Dice) -> f64;
    let sizes: [(&str, Size); 4] = [
        ("10 ms to 2 min", |_, dice| 0.01 * libm::pow(12_000.0, dice.unit())),
        ("evenly so", |_, dice| 0.01 + 120.0 * dice.unit()),
        ("quick or slow", |_, dice| if dice.unit() < 0.5 { 0.01 } else { 60.0 }),
        ("slow in bursts", |asked, dice| {
            Spread::Uniform.draw(if asked.at % 40.0 < 30.0 { 0.05 } else { 20.0 }, dice)
        }),
    ];
    for (name, size) in sizes {
        for rate in [0.3, 4.0] {
            let bounds = [("limits", at_most(0.0)), ("longest wait", at_most(0.0))];
            for_seeds(&format!("{name}, {rate}/s"), bounds, |seed| {
                let bursts = (0..10)
                    .map(|turn| f64::from(turn) * 40.0)
                    .map(|at| poisson(rate * 9.0, at + 30.0..at + 35.0));
                let streams: Vec<_> = bursts.chain([poisson(rate, 0.0..400.0)]).collect();
                let api = |asked, dice: &mut Dice| status(200, size(asked, dice));
                let run = Play { is_post: true, ..Play::of(streams) }.run(api, seed, 130.0);
                [run.limits_learned(), run.longest_wait(|_| true)]
            });
        }
    }
}

#[test]
fn callers_who_give_up_cost_another_account_no_call() {
    for accounts in [2..3, 2..4] {
        for_seeds(&format!("impatient, {accounts:?}"), [("served", at_least(1.0))], |seed| {
            let api = |asked: Asked, dice: &mut Dice| {
                let slow = if asked.account == 1 { 4.0 } else { 8.0 };
                status(200, Spread::Uniform.draw(if asked.at < 20.0 { 0.1 } else { slow }, dice))
            };
            let others =
                accounts.clone().map(|account| Stream { account, ..poisson(8.0, 0.0..100.0) });
            let streams: Vec<_> = [poisson(4.0, 0.0..100.0)].into_iter().chain(others).collect();
            let run = Play::of(streams).with_timeout(6.0, 1).run(api, seed, 10.0);
            let own = run.requests.iter().filter(|it| it.stream == 0);
            [mean(own.map(|it| f64::from(it.is_served)))]
        });
    }
}
