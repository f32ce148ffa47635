//! When a call may go on to a fallback.

use crate::call::{Labels, Outcome, Reason, Refusal};
use crate::policy::{LabelKind, Meaning, RetryOn, RouteId, UpstreamPolicy};
use crate::upstream::Snapshot;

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

/// Whether a fallback limits every label that the upstream limits this call by. The upstream's
/// `each` does not count what a fallback is sent, so the call would otherwise be outside those limits.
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
    let mut kinds = upstream.each.iter().map(|each| each.kind).filter(covers_call);
    kinds.all(|kind| fallback.each.iter().any(|each| each.kind == kind))
}

/// Whether a quota or a `spend` limit has no room for a call on this route. Admission asks the
/// breaker first, so a refusal for an outage does not show that.
///
/// `least_cost` is the meter's figure for the call, in billionths.
pub fn has_spent_cap(
    policy: &UpstreamPolicy,
    state: &Snapshot,
    route: RouteId,
    least_cost: u64,
) -> bool {
    let units = policy.route(route).map_or(1, |route| route.cost);
    let price = policy.calls_on(route).metering.unit_price.unwrap_or_default();
    let money = least_cost.saturating_add(price.saturating_mul(units));
    let mut caps =
        state.quotas.iter().filter(|(id, _)| [route, RouteId::NONE].contains(&id.route()));
    caps.any(|(_, usage)| {
        let needed = if usage.quota.currency.is_some() { money } else { units };
        usage.quota.ceiling().is_some_and(|most| most.saturating_sub(usage.used) < needed)
    })
}
