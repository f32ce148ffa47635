//! The detectors' settings. Any value is safe: one that makes no sense is clamped where it is used.

use std::time::Duration;

use super::Rule;
use crate::policy::Percent;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// `None` switches a rule off.
#[derive(Debug, Clone, PartialEq)]
pub struct Thresholds {
    pub retry_waves: Option<RetryWaves>,
    pub runaway_loop: Option<RunawayLoop>,
    pub rate_spike: Option<RateSpike>,
    pub timeouts: Option<Timeouts>,
    pub breaker_open: Option<BreakerOpen>,
    pub budget_empty: Option<BudgetEmpty>,
    pub quota_pace: Option<QuotaPace>,
    pub quota_low: Option<QuotaLow>,
    pub quota_spent: Option<QuotaSpent>,
    pub usage_drift: Option<UsageDrift>,
    pub out_of_credit: Option<OutOfCredit>,
    pub store_down: Option<StoreDown>,
    pub spend_pace: Option<QuotaPace>,
    pub spend_low: Option<QuotaLow>,
    pub spend_spent: Option<QuotaSpent>,
    pub unpriced: Option<Unpriced>,
    pub agent_loop: Option<AgentLoop>,
    pub too_many_labels: Option<TooManyLabels>,
    pub refusals: Option<Share>,
    pub errors: Option<Errors>,
    pub slow: Option<Slow>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RetryWaves {
    /// Evenly spaced bursts that make an alert, from 3 to 16.
    pub waves: u32,
    /// The fewest calls that make a burst.
    pub min_size: u32,
    /// The span in which those bursts must fall.
    pub window: Duration,
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RunawayLoop {
    /// Calls of one request that fail in a row, within `within`.
    pub failures: u32,
    /// Calls of one request within `within`, whatever becomes of them.
    pub repeats: u32,
    pub within: Duration,
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RateSpike {
    /// How many times the baseline the rate must be.
    pub factor: f64,
    /// Calls a second below which nothing is a spike.
    pub floor: f64,
    /// The span over which the rate is taken.
    pub window: Duration,
    /// The span of the mean that it is compared with.
    pub baseline: Duration,
    /// A level that lasts this long becomes the baseline.
    pub accept_after: Duration,
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timeouts {
    /// Attempts that time out in a row, within `within`.
    pub count: u32,
    pub within: Duration,
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BreakerOpen {
    /// How long it must have been open.
    pub after: Duration,
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BudgetEmpty {
    /// Retries denied within `within`.
    pub count: u32,
    pub within: Duration,
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QuotaPace {
    /// The forecast for the period's end, as a share of the limit.
    pub projected: Percent,
    /// The share of the limit that must be used before a forecast is believed.
    pub min_used: Percent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QuotaLow {
    /// The share of the limit that is left.
    pub left: Percent,
}

/// A quota is spent or it is not, so there is nothing to set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QuotaSpent {}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UsageDrift {
    /// The drift, as a share of the units used.
    pub share: Percent,
    pub min_units: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OutOfCredit {
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoreDown {
    /// How long it must have been down.
    pub after: Duration,
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unpriced {
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AgentLoop {
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TooManyLabels {
    pub clear_after: Duration,
}

/// A rule that fires once this `share` of the calls within `within` have gone badly, and at least
/// `count` of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    pub share: Percent,
    pub count: u32,
    pub within: Duration,
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Errors {
    pub share: Percent,
    /// For 401 and 403, which a few customers' own keys can cause.
    pub auth_share: Percent,
    pub count: u32,
    pub within: Duration,
    pub clear_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Slow {
    /// A call is slow if it takes this many times what is usual, and at least `floor`.
    pub factor: f64,
    pub floor: Duration,
    pub share: Percent,
    pub count: u32,
    pub within: Duration,
    /// A slowdown that lasts this long becomes what is usual.
    pub accept_after: Duration,
    pub clear_after: Duration,
}

impl Errors {
    /// For failures, and for 401 and 403.
    pub(super) fn as_shares(&self) -> [Share; 2] {
        let Self { share, auth_share, count, within, clear_after } = *self;
        [share, auth_share].map(|share| Share { share, count, within, clear_after })
    }
}

impl Slow {
    pub(super) fn as_share(&self) -> Share {
        let Self { share, count, within, clear_after, .. } = *self;
        Share { share, count, within, clear_after }
    }
}

impl Thresholds {
    /// The rules that watch a limit over all upstreams. Each upstream has the rest for itself.
    pub fn for_total(mut self) -> Self {
        let kept = [Rule::SpendPace, Rule::SpendLow, Rule::SpendSpent, Rule::TooManyLabels];
        Rule::ALL.into_iter().filter(|it| !kept.contains(it)).for_each(|it| self.switch_off(it));
        self
    }

    pub fn switch_off(&mut self, rule: Rule) {
        match rule {
            Rule::RetryWaves => self.retry_waves = None,
            Rule::RunawayLoop => self.runaway_loop = None,
            Rule::RateSpike => self.rate_spike = None,
            Rule::Timeouts => self.timeouts = None,
            Rule::BreakerOpen => self.breaker_open = None,
            Rule::BudgetEmpty => self.budget_empty = None,
            Rule::QuotaPace => self.quota_pace = None,
            Rule::QuotaLow => self.quota_low = None,
            Rule::QuotaSpent => self.quota_spent = None,
            Rule::UsageDrift => self.usage_drift = None,
            Rule::OutOfCredit => self.out_of_credit = None,
            Rule::StoreDown => self.store_down = None,
            Rule::SpendPace => self.spend_pace = None,
            Rule::SpendLow => self.spend_low = None,
            Rule::SpendSpent => self.spend_spent = None,
            Rule::Unpriced => self.unpriced = None,
            Rule::AgentLoop => self.agent_loop = None,
            Rule::TooManyLabels => self.too_many_labels = None,
            Rule::Refusals => self.refusals = None,
            Rule::Errors => self.errors = None,
            Rule::Slow => self.slow = None,
        }
    }
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            retry_waves: Some(RetryWaves::default()),
            runaway_loop: Some(RunawayLoop::default()),
            rate_spike: Some(RateSpike::default()),
            timeouts: Some(Timeouts::default()),
            breaker_open: Some(BreakerOpen::default()),
            budget_empty: Some(BudgetEmpty::default()),
            quota_pace: Some(QuotaPace::default()),
            quota_low: Some(QuotaLow::default()),
            quota_spent: Some(QuotaSpent::default()),
            usage_drift: Some(UsageDrift::default()),
            out_of_credit: Some(OutOfCredit::default()),
            store_down: Some(StoreDown::default()),
            spend_pace: Some(QuotaPace::default()),
            spend_low: Some(QuotaLow::default()),
            spend_spent: Some(QuotaSpent::default()),
            unpriced: Some(Unpriced::default()),
            agent_loop: Some(AgentLoop::default()),
            too_many_labels: Some(TooManyLabels::default()),
            refusals: Some(Share::default()),
            errors: Some(Errors::default()),
            slow: Some(Slow::default()),
        }
    }
}

impl Default for RetryWaves {
    fn default() -> Self {
        Self { waves: 3, min_size: 10, window: secs(300), clear_after: secs(60) }
    }
}

impl Default for RunawayLoop {
    fn default() -> Self {
        Self { failures: 12, repeats: 25, within: secs(15), clear_after: secs(60) }
    }
}

impl Default for RateSpike {
    fn default() -> Self {
        Self {
            factor: 3.0,
            floor: 5.0,
            window: secs(60),
            baseline: secs(15 * 60),
            accept_after: secs(60 * 60),
            clear_after: secs(60),
        }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { count: 5, within: secs(60), clear_after: secs(60) }
    }
}

impl Default for BreakerOpen {
    fn default() -> Self {
        Self { after: secs(3), clear_after: secs(30) }
    }
}

impl Default for BudgetEmpty {
    fn default() -> Self {
        Self { count: 10, within: secs(60), clear_after: secs(60) }
    }
}

impl Default for QuotaPace {
    fn default() -> Self {
        Self { projected: Percent::whole(110), min_used: Percent::whole(10) }
    }
}

impl Default for QuotaLow {
    fn default() -> Self {
        Self { left: Percent::whole(10) }
    }
}

impl Default for UsageDrift {
    fn default() -> Self {
        Self { share: Percent::whole(5), min_units: 100 }
    }
}

impl Default for OutOfCredit {
    fn default() -> Self {
        Self { clear_after: secs(60) }
    }
}

impl Default for StoreDown {
    fn default() -> Self {
        Self { after: secs(5), clear_after: secs(30) }
    }
}

impl Default for Unpriced {
    /// Such calls are often rare, and each would otherwise be an alert of its own.
    fn default() -> Self {
        Self { clear_after: secs(60 * 60) }
    }
}

impl Default for AgentLoop {
    fn default() -> Self {
        Self { clear_after: secs(60) }
    }
}

impl Default for TooManyLabels {
    fn default() -> Self {
        Self { clear_after: secs(5 * 60) }
    }
}

impl Default for Errors {
    fn default() -> Self {
        let Share { share, count, within, clear_after } = Share::default();
        Self { share, auth_share: Percent::whole(20), count, within, clear_after }
    }
}

impl Default for Share {
    fn default() -> Self {
        Self { share: Percent::whole(10), count: 5, within: secs(30), clear_after: secs(60) }
    }
}

impl Default for Slow {
    fn default() -> Self {
        Self {
            factor: 5.0,
            floor: secs(2),
            share: Percent::whole(50),
            count: 3,
            within: secs(20),
            accept_after: secs(60 * 60),
            clear_after: secs(60),
        }
    }
}
