//! What a guard has done since it started, in short.

use std::collections::BTreeMap;

use herdguard_core::RouteId;
use herdguard_core::policy::Money;
use herdguard_proxy::Target;

use crate::counters::Counts;
use crate::labels::REASONS;
use crate::shared::Shared;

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
    shared
        .settings
        .load()
        .targets()
        .filter_map(|(_, target)| tally(&shared.counts, target))
        .collect()
}

fn tally(counts: &Counts, target: &Target) -> Option<Tally> {
    let (name, policy) = (target.guard().name(), target.guard().policy());
    let mut tally = Tally { upstream: name.to_owned(), ..Tally::default() };
    let mut units = BTreeMap::new();
    let counters = counts.of(name)?;
    for id in policy.route_ids() {
        let route = counters.route(id).unwrap_or_default();
        tally.calls += route.calls.get();
        tally.retries += route.retries.get();
        for (code, count) in REASONS.into_iter().zip(&route.refusals).filter(|it| it.1.get() > 0) {
            *tally.refusals.entry(code).or_default() += count.get();
        }
        let sent: u64 = route.results.iter().map(|count| count.get()).sum();
        units.insert(id, sent.saturating_mul(policy.route(id).map_or(1, |route| route.cost)));
    }
    let total = units.values().copied().fold(0, u64::saturating_add);
    for (id, usage) in &target.guard().status().state.quotas {
        tally.units = Some(total);
        let Some(price) = &usage.quota.overage else { continue };
        // Others may draw on the same count, so this guard's units are taken as the latest.
        let own = match id.route() {
            RouteId::NONE => total,
            route => units.get(&route).copied().unwrap_or(0),
        };
        let added = price.cost_of(own.min(usage.used.saturating_sub(usage.quota.limit)));
        let cost = tally.cost.entry(price.currency.clone()).or_default();
        *cost = Money::from_billionths(cost.billionths().saturating_add(added.billionths()));
    }
    Some(tally)
}
