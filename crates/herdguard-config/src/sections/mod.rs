//! One file for each section of the configuration.
//!
//! To add a plain setting, add a row to the section's `keys!` table, and a field of the same name
//! to the type that the table fills.
//!
//! To add a section, give it a file with a [`Section`], a table and a function that reads it. Then
//! add its row to its parent's table, and list it in [`SUGGESTED`].

mod access;
mod alert_rules;
mod alerts;
mod alike;
mod breaker;
mod cache;
mod callers;
mod caps;
mod classify;
mod copy_budget;
mod declared;
mod each;
mod email;
mod fallback;
mod forwarding;
mod headers;
mod hosts;
mod layer;
mod limits;
mod listeners;
mod loops;
mod metering;
mod ordered;
mod pagerduty;
mod prices;
mod quota;
mod retry;
mod root;
mod routes;
mod spend;
#[cfg(test)]
mod tests;
mod timeout;
mod tls;
mod upstreams;
mod usage;

pub use cache::show_cache;
pub use callers::show_caller;
pub use each::show_each;
pub use forwarding::proxy_url;
pub use layer::show_policy;
pub use prices::show_price;
pub(super) use root::{admin_address, admin_token, caller_token, listen_certificate, read};
pub use spend::show_spend;
pub use usage::show_usage;

use crate::key::Section;

pub(super) const ROOT: &Section = &root::SECTION;

/// The sections that an error suggests for a misplaced key, in the order in which it names them.
pub(super) const SUGGESTED: &[&Section] = &[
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
    &spend::SECTION,
    &metering::METER,
    &prices::SECTION,
    &classify::SECTION,
    &tls::SECTION,
    &alerts::SECTION,
    &callers::SECTION,
    &each::SECTION,
    &cache::SECTION,
    &fallback::SECTION,
];

/// The order of the schema's definitions. A section that is not listed goes just before its parent.
pub(super) const SCHEMA_ORDER: &[&Section] = &[
    &upstreams::SECTION,
    &upstreams::DEFAULTS,
    &routes::SECTION,
    &access::SECTION,
    &callers::SECTION,
    &forwarding::PROXY,
    &tls::SECTION,
    &timeout::SECTION,
    &retry::SECTION,
    &breaker::SECTION,
    &loops::SECTION,
    &limits::CONCURRENCY,
    &limits::RATE,
    &quota::SECTION,
    &quota::OVERAGE,
    &usage::SECTION,
    &classify::SECTION,
    &alerts::SECTION,
    &alert_rules::IN_UPSTREAM,
    &alerts::TELEGRAM,
    &alerts::HOOK,
    &alerts::WEBHOOK,
    &pagerduty::SECTION,
    &email::SECTION,
    &alert_rules::SECTION,
];
