//! What a guard has done since it started, in short.

use std::collections::BTreeMap;

use herdguard_core::RouteId;
use herdguard_core::policy::Money;
use herdguard_proxy::Target;

use crate::metrics::REASONS;
use crate::server::Shared;

#[derive(Debug, Default)]
pub struct Tally {
    pub upstream: String,
    pub calls: u64,
    pub retries: u64,
    /// By code, with no zeros.
    pub refusals: BTreeMap<&'static str, u64>,
    /// The quota units spent, if there is a quota.
    pub units: Option<u64>,
    /// What those units added to the overage, by currency.
    pub cost: BTreeMap<Option<String>, Money>,
}

pub fn all(shared: &Shared) -> Vec<Tally> {
    shared.settings.load().targets().filter_map(|(_, target)| tally(shared, target)).collect()
}

fn tally(shared: &Shared, target: &Target) -> Option<Tally> {
    let (name, policy) = (target.guard.name(), target.guard.policy());
    let mut tally = Tally { upstream: name.to_owned(), ..Tally::default() };
    let mut units = Vec::new();
    for (id, route) in shared.reporters.metrics.counters(name)?.routes().iter().enumerate() {
        tally.calls += route.calls.get();
        tally.retries += route.retries.get();
        for (code, count) in REASONS.into_iter().zip(&route.refusals).filter(|it| it.1.get() > 0) {
            *tally.refusals.entry(code).or_default() += count.get();
        }
        let sent: u64 = route.results.iter().map(|count| count.get()).sum();
        units.push(sent.saturating_mul(policy.route(RouteId(id)).map_or(1, |route| route.cost)));
    }
    let total = units.iter().copied().fold(0, u64::saturating_add);
    for (id, usage) in &target.guard.status().state.quotas {
        tally.units = Some(total);
        let Some(price) = &usage.quota.overage else { continue };
        // Others may draw on the same count, so this guard's units are taken as the latest.
        let own = if id.0 == 0 { total } else { units.get(id.0).copied().unwrap_or(0) };
        let added = price.cost_of(own.min(usage.used.saturating_sub(usage.quota.limit)));
        let cost = tally.cost.entry(price.currency.clone()).or_default();
        *cost = Money::from_billionths(cost.billionths().saturating_add(added.billionths()));
    }
    Some(tally)
}
