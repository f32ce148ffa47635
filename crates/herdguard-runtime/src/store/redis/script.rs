//! The Lua script that applies a sync, and the keys that it works on.

use std::time::Duration;

use herdguard_core::ledger::micros;
use herdguard_core::sync::{MAX_EXACT, MAX_SILENCE, NEWS_PAGE, SETTLE_TIME, SyncRequest};

/// Long enough that a slow rate is remembered while a whole fleet is stopped for a night.
const TURNS_TTL: Duration = Duration::from_secs(24 * 3600);

/// How long a counter's leases are kept after the last has lapsed.
const LEASE_TTL_MARGIN: Duration = Duration::from_secs(120);

/// How many expired keys an exchange removes, besides two for each that it names.
const SWEPT_AT_ONCE: u64 = 64;

pub fn source() -> String {
    let constants = [
        ("MAX_EXACT", MAX_EXACT),
        ("SETTLE_TIME", micros(SETTLE_TIME)),
        ("MAX_SILENCE", micros(MAX_SILENCE)),
        ("NEWS_PAGE", NEWS_PAGE as u64),
        ("SWEPT_AT_ONCE", SWEPT_AT_ONCE),
        ("LEASE_TTL_MARGIN_MS", micros(LEASE_TTL_MARGIN) / 1000),
    ];
    let mut source = constants.map(|(name, value)| format!("local {name} = {value}\n")).concat();
    source += &format!("local TURNS_TTL_MS = '{}'\n", TURNS_TTL.as_millis());
    source
        + concat!(
            include_str!("script/base.lua"),
            include_str!("script/leases.lua"),
            include_str!("script/counters.lua"),
            include_str!("script/facts.lua"),
            include_str!("script/sync.lua"),
        )
}

/// What all of a space's keys begin with. The part that Cluster hashes cannot be empty or hold a
/// brace.
pub fn prefix(space: &str) -> String {
    let tag = space.replace('%', "%25").replace('{', "%7B").replace('}', "%7D");
    format!("herdguard:{{{}}}:", if tag.is_empty() { "%" } else { &tag })
}

pub fn keys(space: &str, request: &SyncRequest) -> Vec<String> {
    let prefix = prefix(space);
    let mut keys =
        ["head", "expiry", "facts", "news", "live"].map(|it| prefix.clone() + it).to_vec();
    for counter in &request.counters {
        keys.extend(["quota", "leases", "ranks"].map(|it| format!("{prefix}{it}:{}", counter.key)));
    }
    keys
}

/// The script's reason for refusing the store. Each server version wraps it in its own words.
pub fn refusal(error: &redis::RedisError) -> Option<String> {
    let text = format!("{} {}", error.code()?, error.detail().unwrap_or_default());
    if let Some((_, rest)) = text.split_once("HERDGUARD-REFUSED<") {
        return Some(rest.rsplit_once('>').map_or(rest, |(why, _)| why).to_owned());
    }
    text.contains("WRONGTYPE")
        .then(|| "a key under `herdguard:` has a type that herdguard did not give it".to_owned())
}
