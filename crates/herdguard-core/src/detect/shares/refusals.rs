//! `refusals`: the guard itself is failing calls, and no other alert says so.

use super::share::Cause;
use crate::call::{Reason, Refusal};
use crate::detect::{Evidence, Rule, Thresholds, Toll};
use crate::policy::{Scope, Unit};

#[derive(Debug, Clone, Copy)]
pub(super) struct Refused {
    pub refusal: Refusal,
    /// It would have been, but for observe mode.
    pub is_observed: bool,
}

impl Cause for Refused {
    const MAY_BE_CHANCE: bool = false;

    fn is_same(&self, other: &Self) -> bool {
        let kind = |it: &Self| (std::mem::discriminant(&it.refusal.reason), it.refusal.scope);
        kind(self) == kind(other)
    }

    fn evidence(self, toll: Toll) -> Evidence {
        Evidence::Refusals { refusal: self.refusal, is_observed: self.is_observed, toll }
    }
}

/// Whether such refusals are another alert's to tell of. `is_firing` is asked of this upstream's.
pub(super) fn is_told(
    reason: Reason,
    rules: &Thresholds,
    is_firing: impl Fn(Rule) -> bool,
) -> bool {
    is_firing(match reason {
        // The limit over all upstreams has detectors of its own.
        Reason::Spend { id, .. } if id.scope == Scope::Total => return rules.spend_spent.is_some(),
        Reason::Spend { .. } | Reason::Reserved(Unit::Money) => Rule::SpendSpent,
        Reason::Quota { .. } | Reason::Reserved(Unit::QuotaUnits) => Rule::QuotaSpent,
        Reason::BreakerOpen | Reason::Recovering => Rule::BreakerOpen,
        Reason::Loop { .. } | Reason::Repeats { .. } => Rule::RunawayLoop,
        Reason::AgentLoop { .. } => Rule::AgentLoop,
        Reason::Unpriced(_) => Rule::Unpriced,
        Reason::Store => Rule::StoreDown,
        Reason::ManualPause
        | Reason::ProviderPause
        | Reason::Concurrency
        | Reason::Rate
        | Reason::Tokens
        | Reason::Learned(..)
        | Reason::Unlabelled(_) => return false,
    })
}
