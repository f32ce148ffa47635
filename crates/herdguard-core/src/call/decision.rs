//! What admission decides for a call, and the reasons for a wait or for the lack of a retry.

use super::refusal::Reason;
use crate::policy::Unit;
use crate::time::Time;

/// What admission would do with a call's next attempt. It is only a statement: nothing has been
/// spent, and the call has joined no queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Send,
    /// It is the open breaker's probe, if the API's health path answers first.
    CheckHealth,
    /// `until` is before jitter, which is drawn only when the wait is enforced.
    Wait {
        cause: WaitCause,
        until: Time,
    },
    /// Only the store's next reply can settle it, and the call waits for that until `until`.
    NeedLease {
        cause: WaitCause,
        until: Time,
    },
    /// The first attempt may not leave. The same call could pass at `retry_at`, if that is known.
    Refuse {
        reason: Reason,
        retry_at: Option<Time>,
    },
    /// A retry may not leave, so the caller gets the result of the last attempt.
    GiveUp(NoRetry),
}

/// What a call is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitCause {
    Backoff,
    /// This instance has not heard from the store recently enough to know the fleet's state.
    StoreSync,
    QuotaLease,
    /// The call does not fit beside what other calls have reserved, and may once they are settled.
    Reservations(Unit),
    ProviderPause,
    /// Another lane of the account is paused, and the calls in flight will show whether all are.
    PauseVerdict,
    /// Several calls in a row have failed, and those in flight will show whether it is an outage.
    BreakerVerdict,
    BreakerOpen,
    /// The store lets one instance at a time probe an open breaker.
    ProbeGrant,
    Recovering,
    Concurrency,
    Rate,
    Tokens,
    /// With the refusal that it would come to.
    Learned(Reason),
    RetryBudget,
}

impl WaitCause {
    /// The refusal for a call whose deadline passes during this wait. Only retries wait for a
    /// backoff or for the budget, and a retry is never refused.
    pub(crate) fn refusal(self) -> Option<Reason> {
        match self {
            Self::Backoff | Self::RetryBudget => None,
            Self::StoreSync | Self::QuotaLease => Some(Reason::Store),
            Self::ProviderPause | Self::PauseVerdict => Some(Reason::ProviderPause),
            Self::BreakerVerdict | Self::BreakerOpen | Self::ProbeGrant => {
                Some(Reason::BreakerOpen)
            }
            Self::Recovering => Some(Reason::Recovering),
            Self::Concurrency => Some(Reason::Concurrency),
            Self::Rate => Some(Reason::Rate),
            Self::Tokens => Some(Reason::Tokens),
            Self::Learned(reason) => Some(reason),
            Self::Reservations(unit) => Some(Reason::Reserved(unit)),
        }
    }
}

/// Why a failed attempt is the call's last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoRetry {
    NotRetryable,
    /// By a header such as `x-should-retry`, or by its gRPC status.
    ProviderSaidNo,
    OutOfCredit,
    /// `retry.attempts` is 1.
    Disabled,
    BodyNotKept,
    NotIdempotent,
    /// The provider asked for a longer wait than `retry.cap`.
    HintTooLong,
    /// The caller makes its own retries, so each of its calls gets a single attempt.
    CallerRetries,
    AttemptsUsed,
    BudgetEmpty,
    Deadline,
    /// Admission stopped the retry, as it would have refused a first attempt.
    Blocked(Reason),
}
