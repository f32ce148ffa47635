//! Spend limits and costs in the form of the admin API.

use std::cmp::Reverse;

use herdguard_core::policy::{Money, Per, Quota, UpstreamPolicy};
use herdguard_core::{LimitId, RouteId, Snapshot, Usage};
use herdguard_proxy::Settings;

use super::wire;
use crate::costs::{Breakdown, Sum};

fn text(billionths: u64) -> String {
    Money::of(billionths).to_string()
}

/// The limits over all upstreams.
pub fn totals(settings: &Settings) -> Vec<wire::Spend> {
    settings.totals.iter().flat_map(|it| limits(it.policy(), &it.status().state)).collect()
}

/// The upstream's own, and then its routes'.
pub fn limits(policy: &UpstreamPolicy, state: &Snapshot) -> Vec<wire::Spend> {
    let on = |id| policy.limits_on(id).spend.iter().map(move |each| limit(policy, state, id, each));
    policy.route_ids().flat_map(on).collect()
}

pub fn limit(policy: &UpstreamPolicy, state: &Snapshot, id: RouteId, limit: &Quota) -> wire::Spend {
    let usage = state.usage(LimitId::of(id, limit));
    let in_period = usage.filter(|_| limit.per != Per::Run);
    wire::Spend {
        route: policy.route(id).map(|route| route.name.clone()),
        per: limit.per.name().to_owned(),
        limit: text(limit.limit),
        currency: policy.currency.to_string(),
        timezone: limit.timezone.iana_name().unwrap_or("UTC").to_owned(),
        used: usage.map(|usage| text(usage.used)),
        reserved: usage.map(|usage| text(usage.reserved)),
        remaining: usage.map(|usage| text(usage.remaining())),
        resets_at: in_period.map(|usage| usage.period.end.to_string()),
        forecast: in_period.map(forecast),
    }
}

fn forecast(usage: &Usage) -> wire::SpendForecast {
    let forecast = usage.forecast();
    let about = |billionths| Money::of(billionths).rounded().to_string();
    wire::SpendForecast {
        per_day: about(forecast.per_day),
        affordable_per_day: about(forecast.affordable_per_day),
        projected: about(forecast.projected),
        runs_out_at: forecast.runs_out_at.map(|at| format!("{at:.0}")),
    }
}

pub fn costs(policy: &UpstreamPolicy, breakdown: Breakdown) -> wire::Costs {
    let unmetered = breakdown.unmetered();
    let mut models: Vec<_> = breakdown.by_model.into_iter().collect();
    models.sort_by_key(|(_, sum)| Reverse(sum.cost));
    let models = models.into_iter().map(|(name, sum)| model(name, sum)).collect();
    wire::Costs { currency: policy.currency.to_string(), unmetered, models }
}

fn model(name: String, sum: Sum) -> wire::Model {
    wire::Model {
        model: Some(name).filter(|name| !name.is_empty()),
        calls: sum.calls,
        estimated_calls: sum.estimated,
        unpriced_calls: sum.unpriced,
        input_tokens: sum.tokens.input,
        cached_input_tokens: sum.tokens.cached_input,
        cache_write_tokens: sum.tokens.cache_write,
        output_tokens: sum.tokens.output,
        cost: Money::from_billionths(sum.cost).to_string(),
    }
}
