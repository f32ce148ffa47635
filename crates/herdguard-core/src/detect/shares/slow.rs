//! `slow`: most calls take far longer than such calls usually do.
//!
//! Each call is set against its own endpoint and model, or a batch of long calls would pass for a
//! slowdown. While the alert fires, slow calls teach nothing of what is usual.

use std::time::Duration;

use super::share::{self, Cause};
use crate::call::{Endpoint, Lane, Model};
use crate::detect::thresholds::Slow;
use crate::detect::{Board, Evidence, Names, Toll};
use crate::time::Time;

/// Any further kinds of call share the last one's baseline.
const MAX_KINDS: usize = 32;

/// The answers that a baseline must have seen before it is believed.
const WARM: u32 = 10;

/// Once it is, it forgets at this pace.
const MEMORY: Duration = Duration::from_secs(15 * 60);

/// However rare the calls are, a few slow ones do not make that usual.
const MOST_WEIGHT_OF_SLOW: f32 = 0.02;

#[derive(Debug)]
pub(super) struct Detector {
    share: share::Detector<Slowness>,
    baselines: Vec<Baseline>,
}

/// A mean and a mean deviation in seconds, as TCP keeps for its round trips.
#[derive(Debug, Default)]
struct Baseline {
    kind: (Endpoint, Model),
    answers: u32,
    mean: f32,
    deviation: f32,
    /// The mean of the calls that were not slow.
    usual: f32,
    /// When the latest of those was sent.
    quick_sent: Time,
    at: Time,
}

#[derive(Debug, Clone, Copy)]
struct Slowness {
    took: Duration,
    usual: Duration,
}

impl Cause for Slowness {
    const MAY_BE_CHANCE: bool = false;

    fn is_same(&self, _: &Self) -> bool {
        true
    }

    fn evidence(self, toll: Toll) -> Evidence {
        Evidence::Slow { took: self.took, usual: self.usual, toll }
    }
}

impl Baseline {
    fn is_slow(&self, took: Duration, rule: &Slow) -> bool {
        let line = (self.mean * rule.factor as f32).max(self.mean + 6.0 * self.deviation);
        self.answers >= WARM && took >= rule.floor && took.as_secs_f32() > line
    }

    /// A slow call counts only for the time that has passed, so that a flood of them is not at once
    /// taken for the usual. One that a quicker call has overtaken shows the usual spread, and counts in full.
    fn learn(&mut self, took: Duration, is_slow: bool, at: Time) {
        self.answers = self.answers.saturating_add(1);
        let by_age =
            (at.since(self.at).as_secs_f32() / MEMORY.as_secs_f32()).min(1.0 / WARM as f32);
        let weight = if is_slow && at - took >= self.quick_sent {
            by_age.min(MOST_WEIGHT_OF_SLOW)
        } else {
            by_age.max(1.0 / self.answers as f32)
        };
        let error = took.as_secs_f32() - self.mean;
        if self.answers > 1 {
            self.deviation += (error.abs() - self.deviation) * weight;
        }
        self.mean += error * weight;
        self.at = at;
        if !is_slow {
            self.quick_sent = self.quick_sent.max(at - took);
            self.usual += (took.as_secs_f32() - self.usual) * weight;
        }
    }
}

impl Detector {
    pub fn new() -> Self {
        Self { share: share::Detector::new(None), baselines: Vec::new() }
    }

    pub fn configure(&mut self, rule: Option<&Slow>) {
        self.share.configure(rule.map(Slow::as_share));
    }

    fn baseline(&mut self, lane: Lane) -> &mut Baseline {
        let kind = (lane.endpoint, lane.model);
        let known = self.baselines.iter().position(|it| it.kind == kind);
        if known.is_none() && self.baselines.len() < MAX_KINDS {
            self.baselines.push(Baseline { kind, ..Baseline::default() });
        }
        let last = self.baselines.len() - 1;
        &mut self.baselines[known.unwrap_or(last)]
    }

    /// An error that comes quickly says nothing of the API's speed.
    pub fn on_attempt(
        &mut self,
        (lane, at): (Lane, Time),
        (took, is_error): (Duration, bool),
        rule: &Slow,
        names: &dyn Names,
    ) {
        let is_firing = self.share.since().is_some();
        let baseline = self.baseline(lane);
        let (is_slow, usual) = (baseline.is_slow(took, rule), baseline.usual);
        if !(is_error || (is_slow && is_firing)) {
            baseline.learn(took, is_slow, at);
        }
        if is_slow {
            let usual = Duration::try_from_secs_f32(usual).unwrap_or_default();
            self.share.on_bad(at, Slowness { took, usual }, names);
        } else if !is_error {
            self.share.on_good(at);
        }
    }

    pub fn tick(&mut self, now: Time, rule: &Slow, board: &mut Board) {
        self.share.tick(now, board);
        let since = self.share.since().filter(|&since| now.since(since) >= rule.accept_after);
        if let Some(since) = since {
            // Those that have learned nothing lately start again, which ends the alert.
            let accepted_at = since + rule.accept_after;
            self.baselines.retain(|it| it.at >= accepted_at);
        }
    }
}
