//! Learns a limit from the attempts that an API turns away at once.
//!
//! The limit starts at what the API accepted. That is a *trial*: an API can also reject calls at
//! random, and then any limit only lowers the calls served. If the rejections stop, the limit rises
//! fast until they start again, since they may have stopped by themselves. From there it is steady:
//! cut a little by each rejection, and probed upwards in between.

use serde::{Deserialize, Serialize};

use super::windows::{Window, Windows};
use super::{CALM, HoldOff, Overflow, SHORTEST_OUTAGE, Setting, Step, Tally, growth};
use crate::call::{Lesson, Measure};

const LEAST_RATE: f64 = 0.1;

/// The evidence for a limit spans at least this long, and at most this long or this many attempts.
const WATCH_TIME: f64 = 1.5;
const STALE_WATCH: (f64, f64) = (5.0, 60.0);

/// 503s must also be seen to follow the load, within this many attempts.
const LONGEST_WATCH: f64 = 1000.0;

/// One request that keeps failing is the loop guard's business.
const LEAST_DISTINCT: f64 = 6.0;

/// A trial is passed once its results are e⁷ times likelier with a fifth of the rejections than with all.
const PROOF: f64 = 7.0;
const REJECTION_WEIGHT: f64 = 1.6;

/// After this many runs of rejections a trial is cut once more, and after as many again it has failed.
const STRIKES: f64 = 4.0;

/// This many 429s in a row mean that a window is spent.
const BLACKOUT_RUN: f64 = 8.0;

/// A steady limit that falls below this share of what the API used to accept is measured anew.
const LEAST_KEPT: f64 = 0.8;

/// So is one that has not halved the rejections, and leaves this share of so many attempts rejected.
const MOST_REJECTED: f64 = 0.12;
const RECENT: f64 = 100.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in crate::health::adaptive) struct Rejections {
    /// Otherwise it is for 503s.
    is_throttling: bool,
    measure: Measure,
    stage: Stage,
    value: f64,
    /// What the API is known to accept.
    benchmark: f64,
    /// The attempts since the last cut, the time since then, and the value then.
    round: Tally,
    round_age: f64,
    round_value: f64,
    /// Since the limit began: the time, and the attempts accepted.
    age: f64,
    accepted: f64,
    /// The share that was rejected before that.
    share_before: f64,
    /// The ticks of growth since the last cut.
    quiet: f64,
    windows: Windows,
    /// The latest attempts under the steady limit, through its cuts.
    recent: Tally,
    latency: f64,
    since_accepted: f64,
    has_tripped: bool,
    has_tried_concurrency: bool,
    fell_early: bool,
    pub(super) hold_off: HoldOff,
    /// Since the last rejection.
    pub(super) calm: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    #[default]
    Watching,
    /// `score` is a sequential test of whether fewer are rejected than before.
    Trial {
        score: f64,
        is_last_cut: bool,
    },
    Rising,
    Steady,
}

impl Rejections {
    pub fn new(lesson: Lesson) -> Self {
        Self { is_throttling: lesson == Lesson::Throttling, ..Self::default() }
    }

    pub fn setting(&self) -> Option<Setting> {
        // A 503 need have nothing to do with the load, so it takes proof to refuse a call for one.
        let may_refuse = self.is_throttling || self.has_tripped || self.stage == Stage::Steady;
        (self.stage != Stage::Watching).then(|| Setting {
            lesson: if self.is_throttling { Lesson::Throttling } else { Lesson::Overload },
            measure: self.measure,
            value: if self.measure == Measure::Rate { self.value } else { self.value.floor() },
            test_every: self.windows.test_every().map(|gap| gap.max(1.0 / self.value)),
            overflow: if may_refuse { Overflow::Refused } else { Overflow::Sent },
            is_on_trial: self.stage != Stage::Steady,
            cohort: Some(0),
        })
    }

