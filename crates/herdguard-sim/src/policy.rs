//! The policies that are compared. Each is the production core with other settings.

use std::sync::Arc;
use std::time::Duration;

use herdguard_core::detect::Thresholds;
use herdguard_core::policy::{
    Backoff, CallPolicy, Limits, NonIdempotent, Quota, RetryPolicy, Timeouts, UpstreamPolicy,
};

use crate::fleet::Caller;
use crate::scenario::Client;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    NoRetries,
    Retries(Backoff),
    /// Full jitter, within the default retry budget.
    JitterBudget,
    Guard,
}

/// The settings of [`Policy::Guard`].
#[derive(Debug, Clone, Default)]
pub struct Guard {
    pub policy: Arc<UpstreamPolicy>,
    pub thresholds: Thresholds,
    /// Whether the instances share a store.
    pub shared: bool,
}

impl Guard {
    /// The upstream's own quota with the longest period, which stands for the provider's plan.
    pub(crate) fn plan(&self) -> Option<&Quota> {
        self.policy.limits.quotas.iter().max_by_key(|quota| quota.per as u8)
    }
}

impl Policy {
    pub const ALL: [Self; 8] = [
        Self::NoRetries,
        Self::Retries(Backoff::Fixed),
        Self::Retries(Backoff::Exponential),
        Self::Retries(Backoff::FullJitter),
        Self::Retries(Backoff::EqualJitter),
        Self::Retries(Backoff::DecorrelatedJitter),
        Self::JitterBudget,
        Self::Guard,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoRetries => "none",
            Self::Retries(backoff) => backoff.name(),
            Self::JitterBudget => "jitter-budget",
            Self::Guard => "guard",
        }
    }

    /// The core's settings, and what the code that calls it does besides.
    pub(crate) fn settings(self, client: &Client, guard: &Guard) -> (UpstreamPolicy, Caller) {
        let Client { timeout, attempts, delay, base, cap, .. } = *client;
        let budgeted = RetryPolicy {
            attempts,
            base,
            cap,
            non_idempotent: NonIdempotent::Always,
            ..RetryPolicy::default()
        };
        let free = RetryPolicy { budget_floor: u32::MAX, ..budgeted.clone() };
        let retry = match self {
            Self::NoRetries => RetryPolicy { attempts: 1, ..free },
            Self::Retries(backoff @ Backoff::Fixed) => {
                RetryPolicy { backoff, base: delay, cap: delay, ..free }
            }
            Self::Retries(backoff) => RetryPolicy { backoff, ..free },
            Self::JitterBudget => budgeted,
            Self::Guard => {
                let calls = if client.retries_behind_guard { attempts } else { 1 };
                let caller = Caller { timeout: Some(timeout), calls, delay };
                return (UpstreamPolicy::clone(&guard.policy), caller);
            }
        };
        let calls = CallPolicy {
            timeout: Timeouts {
                attempt: Some(timeout),
                total: Some(Duration::MAX),
                ..Timeouts::default()
            },
            retry,
            breaker: None,
            loops: None,
            adaptive: false,
            classify: [].into(),
            ..CallPolicy::default()
        };
        (
            UpstreamPolicy {
                calls: calls.into(),
                limits: Limits::default(),
                ..UpstreamPolicy::default()
            },
            Caller::PATIENT,
        )
    }
}
