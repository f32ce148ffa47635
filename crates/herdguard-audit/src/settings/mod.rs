//! The rules for settings files.

mod fixes;
mod generic;
mod group;
mod known;
mod read;

use std::collections::BTreeSet;

use self::group::Table;
use self::read::Entry;
use crate::finding::{Flaw, Refusal, Rule};
use crate::policy::Policy;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Yaml,
    Json,
    Toml,
    Env,
    Properties,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Generic,
    Spring,
    /// `spring.rabbitmq`, which has no setting for jitter.
    Rabbit,
    Resilience4j,
    Envoy,
    Istio,
}

/// A policy, and the settings that its findings point at.
struct Stated<'t> {
    policy: Policy,
    dialect: Dialect,
    anchor: &'t Entry,
    delay: Option<&'t Entry>,
}

/// The flaws, each with its excerpt.
pub fn audit(source: &str, format: Format) -> Result<Vec<(String, Flaw)>, Refusal> {
    let table = Table::new(read::entries(source, format)?);
    let documents: BTreeSet<_> =
        table.0.keys().filter_map(|key| key.split_inclusive('.').next()).collect();
    let mut flaws = Vec::new();
    for stated in documents.into_iter().flat_map(|document| policies(&table, document)) {
        let key = stated.anchor.path.last().map_or("", String::as_str);
        for flaw in stated.policy.judge(|rule| fixes::fix(stated.dialect, rule, format, key)) {
            if stated.dialect == Dialect::Rabbit && flaw.rule == Rule::NoJitter {
                continue;
            }
            let entry =
                stated.delay.filter(|_| flaw.rule.is_about_delay()).unwrap_or(stated.anchor);
            flaws.push((entry.excerpt(fixes::separator(format)), flaw));
        }
    }
    Ok(flaws)
}

fn policies<'t>(table: &'t Table, document: &str) -> Vec<Stated<'t>> {
    let value =
        |key: &str| table.0.get(&format!("{document}{key}.")).map_or("", |entry| &entry.value);
    let any_key = |test: fn(&str) -> bool| table.under(document).any(|(key, _)| test(key));
    if value("api.version").contains("istio.io") && value("kind") != "EnvoyFilter" {
        return if value("kind") == "VirtualService" {
            known::istio(table, document)
        } else {
            Vec::new()
        };
    }
    if any_key(|key| {
        key.starts_with("static.resources.")
            || key.contains("route.retry.policy.")
            || key.contains("retry.policy.num.retries.")
    }) {
        return known::envoy(table, document);
    }
    // herdguard's own settings have safe defaults for what they omit, and `check` judges them.
    let own = |key: &str| {
        key.starts_with("upstreams.")
            && (key.contains(".retry.attempts.") || key.contains(".retry.backoff."))
    };
    // gRPC adds jitter by itself, and allows at most five attempts.
    let grpc = |key: &str| key.contains("method.config.") && key.contains(".retry.policy.");
    if any_key(own) || any_key(grpc) || !value("openapi").is_empty() {
        return Vec::new();
    }
    let mut found = known::resilience4j(table, document);
    found.extend(generic::policies(table, document));
    found
}
