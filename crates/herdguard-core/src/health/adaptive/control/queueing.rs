//! Learns a concurrency from a queue inside the API.
//!
//! Latency alone cannot tell a queue from an API that has just become slow. But fewer calls in flight
//! shorten a queue, and leave a slow API as slow as it was. So the limit starts with a short *trial*,
//! which compares a few attempts at the present load with a few at less.
//!
//! If it is a queue, the limit *descends* until the API serves fewer calls. The latency is then that
//! with no queue. From there it *cruises* at a multiple of that latency, and descends again now and
//! then to check it.

use serde::{Deserialize, Serialize};

use super::{CALM, HoldOff, Overflow, Sample, Setting, Step, Tally};
use crate::call::{Lesson, Measure};

/// The attempts in each half of a trial: a share of those in flight, within bounds.
const COHORT_SHARE: f64 = 0.2;
const COHORT: (f64, f64) = (20.0, 100.0);

/// The second half leaves with less in flight: by what the API answers in this time, within bounds.
const DIP_TIME: f64 = 2.0;
const DIP: (f64, f64) = (0.2, 0.35);

/// While a verdict that is not short is awaited, the load may grow by this much. A slow API's calls
/// would otherwise be held up for long.
const SHORT_VERDICT: f64 = 1.5;
const LEEWAY: f64 = 1.75;

/// The latency to aim for, as a multiple of that with no queue. A short queue keeps the API busy.
const TARGET: f64 = 1.8;

/// Each step of a descent, and the share of the calls served at which it ends.
const DESCENT: f64 = 0.6;
const BOTTOM: f64 = 0.8;
const FAILING_DESCENT: f64 = 0.4;

/// The most that the limit rises in one step.
const MOST_GROWTH: f64 = 4.0;

/// The rounds of the first cruise. Each that proves right is followed by a longer one.
const CRUISE: (u32, u32) = (12, 100);

