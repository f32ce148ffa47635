//! The controllers, which choose the value of a learned limit from what becomes of the attempts.
//!
//! A controller sees only sums, and has no clock but the time since its last step. So it runs the
//! same on one guard's results as on a fleet's, and any guard can take over from another.
//!
//! Counts are floats and times are seconds. Only the four basic operations are used, as powers and
//! logarithms differ between platforms.

mod queueing;
mod rejections;
mod relapse;
mod tally;
mod windows;

use serde::{Deserialize, Serialize};

use self::queueing::Queueing;
use self::rejections::Rejections;
use self::relapse::Relapse;
pub(super) use self::tally::{Gaps, Sample, Signs, Tally};
use crate::call::{Lesson, Measure};

/// 503s with no success for this long are an outage, and no limit.
pub(super) const SHORTEST_OUTAGE: f64 = 2.0;

/// A limit with nothing to do, or a suspicion with nothing to feed it, lasts this long.
const CALM: f64 = 10.0;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Controller {
    Rejections(Box<Rejections>),
    Queueing(Box<Queueing>),
    Relapse(Relapse),
}

/// What a controller has decided.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Setting {
    pub lesson: Lesson,
    pub measure: Measure,
    pub value: f64,
    /// While the API rejects everything, the time between the attempts that test it.
    pub test_every: Option<f64>,
    pub overflow: Overflow,
    pub is_on_trial: bool,
    /// Which of the tally's samples the attempts that are sent now go into.
    pub cohort: Option<usize>,
}

/// What becomes of a call whose turn does not come within `wait`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Overflow {
    Sent,
    Refused,
    /// It waits on, as it would have in the API's own queue.
    Waits,
}

/// All that a controller learns in one step.
#[derive(Debug, Clone, Copy)]
pub(super) struct Step {
    pub elapsed: f64,
    pub tally: Tally,
    pub signs: Signs,
    /// Calls a second.
    pub demand: f64,
    /// How long it takes to hear from the rest of the fleet. Zero if there is none.
    pub lag: f64,
}

/// Keeps a limit that did not help from being tried again soon.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct HoldOff {
    left: f64,
    last: f64,
}

impl Controller {
    pub fn new(lesson: Lesson) -> Self {
        match lesson {
            Lesson::Queueing | Lesson::Timeouts => Self::Queueing(Box::default()),
            Lesson::Relapse => Self::Relapse(Relapse::default()),
            _ => Self::Rejections(Box::new(Rejections::new(lesson))),
        }
    }

    /// Returns whether the attempts sent so far no longer say anything about the value.
    pub fn step(&mut self, step: &Step) -> bool {
        match self {
            Self::Rejections(controller) => controller.step(step),
            Self::Queueing(controller) => controller.step(step),
            Self::Relapse(controller) => controller.step(step),
        }
    }

    /// `None` while it only watches.
    pub fn setting(&self) -> Option<Setting> {
        match self {
            Self::Rejections(controller) => controller.setting(),
            Self::Queueing(controller) => controller.setting(),
            Self::Relapse(controller) => controller.setting(),
        }
    }

    /// How long an attempt's result is waited for, where the controller needs its latency.
    pub fn longest_latency(&self) -> Option<f64> {
        match self {
            Self::Rejections(_) => None,
            Self::Queueing(controller) => Some(controller.longest_latency()),
            Self::Relapse(controller) => Some(controller.longest_latency()),
        }
    }

    pub fn expected_latency(&self) -> Option<f64> {
        if let Self::Queueing(controller) = self { controller.expected_latency() } else { None }
    }

    pub fn is_held_off(&self) -> bool {
        self.idleness().0.is_on()
    }

    /// Whether it has nothing left to do or to remember.
    pub fn is_over(&self) -> bool {
        let (hold_off, calm) = self.idleness();
        self.setting().is_none() && !hold_off.is_on() && calm >= CALM.max(hold_off.last)
    }

    fn idleness(&self) -> (HoldOff, f64) {
        match self {
            Self::Rejections(it) => (it.hold_off, it.calm),
            Self::Queueing(it) => (it.hold_off, it.calm),
            Self::Relapse(it) => (it.hold_off, it.calm),
        }
    }
}

impl HoldOff {
    const FIRST: f64 = 15.0;
    const LONGEST: f64 = 600.0;

    /// Each is twice as long as the last.
    fn begin(&mut self) {
        self.last = (self.last * 2.0).clamp(Self::FIRST, Self::LONGEST);
        self.left = self.last;
    }

    fn pass(&mut self, elapsed: f64) {
        self.left = (self.left - elapsed).max(0.0);
    }

    fn is_on(self) -> bool {
        self.left > 0.0
    }
}

/// The factor by which a limit is probed upwards over `ticks`, when `quiet` ticks have passed with no
/// distress. It starts at 1% a tick, near the last value that was too much, and then gathers pace.
fn growth(quiet: f64, ticks: f64) -> f64 {
    1.0 + ticks * (0.01 + 0.004 * quiet).min(0.15)
}
