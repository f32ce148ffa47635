//! Carries the pauses, claims, outages and holds of format 1 over into facts.
//!
//! Each guard does this once for each upstream. No write replaces a later fact, so it does no harm
//! to repeat, and it brings in what guards of format 1 have learned since the last time.

use std::collections::BTreeMap;
use std::time::Duration;

use herdguard_core::sync::{Envelope, FactWrite, Notice, When, claim_write};
use herdguard_core::{Credential, Fingerprint, LaneSet, RouteId};
use serde::Deserialize;

pub const SOURCE: &str = include_str!("format_1.lua");
pub const KEYS: [&str; 3] = ["state", "live", "notices"];

/// The `state` hash; each outage's route, start, next probe and last confirmation; the notices.
pub type Found = (BTreeMap<String, u64>, Vec<(String, u64, u64, u64)>, Vec<Vec<u8>>);

#[derive(Deserialize)]
struct Entry {
    route: String,
    kind: Kind,
    key: u64,
    until: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Hold { failures: u32, doublings: u8 },
    Release,
    Pause { then_test: bool },
}

pub fn facts((state, outages, notices): Found) -> Vec<FactWrite> {
    let mut facts = BTreeMap::new();
    let mut add = |route: &str, notice, moment| {
        let envelope =
            Envelope { author: 0, route: RouteId::of(route), host: Default::default(), notice };
        facts.insert(envelope.key(), envelope.write(moment, When::MISSING));
    };
    for (route, since, probe_at, confirmed) in outages {
        let moment = probe_at.max(confirmed);
        let age = Duration::from_micros(moment.saturating_sub(since));
        add(&route, Notice::Outage { lanes: LaneSet::ALL, spared: Vec::new(), age }, moment);
    }
    for entry in notices.iter().filter_map(|entry| serde_json::from_slice::<Entry>(entry).ok()) {
        let (request, credential) = (Fingerprint(entry.key), Credential(entry.key));
        let notice = match entry.kind {
            Kind::Hold { failures: 0, .. } => continue,
            Kind::Hold { failures, doublings } => {
                Notice::Hold { request, failures, doublings, headers: None, is_rejected: false }
            }
            Kind::Release => Notice::Release(request),
            Kind::Pause { then_test } => {
                Notice::ProviderPause { credential, place: None, then_test }
            }
        };
        add(&entry.route, notice, entry.until);
    }
    let pause = state.get("pause_version").map(|&version| {
        Envelope::manual_pause(state.get("paused") == Some(&1), When::Below(version))
    });
    let claims = state.iter().filter_map(|(field, &won_at)| {
        Some(claim_write(field.strip_prefix("claim:")?, When::Below(won_at), won_at))
    });
    facts.into_values().chain(pause).chain(claims).collect()
}
