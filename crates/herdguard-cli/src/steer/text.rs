//! The status, for people.

use std::io::{self, Write};
use std::time::Duration;

use herdguard_config::units::format_duration;
use herdguard_server::wire::{
    Each, FiringAlert, Health, Learned, Observed, Pause, Quota, Spend, Status, Store,
};
use jiff::Timestamp;

use super::pause::resume_command;
use crate::output::{money, with_commas};
use crate::table::{Align, aligned_columns};
use crate::{observed, receipt};

const UNKNOWN: &str = "-";

pub fn write(out: &mut dyn Write, status: &Status, alerts: &[FiringAlert]) -> io::Result<()> {
    let (mut calls, mut quotas, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for upstream in &status.upstreams {
        let row = |route: Option<&str>,
                   (health, observed): (&Health, &Observed),
                   [in_flight, waiting, url]: [String; 3]| {
            let is_route_paused = status.pauses.iter().any(|pause| {
                pause.kind == "route"
                    && route == Some(&pause.name)
                    && pause.upstream.as_ref() == Some(&upstream.name)
            });
            let state = match health.provider_pauses {
                _ if upstream.paused || is_route_paused => "paused",
                _ if observed.mode == "observe" => "observing",
                0 => "active",
                _ => "provider pause",
            };
            let is_partly_open = health.open_breakers > 0 && health.breaker != "open";
            let breaker = if is_partly_open { "partly open" } else { &health.breaker }.to_owned();
            let place = place(&upstream.name, route);
            vec![place, state.to_owned(), breaker, in_flight, waiting, health.held.to_string(), url]
        };
        let load =
            [upstream.in_flight.to_string(), upstream.waiting.to_string(), upstream.url.clone()];
        calls.push(row(None, (&upstream.health, &upstream.observed), load));
        let routes = upstream.routes.iter();
        calls.extend(routes.map(|route| {
            row(Some(&route.name), (&route.health, &route.observed), Default::default())
        }));
        if upstream.has_observed() {
            notes.push(format!(
                "{}: observing, the guard {}",
                upstream.name,
                observed::would_have(&upstream.observed)
            ));
        }

        for quota in &upstream.quotas {
            let place = place(&upstream.name, quota.route.as_deref());
            notes.extend(
                forecast_note(quota).map(|note| format!("{place}, {}: {note}", this(&quota.per))),
            );
            let counts = [quota.used, Some(quota.limit), quota.remaining, quota.drift];
            let [used, limit, left, drift] = counts.map(|n| n.map_or(UNKNOWN.into(), with_commas));
            let spend = quota.spend.as_ref().map_or(UNKNOWN.into(), |spend| priced(spend, quota));
            let resets =
                quota.resets_at.as_ref().map_or(UNKNOWN.into(), |at| local(at, &quota.timezone));
            quotas.push(vec![place, quota.per.clone(), used, limit, left, drift, spend, resets]);
        }
    }
    let head = ["UPSTREAM", "STATE", "BREAKER", "IN FLIGHT", "WAITING", "HELD", "URL"];
    match calls.is_empty() {
        true => writeln!(
            out,
            "There is no upstream, so the guard only lists the hosts that are called through it."
        )?,
        false => aligned_columns(out, Align::Left, &head, calls)?,
    }
    write_alerts(out, alerts)?;
    observed::write_hosts(out, "\n", &status.unguarded_hosts)?;
    if !status.unguarded_hosts.is_empty() {
        notes.push("`herdguard suggest` writes a configuration for those hosts".to_owned());
    }
    write_pauses(out, &status.pauses)?;
    write_learned(out, status)?;
    if !quotas.is_empty() {
        writeln!(out)?;
        let head = ["QUOTA", "PER", "USED", "LIMIT", "LEFT", "DRIFT", "SPEND", "RESETS"];
        aligned_columns(out, Align::Left, &head, quotas)?;
    }
    write_spend(out, status, &mut notes)?;
    write_each(out, status)?;
    receipt::write(out, "\nSince this guard started:\n", status)?;
    writeln!(out)?;
    notes.iter().try_for_each(|note| writeln!(out, "{note}"))?;
    writeln!(out, "store: {}", store(&status.store))
}

fn write_alerts(out: &mut dyn Write, alerts: &[FiringAlert]) -> io::Result<()> {
    if alerts.is_empty() {
        return Ok(());
    }
    let row = |FiringAlert { rule, upstream, route, caller, summary }: &FiringAlert| {
        vec![
            rule.clone(),
            place(upstream, route.as_deref()),
            caller.clone().unwrap_or(UNKNOWN.into()),
            summary.clone(),
        ]
    };
    writeln!(out)?;
    aligned_columns(
        out,
        Align::Left,
        &["ALERT", "ON", "CALLER", "WHAT"],
        alerts.iter().map(row).collect(),
    )
}

fn write_pauses(out: &mut dyn Write, pauses: &[Pause]) -> io::Result<()> {
    if pauses.is_empty() {
        return Ok(());
    }
    let row = |pause: &Pause| {
        let place = pause.upstream.as_deref().unwrap_or("all upstreams").to_owned();
        vec![format!("{} {}", pause.kind, pause.name), place, resume_command(pause)]
    };
    writeln!(out)?;
    aligned_columns(
        out,
        Align::Left,
        &["PAUSED", "ON", "TO RESUME"],
        pauses.iter().map(row).collect(),
    )
}

fn write_learned(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    let row = |(upstream, learned): (&str, &Learned)| {
        let place = place(upstream, learned.route.as_deref());
        let place = learned.host.as_ref().map_or(place.clone(), |host| format!("{place} ({host})"));
        let figure = match learned.limit {
            large if large >= 100.0 => with_commas(large.round() as u64),
            small => ((small * 10.0).round() / 10.0).to_string(),
        };
        let limit = match learned.measure.as_str() {
            "concurrency" => format!("{figure} at once"),
            "tokens" => format!("{figure} tokens/s"),
            _ => format!("{figure}/s"),
        };
        let trial = if learned.on_trial { ", on trial" } else { "" };
        let age = format_duration(Duration::from_secs(learned.age_seconds));
        vec![place, limit + trial, age, learned.calls.clone(), learned.why.clone()]
    };
    let all =
        status.upstreams.iter().flat_map(|it| it.learned.iter().map(|each| (&*it.name, each)));
    let rows: Vec<_> = all.map(row).collect();
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    aligned_columns(out, Align::Left, &["LEARNED ON", "LIMIT", "FOR", "CALLS", "WHY"], rows)
}

fn write_each(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    let totals = status.each.iter().map(|each| ("all upstreams", each));
    let own = status.upstreams.iter().flat_map(|it| it.each.iter().map(|each| (&*it.name, each)));
    let row = |(place, each): (&str, &Each)| {
        let refused = if each.unlabelled == "refuse" { " refused" } else { "" };
        vec![
            each.kind.clone(),
            place.to_owned(),
            with_commas(each.live as u64),
            with_commas(each.unlabelled_calls) + refused,
            with_commas(each.overflowed_calls),
            limits_of(each),
        ]
    };
    let rows: Vec<_> = totals.chain(own).map(row).collect();
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let head = ["EACH", "ON", "LIVE", "UNLABELLED", "OVERFLOWED", "LIMITS"];
    aligned_columns(out, Align::Left, &head, rows)
}

fn limits_of(Each { concurrency, rate, quota, tokens, spend, .. }: &Each) -> String {
    let mut parts = Vec::from_iter(concurrency.map(|limit| format!("concurrency {limit}")));
    for (key, limits) in [("rate", rate), ("quota", quota), ("tokens", tokens), ("spend", spend)] {
        parts.extend(limits.iter().map(|limit| format!("{key} {limit}")));
    }
    parts.join(", ")
}

fn write_spend(out: &mut dyn Write, status: &Status, notes: &mut Vec<String>) -> io::Result<()> {
    let totals = status.spend.iter().map(|limit| ("all upstreams".to_owned(), limit));
    let own = status.upstreams.iter().flat_map(|upstream| {
        upstream.spend.iter().map(|limit| (place(&upstream.name, limit.route.as_deref()), limit))
    });
    let mut rows = Vec::new();
    for (place, limit) in totals.chain(own) {
        let Spend { per, currency, timezone, forecast, .. } = limit;
        if let Some((forecast, at)) =
            forecast.as_ref().and_then(|it| Some((it, it.runs_out_at.as_ref()?)))
        {
            let (pace, at) = (money(&forecast.per_day, Some(currency)), local(at, timezone));
            notes.push(format!(
                "{place}, {}: at {pace} a day the money runs out on {at}",
                this(per)
            ));
        }
        let known = |figure: Option<String>| figure.unwrap_or(UNKNOWN.to_owned());
        rows.push(vec![
            place,
            per.clone(),
            known(limit.used.clone()),
            known(limit.reserved.clone()),
            money(&limit.limit, Some(currency)),
            known(forecast.as_ref().map(|forecast| forecast.projected.clone())),
            known(limit.resets_at.as_ref().map(|at| local(at, timezone))),
        ]);
    }
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let head = ["SPEND", "PER", "USED", "RESERVED", "LIMIT", "FORECAST", "RESETS"];
    aligned_columns(out, Align::Left, &head, rows)
}

pub fn this(period: &str) -> String {
    if period == "day" { "today".to_owned() } else { format!("this {period}") }
}

/// `courier`, or `courier/reserve` on a route.
pub fn place(upstream: &str, route: Option<&str>) -> String {
    route.map_or_else(|| upstream.to_owned(), |route| format!("{upstream}/{route}"))
}

/// A note on a quota that has run out, or is forecast to.
fn forecast_note(quota: &Quota) -> Option<String> {
    let forecast = quota.forecast.as_ref()?;
    let mut note = match &forecast.runs_out_at {
        Some(at) => {
            let [pace, lasting] = [forecast.per_day, forecast.affordable_per_day].map(with_commas);
            let runs_out = format!("at {pace} a day it runs out on {}", local(at, &quota.timezone));
            // For the rest of a shorter period, the daily pace that would last can be over the limit.
            match quota.per.as_str() {
                "month" => format!("{runs_out}; {lasting} a day would last"),
                _ => runs_out,
            }
        }
        None if quota.remaining == Some(0) => "the limit is reached".to_owned(),
        None => return None,
    };
    if forecast.overage > 0 {
        note += &format!("; expect {} over the limit", with_commas(forecast.overage));
        note.extend(forecast.spend.iter().map(|spend| format!(", for {}", priced(spend, quota))));
    }
    Some(note)
}

fn priced(amount: &str, quota: &Quota) -> String {
    money(amount, quota.currency.as_deref())
}

/// In the provider's time zone, where a reset falls on a round hour.
fn local(at: &str, timezone: &str) -> String {
    let zoned = at.parse::<Timestamp>().and_then(|at| at.in_tz(timezone));
    zoned.map_or_else(|_| at.to_owned(), |at| at.strftime("%Y-%m-%d %H:%M %Z").to_string())
}

fn store(Store { location, shared, healthy, error, fleet_size }: &Store) -> String {
    match (healthy, error, fleet_size) {
        (false, Some(error), _) => format!("{location} is down: {error}"),
        (false, None, _) => format!("{location} is down"),
        (true, _, 2..) if *shared => format!("{location}, shared by {fleet_size} instances"),
        (true, ..) => location.clone(),
    }
}