    pub fn step(&mut self, step: &Step) -> bool {
        let Step { elapsed, ref tally, .. } = *step;
        self.hold_off.pass(elapsed);
        self.has_tripped = step.signs.has_tripped;
        self.calm = if tally.rejected > 0.0 { 0.0 } else { self.calm + elapsed };
        self.age += elapsed;
        self.accepted += tally.accepted;
        self.round_age += elapsed;
        self.round.add(tally);
        self.windows.pass(elapsed, tally.accepted);
        if self.round.accepted > 0.0 {
            self.latency = step.signs.latency.max(self.round.latency());
        }

        let is_outage = !self.is_throttling && self.since_accepted + elapsed >= SHORTEST_OUTAGE;
        self.since_accepted =
            if tally.accepted > 0.0 { 0.0 } else { self.since_accepted + elapsed };
        if self.stage == Stage::Watching {
            if is_outage {
                self.begin_round();
            }
            return self.watch(step);
        }
        if self.is_needless(step.demand) {
            return self.lift();
        }
        if self.windows.is_spent() {
            return tally.accepted > 0.0 && self.end_blackout();
        }
        if self.is_blackout() {
            self.windows.on_spent(0.0);
            return false;
        }
        if self.stage == Stage::Steady && self.is_no_help(tally) {
            return self.measure_anew();
        }
        match self.stage {
            Stage::Trial { score, is_last_cut } => {
                let share = self.share_before;
                let score = (score - tally.rejected * REJECTION_WEIGHT).max(0.0)
                    + tally.accepted * share * (1.0 + share);
                self.stage = Stage::Trial { score, is_last_cut };
                self.judge_trial(score, is_last_cut)
            }
            _ if self.round.rejected > 0.0 => self.cut(),
            _ => self.grow(step),
        }
    }

    /// The value at which all the calls would pass.
    fn needed(&self, demand: f64) -> f64 {
        if self.measure == Measure::Rate { demand } else { demand * self.latency + 1.0 }
    }

    fn is_needless(&self, demand: f64) -> bool {
        let turn = if self.measure == Measure::Rate { 1.0 / self.value } else { self.latency };
        self.calm >= CALM * turn.max(1.0) && self.value >= 2.0 * self.needed(demand)
    }

    fn is_no_help(&mut self, tally: &Tally) -> bool {
        if self.recent.total() >= RECENT {
            self.recent = Tally::default();
        }
        self.recent.add(tally);
        let judged = if self.age < 2.0 * CALM { RECENT / 2.0 } else { RECENT };
        self.recent.rejected
            >= self.recent.total().max(judged) * MOST_REJECTED.max(self.share_before / 2.0)
            && self.recent.runs >= 2.0
    }

    fn is_blackout(&self) -> bool {
        self.is_throttling && self.measure == Measure::Rate && self.round.run >= BLACKOUT_RUN
    }

    fn watch(&mut self, step: &Step) -> bool {
        let (round, age) = (self.round, self.round_age);
        let is_stale = age >= STALE_WATCH.0 && round.total() >= STALE_WATCH.1;
        let is_evident = match self.is_throttling {
            true => round.rejected_share() >= 0.1,
            // In an outage the rejections come in one run.
            false => round.rejected_share() >= 0.2 && round.runs >= 3.0,
        };
        if self.hold_off.is_on() || round.rejected == 0.0 || (is_stale && !is_evident) {
            self.begin_round();
            return false;
        }
        let is_crowded = self.slots_shown().is_some() && round.rejected >= 2.0 * LEAST_DISTINCT;
        let is_load = self.is_throttling
            || is_crowded
            || round.gaps.show_a_limit()
            || round.gaps_in_runs.show_a_limit();
        if !is_load && round.total() >= LONGEST_WATCH {
            self.begin_round();
        }
        if !is_evident || !is_load || round.distinct < LEAST_DISTINCT || age < WATCH_TIME + step.lag
        {
            return false;
        }

        // A long window says nothing of its rate until it has opened again, and nor do a few successes.
        let is_spent = round.rejected_share() > 0.75 && round.runs < 3.0;
        if is_spent && !self.is_blackout() {
            return false;
        }

        let slots = self
            .slots_shown()
            .filter(|_| step.lag == 0.0 && !self.has_tried_concurrency && !is_spent);
        self.measure = if slots.is_some() { Measure::Concurrency } else { Measure::Rate };

        let rate = if is_spent { round.total() / age } else { round.accepted / age };
        // The share is taken on the low side, as a high sample is what gets noticed.
        self.share_before = ((round.rejected - 2.0) / round.total()).min(0.7);
        self.accepted = 0.0;
        self.stage = Stage::Trial { score: 0.0, is_last_cut: false };
        (self.age, self.recent, self.windows) = (0.0, Tally::default(), Windows::default());
        if is_spent {
            self.windows.on_spent(age);
        }
        self.set(slots.unwrap_or(rate));
        self.benchmark = if is_spent { 0.0 } else { self.value };
        true
    }

    /// The most at once that the API takes, if it rejected only the attempts beyond that.
    fn slots_shown(&self) -> Option<f64> {
        let among = self.round.accepted_among / self.round.accepted;
        self.round.rejected_among.filter(|&fewest| fewest >= among + 0.5).map(|it| it - 1.0)
    }

