//! What an upstream is like when it is well.

use std::time::Duration;

use crate::time::{Time, nanos};

/// Roughly how far back the usual rate looks.
const HORIZON: Duration = Duration::from_secs(20);

/// One second, less the moment that the caller's timer runs before its request reaches us.
const MIN_OVERDUE: Duration = Duration::from_millis(950);

#[derive(Debug, Default)]
pub(crate) struct Baseline {
    /// Smoothed as TCP smooths its round-trip time (RFC 6298): the mean and the spread, in
    /// nanoseconds.
    latency: Option<(u64, u64)>,
    answers: u32,
    span: Duration,
    last_answer: Option<Time>,
}

impl Baseline {
    pub fn record(&mut self, now: Time, took: Duration) {
        let took = nanos(took);
        self.latency = Some(match self.latency {
            None => (took, took / 4),
            Some((mean, spread)) => {
                (mean - mean / 8 + took / 8, spread - spread / 4 + mean.abs_diff(took) / 4)
            }
        });
        if let Some(last) = self.last_answer.replace(now) {
            self.answers = self.answers.saturating_add(1);
            self.span += now.since(last).min(HORIZON / 2);
        }
        if self.span > HORIZON {
            (self.answers, self.span) = (self.answers.div_ceil(2), self.span / 2);
        }
    }

    /// An outage is no part of the usual rate.
    pub fn interrupt(&mut self) {
        self.last_answer = None;
    }

    pub fn latency(&self) -> Duration {
        self.latency.map_or(Duration::ZERO, |(mean, _)| Duration::from_nanos(mean))
    }

    /// An attempt that has taken this long is well past the usual latency.
    pub fn overdue(&self) -> Duration {
        let (mean, spread) = self.latency.unwrap_or_default();
        Duration::from_nanos(mean.saturating_add(mean.max(spread.saturating_mul(4))))
            .max(MIN_OVERDUE)
    }

    /// Answers a second, once there has been time to tell.
    pub fn rate(&self) -> Option<f64> {
        (self.span >= Duration::from_secs(1))
            .then(|| f64::from(self.answers) / self.span.as_secs_f64())
    }
}
