//! What a controller is told: sums that can be added up over time, and over a fleet.

use serde::{Deserialize, Serialize};

use crate::call::Lesson;

/// The attempts that were sent under the present value, in the order of their sending.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::health::adaptive) struct Tally {
    pub sent: f64,
    pub accepted: f64,
    pub rejected: f64,
    /// The rejections of requests that had not just failed before.
    pub distinct: f64,
    /// How many runs of rejections have ended, and the length of any that is still going on.
    pub runs: f64,
    pub run: f64,
    /// The latencies of the accepted ones. Only a trial for a queue uses the second sample.
    pub samples: [Sample; 2],
    /// Those that timed out, or whose callers left.
    pub timed_out: f64,
    /// The successes, and the attempts given up, whenever they were sent.
    pub answered: f64,
    pub given_up: f64,
    /// The sum of the attempts in flight as each accepted one left.
    pub accepted_among: f64,
    /// The fewest in flight as a rejected one left.
    pub rejected_among: Option<f64>,
    /// The time since the last accepted one, as each accepted and each rejected one left.
    pub gaps: Gaps,
    /// The same for those that came right after a rejected one.
    pub gaps_in_runs: Gaps,
    /// Calls that the limit has held up.
    pub held: f64,
    /// A gauge or a breaker has seen the distress that the controller is for.
    pub alarm: Option<Lesson>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::health::adaptive) struct Sample {
    pub count: f64,
    sum: f64,
    squares: f64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::health::adaptive) struct Gaps {
    pub accepted: Sample,
    pub rejected: Sample,
}

/// What the gauge of the limit's lanes reads.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::health::adaptive) struct Signs {
    /// The calls in flight that the API has lately been answering.
    pub load: f64,
    pub in_flight: f64,
    pub latency: f64,
    pub usual_latency: f64,
    /// That of the last success.
    pub last_latency: f64,
    /// Since the last outage: the most in flight at a success, and the most at all.
    pub peak: f64,
    pub top: f64,
    /// The breaker has lately refused these calls, so a limit that does is no worse.
    pub has_tripped: bool,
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

    pub fn add(&mut self, later: &Self) {
        self.run = later.run + if later.accepted > 0.0 { 0.0 } else { self.run };
        self.accepted += later.accepted;
        self.rejected += later.rejected;
        self.distinct += later.distinct;
        self.runs += later.runs;
        self.sent += later.sent;
        self.samples = [0, 1].map(|cohort| self.samples[cohort].plus(later.samples[cohort]));
        self.gaps = self.gaps.plus(later.gaps);
        self.gaps_in_runs = self.gaps_in_runs.plus(later.gaps_in_runs);
        self.timed_out += later.timed_out;
        self.given_up += later.given_up;
        self.answered += later.answered;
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

    pub fn mean(self) -> f64 {
        self.sum / self.count.max(1.0)
    }

    /// The square of the mean's standard error.
    pub fn error_squared(self) -> f64 {
        (self.squares / self.count.max(1.0) - self.mean() * self.mean())
            / (self.count - 1.0).max(1.0)
    }
}

impl Gaps {
    fn plus(self, other: Self) -> Self {
        Self {
            accepted: self.accepted.plus(other.accepted),
            rejected: self.rejected.plus(other.rejected),
        }
    }

    /// Whether attempts were accepted for having waited longer, as they are under a limit. By chance
    /// the means are four standard errors apart about once in 30,000 times.
    pub fn show_a_limit(self) -> bool {
        let Self { accepted, rejected } = self;
        let (apart, all) = (accepted.mean() - rejected.mean(), accepted.plus(rejected));
        let error_squared =
            all.error_squared() * all.count * all.count / (accepted.count * rejected.count);
        rejected.count > 0.0 && apart > 1e-3 && apart * apart > 16.0 * error_squared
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
            top: self.top + other.top,
            has_tripped: self.has_tripped || other.has_tripped,
            ..busier
        }
    }
}
