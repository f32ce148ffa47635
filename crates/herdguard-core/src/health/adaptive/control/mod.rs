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

use serde::{Deserialize, Serialize};

use self::queueing::Queueing;
use self::rejections::Rejections;
use self::relapse::Relapse;
use crate::call::{Lesson, Measure};

/// 503s with no success for this long are an outage, and no limit.
pub(super) const SHORTEST_OUTAGE: f64 = 2.0;

/// A limit with nothing to do, or a suspicion with nothing to feed it, lasts this long.
const CALM: f64 = 10.0;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Controller {
    Rejections(Rejections),
    Queueing(Queueing),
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

/// The attempts that were sent under the present value, in the order of their sending.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub sent: f64,
    pub accepted: f64,
    pub rejected: f64,
    /// The rejections of requests that had not just failed before.
    pub distinct: f64,
    /// How many runs of rejections have ended, and the length of any that is still going on.
    pub runs: f64,
    pub run: f64,
    /// The latencies of the accepted ones, and how many attempts were given up.
    pub samples: [Sample; 2],
    pub timed_out: f64,
    /// The sum of the attempts in flight as each accepted one left.
    pub accepted_among: f64,
    /// The fewest in flight as a rejected one left.
    pub rejected_among: Option<f64>,
    /// The time since the last accepted one, as each accepted and each rejected one left.
    pub gaps: [Sample; 2],
    /// Calls that the limit has held up.
    pub held: f64,
    /// A gauge or a breaker has seen the distress that the controller is for.
    pub alarm: Option<Lesson>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Sample {
    pub count: f64,
    sum: f64,
    squares: f64,
}

/// What the gauge of the limit's lanes reads.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Signs {
    /// The calls in flight that the API has lately been answering.
    pub load: f64,
    pub in_flight: f64,
    pub latency: f64,
    pub usual_latency: f64,
    /// The most in flight at a success, since the last outage.
    pub peak: f64,
    /// The breaker has lately refused these calls, so a limit that does is no worse.
    pub has_tripped: bool,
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
            Lesson::Queueing | Lesson::Timeouts => Self::Queueing(Queueing::default()),
            Lesson::Relapse => Self::Relapse(Relapse::default()),
            _ => Self::Rejections(Rejections::new(lesson)),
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

impl Tally {
    pub fn total(&self) -> f64 {
        self.accepted + self.rejected
    }

    pub fn rejected_share(&self) -> f64 {
        self.rejected / self.total().max(1.0)
    }

    pub fn latency(&self) -> f64 {
        self.samples[0].mean()
    }

    /// Whether an attempt's fate has depended on its timing, as it does under a limit. Failures at
    /// random pass this test about once in 10,000 times.
    pub fn depends_on_timing(&self) -> bool {
        let [accepted, rejected] = self.gaps;
        let (apart, all) = (accepted.mean() - rejected.mean(), accepted.plus(rejected));
        let error_squared =
            all.error_squared() * all.count * all.count / (accepted.count * rejected.count);
        // Or the rejections come in fewer runs than chance would give (Wald and Wolfowitz).
        let mixing = self.rejected_share() * (1.0 - self.rejected_share());
        let missing_runs = (self.total() * mixing - self.runs - 1.0).max(0.0);
        apart * apart > 16.0 * error_squared.max(1e-8)
            || missing_runs * missing_runs > 16.0 * self.total() * mixing * (1.0 - 3.0 * mixing)
    }

    pub fn add(&mut self, later: &Self) {
        self.run = later.run + if later.accepted > 0.0 { 0.0 } else { self.run };
        self.accepted += later.accepted;
        self.rejected += later.rejected;
        self.distinct += later.distinct;
        self.runs += later.runs;
        self.sent += later.sent;
        self.samples = [0, 1].map(|cohort| self.samples[cohort].plus(later.samples[cohort]));
        self.gaps = [0, 1].map(|kind| self.gaps[kind].plus(later.gaps[kind]));
        self.timed_out += later.timed_out;
        self.accepted_among += later.accepted_among;
        self.rejected_among =
            self.rejected_among.into_iter().chain(later.rejected_among).reduce(f64::min);
        self.held += later.held;
        self.alarm = self.alarm.or(later.alarm);
    }
}

impl Sample {
    pub fn of(value: f64) -> Self {
        Self { count: 1.0, sum: value, squares: value * value }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            sum: self.sum + other.sum,
            squares: self.squares + other.squares,
        }
    }

    fn mean(self) -> f64 {
        self.sum / self.count.max(1.0)
    }

    /// The square of the mean's standard error.
    fn error_squared(self) -> f64 {
        (self.squares / self.count.max(1.0) - self.mean() * self.mean())
            / (self.count - 1.0).max(1.0)
    }
}

impl Signs {
    /// For two guards together.
    pub fn plus(self, other: Self) -> Self {
        let busier = if other.load > self.load { other } else { self };
        Self {
            load: self.load + other.load,
            in_flight: self.in_flight + other.in_flight,

            peak: self.peak + other.peak,
            has_tripped: self.has_tripped || other.has_tripped,
            ..busier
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
