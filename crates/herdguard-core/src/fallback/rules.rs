//! When a call may go on to a fallback.

use crate::call::{Labels, Outcome, Reason, Refusal};
use crate::policy::{LabelKind, Limits, Meaning, RetryOn, UpstreamPolicy};

/// How a call's time at one upstream ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LegEnd {
    Refused(Refusal),
    /// That of its last attempt.
    Attempted(Outcome),
}

/// Whether a refusal says that the upstream cannot take the call now, and not that it must not be made.
pub fn is_for_outage(reason: Reason) -> bool {
    reason == Reason::ProviderPause
        || matches!(reason.code(), "breaker" | "rate" | "tokens" | "concurrency")
}

/// Whether the next fallback is tried after one has refused. A fallback that is paused or spent is
/// only out of use, but a refusal of this caller or this request stands.
pub fn may_pass_over(refusal: Refusal) -> bool {
    refusal.scope.is_none() && refusal.reason.code() != "loop"
}

impl LegEnd {
    /// Whether another upstream may be given the call. `is_safe_to_resend` says that it may be sent
    /// again even if it has been acted on.
    pub fn allows_fallback(self, when: &[RetryOn], is_safe_to_resend: bool) -> bool {
        match self {
            Self::Refused(refusal) => refusal.scope.is_none() && is_for_outage(refusal.reason),
            Self::Attempted(Outcome::Failed(fault)) => fault.is_unsent() || is_safe_to_resend,
            Self::Attempted(outcome @ Outcome::Answered(answer)) => {
                // An empty account is a spent cap that the provider keeps.
                outcome.is_failure(when)
                    && answer.meaning != Meaning::OutOfCredit
                    && answer.should_retry != Some(false)
                    && (answer.is_unprocessed || is_safe_to_resend)
            }
        }
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Attempted(Outcome::Answered(answer))
            if answer.meaning == Meaning::Success && !answer.is_rpc_error)
    }
}

/// How many of the attempts that are `left` a leg may use. One is kept for each later fallback, as
/// far as they go.
pub fn attempts_for_leg(left: u8, later_fallbacks: usize) -> u8 {
    left.saturating_sub(u8::try_from(later_fallbacks).unwrap_or(u8::MAX)).max(1)
}

/// Whether a fallback has each kind of limit that the upstream has on this call's labels. The
/// upstream's `each` does not count what a fallback is sent, so the call would otherwise be outside those limits.
pub fn limits_same_labels(
    upstream: &UpstreamPolicy,
    fallback: &UpstreamPolicy,
    labels: &Labels,
) -> bool {
    let covers_call = |kind: &LabelKind| match kind {
        LabelKind::Caller => true,
        LabelKind::Tenant => !labels.tenant.is_none(),
        LabelKind::Job => !labels.job.is_none(),
        // These stand for the provider's own limits, which the fallback does not share.
        LabelKind::Credential | LabelKind::Host => false,
    };
    let kinds = |it: &Limits| {
        let counts = [it.rates.len(), it.tokens.len(), it.quotas.len(), it.spend.len()];
        counts.into_iter().map(|count| count > 0).chain([it.concurrency.is_some()])
    };
    upstream.each.iter().filter(|each| covers_call(&each.kind)).all(|own| {
        let other = fallback.each.iter().find(|other| other.kind == own.kind);
        other
            .is_some_and(|it| kinds(&own.limits).zip(kinds(&it.limits)).all(|(own, it)| it || !own))
    })
}
