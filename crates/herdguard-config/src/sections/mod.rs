//! One file for each section of the configuration.
//!
//! To add a section, give it a file with a [`Section`] and a function that reads it, list it in
//! [`ALL`], and add its key to its parent's.
//! Every key also goes in `herdguard.schema.json`, in the `herdguard-cli` crate.

mod access;
mod alert_rules;
mod alerts;
mod breaker;
mod classify;
mod forwarding;
mod layer;
mod limits;
mod listeners;
mod loops;
mod quota;
mod retry;
mod root;
mod routes;
mod timeout;
mod tls;
mod upstreams;
mod usage;

pub use forwarding::proxy_url;
pub(super) use root::{admin_address, admin_token, read};

use super::spelling::{listed, nearest};

/// The keys that a mapping may have.
pub(super) struct Section {
    /// Ends the sentence "unknown key `x` ...".
    pub place: &'static str,
    pub example: &'static str,
    /// In groups, as several sections share the policy keys.
    keys: &'static [&'static [&'static str]],
}

const ALL: &[&Section] = &[
    &root::SECTION,
    &access::SECTION,
    &forwarding::PROXY,
    &upstreams::SECTION,
    &upstreams::DEFAULTS,
    &routes::SECTION,
    &timeout::SECTION,
    &retry::SECTION,
    &breaker::SECTION,
    &loops::SECTION,
    &limits::RATE,
    &limits::CONCURRENCY,
    &quota::SECTION,
    &quota::OVERAGE,
    &usage::SECTION,
    &classify::SECTION,
    &tls::SECTION,
    &alerts::SECTION,
];

impl Section {
    fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.keys.iter().copied().flatten().copied()
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys().any(|known| known == key)
    }

    /// What to do about a key that this section does not have.
    pub fn advice(&self, key: &str) -> String {
        match (nearest(key, self.keys()), home_of(key)) {
            (Some(near), Some(home)) => format!("did you mean `{near}`? {home}"),
            (Some(near), None) => format!("did you mean `{near}`?"),
            (None, Some(home)) => home,
            (None, None) => format!("the keys here are {}", listed(self.keys())),
        }
    }
}

/// Says where a key belongs, if it is valid anywhere.
fn home_of(key: &str) -> Option<String> {
    let places: Vec<_> = ALL.iter().filter(|each| each.has(key)).map(|each| each.place).collect();
    Some(match places.split_last()? {
        (only, []) => format!("`{key}` belongs {only}"),
        (last, others) => format!("`{key}` belongs {} or {last}", others.join(", ")),
    })
}
