//! The guards' state in the form of the admin API.

use std::net::SocketAddr;

use herdguard_config::{Location, Spelled};
use herdguard_core::policy::{Quota, UpstreamPolicy};
use herdguard_core::{BreakerState, Learned, LimitId, RouteId, Snapshot, Usage};
use herdguard_proxy::{CacheStats, Denied, FallbackResult, Settings, Target};
use http::HeaderMap;

use super::observed::{observed, unguarded_hosts};
use super::{each, money, wire};
use crate::costs::Breakdown;
use crate::counters::Counters;
use crate::learned::LaneLabels;
use crate::pauses;
use crate::shared::Shared;

pub fn status(Shared { settings, counts, costs, lanes, unguarded, .. }: &Shared) -> wire::Status {
    let settings = &settings.load();
    let mut store = wire::Store {
        location: settings.store.to_string(),
        shared: matches!(settings.store, Location::Redis(_)),
        healthy: true,
        error: None,
        fleet_size: 1,
    };
    let mut upstreams = Vec::new();
    for (name, target) in settings.targets() {
        let status = target.guard().status();
        store.healthy &= status.state.store_down.is_none() && status.store_error.is_none();
        store.error = store.error.or(status.store_error.map(|error| error.to_string()));
        store.fleet_size = store.fleet_size.max(status.state.fleet_size);
        let counters = counts.of(name).unwrap_or_default();
        upstreams.push(upstream(target, &status.state, (&counters, costs.of(name)), lanes));
    }
    let guards: Vec<_> = settings.targets().map(|(_, target)| target.guard()).collect();
    let pauses = pauses::in_force(&guards);
    let each = settings.totals.iter().flat_map(|it| each::limits(it.policy(), &it.status().state));
    wire::Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        store,
        upstreams,
        spend: money::totals(settings),
        price_table: wire::PriceTable { date: settings.prices_of.clone() },
        each: each.collect(),
        unguarded_hosts: unguarded_hosts(unguarded),
        pauses: pauses
            .iter()
            .map(|(target, upstream)| wire::Pause::new(target, *upstream))
            .collect(),
    }
}

pub fn as_proxy(settings: &Settings, listen: SocketAddr) -> wire::Proxy {
    let certificate = settings.authority.certificate.clone();
    let unknown_hosts = settings.unknown_hosts.spelling().to_owned();
    let has_admin_token = settings.access.check_admin(&HeaderMap::new()) == Err(Denied::AdminToken);
    let (hosts, tls) = (settings.hosts(), settings.tls.is_some());
    wire::Proxy { listen, hosts, unknown_hosts, certificate, tls, has_admin_token }
}

fn upstream(
    target: &Target,
    state: &Snapshot,
    (counters, costs): (&Counters, Breakdown),
    lanes: &LaneLabels,
) -> wire::Upstream {
    let policy = target.guard().policy();
    let health = |id: RouteId| {
        let route = state.route(id);
        let breaker = match route.map(|route| route.breaker) {
            _ if policy.calls_on(id).breaker.is_none() => "off",
            Some(BreakerState::Closed) | None => "closed",
            Some(BreakerState::Open) => "open",
            Some(BreakerState::Recovering) => "recovering",
        };
        wire::Health {
            breaker: breaker.to_owned(),
            held: route.map_or(0, |route| route.held),
            open_breakers: route.map_or(0, |route| route.open_breakers),
            provider_pauses: route.map_or(0, |route| route.provider_pauses),
        }
    };
    let quotas = policy.route_ids().flat_map(|id| {
        policy.limits_on(id).quotas.iter().map(move |each| quota(policy, state, id, each))
    });
    let routes = policy.routes.iter().map(|route| wire::Route {
        name: route.name.clone(),
        health: health(route.id),
        observed: observed(policy, counters, Some(route.id)),
    });
    let fallbacks = target.fallbacks.iter().flat_map(|all| &all.list).map(|(fallback, counts)| {
        let [served, failed, refused] = FallbackResult::ALL.map(|result| counts.get(result));
        wire::Fallback { to: fallback.to.clone(), served, failed, refused }
    });
    let learned = state.learned.iter().map(|it| learned(it, target, lanes));
    wire::Upstream {
        name: target.guard().name().to_owned(),
        url: target.display_url.clone(),
        paused: state.paused,
        in_flight: state.load.in_flight,
        waiting: state.load.waiting,
        health: health(RouteId::NONE),
        quotas: quotas.collect(),
        routes: routes.collect(),
        spend: money::limits(policy, state),
        costs: money::costs(policy, costs),
        each: each::limits(policy, state),
        many_hosts: policy.has_many_hosts,
        cache: target.cache.as_ref().map(|cache| {
            let CacheStats { entries, bytes, waiting, joined, stale } = cache.stats();
            wire::Cache { entries, bytes, waiting, joined, stale }
        }),
        fallbacks: fallbacks.collect(),
        learned: learned.collect(),
        observed: observed(policy, counters, None),
    }
}

fn learned(limit: &Learned, target: &Target, lanes: &LaneLabels) -> wire::Learned {
    let (host, calls) = lanes.of(target.guard().name(), limit).unzip();
    wire::Learned {
        route: target.guard().policy().route(limit.route).map(|route| route.name.clone()),
        host: host.flatten(),
        calls: calls.unwrap_or_else(|| "calls made through other guards".to_owned()),
        measure: limit.measure.name().to_owned(),
        limit: (limit.limit * 100.0).round() / 100.0,
        from: limit.lesson.name().to_owned(),
        why: limit.lesson.explanation().to_owned(),
        on_trial: limit.is_on_trial,
        age_seconds: limit.age.as_secs(),
    }
}

pub fn quota(policy: &UpstreamPolicy, state: &Snapshot, id: RouteId, quota: &Quota) -> wire::Quota {
    let (usage, overage) = (state.usage(LimitId::quota(id, quota.per)), quota.overage.as_ref());
    wire::Quota {
        route: policy.route(id).map(|route| route.name.clone()),
        per: quota.per.spelling().to_owned(),
        limit: quota.limit,
        timezone: quota.timezone.iana_name().unwrap_or("UTC").to_owned(),
        on_limit: quota.on_limit.spelling().to_owned(),
        currency: overage.and_then(|overage| overage.currency.clone()),
        max_spend: overage.and_then(|overage| overage.max_spend).map(|most| most.to_string()),
        used: usage.map(|usage| usage.used),
        remaining: usage.map(Usage::remaining),
        drift: usage.map(|usage| usage.drift),
        resets_at: usage.map(|usage| usage.period.end.to_string()),
        spend: usage.and_then(|usage| quota.spend(usage.used)).map(|spend| spend.to_string()),
        forecast: usage.map(forecast),
    }
}

fn forecast(usage: &Usage) -> wire::Forecast {
    let (forecast, price) = (usage.forecast(), usage.quota.overage.as_ref());
    wire::Forecast {
        per_day: forecast.per_day,
        affordable_per_day: forecast.affordable_per_day,
        projected: forecast.projected,
        runs_out_at: forecast.runs_out_at.map(|at| format!("{at:.0}")),
        overage: forecast.overage,
        spend: price.map(|price| price.cost_of(forecast.overage).to_string()),
    }
}
