//! The suggested configuration, with the figure behind each setting in a comment above it.

use std::time::Duration;

use herdguard_config::units::format_duration;
use herdguard_core::policy::{Currency, Money, Profile};
use herdguard_core::suggest::{Cap, HEADROOM, LEAST_CALLS, LEAST_SECONDS, LEAST_SPEND, LOOP, Rate};
use herdguard_server::wire::{Api, Suggestions};

use super::names::host;
use crate::output::{counted, with_commas};

/// In seconds.
const SLOW_TO_STOP: u64 = 300;

/// A text as a value that reads back the same, with no variable in it.
fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:".contains(c);
    if text.starts_with(|c: char| c.is_ascii_alphabetic())
        && !text.ends_with(':')
        && text.chars().all(is_plain)
    {
        return text.to_owned();
    }
    serde_json::Value::from(text.replace("${", "%24%7B")).to_string()
}

/// To the second, or for a long span to the minute.
fn span(seconds: u64) -> String {
    format_duration(Duration::from_secs(if seconds < 3600 { seconds } else { seconds / 60 * 60 }))
}

pub fn head(seen: &Suggestions, source: &str, has_tunnels: bool) -> String {
    let mut text = format!(
        "# Suggested by herdguard, from {source}. The limits let all of that traffic through.\n\
         # Raise them if it had no busy day in it, and try them with `herdguard serve --observe`.\n"
    );
    if seen.intercepts || has_tunnels {
        text += "\n# Shows the guard the requests within HTTPS tunnels. `herdguard env` has clients trust it.\n\
                 intercept: true\n";
    }
    if seen.tunnels_unknown_hosts {
        text += "\n# Through the forward proxy, hosts that are not listed below are still reached.\n\
                 unknown_hosts: tunnel\n";
    }
    text + "\nupstreams:\n"
}

pub fn upstream(name: &str, api: &Api, fleet_size: u32) -> String {
    let mut lines = vec![seen(api)];
    if has_had_incident(api) {
        lines.push(format!(
            "# {} of them repeated a failed request. If that was an incident, lower these limits.",
            with_commas(api.repeats)
        ));
    }
    match &api.url {
        Some(patterns) if api.many_hosts => {
            let patterns: Vec<_> = patterns.split(", ").map(quoted).collect();
            lines.push(format!("hosts: [{}]", patterns.join(", ")));
        }
        Some(url) if url.contains("***") => {
            lines.push(
                "# Part of this path is hidden, as it may be a secret. Write it back in.".into(),
            );
            lines.push(format!("url: {}", quoted(url)));
        }
        Some(url) => lines.push(format!("url: {}", quoted(url))),
        None => {
            lines.push("# The log does not give its URL. Write it here.".into());
            lines.push("url: https://unknown.invalid".into());
        }
    }
    let of_host =
        api.url.as_deref().and_then(host).map_or(Profile::NONE, |it| Profile::of_host(&it)).name;
    match api.profile.as_deref().unwrap_or(of_host) {
        profile if profile != of_host => {
            lines.extend(["# As it is now.".into(), format!("profile: {profile}")])
        }
        profile if profile != Profile::NONE.name => {
            lines.extend(["# From its host.".into(), format!("profile: {profile}")])
        }
        _ => {}
    }
    lines.extend(limits(api, fleet_size));
    if api.tunnels > 0 {
        lines.push("mode: observe".into());
    }
    let body: String = lines.iter().map(|line| format!("    {line}\n")).collect();
    format!("  {}:\n{body}", quoted(name))
}

pub fn has_had_incident(api: &Api) -> bool {
    api.limits.rate.is_some() && api.repeats * 10 >= api.limits.calls
}

fn seen(api: &Api) -> String {
    match (api.limits.calls, api.tunnels) {
        (0, 0) => "# Seen: no calls.".to_owned(),
        (calls, 0) => {
            format!("# Seen: {} in {}.", counted(calls, "call", "calls"), span(api.limits.seconds))
        }
        (_, tunnels) => format!("# Seen: {}.", counted(tunnels, "tunnel", "tunnels")),
    }
}

