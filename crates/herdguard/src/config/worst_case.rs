//! The most that a policy allows, whatever the callers and the API do.

use std::time::Duration;

use herdguard_core::policy::{CallPolicy, RateLimit, RoutePolicy, UpstreamPolicy};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WorstCase {
    /// For one call.
    pub attempts: u8,
    /// Until the caller has the response headers or a refusal.
    pub wait: Duration,
    /// Attempts that can leave in 24 hours. `None` means that no rate bounds them.
    pub calls_per_day: Option<u64>,
}

impl WorstCase {
    /// Over all of an upstream's calls, those on its routes included.
    pub fn of_upstream(upstream: &UpstreamPolicy) -> Self {
        let own = Self::new(&upstream.calls, upstream.limits.rates.iter());
        upstream.routes.iter().fold(own, |worst, route| Self {
            attempts: worst.attempts.max(route.calls.retry.attempts),
            wait: worst.wait.max(route.calls.timeout.total),
            ..worst
        })
    }

    pub fn of_route(upstream: &UpstreamPolicy, route: &RoutePolicy) -> Self {
        Self::new(&route.calls, upstream.limits.rates.iter().chain(&route.limits.rates))
    }

    fn new<'a>(calls: &CallPolicy, rates: impl Iterator<Item = &'a RateLimit>) -> Self {
        Self {
            attempts: calls.retry.attempts,
            // Queues, hints and slow uploads all stretch a call, and only this bounds their sum.
            wait: calls.timeout.total,
            calls_per_day: rates.map(calls_per_day).min(),
        }
    }
}

fn calls_per_day(rate: &RateLimit) -> u64 {
    let steady = u128::from(rate.limit.count) * DAY.as_nanos() / rate.limit.per.as_nanos().max(1);
    u64::try_from(steady).unwrap_or(u64::MAX).saturating_add(rate.burst)
}
