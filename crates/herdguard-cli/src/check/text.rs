//! The report of `check`, for people.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use herdguard_config::{Protocol, Shown, Spelled, Warning};
use serde::Serialize;
use serde_saphyr::FlowMap;

use super::report::{Cost, Lanes, Report, WorstCaseReport};
use crate::output::{money, with_commas};

pub fn write(
    out: &mut dyn Write,
    path: &Path,
    report: &Report,
    warnings: &[Warning],
) -> io::Result<()> {
    writeln!(out, "listen: {}\nadmin: {}\nauth: {}", report.listen, report.admin, report.auth)?;
    if report.admin_auth != report.auth {
        writeln!(out, "admin_auth: {}", report.admin_auth)?;
    }
    if let Some(tls) = &report.listen_tls {
        write_key(out, "", "listen_tls", FlowMap(tls))?;
    }
    if !report.callers.is_empty() {
        write_key(out, "", "callers", &report.callers)?;
    }
    writeln!(out, "store: {}", report.store)?;
    if report.shared {
        writeln!(out, "fleet_size: {}", report.fleet_size)?;
    }
    if !report.alert_channels.is_empty() {
        writeln!(out, "alerts: {}", report.alert_channels.join(", "))?;
    }
    writeln!(out, "intercept: {}\nunknown_hosts: {}", report.intercept, report.unknown_hosts)?;
    if let Some(proxy) = &report.proxy {
        let proxy = serde_saphyr::to_string(&FlowMap(proxy)).map_err(io::Error::other)?;
        writeln!(out, "proxy: {}", proxy.trim_end())?;
    }
    if let Some((spend, Cost { amount: Some(most), currency })) =
        report.spend.as_ref().zip(report.spend_per_day.as_ref())
    {
        write_key(out, "", "spend", spend)?;
        writeln!(
            out,
            "# The metered calls to all upstreams can cost {} a day.",
            money(most, currency.as_deref())
        )?;
    }
    if let Some(each) = &report.each {
        write_key(out, "", "each", each)?;
    }
    if let Some(table) = &report.price_table {
        writeln!(out, "# Models are priced by the table of {}.", table.date)?;
    }
    for upstream in &report.upstreams {
        writeln!(out, "\nupstream {}: {}", upstream.name, upstream.url)?;
        if let Some(address) = upstream.listen {
            writeln!(out, "  listen: {address}")?;
        }
        if upstream.protocol != Protocol::Auto.spelling() {
            writeln!(out, "  protocol: {}", upstream.protocol)?;
        }
        for (key, items) in [
            ("allow_networks", &upstream.allow_networks),
            ("headers", &upstream.headers),
            ("keep_headers", &upstream.keep_headers),
        ] {
            if !items.is_empty() {
                writeln!(out, "  {key}: [{}]", items.join(", "))?;
            }
        }
        for usage in &upstream.usage {
            let usage = serde_saphyr::to_string(usage).map_err(io::Error::other)?;
            writeln!(out, "  usage: {}", usage.trim_end())?;
        }
        if !upstream.model_prices.is_empty() {
            write_key(out, "  ", "model_prices", &upstream.model_prices)?;
        }
        if let Some(each) = &upstream.each {
            write_key(out, "  ", "each", each)?;
        }
        if let Some(cache) = &upstream.cache {
            write_key(out, "  ", "cache", cache)?;
        }
        if !upstream.fallback.is_empty() {
            write_key(
                out,
                "  ",
                "fallback",
                upstream.fallback.iter().map(FlowMap).collect::<Vec<_>>(),
            )?;
            writeln!(
                out,
                "  # The worst case leaves out what its fallbacks are sent, which is in theirs."
            )?;
        }
        for note in &upstream.notes {
            writeln!(out, "  # {note}")?;
        }
        write_policy(out, "  ", &upstream.policy, upstream.lanes.as_ref(), &upstream.worst_case)?;
        for route in &upstream.routes {
            let methods: String = route.methods.iter().map(|method| format!("{method} ")).collect();
            writeln!(out, "\n  route {}: {methods}{}", route.name, route.path)?;
            writeln!(out, "    cost: {}", route.cost)?;
            write_policy(out, "    ", &route.policy, route.lanes.as_ref(), &route.worst_case)?;
        }
    }
    // The verdict comes last, where it is still on the screen.
    writeln!(out)?;
    for note in &report.notes {
        writeln!(out, "note: {} [{}]", note.message, note.rule)?;
    }
    for warning in warnings {
        writeln!(out, "warning: {warning}")?;
    }
    match warnings.len() {
        0 => writeln!(out, "{} is valid", path.display()),
        1 => writeln!(out, "{} is valid, with 1 warning", path.display()),
        count => writeln!(out, "{} is valid, with {count} warnings", path.display()),
    }
}

fn write_key(
    out: &mut dyn Write,
    indent: &str,
    key: &str,
    value: impl Serialize,
) -> io::Result<()> {
    let yaml =
        serde_saphyr::to_string(&BTreeMap::from([(key, value)])).map_err(io::Error::other)?;
    yaml.lines().try_for_each(|line| writeln!(out, "{indent}{line}"))
}

fn write_policy(
    out: &mut dyn Write,
    indent: &str,
    policy: &Shown,
    lanes: Option<&Lanes>,
    worst: &WorstCaseReport,
) -> io::Result<()> {
    let mut policy = serde_saphyr::to_string(policy).map_err(io::Error::other)?;
    if let Some(lanes) = lanes {
        policy += "lanes: ";
        policy += &serde_saphyr::to_string(&FlowMap(lanes)).map_err(io::Error::other)?;
    }
    let calls =
        worst.calls_per_day.map_or("no limit: set `rate` or `quota`".to_owned(), with_commas);
    let mut text = format!(
        "worst case:\n  attempts per call  {}\n  longest wait       {}\n  calls a day        {calls}",
        worst.attempts, worst.wait
    );
    for Cost { amount, currency } in &worst.cost_per_day {
        let cost = amount.as_ref().map(|amount| money(amount, currency.as_deref()));
        let unbounded = if worst.is_overage {
            "no limit: set `overage.max_spend`"
        } else {
            "no limit: set `spend`, with a meter or a `unit_price`"
        };
        text += &format!("\n  cost a day         {}", cost.as_deref().unwrap_or(unbounded));
    }
    if worst.cost_per_day.iter().all(|cost| cost.amount.is_some()) {
        let plus = "\n                     plus";
        if worst.has_estimates {
            text += &format!("{plus} whatever the last calls cost beyond what they reserved");
        }
        if worst.has_unmetered {
            text +=
                &format!("{plus} unmetered calls, with no limit: `unpriced: refuse` stops them");
        }
    }
    policy.lines().chain(text.lines()).try_for_each(|line| writeln!(out, "{indent}{line}"))
}
