//! resilience4j, Envoy and Istio, with their defaults.

use std::collections::{BTreeMap, BTreeSet};

use super::group::{Group, Table};
use super::read::Entry;
use super::{Dialect, Stated};
use crate::policy::{Attempts, Delay, Policy, is_client_error};
use crate::text::words;

/// The first words of resilience4j's properties, which end the name of an instance.
const PROPERTIES: &[&str] = &[
    ".max.",
    ".wait.",
    ".enable.",
    ".exponential.",
    ".randomized.",
    ".retry.exception",
    ".ignore.",
    ".base.config",
    ".interval.",
    ".fail.after",
    ".result.",
];

pub fn resilience4j<'t>(table: &'t Table, document: &str) -> Vec<Stated<'t>> {
    let section = |name: &str| {
        let prefix = format!("{document}resilience4j.retry.{name}.");
        let mut groups: BTreeMap<String, Group> = BTreeMap::new();
        for (key, entry) in table.under(&prefix) {
            if let Some(end) = PROPERTIES.iter().filter_map(|start| key.find(start)).min() {
                let (name, property) = key.split_at(end);
                groups
                    .entry(name.to_owned())
                    .or_default()
                    .0
                    .push((property.replace('.', ""), entry));
            }
        }
        groups
    };
    let (configs, instances) = (section("configs"), section("instances"));
    let base_of = |group: &Group| {
        group.get("baseconfig").map_or("default".to_owned(), |base| words(&base.value).join("."))
    };
    let bases: BTreeSet<_> = instances.values().map(base_of).collect();
    let unused = configs.iter().filter(|(name, _)| !bases.contains(*name)).map(|(_, group)| group);
    let stated = |own: &Group<'t>| {
        let inherited =
            std::iter::successors(Some(own), |group| configs.get(&base_of(group))).take(4);
        let all = Group(inherited.flat_map(|group| group.0.iter().take(100).cloned()).collect());
        // A base that another file defines can hold anything.
        let unseen = own.get("baseconfig").is_some() && !configs.contains_key(&base_of(own));
        let count = all.get("maxattempts").or(all.get("maxretryattempts"));
        let anchor = count.or(own.first())?;
        let on = |key| all.get(key).is_some_and(|entry| !entry.is_off());
        let wait = all.get("waitduration");
        let mut policy = Policy::new("resilience4j", anchor.line);
        policy.attempts = Attempts::calls(count.map_or(Some(3.0), Entry::number));
        // Without `waitDuration` both flags are ignored.
        policy.jitter = wait.is_some() && on("enablerandomizedwait");
        policy.delay = match () {
            () if unseen || on("intervalbifunction") => Delay::Unknown,
            () if wait.is_some_and(Entry::is_off) => Delay::None,
            // The cap is ignored unless each factor in use is set too.
            () if wait.is_some() && on("enableexponentialbackoff") => Delay::exponential(
                on("exponentialmaxwaitduration")
                    && on("exponentialbackoffmultiplier")
                    && (!policy.jitter || on("randomizedwaitfactor")),
            ),
            () => Delay::Fixed,
        };
        policy.delay_line = wait.map(|entry| entry.line);
        policy.retries_client_errors = all
            .having(&["retryexceptions"])
            .any(|entry| entry.value.ends_with("HttpClientErrorException"));
        Some(Stated { policy, dialect: Dialect::Resilience4j, anchor, delay: wait })
    };
    instances.values().chain(unused).filter_map(stated).collect()
}

/// The sections that hold a key with these words, such as the routes with a `retry_policy`.
fn holders(table: &Table, document: &str, marker: &str) -> BTreeSet<String> {
    let before = |(key, _): (&str, _)| {
        key.find(marker).and_then(|end| key.get(..end)).map(|start| format!("{document}{start}"))
    };
    table.under(document).filter_map(before).collect()
}

/// Both proxies have capped, jittered backoff and a limit on concurrent retries by default.
fn mesh_policy(
    subject: &'static str,
    anchor: &Entry,
    conditions: &[String],
    route: &Group,
) -> Policy {
    let ambiguous =
        |item: &String| matches!(&**item, "5xx" | "gateway" | "reset" | "500" | "502" | "504");
    let is_write = |entry: &Entry| entry.is(&["post", "patch"]);
    Policy {
        delay: Delay::Growing,
        jitter: true,
        retries_client_errors: conditions
            .iter()
            .any(|item| item.parse().is_ok_and(is_client_error)),
        ignores_retry_after: conditions.iter().any(|item| item == "429")
            && route.find(&["ratelimitedretrybackoff"]).is_none(),
        repeats_writes: conditions.iter().any(ambiguous) && route.having(&["match"]).any(is_write),
        ..Policy::new(subject, anchor.line)
    }
}

pub fn envoy<'t>(table: &'t Table, document: &str) -> Vec<Stated<'t>> {
    let stated = |holder: String| {
        let retry = table.group(&format!("{holder}retry.policy."));
        let count = retry.get("numretries");
        let anchor = count.or(retry.get("retryon")).or(retry.find(&["retriablestatuscodes"]))?;
        let route = table.group(holder.strip_suffix("route.").unwrap_or(&holder));
        let mut policy = mesh_policy(
            "Envoy",
            anchor,
            &retry.items(&["retryon", "retriablestatuscodes"]),
            &route,
        );
        policy.attempts = Attempts::retries(count.map_or(Some(1.0), Entry::number));
        policy.lacks_timeout = route.get("routetimeout").is_some_and(Entry::is_off)
            && retry.get("pertrytimeout").is_none_or(Entry::is_off);
        Some(Stated { policy, dialect: Dialect::Envoy, anchor, delay: None })
    };
    holders(table, document, "retry.policy.").into_iter().filter_map(stated).collect()
}

pub fn istio<'t>(table: &'t Table, document: &str) -> Vec<Stated<'t>> {
    let stated = |holder: String| {
        let route = table.group(&holder);
        let count = route.get("retriesattempts");
        let anchor = count.or(route.find(&["retries"]))?;
        let mut policy = mesh_policy("Istio", anchor, &route.items(&["retriesretryon"]), &route);
        policy.attempts = Attempts::retries(count.map_or(Some(2.0), Entry::number));
        // Unlike Envoy's own routes, Istio's have no timeout by default.
        policy.lacks_timeout = route.having(&["timeout"]).all(Entry::is_off);
        Some(Stated { policy, dialect: Dialect::Istio, anchor, delay: None })
    };
    holders(table, document, "retries.").into_iter().filter_map(stated).collect()
}
