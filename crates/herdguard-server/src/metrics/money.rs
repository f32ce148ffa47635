//! The samples about money: what calls have cost, and where each `spend` limit stands.

use herdguard_core::policy::{Money, Per, UpstreamPolicy};
use herdguard_core::{LimitId, Snapshot};

use super::names;
use super::page::Page;
use crate::costs::Breakdown;

pub fn amount(money: Money) -> f64 {
    money.billionths() as f64 / 1e9
}

/// Only the routes that are metered have these.
pub fn costs(page: &mut Page, target: &str, policy: &UpstreamPolicy, costs: &Breakdown) {
    let currency = policy.currency.to_string();
    for id in policy.route_ids().filter(|&id| policy.calls_on(id).metering.is_on()) {
        let (target, route) = (("target", target), ("route", policy.route_name(id)));
        let sum = costs.by_route.get(&id).copied().unwrap_or_default();
        let cost = amount(Money::from_billionths(sum.cost));
        page.sum(names::COST, &[target, route, ("currency", &currency)], cost);
        page.counter(names::UNMETERED, &[target, route], sum.unmetered);
        if policy.calls_on(id).metering.reads_tokens() {
            for (kind, count) in [
                ("input", sum.tokens.input),
                ("cached_input", sum.tokens.cached_input),
                ("cache_write", sum.tokens.cache_write),
                ("output", sum.tokens.output),
            ] {
                page.counter(names::TOKENS, &[target, route, ("kind", kind)], count);
            }
        }
    }
}

pub fn limits(page: &mut Page, target: &str, policy: &UpstreamPolicy, state: &Snapshot) {
    let currency = policy.currency.to_string();
    for id in policy.route_ids() {
        for limit in &policy.limits_on(id).spend {
            let (route, per) = (policy.route_name(id), limit.per.name());
            let labels =
                [("target", target), ("route", route), ("per", per), ("currency", &currency)];
            let mut gauge =
                |name, billionths| page.gauge(name, &labels, amount(Money::of(billionths)));
            gauge(names::SPEND_LIMIT, limit.limit);
            if let Some(usage) = state.usage(LimitId::of(id, limit)) {
                gauge(names::SPEND_USED, usage.used);
                gauge(names::SPEND_RESERVED, usage.reserved);
                if limit.per != Per::Run {
                    gauge(names::SPEND_PROJECTED, usage.forecast().projected);
                }
            }
        }
    }
}
