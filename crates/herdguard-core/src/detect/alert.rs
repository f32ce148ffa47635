//! What a detector reports.

use std::time::Duration;

use super::{CallError, EachLimit, Suspect};
use crate::call::{Refusal, Trip, Unpriced};
use crate::limits::Usage;
use crate::policy::{LabelKind, Money, RouteId};
use crate::time::Time;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rule {
    RetryWaves,
    RunawayLoop,
    RateSpike,
    Timeouts,
    BreakerOpen,
    BudgetEmpty,
    QuotaPace,
    QuotaLow,
    QuotaSpent,
    UsageDrift,
    OutOfCredit,
    StoreDown,
    SpendPace,
    SpendLow,
    SpendSpent,
    Unpriced,
    AgentLoop,
    TooManyLabels,
    Refusals,
    Errors,
    Slow,
}

impl Rule {
    pub const ALL: [Self; 21] = [
        Self::RetryWaves,
        Self::RunawayLoop,
        Self::RateSpike,
        Self::Timeouts,
        Self::BreakerOpen,
        Self::BudgetEmpty,
        Self::QuotaPace,
        Self::QuotaLow,
        Self::QuotaSpent,
        Self::UsageDrift,
        Self::OutOfCredit,
        Self::StoreDown,
        Self::SpendPace,
        Self::SpendLow,
        Self::SpendSpent,
        Self::Unpriced,
        Self::AgentLoop,
        Self::TooManyLabels,
        Self::Refusals,
        Self::Errors,
        Self::Slow,
    ];

    /// The spelling in the configuration and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::RetryWaves => "retry-waves",
            Self::RunawayLoop => "runaway-loop",
            Self::RateSpike => "rate-spike",
            Self::Timeouts => "timeouts",
            Self::BreakerOpen => "breaker-open",
            Self::BudgetEmpty => "budget-empty",
            Self::QuotaPace => "quota-pace",
            Self::QuotaLow => "quota-low",
            Self::QuotaSpent => "quota-spent",
            Self::UsageDrift => "usage-drift",
            Self::OutOfCredit => "out-of-credit",
            Self::StoreDown => "store-down",
            Self::SpendPace => "spend-pace",
            Self::SpendLow => "spend-low",
            Self::SpendSpent => "spend-spent",
            Self::Unpriced => "unpriced",
            Self::AgentLoop => "agent-loop",
            Self::TooManyLabels => "too-many-labels",
            Self::Refusals => "refusals",
            Self::Errors => "errors",
            Self::Slow => "slow",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    Fired(Alert),
    Resolved(Alert),
}

/// One incident. Its rule, route and key tell it from every other of the same upstream.
#[derive(Debug, Clone, PartialEq)]
pub struct Alert {
    /// [`RouteId::NONE`] for the rules that watch the whole upstream.
    pub route: RouteId,
    /// The same on every instance of a fleet: a fingerprint, a hash of some lanes, a quota's place
    /// in `Per::ALL`, or 0.
    pub key: u64,
    /// When the trouble began, which is before the alert fired.
    pub since: Time,
    /// The request at fault, one that shows the trouble, or the lanes that it is on.
    pub request: Option<String>,
    /// Who sent that request, if it is one.
    pub caller: Option<String>,
    pub evidence: Evidence,
    /// It is about failures, and the latest was for the guard's own lack of resources.
    pub is_local: bool,
}