/// A round goes on until its mean latency is known this well, or has this many attempts.
const PRECISION: f64 = 0.07;
const ROUND: (f64, f64) = (16.0, 250.0);
const SHORTEST_ROUND: f64 = 0.25;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in crate::health::adaptive) struct Queueing {
    stage: Stage,
    has_timeouts: bool,
    has_failed_trial: bool,
    had_hidden_load: bool,
    /// More are in flight than the value allows, so attempts that leave now say nothing of it.
    is_draining: bool,
    value: f64,
    unloaded_latency: f64,
    /// That of the last round, or of the last trial.
    latency: f64,
    round: Tally,
    round_age: f64,
    cruise: u32,
    trial: Trial,
    pub(super) hold_off: HoldOff,
    /// Since the limit last held a call up.
    pub(super) calm: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    #[default]
    Watching,
    /// It waits to hear the load of the rest of the fleet.
    Alarmed,
    /// The two halves of a trial, and the wait for their results.
    Level,
    Dip {
        sent_before: f64,
    },
    Verdict,
    /// With the most calls a second that have been served on the way.
    Descending {
        capacity: f64,
    },
    Cruising {
        rounds: u32,
        slow_rounds: u32,
    },
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Trial {
    level: f64,
    cohort: f64,
    dip: f64,
    /// The calls a second that the API was answering.
    throughput: f64,
    /// How many it should have answered lately at that pace, and how many it has.
    due: f64,
    answered: f64,
}

impl Trial {
    /// An API with a queue goes on answering at the same pace. A slow one has run out of calls.
    fn has_lowered_throughput(&mut self, Step { elapsed, tally, lag, .. }: &Step) -> bool {
        self.due += self.throughput * elapsed;
        self.answered += tally.answered + tally.given_up;
        if self.due < COHORT.0 + self.throughput * lag * 2.0 {
            return false;
        }
        std::mem::take(&mut self.answered) < std::mem::take(&mut self.due) / 3.0
    }
}

impl Queueing {
    pub fn setting(&self) -> Option<Setting> {
        let (cohort, is_on_trial) = match self.stage {
            Stage::Watching | Stage::Alarmed => return None,
            Stage::Level => (Some(0), true),
            Stage::Dip { .. } => (Some(1), true),
            Stage::Verdict => (None, true),
            Stage::Descending { .. } | Stage::Cruising { .. } => (Some(0), false),
        };
        Some(Setting {
            lesson: if self.has_timeouts { Lesson::Timeouts } else { Lesson::Queueing },
            measure: Measure::Concurrency,
            value: self.value,
            test_every: None,
            overflow: Overflow::Waits,
            is_on_trial,
            cohort: cohort.filter(|_| !self.is_draining),
        })
    }

    /// What an attempt should take under the present value, where that has just changed much.
    pub fn expected_latency(&self) -> Option<f64> {
        match self.stage {
            Stage::Descending { capacity } if capacity > 0.0 => {
                Some((self.value / capacity).max(self.unloaded_latency.min(self.latency)))
            }
            Stage::Cruising { .. } => Some(self.target()),
            _ => None,
        }
    }

    pub fn longest_latency(&self) -> f64 {
        self.latency * 10.0
    }

    pub fn step(&mut self, step: &Step) -> bool {
        let Step { elapsed, ref tally, ref signs, lag, .. } = *step;
        self.hold_off.pass(elapsed);
        self.calm = if tally.held > 0.0 { 0.0 } else { self.calm + elapsed };
        self.round_age += elapsed;
        self.round.add(tally);
        let has_drained = signs.in_flight <= self.value * 1.03 + 1.0;
        self.is_draining &= !has_drained && self.round_age < self.longest_latency();
        // Calls that are timing out have little to lose, and would leave a trial with no result.
        let is_failing = tally.alarm == Some(Lesson::Timeouts)
            || self.round.timed_out >= COHORT.0.max(self.round.accepted) / 2.0;

        let is_on_trial = matches!(self.stage, Stage::Level | Stage::Dip { .. } | Stage::Verdict);
        match self.stage {
            Stage::Watching => {
                let is_worse = signs.latency >= self.latency * 2.0;
                if tally.alarm.is_some() && (!self.hold_off.is_on() || is_worse) {
                    (self.stage, self.has_timeouts) = (Stage::Alarmed, is_failing);
                    (self.round_age, self.calm) = (0.0, 0.0);
                }
                return false;
            }
            Stage::Alarmed if self.round_age < lag => return false,
            Stage::Alarmed => {
                (self.unloaded_latency, self.latency) = (signs.usual_latency, signs.latency);
                (self.cruise, self.value) = (CRUISE.0, signs.in_flight);
                if self.has_timeouts {
                    return self.descend(signs.load, 0.0);
                }
                let throughput = signs.load / signs.latency.max(1e-6);
                self.trial = Trial {
                    level: signs.in_flight,
                    cohort: (signs.in_flight * COHORT_SHARE).clamp(COHORT.0, COHORT.1),
                    dip: (throughput * DIP_TIME / signs.in_flight.max(1.0)).clamp(DIP.0, DIP.1),
                    throughput,
                    ..Trial::default()
                };
                self.stage = Stage::Level;
                return self.set(signs.in_flight);
            }
            _ if self.calm >= CALM.max(self.latency * 4.0) => return self.lift(),
            _ if is_on_trial && self.trial.has_lowered_throughput(step) => {
                self.latency = self.latency.max(self.round_age);
                self.hold_off.begin();
                return self.lift();
            }
            _ if is_on_trial
                && (is_failing
                    || self.round.given_up >= COHORT.0.max(self.round.answered / 4.0)) =>
            {
                self.has_timeouts = true;
                return self.descend(signs.load.min(self.value), 0.0);
            }
            Stage::Descending { .. } | Stage::Cruising { .. }
                if is_failing && self.value > 1.0 && self.round.timed_out > 0.0 =>
            {
                self.stage = Stage::Descending { capacity: 0.0 };
                return self.set(self.value * FAILING_DESCENT);
            }
            Stage::Verdict if self.round_age > self.longest_latency() * 2.0 => return self.lift(),
            Stage::Level if self.round.sent >= self.trial.cohort => {
                self.stage = Stage::Dip { sent_before: self.round.sent };
                self.value *= 1.0 - self.trial.dip;
                self.is_draining = true;
            }
            // A fleet's reports of the first half may still be coming in.
            Stage::Dip { sent_before }
                if self.round.sent
                    >= sent_before
                        + self.trial.cohort
                        + self.value / self.latency.max(1e-3) * lag =>
            {
                self.stage = Stage::Verdict;
                self.value =
                    self.trial.level * if self.latency < SHORT_VERDICT { 1.0 } else { LEEWAY };
            }
            Stage::Verdict
                if self.round.samples[1].count + self.round.timed_out >= self.trial.cohort =>
            {
                return self.judge();
            }
            Stage::Descending { .. } | Stage::Cruising { .. } if self.is_round_over(lag) => {
                return self.end_round();
            }
            _ => {}
        }
        false
    }

    fn judge(&mut self) -> bool {
        let [level, dip] = self.round.samples;
        let fall = level.mean() - dip.mean();
        let is_enough = fall >= level.mean() * self.trial.dip / 2.0;
        let is_beyond_chance = fall * fall > 4.0 * (level.error_squared() + dip.error_squared());
        self.latency = level.mean();
        if is_enough && is_beyond_chance && dip.count >= ROUND.0 / 2.0 {
            return self.descend(self.trial.level, 0.0);
        }
        // A short queue swings by as much as the dip, so it gets a second trial.
        let is_first = !std::mem::replace(&mut self.has_failed_trial, true);
        let is_excused = is_enough || (is_first && self.latency < 2.0 * SHORT_VERDICT);
        if !is_excused {
            self.hold_off.begin();
        }
        self.lift()
    }

    fn is_round_over(&self, lag: f64) -> bool {
        let sample: Sample = self.round.samples[0];
        let tolerance = sample.mean() * PRECISION;
        let is_precise = sample.count >= ROUND.0 && sample.error_squared() <= tolerance * tolerance;
        let is_overdue = self.round_age >= self.longest_latency() * 2.0 && sample.count >= 3.0;
        let is_long_enough = self.round_age >= SHORTEST_ROUND + lag * 2.0;
        is_overdue || (is_long_enough && (is_precise || sample.count >= ROUND.1))
    }

    fn end_round(&mut self) -> bool {
        let before = std::mem::replace(&mut self.latency, self.round.samples[0].mean().max(1e-6));
        // The API works on calls that were given up, and those are a load that the limit cannot see.
        let has_hidden_load = self.round.given_up * 5.0 >= self.round.samples[0].count;
        if std::mem::replace(&mut self.had_hidden_load, has_hidden_load) || has_hidden_load {
            return self.set(self.value);
        }
        // By Little's law, as the limit is full.
        let served = self.value / self.latency;
        let (is_full, slowness) = (self.round.held > 0.0, self.latency / self.target());
        // The count of calls served can fall by chance, while a long latency still falls with the load.
        let is_falling = slowness > 1.2 && self.latency < before * 0.85;
        match self.stage {
            Stage::Descending { capacity }
                if (served >= capacity * BOTTOM || is_falling) && self.value > 1.0 =>
            {
                self.descend(
                    self.value,
                    if is_full && capacity > 0.0 { capacity.midpoint(served) } else { capacity },
                )
            }
            Stage::Descending { capacity } => {
                let change = self.latency / self.unloaded_latency;
                let was_right = (0.75..1.33).contains(&change);
                self.cruise = if was_right { (self.cruise * 2).min(CRUISE.1) } else { CRUISE.0 };
                self.unloaded_latency = self.latency;
                self.stage = Stage::Cruising { rounds: 0, slow_rounds: 0 };
                self.set((capacity.max(served) * self.target()).min(self.value * MOST_GROWTH))
            }
            // An API that is now far slower is no longer the one that was measured.
            _ if slowness >= 8.0 => self.lift(),
            Stage::Cruising { rounds, slow_rounds } => {
                let slow_rounds = if slowness > 1.2 { slow_rounds + 1 } else { 0 };
                if is_full && (slow_rounds >= 3 || slowness > 2.0 || rounds >= self.cruise) {
                    return self.descend(self.value, served);
                }
                self.stage = Stage::Cruising { rounds: rounds + 1, slow_rounds };
                let factor = if is_full { 1.0 / slowness } else { 1.0 };
                // A small step may be only noise.
                self.set(self.value * if factor < 1.4 { factor.midpoint(1.0) } else { factor })
            }
            _ => false,
        }
    }

    fn target(&self) -> f64 {
        self.unloaded_latency.max(1e-6) * TARGET
    }

    /// The steps are larger while the latency is far above what it used to be.
    fn descend(&mut self, from: f64, capacity: f64) -> bool {
        let capacity = if capacity > 0.0 { capacity } else { from / self.latency.max(1e-6) };
        self.stage = Stage::Descending { capacity };
        self.set(from * (self.target() / self.latency.max(1e-6)).clamp(0.25, DESCENT))
    }

    fn set(&mut self, value: f64) -> bool {
        self.is_draining = value < self.value * 0.8;
        self.value = value.clamp(1.0, 1e9);
        (self.round, self.round_age) = (Tally::default(), 0.0);
        true
    }

    fn lift(&mut self) -> bool {
        (self.stage, self.round) = (Stage::Watching, Tally::default());
        true
    }
}
