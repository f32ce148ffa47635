//! Whether an attempt is followed by another, and when.

use std::time::Duration;

use super::transition::Transition;
use crate::call::{CallerRetries, Idempotency, NoRetry, Outcome, Reason};
use crate::health::BreakerState;
use crate::policy::{Backoff, Meaning, RetryPolicy};
use crate::time::Time;

/// A driver expects every wait to end in the future, even a backoff of zero.
const MIN_DELAY: Duration = Duration::from_nanos(1);

impl Transition<'_> {
    /// When the next attempt may ask for admission, if there is to be one.
    pub(super) fn plan_retry(&mut self, outcome: Outcome) -> Result<Time, NoRetry> {
        if matches!(outcome, Outcome::Answered(answer) if answer.meaning == Meaning::OutOfCredit) {
            return Err(NoRetry::OutOfCredit);
        }
        if !outcome.asks_for_retry(&self.route.policy.retry.when) {
            let said_no =
                matches!(outcome, Outcome::Answered(it) if it.should_retry == Some(false));
            return Err(if said_no { NoRetry::ProviderSaidNo } else { NoRetry::NotRetryable });
        }
        if self.call.repeat && !self.has_budget() {
            return Err(NoRetry::BudgetEmpty);
        }
        // A retry that the guard cannot make is left to the caller's SDK, which may know it is safe.
        if let Some(why) = self.cannot_resend(outcome) {
            return Err(why);
        }
        if self.call.attempts.left() == 0 {
            let is_single = self.call.attempts() == 1;
            return Err(if is_single { NoRetry::CallerRetries } else { NoRetry::AttemptsUsed });
        }
        if let Some(why) = self.would_be_blocked() {
            return Err(why);
        }
        let from = self.now + self.draw_delay(outcome);
        if from < self.call.deadline { Ok(from) } else { Err(NoRetry::Deadline) }
    }

    fn has_budget(&self) -> bool {
        self.route.budget.allows_retry(self.now, &self.route.policy.retry)
    }

    fn cannot_resend(&self, outcome: Outcome) -> Option<NoRetry> {
        let retry = &self.route.policy.retry;
        let unsent = matches!(outcome, Outcome::Failed(fault) if fault.is_unsent());
        let is_unprocessed = matches!(outcome, Outcome::Answered(answer) if answer.is_unprocessed)
            && self.call.request.idempotency != Idempotency::SingleUse;
        if retry.attempts <= 1 {
            Some(NoRetry::Disabled)
        } else if !unsent && !is_unprocessed && !self.call.is_safe_to_resend(retry.non_idempotent) {
            Some(NoRetry::NotIdempotent)
        } else if !self.call.replayable {
            Some(NoRetry::BodyNotKept)
        } else if wait_hint(outcome).is_some_and(|hint| hint > retry.cap) {
            Some(NoRetry::HintTooLong)
        } else {
            None
        }
    }

    /// Admission would stop the retry anyway, so the caller need not sit through a backoff. With
    /// `breaker.wait` the retry is planned regardless, as it can wait for the outage to end.
    fn would_be_blocked(&self) -> Option<NoRetry> {
        if self.route.policy.breaker.as_ref().is_some_and(|breaker| !breaker.wait.is_zero()) {
            None
        } else if self.route.breakers.of(self.call.request.lane()).state() == BreakerState::Open {
            Some(NoRetry::Blocked(Reason::BreakerOpen))
        } else if !self.has_budget() {
            Some(NoRetry::BudgetEmpty)
        } else {
            None
        }
    }

    /// The backoff, or the provider's hint with some jitter if that is longer.
    fn draw_delay(&mut self, outcome: Outcome) -> Duration {
        let RetryPolicy { backoff, base, cap, .. } = self.route.policy.retry;
        let call = &mut *self.call;
        call.last_delay =
            backoff.delay(base, cap, call.attempts().into(), call.last_delay, &mut call.jitter);
        let stands_in = call.request.caller_retries == CallerRetries::UnlessForbidden;
        let least = match wait_hint(outcome) {
            Some(hint) => hint + call.jitter.up_to(base.max(hint / 5).min(cap)),
            // The SDK will be told not to retry, so ours must outlast any outage that its own would.
            None if stands_in && backoff == Backoff::FullJitter => {
                let (attempts, jitter) = (call.attempts().into(), &mut call.jitter);
                let longest = Backoff::Exponential.delay(base, cap, attempts, base, jitter);
                (longest + jitter.up_to(longest / 2)).min(cap).max(MIN_DELAY)
            }
            None => MIN_DELAY,
        };
        call.last_delay.max(least)
    }
}

fn wait_hint(outcome: Outcome) -> Option<Duration> {
    match outcome {
        Outcome::Answered(answer) => answer.wait,
        Outcome::Failed(_) => None,
    }
}