/// The numbers behind an alert, kept up to date while it fires. Rates are calls a second, and
/// `lasted` runs from `since` to the last sign of trouble, so it leaves out the wait to resolve.
#[derive(Debug, Clone, PartialEq)]
pub enum Evidence {
    RetryWaves {
        waves: u64,
        period: Duration,
        /// The calls in the largest wave.
        peak: u64,
        lasted: Duration,
    },
    RunawayLoop {
        /// The calls that the caller made.
        count: u64,
        rate: f64,
        failing: bool,
        /// The attempts that left, the guard's own retries included.
        sent: u64,
        /// The calls that the guard refused.
        saved: u64,
        /// What those would have cost at the overage price.
        money_saved: Option<Cost>,
        lasted: Duration,
    },
    RateSpike {
        /// The latest rate, which is back down in a resolved alert unless `accepted`.
        rate: f64,
        peak: f64,
        baseline: f64,
        calls: u64,
        /// It resolved because the level has lasted long enough to be the new baseline.
        accepted: bool,
        lasted: Duration,
    },
    Timeouts {
        /// The longest run.
        in_a_row: u64,
        total: u64,
        lasted: Duration,
    },
    BreakerOpen {
        /// Why it first opened.
        trip: Trip,
        openings: u64,
        refused: u64,
        probes: u64,
        lasted: Duration,
    },
    BudgetEmpty {
        /// The retries that were due and not made.
        denied: u64,
        lasted: Duration,
    },
    /// This and the next two are also the evidence of the `spend` rules, with a quota of money.
    QuotaPace {
        usage: Usage,
        /// It resolved because `quota-spent` has taken its place.
        spent: bool,
    },
    QuotaLow {
        usage: Usage,
    },
    QuotaSpent {
        usage: Usage,
        refused: u64,
    },
    /// The units that the provider counted and the guard did not send are in `usage.drift`.
    UsageDrift {
        usage: Usage,
    },
    OutOfCredit {
        /// The responses that said so.
        responses: u64,
        lasted: Duration,
    },
    StoreDown {
        /// The `detail` that came with the event: the store's error.
        detail: Option<String>,
        refused: u64,
        lasted: Duration,
    },
    Unpriced {
        why: Unpriced,
        /// The first few models that had no price.
        models: Vec<String>,
        calls: u64,
        refused: u64,
        /// What the calls were charged at the default price.
        charged: Cost,
    },
    AgentLoop {
        tools: String,
        /// The most that one conversation has repeated the cycle.
        repeats: u32,
        calls: u64,
        refused: u64,
        /// Whether every one of those calls was polling.
        is_polling: bool,
        /// The `loops.agent_repeats` in force.
        limit: Option<u32>,
    },
    /// `breaker-open`, on an upstream of many hosts.
    HostsDown {
        hosts: usize,
        /// The first few.
        named: Vec<String>,
        refused: u64,
        lasted: Duration,
    },
    /// `quota-spent` or `spend-spent`, for a limit in `each`.
    EachSpent {
        limit: EachLimit,
        /// How many labels have had a call refused, up to 1,000, and the first few.
        labels: usize,
        named: Vec<String>,
        refused: u64,
    },
    TooManyLabels {
        kind: LabelKind,
        /// Those that shared one allowance.
        calls: u64,
    },
    /// `quota-low`, or `quota-spent` once `is_spent`, for the cap of `overage.max_spend`.
    OverageCap {
        usage: Usage,
        is_spent: bool,
        refused: u64,
    },
    /// This and the next name the commonest cause.
    Refusals {
        refusal: Refusal,
        /// The calls would have been refused, but for observe mode.
        is_observed: bool,
        toll: Toll,
    },
    Errors {
        error: CallError,
        toll: Toll,
    },
    /// With the figures of a recent slow call.
    Slow {
        took: Duration,
        usual: Duration,
        toll: Toll,
    },
}

/// The calls that have gone badly.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Toll {
    pub calls: u64,
    /// The highest that their share of all calls has been.
    pub percent: u8,
    pub lasted: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cost {
    pub amount: Money,
    pub currency: Option<String>,
}

impl Alert {
    pub(super) fn about(self, suspect: &Suspect) -> Self {
        let Suspect { request, caller } = suspect.clone();
        Self { request: Some(request), caller, ..self }
    }

    pub fn rule(&self) -> Rule {
        self.evidence.rule()
    }
}

impl Evidence {
    pub fn rule(&self) -> Rule {
        match self {
            Self::RetryWaves { .. } => Rule::RetryWaves,
            Self::RunawayLoop { .. } => Rule::RunawayLoop,
            Self::RateSpike { .. } => Rule::RateSpike,
            Self::Timeouts { .. } => Rule::Timeouts,
            Self::BreakerOpen { .. } | Self::HostsDown { .. } => Rule::BreakerOpen,
            Self::EachSpent { limit, .. } if limit.currency.is_some() => Rule::SpendSpent,
            Self::EachSpent { .. } => Rule::QuotaSpent,
            Self::TooManyLabels { .. } => Rule::TooManyLabels,
            Self::OverageCap { is_spent: true, .. } => Rule::QuotaSpent,
            Self::OverageCap { .. } => Rule::QuotaLow,
            Self::Refusals { .. } => Rule::Refusals,
            Self::Errors { .. } => Rule::Errors,
            Self::Slow { .. } => Rule::Slow,
            Self::BudgetEmpty { .. } => Rule::BudgetEmpty,
            Self::QuotaPace { usage, .. } if usage.quota.currency.is_some() => Rule::SpendPace,
            Self::QuotaLow { usage } if usage.quota.currency.is_some() => Rule::SpendLow,
            Self::QuotaSpent { usage, .. } if usage.quota.currency.is_some() => Rule::SpendSpent,
            Self::Unpriced { .. } => Rule::Unpriced,
            Self::AgentLoop { .. } => Rule::AgentLoop,
            Self::QuotaPace { .. } => Rule::QuotaPace,
            Self::QuotaLow { .. } => Rule::QuotaLow,
            Self::QuotaSpent { .. } => Rule::QuotaSpent,
            Self::UsageDrift { .. } => Rule::UsageDrift,
            Self::OutOfCredit { .. } => Rule::OutOfCredit,
            Self::StoreDown { .. } => Rule::StoreDown,
        }
    }
}
