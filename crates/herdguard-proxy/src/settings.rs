//! The configuration in the form that serving a call needs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use herdguard_config::{Config, Location, UnknownHosts, UpstreamConfig};
use herdguard_runtime::driver::Guard;
use http::Uri;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::access::Access;
use crate::dispatch::Origin;
use crate::forwarding::authority::Authority;
use crate::upstream::{Clients, Endpoint, bare_host};
use crate::usage::Meter;

/// The most names that a 404 lists.
const NAMES_LISTED: usize = 50;

pub struct Settings {
    pub access: Access,
    targets: BTreeMap<String, Target>,
    /// The upstream behind each [`Port::Own`].
    ports: HashMap<u64, String>,
    pub store: Location,
    pub names: String,
    /// The longest `timeout.idle`: how long a caller may leave its response unread.
    pub longest_idle: Duration,
    /// The upstreams at each host and port.
    origins: HashMap<Origin, Vec<String>>,
    pub unknown_hosts: UnknownHosts,
    pub authority: Authority,
    /// For the hosts that are not upstreams.
    pub clients: Mutex<Clients>,
    warned: Mutex<HashSet<(String, &'static str)>>,
}

pub struct Target {
    /// Unique in the process, to key the workers' pools.
    pub id: u64,
    pub url: Url,
    pub display_url: String,
    pub endpoint: Endpoint,
    pub meters: Vec<Meter>,
    pub guard: Arc<Guard>,
    _loan: Loan,
}

#[derive(Clone)]
pub struct Lent {
    pub guard: Arc<Guard>,
    pub loan: Loan,
}

/// Held by each version of the settings that can still begin a call on the guard.
#[derive(Clone, Default)]
pub struct Loan(Arc<()>);

impl Loan {
    pub fn is_last(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("upstream {name}: {problem}")]
    Upstream { name: String, problem: String },
    #[error("{0}")]
    Authority(String),
}

/// The part of the settings that reads and writes files, and so can fail.
#[derive(Default)]
pub struct Ways {
    /// In the order of the upstreams.
    upstreams: Vec<(Endpoint, Vec<Meter>)>,
    pub authority: Authority,
}

/// Which kind of listener a connection came in on.
#[derive(Clone, Copy)]
pub enum Port {
    Shared,
    Own(u64),
}

impl Ways {
    pub fn all(config: &Config) -> Result<Self, SetupError> {
        let mut clients = Clients::new(config.forwarding.proxy.as_ref());
        let ways = |upstream: &UpstreamConfig| {
            let failed = |problem| SetupError::Upstream { name: upstream.name.clone(), problem };
            let endpoint = Endpoint::new(&upstream.url, upstream, &mut clients).map_err(failed)?;
            Ok((endpoint, Meter::all(upstream, &mut clients).map_err(failed)?))
        };
        let upstreams = config.upstreams.iter().map(ways).collect::<Result<_, SetupError>>()?;
        Ok(Self { upstreams, authority: Authority::new(config).map_err(SetupError::Authority)? })
    }
}

impl Settings {
    /// For the workers to start on, before there are listeners.
    pub fn empty(config: &Config) -> Self {
        Self::new(config, Ways::default(), Vec::new(), HashMap::new())
    }

    /// `guards` are in the order of the upstreams.
    pub fn new(
        config: &Config,
        ways: Ways,
        guards: Vec<Lent>,
        ports: HashMap<u64, String>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut targets = BTreeMap::new();
        let mut origins: HashMap<_, Vec<_>> = HashMap::new();
        for ((upstream, (endpoint, meters)), Lent { guard, loan }) in
            config.upstreams.iter().zip(ways.upstreams).zip(guards)
        {
            let target = Target {
                id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
                url: upstream.url.clone(),
                display_url: upstream.display_url(),
                endpoint,
                meters,
                guard,
                _loan: loan,
            };
            let port = upstream.url.port_or_known_default().unwrap_or(0);
            let origin = Origin::new(bare_host(&upstream.url), port);
            origins.entry(origin).or_default().push(upstream.name.clone());
            targets.insert(upstream.name.clone(), target);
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
        let (access, store) = (Access::new(config), config.store.clone());
        Self {
            access,
            targets,
            ports,
            store,
            names: names.join(", "),
            longest_idle,
            origins,
            unknown_hosts: config.forwarding.unknown_hosts,
            authority: ways.authority,
            clients: Mutex::new(Clients::new(config.forwarding.proxy.as_ref())),
            warned: Mutex::default(),
        }
    }

    pub fn target(&self, name: &str) -> Option<&Target> {
        self.targets.get(name)
    }

    /// Of several upstreams at one host, the one whose URL is the longest start of the path, or
    /// else the first: no path at a configured host goes unguarded.
    pub fn target_at(&self, origin: &Origin, path: &str) -> Option<&Target> {
        let there = self.origins.get(origin)?.iter().filter_map(|name| self.target(name));
        there.rev().max_by_key(|target| target.base_of(path).map(|_| target.url.path().len()))
    }

    /// The upstreams' hosts, in order and each once.
    pub fn hosts(&self) -> Vec<String> {
        let hosts: BTreeSet<_> = self.origins.keys().map(|origin| origin.host.clone()).collect();
        hosts.into_iter().collect()
    }

    /// For a mistake in a client's set-up, which every one of its calls would repeat.
    pub fn warn_once(&self, upstream: &str, kind: &'static str, text: impl FnOnce() -> String) {
        if self.warned.lock().insert((upstream.to_owned(), kind)) {
            tracing::warn!("{upstream}: {}", text());
        }
    }

    pub fn targets(&self) -> impl Iterator<Item = (&str, &Target)> + Clone {
        self.targets.iter().map(|(name, target)| (name.as_str(), target))
    }

    pub fn name_on(&self, port: u64) -> Option<&str> {
        self.ports.get(&port).map(String::as_str)
    }
}

impl Target {
    /// How many bytes of a path at the upstream's host are its URL's own, if the path is under it.
    pub fn base_of(&self, path: &str) -> Option<usize> {
        herdguard_core::base_length(self.url.path(), path)
    }

    /// The upstream's own path, with the caller's path and query after it, untouched.
    pub fn uri(&self, path: &str, query: Option<&str>) -> Result<Uri, &'static str> {
        let base = self.url.path();
        if base != "/" && climbs_out(path) {
            return Err("its path climbs out of the upstream's URL");
        }
        let base = if path.is_empty() { base } else { base.trim_end_matches('/') };
        let mark = if query.is_some() { "?" } else { "" };
        let parts = [base, path, mark, query.unwrap_or_default()];
        let mut uri = String::with_capacity(parts.iter().map(|part| part.len()).sum());
        parts.iter().filter(|part| !part.is_empty()).for_each(|part| uri.push_str(part));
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