fn limits(api: &Api, fleet_size: u32) -> Vec<String> {
    let why_none = match api.limits.rate {
        _ if api.tunnels > 0 => {
            "a tunnel hides its requests. Run with this file, and ask again.".to_owned()
        }
        _ if fleet_size > 1 => format!(
            "this guard is one of {fleet_size}. Give `suggest` the access logs of them all."
        ),
        None => format!(
            "too little traffic. That takes {LEAST_CALLS} calls, over at least {}.",
            span(LEAST_SECONDS)
        ),
        Some(rate) => return [rate_lines(&rate), cap_lines(api)].concat(),
    };
    vec![format!("# No limits: {why_none}")]
}

fn rate_lines(rate: &Rate) -> Vec<String> {
    let [busiest, largest] = [rate.busiest, rate.largest_burst].map(with_commas);
    let usual = if rate.usual < 10.0 {
        format!("{:.2}", rate.usual)
    } else {
        with_commas(rate.usual.round() as u64)
    };
    let mut lines = vec![format!(
        "# Usually {usual} calls a minute, and {busiest} in the busiest. The largest burst was {largest}."
    )];
    if rate.busiest as f64 > (rate.usual * LOOP as f64).max(LEAST_CALLS as f64) {
        lines.push(
            "# That minute was far above the rest. If it was an incident, lower these limits."
                .into(),
        );
    }
    lines.extend(rate.seconds_to_stop_loop().map(|seconds| {
        format!("# A loop at {LOOP} times the usual rate is held to this within {}.", span(seconds))
    }));
    if rate.seconds_to_stop_loop().is_some_and(|seconds| seconds > SLOW_TO_STOP) {
        lines.push("# That is long, as the burst has to fit a batch. A route for the batch lets the rest have less.".into());
    }
    lines.push(format!("rate: {{limit: {}/min, burst: {}}}", rate.limit, rate.burst));
    lines
}

fn cap_lines(api: &Api) -> Vec<String> {
    let currency = api.currency.as_deref().unwrap_or("USD");
    let money = |billionths| format!("{} {currency}", Money::of(billionths).rounded());
    let per = |cap: &Cap| if cap.is_daily { "day" } else { "hour" };
    let Some(quota) = api.limits.quota else {
        let cost =
            (api.limits.cost > 0).then(|| format!(" These calls cost {}.", money(api.limits.cost)));
        return vec![format!(
            "# No quota or spend limit: too little traffic. Those take an hour of it.{}",
            cost.unwrap_or_default()
        )];
    };
    let mut lines = vec![
        format!(
            "# The busiest {} had {} calls, counted as one unit each. This is {HEADROOM} times that.",
            per(&quota),
            with_commas(quota.busiest)
        ),
        format!("quota: {}/{}", quota.limit, per(&quota)),
    ];
    match api.limits.spend {
        Some(spend) => {
            let why = match spend.limit {
                LEAST_SPEND => "This also leaves room for what calls reserve.".to_owned(),
                _ => format!("This is {HEADROOM} times that."),
            };
            lines.push(format!(
                "# The dearest {} cost {}. {why}",
                per(&spend),
                money(spend.busiest)
            ));
            let limit = format!("spend: {} {currency}/{}", Money::of(spend.limit), per(&spend));
            lines.extend(spend_lines(api, currency, limit));
        }
        None => lines.push(
            "# No spend limit: no call had a known cost. `unit_price` or `meter` gives them one."
                .into(),
        ),
    }
    lines
}

/// `limit`, with what it takes to work as the traffic needs.
fn spend_lines(api: &Api, currency: &str, limit: String) -> Vec<String> {
    if !api.has_tokens {
        let price = Money::of(api.limits.cost.div_ceil(api.limits.calls.max(1)));
        return vec![
            limit,
            "# The mean cost of a call.".into(),
            format!("unit_price: {price} {currency}"),
        ];
    }
    if currency != Currency::USD.to_string() {
        return vec![format!("# Add this line beside your `model_prices`. {limit}")];
    }
    let mut lines = vec![limit];
    if api.has_agent_loop {
        lines.push(
            "# An agent kept repeating its tool calls. Take this out to have that stopped.".into(),
        );
        lines.push("loops: {agent_repeats: off}".into());
    }
    lines
}
