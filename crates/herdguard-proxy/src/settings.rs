//! The configuration in the form that serving a call needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use herdguard::config::Config;
use herdguard::driver::{Guard, Observer, random_seed};
use http::Uri;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::access::Access;
use crate::server::ServeError;
use crate::upstream::{Endpoint, TlsClients};

/// The most names that a 404 lists.
const NAMES_LISTED: usize = 50;

pub struct Settings {
    pub access: Access,
    targets: BTreeMap<String, Target>,
    pub names: String,
    /// The longest `timeout.idle`: how long a caller may leave its response unread.
    pub longest_idle: Duration,
}

pub struct Target {
    /// Unique in the process, to key the workers' pools.
    pub id: u64,
    pub url: Url,
    pub endpoint: Endpoint,
    pub guard: Arc<Guard>,
}

/// Which kind of listener a connection came in on.
#[derive(Clone)]
pub enum Port {
    Shared,
    Own(Arc<str>),
}

impl Settings {
    pub fn new(config: &Config, observer: &Arc<dyn Observer>) -> Result<Self, ServeError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut clients = TlsClients::default();
        let mut targets = BTreeMap::new();
        for upstream in &config.upstreams {
            let name = upstream.name.clone();
            let endpoint = Endpoint::new(upstream, &mut clients)
                .map_err(|problem| ServeError::Upstream { name: name.clone(), problem })?;
            let policy = Arc::clone(&upstream.policy);
            let guard = Guard::new(&name, policy, random_seed()?, Arc::clone(observer), None);
            let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
            targets.insert(name, Target { id, url: upstream.url.clone(), endpoint, guard });
        }
        let mut names: Vec<_> =
            targets.keys().take(NAMES_LISTED).map(|n| format!("/{n}")).collect();
        if targets.len() > NAMES_LISTED {
            names.push(format!("and {} more", targets.len() - NAMES_LISTED));
        }
        let policies = config.upstreams.iter().flat_map(|upstream| {
            upstream.policy.routes.iter().map(|route| &route.calls).chain([&upstream.policy.calls])
        });
        let longest_idle = policies.map(|calls| calls.timeout.idle).max().unwrap_or_default();
        Ok(Self { access: Access::new(config), targets, names: names.join(", "), longest_idle })
    }

    pub fn target(&self, name: &str) -> Option<&Target> {
        self.targets.get(name)
    }
}

impl Target {
    /// The upstream's own path, with the caller's path and query after it, untouched.
    pub fn uri(&self, path: &str, query: Option<&str>) -> Result<Uri, &'static str> {
        let base = self.url.path();
        if base != "/" && climbs_out(path) {
            return Err("its path climbs out of the upstream's URL");
        }
        let base = if path.is_empty() { base } else { base.trim_end_matches('/') };
        let mark = if query.is_some() { "?" } else { "" };
        let uri = [base, path, mark, query.unwrap_or_default()].concat();
        Uri::try_from(uri).map_err(|_| "its path and the upstream's URL do not make a valid URL")
    }
}

/// Whether `..`, in any spelling that a server might honour, leads above the path's start.
fn climbs_out(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let mut segments = decoded.split(['/', '\\']);
    let depth = segments.try_fold(0usize, |depth, segment| match segment.split(';').next() {
        Some("..") => depth.checked_sub(1),
        Some("" | ".") => Some(depth),
        _ => Some(depth + 1),
    });
    depth.is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_that_leaves_the_base_climbs_out() {
        for path in ["/..", "/a/../../b", "/%2e%2E/b", "/a/..%2f..%2fb", "/..;x/b", "/.\\.."] {
            assert!(climbs_out(path), "{path}");
        }
        for path in ["", "/a/../b", "/a..b/...", "/a%2Fb"] {
            assert!(!climbs_out(path), "{path}");
        }
    }
}
