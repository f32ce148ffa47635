//! What can be told of an upstream's money only once all of it has been read: whether its
//! currencies agree, and whether there is a way round a cap.

use std::collections::HashMap;

use herdguard_core::policy::{Currency, Limits, Meter, Profile, RouteId, UpstreamPolicy};
use herdguard_meter::{PriceTable, Prices};

use super::metering::MeterSettings;
use crate::fault::Fault;
use crate::reader::Reader;
use crate::yaml::Node;
use crate::{UnknownHosts, UpstreamConfig};

const UNCAPPED: &str = "uncapped-calls";
const UNCOUNTED: &str =
    "its calls count nothing against `spend`; give a `unit_price`, which may be 0 if they are free";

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

/// One upstream, with what was written for it.
pub(super) struct Reviewed<'a> {
    pub name: &'a str,
    pub url_at: &'a Node,
    pub policy: &'a UpstreamPolicy,
    pub prices: &'a Prices,
}

impl Reviewed<'_> {
    /// `levels` are the upstream's settings and then its routes'.
    pub fn check(&self, reader: &mut Reader, levels: &[MeterSettings]) {
        let policy = self.policy;
        let is_capped = policy.route_ids().any(|id| policy.calls_on(id).metering.is_capped());
        for (id, level) in policy.route_ids().zip(levels) {
            self.check_overage(reader, id, level);
            match (&policy.calls_on(id).metering.meter, level.meter_at()) {
                (Meter::Tokens(_), _) => self.check_model_prices(reader, id),
                (_, Some(node)) => self.check_other_meter(reader, id, node),
                (_, None) => {}
            }
            if let Some(node) = level.refusal_at().filter(|_| !is_capped) {
                let message = format!(
                    "`unpriced` does nothing for `{}`, which has no `spend` or `tokens` limit",
                    self.name
                );
                reader.warn(node, "unused-setting", message);
            }
        }
    }

    /// Whether it holds for the route's limits or the upstream's, those in `each` included.
    fn has(&self, id: RouteId, is_set: fn(&Limits) -> bool) -> bool {
        is_set(self.policy.limits_on(id)) || is_set(&self.policy.limits) || self.each_has(is_set)
    }

    fn each_has(&self, is_set: fn(&Limits) -> bool) -> bool {
        self.policy.each.iter().any(|each| is_set(&each.limits))
    }

    fn lacks_unit_price(&self, id: RouteId) -> bool {
        let metering = &self.policy.calls_on(id).metering;
        metering.is_under_spend && metering.unit_price.is_none()
    }

    fn check_overage(&self, reader: &mut Reader, id: RouteId, level: &MeterSettings) {
        if !self.has(id, |limits| limits.quotas.iter().any(|quota| quota.overage.is_some())) {
            return;
        }
        if let Some(node) = level.unit_price_at() {
            let message = "`unit_price` and `overage` would both price these calls";
            reader.report_at(node, Fault::new("conflict", message).help("keep one of them"));
        } else if self.lacks_unit_price(id) {
            let message = format!(
                "`spend` does not count the overage of `{}`; `overage.max_spend` caps that",
                self.name
            );
            reader.warn(self.url_at, UNCAPPED, message);
        }
    }

    fn check_model_prices(&self, reader: &mut Reader, id: RouteId) {
        let (name, profile) = (self.name, self.policy.calls_on(id).profile);
        if !self.lacks_unit_price(id) || !self.prices.models.is_empty() {
            return;
        }
        if self.prices.table.is_none() {
            let currency = self.policy.currency;
            let message = format!(
                "`{name}` is under a limit in {currency}, and the built-in prices are in USD"
            );
            let help =
                "give `model_prices` or `unit_price` in that currency, or set the limit in USD";
            reader.report_at(self.url_at, Fault::new("conflict", message).help(help));
        } else if !profile.is_llm && profile != Profile::NONE {
            let message = format!("`{name}` is no LLM, so {UNCOUNTED}");
            reader.warn(self.url_at, UNCAPPED, message);
        }
    }

    /// For a `meter` that counts no tokens.
    fn check_other_meter(&self, reader: &mut Reader, id: RouteId, node: &Node) {
        let has_tokens = |limits: &Limits| !limits.tokens.is_empty();
        // A route may leave the upstream's limits, and so those of its `each`, by its own `meter`.
        if has_tokens(self.policy.limits_on(id))
            || (id == RouteId::NONE && self.each_has(has_tokens))
        {
            let message = "this `meter` counts no tokens, so `tokens` would do nothing";
            let help = "write `meter: auto`, or remove `tokens`";
            reader.report_at(node, Fault::new("conflict", message).help(help));
        }
        // Such units are credits that are paid for apart from the total, and the quota caps them.
        let is_prepaid = self.policy.calls_on(id).metering.reads_units()
            && self.has(id, |limits| !limits.quotas.is_empty())
            && !self.has(id, |limits| !limits.spend.is_empty());
        if self.lacks_unit_price(id) && !is_prepaid {
            reader.warn(node, UNCAPPED, format!("with this `meter`, {UNCOUNTED}"));
        }
    }
}

pub(super) fn table_for(currency: Currency, table: &PriceTable) -> Option<PriceTable> {
    (currency == Currency::USD).then(|| table.clone())
}

fn has_spend(upstream: &UpstreamConfig) -> bool {
    upstream.policy.has_limit(|limits| !limits.spend.is_empty())
}

/// Warns of an upstream that reaches a capped one's API with no cap. `urls` go with `upstreams`.
pub(super) fn warn_of_twins(reader: &mut Reader, upstreams: &[UpstreamConfig], urls: &[&Node]) {
    let (by_pattern, by_url): (Vec<_>, Vec<_>) =
        upstreams.iter().filter(|it| has_spend(it)).partition(|it| it.hosts.is_some());
    let by_url: HashMap<_, _> = by_url.into_iter().map(|it| (it.url.origin(), it)).collect();
    for (upstream, at) in upstreams.iter().zip(urls).filter(|(it, _)| it.hosts.is_none()) {
        let is_open = !has_spend(upstream) && !upstream.policy.calls.metering.is_under_spend;
        let leads_to = |twin: &&&UpstreamConfig| twin.url.path().starts_with(upstream.url.path());
        let covers = |twin: &&&UpstreamConfig| {
            twin.hosts.iter().flat_map(|it| &it.patterns).any(|it| it.names(&upstream.url))
        };
        let twin = by_url.get(&upstream.url.origin()).filter(leads_to);
        if is_open && let Some(twin) = twin.or_else(|| by_pattern.iter().find(covers)) {
            let message = format!(
                "`{}` reaches the same API as `{}`, and is outside its `spend` limit",
                upstream.name, twin.name
            );
            reader.warn(at, UNCAPPED, message);
        }
    }
}

/// `total` is where the limit over all upstreams was written.
pub(super) fn warn_of_tunnels(reader: &mut Reader, total: &Node, unknown_hosts: UnknownHosts) {
    if unknown_hosts == UnknownHosts::Tunnel {
        let message = "with `unknown_hosts: tunnel`, calls to hosts that are not upstreams pass \
                       outside this limit";
        reader.warn(total, UNCAPPED, message.to_owned());
    }
}
