//! What can be told of an upstream's money only once all of it has been read: whether its
//! currencies agree, and whether there is a way round a cap.

use std::collections::HashMap;

use herdguard_core::policy::{Currency, Meter, Profile, RouteId, UpstreamPolicy};
use herdguard_meter::{PriceTable, Prices};

use super::metering::MeterSettings;
use crate::fault::Fault;
use crate::reader::Reader;
use crate::yaml::Node;
use crate::{UnknownHosts, UpstreamConfig};

/// `levels` are the upstream's settings and then its routes'.
pub(super) fn currency(reader: &mut Reader, levels: &[MeterSettings]) -> Currency {
    let mut named = levels.iter().flat_map(MeterSettings::currencies);
    let first = named.next().map_or(Currency::USD, |(currency, _)| currency);
    for (other, node) in named.filter(|(currency, _)| *currency != first) {
        let message =
            format!("this is in {other}, and a limit or a price that goes with it is in {first}");
        let help = "the guard converts no currency, so write them all in one";
        reader.report_at(node, Fault::new("conflict", message).help(help));
    }
    first
}

/// `at` is the upstream's URL.
pub(super) fn check(
    reader: &mut Reader,
    at: &Node,
    name: &str,
    policy: &UpstreamPolicy,
    prices: &Prices,
    levels: &[MeterSettings],
) {
    let has_overage = |id| policy.limits_on(id).quotas.iter().any(|it| it.overage.is_some());
    let is_capped = policy.route_ids().any(|id| policy.calls_on(id).metering.is_capped());
    for (id, level) in policy.route_ids().zip(levels) {
        let metering = &policy.calls_on(id).metering;
        let pays_overage = has_overage(id) || has_overage(RouteId::NONE);
        if let Some(node) = level.unit_price_at().filter(|_| pays_overage) {
            let fault =
                Fault::new("conflict", "`unit_price` and `overage` would both price these calls");
            reader.report_at(node, fault.help("keep one of them"));
        } else if pays_overage && metering.is_under_spend {
            let message = format!(
                "`spend` does not count the overage of `{name}`; `overage.max_spend` caps that"
            );
            reader.warn(at, "uncapped-calls", message);
        }
        if let Some(node) = level.refusal_at().filter(|_| !is_capped) {
            let message = format!(
                "`unpriced` does nothing for `{name}`, which has no `spend` or `tokens` limit"
            );
            reader.warn(node, "unused-setting", message);
        }

        let needs_prices = metering.is_under_spend
            && matches!(metering.meter, Meter::Tokens(_))
            && metering.unit_price.is_none();
        if needs_prices && prices.table.is_none() && prices.models.is_empty() {
            let message = format!(
                "`{name}` is under a limit in {}, and the built-in prices are in USD",
                policy.currency
            );
            let help =
                "give `model_prices` or `unit_price` in that currency, or set the limit in USD";
            reader.report_at(at, Fault::new("conflict", message).help(help));
        } else if needs_prices && prices.models.is_empty() && is_no_llm(&policy.calls.profile) {
            let message = format!(
                "the calls of `{name}` have no price, so they count nothing against `spend`; give a \
                 `unit_price`, which may be 0 if they are free"
            );
            reader.warn(at, "uncapped-calls", message);
        }
    }
}

fn is_no_llm(profile: &Profile) -> bool {
    !profile.is_llm && *profile != Profile::NONE
}

pub(super) fn table_for(currency: Currency, table: &PriceTable) -> Option<PriceTable> {
    (currency == Currency::USD).then(|| table.clone())
}

fn has_spend(upstream: &UpstreamConfig) -> bool {
    upstream.policy.has_limit(|limits| !limits.spend.is_empty())
}

/// Warns of an upstream that reaches a capped one's API with no cap. `urls` go with `upstreams`.
pub(super) fn warn_of_twins(reader: &mut Reader, upstreams: &[UpstreamConfig], urls: &[&Node]) {
    let capped: HashMap<_, _> =
        upstreams.iter().filter(|it| has_spend(it)).map(|it| (it.url.origin(), it)).collect();
    for (upstream, at) in upstreams.iter().zip(urls) {
        let is_open = !has_spend(upstream) && !upstream.policy.calls.metering.is_under_spend;
        let leads_to = |twin: &&&UpstreamConfig| twin.url.path().starts_with(upstream.url.path());
        if let Some(twin) = capped.get(&upstream.url.origin()).filter(leads_to).filter(|_| is_open)
        {
            let message = format!(
                "`{}` reaches the same API as `{}`, and is outside its `spend` limit",
                upstream.name, twin.name
            );
            reader.warn(at, "uncapped-calls", message);
        }
    }
}

/// `total` is where the limit over all upstreams was written.
pub(super) fn warn_of_tunnels(reader: &mut Reader, total: &Node, unknown_hosts: UnknownHosts) {
    if unknown_hosts == UnknownHosts::Tunnel {
        let message = "with `unknown_hosts: tunnel`, calls to hosts that are not upstreams pass \
                       outside this limit";
        reader.warn(total, "uncapped-calls", message.to_owned());
    }
}
