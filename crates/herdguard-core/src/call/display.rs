//! Events in plain words, for a debug log. The text names no request, so it holds no secret.

use std::fmt::{self, Display, Formatter};

use super::decision::{NoRetry, WaitCause};
use super::event::{CallEnd, Event, EventKind, Trip};
use super::outcome::Outcome;
use crate::policy::Money;

impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.kind {
            EventKind::Offered { repeat: false } => f.write_str("the call began"),
            EventKind::Offered { repeat: true } => {
                f.write_str("the call began, as the caller's own retry of a failed request")
            }
            EventKind::Waiting { cause, until } => {
                write!(f, "waiting up to {:.1?} for {cause}", until.since(self.at))
            }
            EventKind::Sent { attempt, probe: false } => write!(f, "attempt {attempt} is admitted"),
            EventKind::Sent { attempt, probe: true } => {
                write!(f, "attempt {attempt} is admitted, as the open breaker's probe")
            }
            EventKind::AttemptEnded { attempt, outcome: Some(outcome), took } => {
                write!(f, "attempt {attempt} ended after {took:.1?} with {outcome}")
            }
            EventKind::AttemptEnded { attempt, outcome: None, took } => {
                write!(
                    f,
                    "attempt {attempt} was cut short by its caller after {took:.1?}, so it is not held against the API"
                )
            }
            EventKind::StreamEnded { failed: false, .. } => {
                f.write_str("the response's body ended")
            }
            EventKind::Charged(bill) => {
                let how = if bill.is_estimate { ", by estimate" } else { "" };
                write!(
                    f,
                    "charged {} for {} tokens{how}",
                    Money::of(bill.cost),
                    bill.tokens.total()
                )
            }
            EventKind::AgentLoop { cycle, is_polling } => {
                let what = if is_polling { "polled with" } else { "repeated" };
                write!(f, "the agent has {what} the same tool calls {} times", cycle.repeats)
            }
            EventKind::StreamEnded { failed: true, .. } => {
                f.write_str("the event stream ended with an error")
            }
            EventKind::HealthChecked { outcome, took } => {
                write!(f, "the GET of breaker.probe ended after {took:.1?} with {outcome}")
            }
            EventKind::RetryPlanned { attempt, delay } => {
                write!(f, "attempt {attempt} is planned in {delay:.1?}")
            }
            EventKind::NotRetried(why) => write!(f, "not retried: {why}"),
            EventKind::Refused(refusal) => {
                write!(f, "refused ({}): {refusal}", refusal.reason.code())
            }
            EventKind::WouldRefuse(refusal) => {
                write!(f, "enforcing would have refused it ({}): {refusal}", refusal.reason.code())
            }
            EventKind::WouldTimeOut(limit) => {
                write!(f, "enforcing would have cut it short ({})", limit.name())
            }
            EventKind::CallEnded { end, attempts, units, took, .. } => write!(
                f,
                "the call ended after {took:.1?}: {end} (attempts: {attempts}, quota cost: {units})"
            ),
            EventKind::BudgetEmpty => f.write_str("the retry budget is empty"),
            EventKind::BreakerOpened { trip, .. } => write!(f, "the breaker opened: {trip}"),
            EventKind::BreakerClosed { outage, .. } => {
                write!(f, "the breaker closed after {outage:.1?}")
            }
            EventKind::Held { failures, until } => write!(
                f,
                "the request is held for {:.1?}: it failed {failures} times in a row",
                until.since(self.at)
            ),
            EventKind::Released => f.write_str("the request is no longer held"),
            EventKind::Repeating { sends } => write!(f, "the request has been sent {sends} times"),
            EventKind::ProviderPaused { until, .. } => {
                write!(f, "the provider asked to wait {:.1?}", until.since(self.at))
            }
            EventKind::LimitLearned { lesson, measure, .. } => {
                write!(f, "a limit on {} is in force, as {}", measure.name(), lesson.explanation())
            }
            EventKind::LimitLifted { lesson, .. } => {
                write!(f, "the limit learned from {} is lifted", lesson.name())
            }
            EventKind::TooManyLabels(kind) => write!(
                f,
                "too many labels are live, so its {} shares one allowance with the other new ones",
                kind.name()
            ),
            EventKind::OutOfCredit => f.write_str("the account is out of credit"),
            EventKind::ManualPause { paused: true } => f.write_str("paused by the operator"),
            EventKind::ManualPause { paused: false } => f.write_str("resumed by the operator"),
            EventKind::Drift { limit, units } => write!(
                f,
                "the provider counts {units} more units this {} than the guard did",
                limit.per.name()
            ),
            EventKind::StoreDown => f.write_str("the store is down"),
            EventKind::StoreUp { outage } => write!(f, "the store is back after {outage:.1?}"),
        }
    }
}

impl Display for WaitCause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Backoff => "the backoff to end",
            Self::StoreSync => "a reply from the store",
            Self::QuotaLease => "the store to grant quota units or money",
            Self::Reservations(_) => "other calls to settle what they have reserved",
            Self::Tokens => "its turn under `tokens`",
            Self::ProviderPause => "the provider's pause to end",
            Self::PauseVerdict => {
                "the calls in flight to show how far the provider's pause reaches"
            }
            Self::BreakerVerdict => "the calls in flight to show whether the API is down",
            Self::BreakerOpen => "the open breaker to close, or for a turn to probe it",
            Self::ProbeGrant => "the store to grant the breaker's probe",
            Self::Recovering => "the recovering API to take more calls",
            Self::Concurrency => "a free slot under concurrency.limit",
            Self::Rate => "its turn under rate.limit",
            Self::Learned(_) => "its turn under a limit learned from the API",
            Self::RetryBudget => "the retry budget to refill",
        })
    }
}

impl Display for NoRetry {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotRetryable => "retry.when does not cover this failure",
            Self::ProviderSaidNo => "the response says not to retry",
            Self::OutOfCredit => "the account is out of credit",
            Self::Disabled => "retry.attempts is 1",
            Self::BodyNotKept => {
                "the request's body was over retry.replay_buffer, or could not be kept"
            }
            Self::NotIdempotent => {
                "the API may have acted on the request, and retry.non_idempotent forbids a resend"
            }
            Self::HintTooLong => "the provider asked for a longer wait than retry.cap",
            Self::CallerRetries => "the caller makes its own retries",
            Self::AttemptsUsed => "all of retry.attempts are used",
            Self::BudgetEmpty => "the retry budget is empty",
            Self::Deadline => "the call's deadline leaves no time for another attempt",
            Self::Blocked(reason) => return reason.fmt(f),
        })
    }
}

impl Display for CallEnd {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Completed => "the last result stands",
            Self::Refused => "refused",
            Self::CallerLeft => "the caller left",
            Self::CutOff => "the response was cut off",
            Self::BadRequest => "the caller's request broke off",
        })
    }
}

impl Display for Trip {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::FailureRate { failures, calls } => {
                write!(f, "{failures} of the last {calls} calls failed")
            }
            Self::Run { failures } => write!(f, "{failures} calls in a row failed"),
            Self::BudgetEmpty => f.write_str("the retry budget is empty"),
            Self::Probe => f.write_str("its probe's stream failed"),
            Self::Restored { .. } => f.write_str("it was open when this guard started"),
            Self::Fleet => f.write_str("the API is failing for another instance"),
        }
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered(answer) => {
                write!(f, "status {} ({})", answer.status, answer.meaning.name())
            }
            Self::Failed(fault) => write!(f, "no response ({})", fault.code()),
        }
    }
}
