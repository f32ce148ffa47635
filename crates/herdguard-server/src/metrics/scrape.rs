//! Reading the counters and the guards' state. Gauges are read here, so they cost calls nothing.

use std::collections::BTreeMap;

use herdguard_core::detect::Rule;
use herdguard_core::policy::{Quota, UpstreamPolicy};
use herdguard_core::{BreakerState, LimitId, Pause, Snapshot, Usage};
use herdguard_proxy::{FallbackResult, Target};

use super::money::{self, amount};
use super::names;
use super::page::{Labels, Page};
use crate::access_log;
use crate::alerts::{Alerts, DeliveryCounts, Report};

use crate::counters::RouteCounters;
use crate::labels::{REASONS, RESULTS, UNSENT};
use crate::shared::Shared;

const BREAKER_STATES: [(BreakerState, &str); 3] = [
    (BreakerState::Closed, "closed"),
    (BreakerState::Open, "open"),
    (BreakerState::Recovering, "recovering"),
];

/// It follows the settings in force, so what a reload removed is left out.
pub fn read(shared: &Shared, alerts: &Alerts) -> Page {
    let (Shared { counts: all_counts, costs, .. }, settings) = (shared, shared.settings.load());
    let mut page = Page::default();
    let firing = alerts.firing();
    let (mut store_up, mut fleet_size) = (true, 1);
    for (name, target) in settings.targets() {
        let policy = target.guard().policy();
        if let Some(counters) = all_counts.of(name) {
            for id in policy.route_ids() {
                let (route, counters) =
                    (policy.route_name(id), counters.route(id).unwrap_or_default());
                counts(&mut page, name, route, &counters);
                observed(&mut page, (name, route), policy.calls_on(id).observes(), &counters);
            }
        }
        let status = target.guard().status();
        store_up &= status.state.store_down.is_none() && status.store_error.is_none();
        fleet_size = fleet_size.max(status.state.fleet_size);
        state(&mut page, name, policy, &status.state);
        pauses(&mut page, name, &target.guard().pauses());
        each(&mut page, name, &status.state);
        learned(&mut page, name, policy, &status.state);
        stand_ins(&mut page, name, target);
        money::costs(&mut page, name, policy, &costs.of(name));
        money::limits(&mut page, name, policy, &status.state);
        alerts_firing(&mut page, name, &firing);
    }
    for total in &settings.totals {
        let state = total.status().state;
        money::limits(&mut page, total.name(), total.policy(), &state);
        each(&mut page, total.name(), &state);
        alerts_firing(&mut page, total.name(), &firing);
    }
    deliveries(&mut page, &alerts.delivery_counts());
    page.gauge(names::UNGUARDED_HOSTS, &[], shared.unguarded.count() as f64);
    page.gauge(names::STORE_UP, &[], store_up);
    page.gauge(names::FLEET_SIZE, &[], fleet_size);
    page.counter(names::LOG_DROPS, &[], access_log::dropped_lines());
    page.gauge(names::BUILD, &[("version", env!("CARGO_PKG_VERSION"))], 1);
    page
}

fn counts(page: &mut Page, target: &str, route: &str, counters: &RouteCounters) {
    let (target, route) = (("target", target), ("route", route));
    for (metric, count) in [
        (names::CALLS, &counters.calls),
        (names::REPEATS, &counters.repeats),
        (names::RETRIES, &counters.retries),
        (names::RETRIES_DENIED, &counters.retries_denied),
        (names::BREAKER_OPENS, &counters.breaker_opens),
        (names::HOLDS, &counters.holds),
        (names::UNAUTHORISED, &counters.unauthorised),
    ] {
        page.counter(metric, &[target, route], count.get());
    }
    for (metric, label, values, counts) in [
        (names::OUTBOUND, "result", &RESULTS[..], &counters.results[..]),
        (names::UNSENT_ATTEMPTS, "fault", &UNSENT, &counters.unsent),
        (names::REFUSALS, "reason", &REASONS, &counters.refusals),
    ] {
        for (value, count) in values.iter().zip(counts) {
            page.counter(metric, &[target, route, (label, value)], count.get());
        }
    }
    page.histogram(names::DURATION, &[target, route], &counters.durations);
}

/// An upstream that has never been observed has none of the counters.
fn observed(
    page: &mut Page,
    (target, route): (&str, &str),
    observes: bool,
    counters: &RouteCounters,
) {
    let (target, route) = (("target", target), ("route", route));
    page.gauge(names::OBSERVING, &[target, route], observes);
    let mut counts = counters.would_refuse.iter().chain([&counters.would_time_out]);
    if observes || counts.any(|count| count.get() > 0) {
        for (reason, count) in REASONS.into_iter().zip(&counters.would_refuse) {
            page.counter(names::WOULD_REFUSE, &[target, route, ("reason", reason)], count.get());
        }
        page.counter(names::WOULD_TIME_OUT, &[target, route], counters.would_time_out.get());
    }
}