    fn judge_trial(&mut self, score: f64, is_last_cut: bool) -> bool {
        if score >= PROOF {
            self.stage = Stage::Rising;
            self.begin_round();
            return false;
        }
        if self.round.runs < STRIKES {
            return false;
        }
        if self.measure == Measure::Concurrency {
            self.has_tried_concurrency = true;
            return self.lift();
        }
        // It began with everything rejected, and there is only now a rate to try.
        if self.benchmark == 0.0 {
            self.set(self.accepted / self.age);
            self.benchmark = self.value;
            return true;
        }
        if is_last_cut || self.round.rejected_share() >= self.share_before {
            self.hold_off.begin();
            return self.lift();
        }
        if let Stage::Trial { is_last_cut, .. } = &mut self.stage {
            *is_last_cut = true;
        }
        self.set(self.value * (1.0 - self.round.rejected_share()).clamp(0.6, 0.9));
        self.benchmark = self.value;
        true
    }

    fn end_blackout(&mut self) -> bool {
        let (runs, window) = (self.round.runs, self.windows.on_opened());
        self.set(match window {
            Window::Regular { rate } => rate.clamp(self.value / 3.0, self.value),
            Window::NearlyShut => self.value / 2.0,
            Window::Unknown => self.value,
        });
        self.benchmark = self.benchmark.min(self.value);
        match (window, self.stage) {
            (Window::Regular { .. }, _) => {
                (self.stage, self.benchmark) = (Stage::Steady, self.value)
            }
            (_, Stage::Steady) => self.stage = Stage::Rising,
            _ => {}
        }
        if let Stage::Trial { .. } = self.stage {
            self.round.runs = runs;
        }
        self.recent = Tally::default();
        true
    }

    fn cut(&mut self) -> bool {
        if self.benchmark == 0.0 {
            self.benchmark = self.accepted / self.age;
        }
        let (round, value) = (self.round, self.value);
        let lower = match (self.measure, self.stage) {
            (Measure::Rate, Stage::Rising) => (value * 0.8).max(self.benchmark.min(value * 0.95)),
            // The attempts after a rejection show whether it is a window's end.
            (Measure::Rate, _) if round.total() < 8.0 || round.runs == 0.0 => return false,
            (Measure::Rate, _) => {
                let least = self.benchmark.min(value * 0.93);
                (value * (1.0 - round.rejected_share())).max(least).min(value * 0.95)
            }
            _ => (value.floor() - 0.5).min(value * 0.95),
        };
        if self.stage == Stage::Steady && round.accepted >= 20.0 * round.rejected {
            self.benchmark = self.benchmark.max(self.round_value);
        }
        if lower < self.benchmark * LEAST_KEPT || (self.measure != Measure::Rate && value < 2.0) {
            return self.measure_anew();
        }
        self.stage = Stage::Steady;
        self.set(lower);
        true
    }

    /// The API's limit may have fallen. But if this one has not lasted, it has only lowered the calls
    /// served, and a 429 is given the benefit of the doubt only once.
    fn measure_anew(&mut self) -> bool {
        let is_early = self.age < 2.0 * CALM;
        if self.measure == Measure::Concurrency {
            self.has_tried_concurrency = is_early;
        } else if (std::mem::replace(&mut self.fell_early, is_early) || !self.is_throttling)
            && is_early
        {
            self.hold_off.begin();
        }
        self.lift()
    }

    /// A tick is a second or five attempts, whichever takes longer.
    fn grow(&mut self, Step { tally, demand, .. }: &Step) -> bool {
        let ticks = ((self.round.accepted / 5.0).min(self.round_age) - self.quiet).clamp(0.0, 1.0);
        if tally.accepted > 0.0 {
            self.quiet += ticks;
            let is_rising = self.stage == Stage::Rising;
            let factor = if is_rising { 1.0 + ticks / 2.0 } else { growth(self.quiet, ticks) };
            // Far above the demand, a value has not been tested.
            self.value = (self.value * factor).min(3.0 * self.needed(*demand)).max(self.value);
        }
        false
    }

    fn set(&mut self, value: f64) {
        self.value = value.max(if self.measure == Measure::Rate { LEAST_RATE } else { 1.0 });
        self.begin_round();
    }

    fn lift(&mut self) -> bool {
        (self.stage, self.windows) = (Stage::Watching, Windows::default());
        self.begin_round();
        true
    }

    fn begin_round(&mut self) {
        (self.round, self.round_age, self.quiet) = (Tally::default(), 0.0, 0.0);
        self.round_value = self.value;
    }
}
