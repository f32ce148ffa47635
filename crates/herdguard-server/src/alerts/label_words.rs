//! What the rules about labels and hosts say.

use std::time::Duration;

use herdguard_core::detect::EachLimit;
use herdguard_core::policy::{LabelKind, MAX_LIVE_LABELS, Money, Per};

use super::wording::{Words, counted, span, words};

/// Such as `: a, b and 7 more`, or nothing if no name is known.
fn listed(named: &[String], count: usize) -> String {
    match count.saturating_sub(named.len()) {
        _ if named.is_empty() => String::new(),
        0 => format!(": {}", named.join(", ")),
        more => format!(": {} and {more} more", named.join(", ")),
    }
}

pub fn hosts_down(hosts: usize, named: &[String], refused: u64, lasted: Duration) -> Words {
    let (count, names) = (counted(hosts as u64, "host"), listed(named, hosts));
    words(
        format!("The breaker opened for {count}{names}. Some have been down for {}.", span(lasted)),
        format!("The guard refused {} to them. Other hosts are served.", counted(refused, "call")),
        "Tell the owners of those hosts. Calls to each resume by themselves once a probe succeeds.",
    )
}

pub fn spent(limit: EachLimit, labels: usize, named: &[String], refused: u64) -> Words {
    let EachLimit { kind, per, limit, currency } = limit;
    let (key, amount) = match currency {
        Some(currency) => ("spend", format!("{} {currency}", Money::of(limit))),
        None => ("quota", counted(limit, "unit")),
    };
    let period = if per == Per::Job { String::new() } else { format!(" for the {}", per.name()) };
    let (kind, names) = (kind.name(), listed(named, labels));
    let who = if labels > 1 { format!("{labels} {kind}s") } else { format!("A {kind}") };
    words(
        format!("{who} reached the limit of {amount}{period} in `each.{kind}.{key}`{names}."),
        format!("The guard refused {}, and serves the others.", counted(refused, "call")),
        "`herdguard top` shows who is using most. If the use is right, raise the limit and reload.",
    )
}

pub fn too_many(kind: LabelKind, calls: u64) -> Words {
    let kind = kind.name();
    words(
        format!(
            "{MAX_LIVE_LABELS} labels are live, which is the most, so a new {kind} gets no limits of its own."
        ),
        format!("The guard put {} under one shared allowance.", counted(calls, "call")),
        format!(
            "Look for a caller that makes up a new {kind} for each call, and check that the store is up."
        ),
    )
}
