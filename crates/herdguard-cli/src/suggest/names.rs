//! Naming the upstream for a host.

use std::collections::BTreeSet;

use herdguard_server::wire::Api;
use http::Uri;

/// An upstream's name has at most 64 characters, of which a port and a number may take the last few.
const MAX_LENGTH: usize = 52;

/// One for each, and no two alike. Those that have a name keep it.
pub fn for_all(apis: &[Api]) -> Vec<String> {
    let mut taken: BTreeSet<_> = apis.iter().filter_map(|api| api.name.clone()).collect();
    let mut fresh = |api: &Api| {
        let stem = api.url.as_deref().and_then(|url| url.parse::<Uri>().ok()).and_then(|url| {
            let port = url.port_u16().map(|port| format!("-{port}"));
            Some(stem(url.host()?) + &port.unwrap_or_default())
        });
        let stem = stem.unwrap_or("api".to_owned());
        let mut tries = [stem.clone()].into_iter().chain((2..).map(|n: u32| format!("{stem}-{n}")));
        tries.find(|name| taken.insert(name.clone())).unwrap_or_default()
    };
    apis.iter().map(|api| api.name.clone().unwrap_or_else(|| fresh(api))).collect()
}

pub fn host(url: &str) -> Option<String> {
    Some(url.parse::<Uri>().ok()?.host()?.to_owned())
}

/// `stripe` for `api.stripe.com`, and `hooks-slack` for `hooks.slack.com`.
fn stem(host: &str) -> String {
    let mut labels: Vec<_> = host.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').collect();
    labels.retain(|label| !label.is_empty());
    let is_address = host.starts_with('[') || host.ends_with(|c: char| c.is_ascii_digit());
    if is_address {
        labels.insert(0, "host");
    } else if labels.len() > 1 {
        labels.pop();
    }
    if labels.len() > 1 && matches!(labels[0], "api" | "www") {
        labels.remove(0);
    }
    labels.join("-").chars().take(MAX_LENGTH).collect()
}