fn state(page: &mut Page, target: &str, policy: &UpstreamPolicy, state: &Snapshot) {
    let target = ("target", target);
    page.gauge(names::IN_FLIGHT, &[target], state.load.in_flight);
    page.gauge(names::WAITING, &[target], state.load.waiting as f64);
    page.gauge(names::PAUSED, &[target], state.paused);
    for id in policy.route_ids() {
        let Some(now) = state.route(id) else { continue };
        let route = ("route", policy.route_name(id));
        page.gauge(names::HELD, &[target, route], now.held as f64);
        page.gauge(names::PROVIDER_PAUSES, &[target, route], now.provider_pauses as f64);
        let has_breaker = policy.calls_on(id).breaker.is_some();
        if has_breaker && policy.has_many_hosts {
            // Some of many hosts are always down, and the rules must not take that for an outage.
            page.gauge(names::HOST_BREAKERS, &[target, route], now.open_breakers as f64);
        } else if has_breaker {
            page.gauge(names::OPEN_BREAKERS, &[target, route], now.open_breakers as f64);
            for (each, name) in BREAKER_STATES {
                let labels = [target, route, ("state", name)];
                page.gauge(names::BREAKER_STATE, &labels, now.breaker == each);
            }
        }
        for each in &policy.limits_on(id).quotas {
            let labels = [target, route, ("per", each.per.name())];
            quota(page, &labels, each, state.usage(LimitId::quota(id, each.per)));
        }
    }
}

/// Lanes and hosts are never labels, so the limits of one kind are given together.
fn learned(page: &mut Page, target: &str, policy: &UpstreamPolicy, state: &Snapshot) {
    let mut kinds = BTreeMap::new();
    for limit in &state.learned {
        let kind = (policy.route_name(limit.route), limit.lesson.name(), limit.measure.name());
        let (count, lowest) = kinds.entry(kind).or_insert((0, limit.limit));
        (*count, *lowest) = (*count + 1, limit.limit.min(*lowest));
    }
    for ((route, from, measure), (count, lowest)) in kinds {
        let labels = [("target", target), ("route", route), ("from", from), ("measure", measure)];
        page.gauge(names::LEARNED_LIMITS, &labels, count);
        page.gauge(names::LEARNED_LIMIT, &labels, lowest);
    }
}

fn stand_ins(page: &mut Page, name: &str, upstream: &Target) {
    let target = ("target", name);
    if let Some(stats) = upstream.cache.as_ref().map(|cache| cache.stats()) {
        for (kind, count) in [("joined", stats.joined), ("stale", stats.stale)] {
            page.counter(names::CACHE_ANSWERS, &[target, ("kind", kind)], count);
        }
        page.gauge(names::CACHE_ENTRIES, &[target], stats.entries as f64);
        page.gauge(names::CACHE_BYTES, &[target], stats.bytes as f64);
        page.gauge(names::CACHE_WAITING, &[target], stats.waiting as f64);
    }
    for (fallback, counts) in upstream.fallbacks.iter().flat_map(|all| &all.list) {
        for result in FallbackResult::ALL {
            let labels = [target, ("fallback", &fallback.to), ("result", result.name())];
            page.counter(names::FALLBACK_CALLS, &labels, counts.get(result));
        }
    }
}

fn pauses(page: &mut Page, target: &str, pauses: &[Pause]) {
    for kind in ["caller", "tenant", "job", "route"] {
        let count = pauses.iter().filter(|it| it.is_paused && it.target.kind() == kind).count();
        page.gauge(names::PAUSES, &[("target", target), ("kind", kind)], count as f64);
    }
}

fn each(page: &mut Page, target: &str, state: &Snapshot) {
    for each in &state.each {
        let labels = [("target", target), ("kind", each.kind.name())];
        page.gauge(names::EACH_LIVE, &labels, each.live as f64);
        page.counter(names::EACH_UNLABELLED, &labels, each.unlabelled);
        page.counter(names::EACH_OVERFLOWED, &labels, each.overflowed);
    }
}

/// Until the store has been reached there is no `usage`, and a zero in its place would be false.
fn quota(page: &mut Page, labels: &Labels<'_>, quota: &Quota, usage: Option<&Usage>) {
    let overage = quota.overage.as_ref();
    let currency = overage.and_then(|overage| overage.currency.as_deref()).unwrap_or_default();
    let priced = [labels, &[("currency", currency)]].concat();
    page.gauge(names::QUOTA_LIMIT, labels, quota.limit as f64);
    if let Some(most) = overage.and_then(|overage| overage.max_spend) {
        page.gauge(names::MAX_SPEND, &priced, amount(most));
    }
    let Some(usage) = usage else { return };
    let forecast = usage.forecast();
    page.gauge(names::QUOTA_USED, labels, usage.used as f64);
    page.gauge(names::QUOTA_DRIFT, labels, usage.drift as f64);
    page.gauge(names::QUOTA_FORECAST, labels, forecast.projected as f64);
    page.gauge(names::QUOTA_RESET, labels, usage.period.end.as_second() as f64);
    if let Some(at) = forecast.runs_out_at {
        page.gauge(names::QUOTA_RUNS_OUT, labels, at.as_second() as f64);
    }
    if let Some((overage, spend)) = overage.zip(quota.spend(usage.used)) {
        page.gauge(names::SPEND, &priced, amount(spend));
        page.gauge(names::SPEND_FORECAST, &priced, amount(overage.cost_of(forecast.overage)));
    }
}

fn alerts_firing(page: &mut Page, target: &str, firing: &[Report]) {
    for rule in Rule::ALL.map(Rule::name) {
        let count = firing.iter().filter(|alert| alert.upstream == target && alert.rule == rule);
        let labels = [("target", target), ("rule", rule)];
        page.gauge(names::ALERTS_FIRING, &labels, count.count() as f64);
    }
}

fn deliveries(page: &mut Page, channels: &[DeliveryCounts]) {
    for &DeliveryCounts { channel, delivered, failed, dropped, pending } in channels {
        let channel = ("channel", channel);
        for (result, count) in [("delivered", delivered), ("failed", failed), ("dropped", dropped)]
        {
            page.counter(names::DELIVERIES, &[channel, ("result", result)], count);
        }
        page.gauge(names::PENDING, &[channel], pending as f64);
    }
}
