//! The retry budget. Jitter spreads retries out; only a budget makes them fewer.

use crate::collections::SlidingCounter;
use crate::policy::{BUDGET_WINDOW, RetryPolicy};
use crate::time::Time;

#[derive(Debug)]
pub(crate) struct RetryBudget(SlidingCounter);

impl RetryBudget {
    pub fn new() -> Self {
        Self(SlidingCounter::at_least(BUDGET_WINDOW))
    }

    pub fn record_send(&mut self, now: Time, is_retry: bool) {
        self.0.add(now, is_retry);
    }

    /// The floor is a minimum and not an addition, so a busy upstream gets its exact share.
    pub fn allows_retry(&self, now: Time, policy: &RetryPolicy) -> bool {
        let [firsts, retries] = self.0.counts(now);
        retries < policy.budget.of(firsts).max(policy.budget_floor.into())
    }
}
