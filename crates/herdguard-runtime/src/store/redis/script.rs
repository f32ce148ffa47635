//! The Lua script that applies a sync, and the keys that it works on.

use std::sync::LazyLock;
use std::time::Duration;

use herdguard_core::ledger::{MAX_EXACT, NOTICES_KEPT, NOTICES_READ, micros};
use herdguard_core::sync::{
    MAX_SILENCE, MEMBER_TTL, OUTAGE_TTL, SETTLE_TIME, STARVED_AFTER, SyncRequest,
};

use super::client::Script;

const FORMAT: u64 = 1;

/// Long enough that a slow rate is remembered while a whole fleet is stopped for a night.
const SOFT_TTL: Duration = Duration::from_secs(24 * 3600);

static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let constants = [
        ("FORMAT", FORMAT),
        ("MAX_EXACT", MAX_EXACT),
        ("MEMBER_TTL", micros(MEMBER_TTL)),
        ("SETTLE_TIME", micros(SETTLE_TIME)),
        ("MAX_SILENCE", micros(MAX_SILENCE)),
        ("STARVED_AFTER", micros(STARVED_AFTER)),
        ("OUTAGE_TTL", micros(OUTAGE_TTL)),
        ("NOTICES_KEPT", NOTICES_KEPT as u64),
        ("NOTICES_READ", NOTICES_READ as u64),
    ];
    let mut source = constants.map(|(name, value)| format!("local {name} = {value}\n")).concat();
    source += &format!("local SOFT_TTL_MS = '{}'\n", SOFT_TTL.as_millis());
    source
        + concat!(
            include_str!("script/records.lua"),
            include_str!("script/members.lua"),
            include_str!("script/durable.lua"),
            include_str!("script/fleet.lua"),
            include_str!("script/sync.lua"),
        )
});

pub static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&SOURCE));

/// The part of an upstream's keys that Cluster hashes. It cannot be empty or hold a brace.
pub fn tag(upstream: &str) -> String {
    if upstream.is_empty() {
        return "%".into();
    }
    upstream.replace('%', "%25").replace('{', "%7B").replace('}', "%7D")
}

pub fn keys(tag: &str, request: &SyncRequest) -> Vec<String> {
    let fixed = ["state", "live", "heard", "ids", "waiting", "notices"];
    let quotas =
        request.quotas.iter().map(|quota| format!("herdguard:{{{tag}}}:quota:{}", quota.id));
    fixed.iter().map(|name| format!("herdguard:{{{tag}}}:{name}")).chain(quotas).collect()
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
