//! The generic cell rate algorithm. Unlike a fixed window, it has no edge to burst across.

use std::time::Duration;

use crate::policy::RateLimit;
use crate::time::{Time, nanos};

#[derive(Debug, Clone, Copy)]
pub(super) struct Gcra {
    /// In nanoseconds, as this runs for every attempt.
    interval: u64,
    tolerance: u64,
    /// When the next attempt would be due if all had left at an even pace.
    due: u64,
}

impl Gcra {
    pub fn new(limit: &RateLimit) -> Self {
        Self { interval: nanos(limit.interval()), tolerance: nanos(limit.tolerance()), due: 0 }
    }

    /// When an attempt with `ahead` others before it can leave.
    pub fn ready_at(&self, now: Time, ahead: u64) -> Time {
        let queued = self.interval.saturating_mul(ahead);
        let due = self.due.max(now.as_nanos()).saturating_add(queued);
        Time::from_nanos(due.saturating_sub(self.tolerance)).max(now)
    }

    /// Carries on from the limit before a reload, owing no more than the new limit's whole burst.
    pub fn inherit(&mut self, old: &Self, now: Time) {
        self.due = old.due.min((now + self.longest_refill()).as_nanos());
    }

    /// When the whole burst can be used again.
    pub fn full_at(&self) -> Time {
        Time::from_nanos(self.due)
    }

    /// How long an empty burst takes to refill.
    pub fn longest_refill(&self) -> Duration {
        Duration::from_nanos(self.tolerance.saturating_add(self.interval))
    }

    /// Adds what an earlier process had used of the burst, as the time that it takes to refill.
    pub fn carry_over(&mut self, refill: Duration, now: Time) {
        self.raise_to((self.full_at().max(now) + refill).min(now + self.longest_refill()));
    }

    /// Takes the burst to be in use until then, at least.
    pub fn raise_to(&mut self, full_at: Time) {
        self.due = self.due.max(full_at.as_nanos());
    }

    pub fn take(&mut self, at: Time) {
        self.take_many(1, at);
    }

    pub fn take_many(&mut self, count: u64, at: Time) {
        self.due = self.due.max(at.as_nanos()).saturating_add(self.interval.saturating_mul(count));
    }

    pub fn give_back(&mut self, count: u64) {
        self.due = self.due.saturating_sub(self.interval.saturating_mul(count));
    }
}
