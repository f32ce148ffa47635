//! The limits of `each` in the form of the admin API.

use herdguard_config::units::format_frequency;
use herdguard_core::Snapshot;
use herdguard_core::policy::{Each, Money, OnUnlabelled, Per, Quota, RateLimit, UpstreamPolicy};

use super::wire;

pub fn limits(policy: &UpstreamPolicy, state: &Snapshot) -> Vec<wire::Each> {
    policy.each.iter().map(|each| limit(policy, state, each)).collect()
}

fn limit(policy: &UpstreamPolicy, state: &Snapshot, each: &Each) -> wire::Each {
    let (counts, limits) = (state.each.iter().find(|it| it.kind == each.kind), &each.limits);
    let rates = |rates: &[RateLimit]| rates.iter().map(|it| format_frequency(it.limit)).collect();
    let units = |quota: &Quota| in_period(quota.limit.to_string(), quota.per);
    let money = |spend: &Quota| {
        in_period(format!("{} {}", Money::of(spend.limit), policy.currency), spend.per)
    };
    let unlabelled = match each.unlabelled {
        OnUnlabelled::Allow => "allow",
        OnUnlabelled::Refuse => "refuse",
    };
    wire::Each {
        kind: each.kind.name().to_owned(),
        concurrency: limits.concurrency,
        rate: rates(&limits.rates),
        quota: limits.quotas.iter().map(units).collect(),
        tokens: rates(&limits.tokens),
        spend: limits.spend.iter().map(money).collect(),
        unlabelled: unlabelled.to_owned(),
        live: counts.map_or(0, |counts| counts.live),
        unlabelled_calls: counts.map_or(0, |counts| counts.unlabelled),
        overflowed_calls: counts.map_or(0, |counts| counts.overflowed),
    }
}

/// As the configuration spells it, where a limit on a whole job has no period.
fn in_period(amount: String, per: Per) -> String {
    if per == Per::Job { amount } else { format!("{amount}/{}", per.name()) }
}
