//! An API that comes back from an outage unable to take its usual load.

use herdguard_core::Fault;
use herdguard_sim::dice::Dice;
use herdguard_sim::fleet::Reply;

use crate::apis::{InProgress, REJECTION};
use crate::figures::{at_least, at_most, for_seeds};
use crate::rig::{Answer, Api, Asked, Play, poisson, status};

pub const OUTAGE: std::ops::Range<f64> = 10.0..20.0;

/// It crashes for 3 s above so many calls at once, until it has served 200.
pub struct Cold {
    above: usize,
    /// The time for a call, given how cold it is from 1 to 0.
    latency: fn(f64) -> f64,
    down: Reply,
    taken: f64,
    busy: InProgress,
    pub crashes: Vec<f64>,
}

pub const WARMING: fn(f64) -> f64 = |cold| 0.05 + 0.35 * cold;
pub const FLAT: fn(f64) -> f64 = |cold| if cold > 0.0 { 0.4 } else { 0.05 };

impl Cold {
    pub fn new(above: usize, latency: fn(f64) -> f64, down: Reply) -> Self {
        Self { above, latency, down, taken: 0.0, busy: InProgress::default(), crashes: Vec::new() }
    }
}

impl Api for Cold {
    fn answer(&mut self, Asked { at, .. }: Asked, dice: &mut Dice) -> Answer {
        let busy = self.busy.count(at);
        let cold =
            if at < OUTAGE.end { 0.0 } else { (1.0 - (self.taken - busy as f64) / 200.0).max(0.0) };
        if cold > 0.0 && busy >= self.above {
            self.crashes.push(at);
            (self.taken, self.busy) = (self.taken - busy as f64, InProgress::default());
        }
        if OUTAGE.contains(&at) || self.crashes.last().is_some_and(|crash| at < crash + 3.0) {
            return Answer { reply: self.down, ..status(0, REJECTION) };
        }
        let takes = (self.latency)(cold) * (0.9 + 0.2 * dice.unit());
        self.taken += f64::from(at >= OUTAGE.end);
        self.busy.0.push(at + takes);
        status(200, takes)
    }

    fn has_lost(&self, sent: f64) -> bool {
        self.crashes.last().is_some_and(|&crash| crash > sent)
    }
}

#[test]
fn an_api_that_crashes_when_cold_is_warmed_up() {
    for (name, latency) in [("warming", WARMING), ("flat", FLAT)] {
        for down in [Reply::Status(503), Reply::Fault(Fault::Reset)] {
            for (above, by) in [(10, 20.0), (5, 35.0), (18, 20.0)] {
                let bounds = [
                    ("crashes", at_most(2.0)),
                    ("served", at_least(0.95)),
                    ("limits at the end", at_most(0.0)),
                ];
                for_seeds(&format!("{name}, {down:?}, above {above}"), bounds, |seed| {
                    let run = Play::of([poisson(60.0, 0.0..90.0)]).run(
                        Cold::new(above, latency, down),
                        seed,
                        0.0,
                    );
                    let from = OUTAGE.end + by;
                    [
                        run.api.crashes.len() as f64,
                        run.served_share(from..from + 5.0),
                        run.shown[89][0].len() as f64,
                    ]
                });
            }
        }
    }
}

#[test]
fn an_api_that_flaps_whatever_its_load_loses_few_calls() {
    for (period, latency) in [(8.0, 0.1), (20.0, 0.1), (20.0, 1.0)] {
        for_seeds(
            &format!("every {period} s, {latency} s"),
            [("served, against no limit", at_least(0.93))],
            |seed| {
                let api = |asked: Asked, _: &mut Dice| match asked.at % period > period - 3.0 {
                    true => status(503, REJECTION),
                    false => status(200, latency),
                };
                let play = Play::of([poisson(40.0, 0.0..160.0)]);
                let with = play.run(api, seed, 5.0).served_share(..);
                [with / play.not_adaptive().run(api, seed, 5.0).served_share(..)]
            },
        );
    }
}
