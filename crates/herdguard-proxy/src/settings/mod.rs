//! The configuration in the form that serving a call needs.

mod access;
mod authority;
mod callers;
mod denials;
mod dots;
mod fallbacks;
mod patterns;
mod target;
mod unguarded;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use herdguard_config::{Config, Location, UnknownHosts, UpstreamConfig};
use herdguard_core::policy::LONG_TIMEOUT;
use herdguard_runtime::driver::Guard;
use parking_lot::Mutex;

pub use self::access::{Access, Denied};
use self::authority::Authority;
pub use self::authority::certificate_path;
pub use self::callers::{Directory, Holder};
pub use self::fallbacks::{FallbackCounts, FallbackResult, Fallbacks};
use self::patterns::Patterns;
pub use self::target::{Lent, Loan, Target};
pub use self::unguarded::{UnguardedCall, UnguardedObserver};
use crate::net::tls::ListenerTls;
use crate::net::{Origin, bare_host};
use crate::outbound::{Clients, Endpoint, UsageSource};

/// The most names that a 404 lists.
const NAMES_LISTED: usize = 50;

pub struct Settings {
    pub access: Access,
    /// For new connections to any listener.
    pub tls: Option<ListenerTls>,
    /// In the order of their names.
    targets: Vec<Target>,
    /// Each name's place in `targets`.
    places: foldhash::HashMap<String, usize>,
    /// The upstream behind each [`Port::Own`].
    ports: HashMap<u64, String>,
    /// The guards of the limits over all upstreams.
    pub totals: Vec<Arc<Guard>>,
    /// The date of the price table.
    pub prices_of: String,
    pub store: Location,
    pub names: String,
    /// The longest `timeout.idle`: how long a caller may leave its response unread.
    pub longest_idle: Duration,
    /// The upstreams at each host and port.
    origins: HashMap<Origin, Vec<String>>,
    pub(crate) patterns: Patterns,
    pub unknown_hosts: UnknownHosts,
    pub unguarded: Option<Arc<dyn UnguardedObserver>>,
    pub authority: Authority,
    /// For the hosts that are not upstreams.
    pub clients: Mutex<Clients>,
    warned: Mutex<HashSet<(String, &'static str)>>,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("upstream {name}: {problem}")]
    Upstream { name: String, problem: String },
    #[error("{0}")]
    Authority(String),
    #[error("listen_tls: {0}")]
    Listener(String),
}

/// The part of the settings that reads and writes files, and so can fail.
#[derive(Default)]
pub struct PreparedEndpoints {
    /// In the order of the upstreams.
    upstreams: Vec<(Endpoint, Vec<UsageSource>)>,
    pub authority: Authority,
    tls: Option<ListenerTls>,
}

/// Which kind of listener a connection came in on.
#[derive(Clone, Copy)]
pub enum Port {
    Shared,
    Own(u64),
}

impl PreparedEndpoints {
    pub fn all(config: &Config) -> Result<Self, SetupError> {
        let mut clients = Clients::new(config.forwarding.proxy.as_ref());
        let prepare = |upstream: &UpstreamConfig| {
            let failed = |problem| SetupError::Upstream { name: upstream.name.clone(), problem };
            let endpoint = Endpoint::new(&upstream.url, upstream, &mut clients).map_err(failed)?;
            Ok((endpoint, UsageSource::all(upstream, &mut clients).map_err(failed)?))
        };
        let upstreams = config.upstreams.iter().map(prepare).collect::<Result<_, SetupError>>()?;
        let tls = config.listen_tls.as_ref().map(ListenerTls::load).transpose();
        let tls = tls.map_err(SetupError::Listener)?;
        let authority = Authority::new(config).map_err(SetupError::Authority)?;
        Ok(Self { upstreams, authority, tls })
    }
}

impl Settings {
    /// For the workers to start on, before there are listeners.
    pub fn empty(config: &Config) -> Self {
        Self::new(config, PreparedEndpoints::default(), Default::default(), HashMap::new())
    }

    /// `guards` are in the order of the upstreams.
    pub fn new(
        config: &Config,
        endpoints: PreparedEndpoints,
        (guards, totals): (Vec<Lent>, Vec<Arc<Guard>>),
        ports: HashMap<u64, String>,
    ) -> Self {
        let mut targets = Vec::with_capacity(guards.len());
        let mut origins: HashMap<_, Vec<_>> = HashMap::new();
        for ((upstream, (endpoint, usage)), lent) in
            config.upstreams.iter().zip(endpoints.upstreams).zip(guards)
        {
            let target = Target::new(upstream, endpoint, usage, lent);
            let port = upstream.url.port_or_known_default().unwrap_or(0);
            let origin = Origin::new(bare_host(&upstream.url), port);
            if upstream.hosts.is_none() {
                origins.entry(origin).or_default().push(upstream.name.clone());
            }
            targets.push(target);
        }
        targets.sort_by(|a, b| a.name().cmp(b.name()));
        let places = targets.iter().map(|target| target.name().to_owned()).zip(0..).collect();
        let mut names: Vec<_> =
            targets.iter().take(NAMES_LISTED).map(|it| format!("/{}", it.name())).collect();
        if targets.len() > NAMES_LISTED {
            names.push(format!("and {} more", targets.len() - NAMES_LISTED));
        }
        let policies = config.upstreams.iter().flat_map(|upstream| {
            upstream.policy.routes.iter().map(|route| &route.calls).chain([&upstream.policy.calls])
        });
        let longest_idle =
            policies.map(|calls| calls.timeouts().idle(LONG_TIMEOUT)).max().unwrap_or_default();
        let (access, store) = (Access::new(config), config.store.clone());
        Self {
            access,
            tls: endpoints.tls,
            targets,
            places,
            ports,
            totals,
            prices_of: config.price_table.date().to_owned(),
            store,
            names: names.join(", "),
            longest_idle,
            origins,
            patterns: Patterns::new(config),
            unknown_hosts: config.forwarding.unknown_hosts,
            unguarded: None,
            authority: endpoints.authority,
            clients: Mutex::new(Clients::new(config.forwarding.proxy.as_ref())),
            warned: Mutex::default(),
        }
    }

    pub fn reporting_to(self, observer: Arc<dyn UnguardedObserver>) -> Self {
        Self { unguarded: Some(observer), ..self }
    }

    pub fn target(&self, name: &str) -> Option<&Target> {
        self.targets.get(*self.places.get(name)?)
    }

    /// Of several upstreams at one host, the one whose URL is the longest start of the path, or
    /// else the first: no path at a configured host goes unguarded.
    pub fn target_at(&self, origin: &Origin, path: &str) -> Option<&Target> {
        let there = self.origins.get(origin)?.iter().filter_map(|name| self.target(name));
        there.rev().max_by_key(|target| target.base_of(path).map(|_| target.url.path().len()))
    }

    /// The upstream whose `hosts` match it best.
    pub(crate) fn target_matching(&self, host: &str) -> Option<&Target> {
        self.target(self.patterns.upstream_for(host)?)
    }

    /// The upstreams' hosts and patterns, in order and each once.
    pub fn hosts(&self) -> Vec<String> {
        let exact = self.origins.keys().map(|origin| origin.host.clone());
        let hosts: BTreeSet<_> =
            exact.chain(self.patterns.all().map(ToString::to_string)).collect();
        hosts.into_iter().collect()
    }

    /// For a mistake in a client's set-up, which every one of its calls would repeat.
    pub fn warn_once(&self, upstream: &str, kind: &'static str, text: impl FnOnce() -> String) {
        if self.warned.lock().insert((upstream.to_owned(), kind)) {
            tracing::warn!("{upstream}: {}", text());
        }
    }

    pub fn targets(&self) -> impl Iterator<Item = (&str, &Target)> + Clone {
        self.targets.iter().map(|target| (target.name(), target))
    }

    /// Each upstream's guard, and then each total's.
    pub fn guards(&self) -> impl Iterator<Item = &Arc<Guard>> {
        self.targets.iter().map(Target::guard).chain(&self.totals)
    }

    /// That of an upstream or a total.
    pub fn guard(&self, name: &str) -> Option<&Arc<Guard>> {
        let total = || self.totals.iter().find(|guard| guard.name() == name);
        self.target(name).map(Target::guard).or_else(total)
    }

    pub fn name_on(&self, port: u64) -> Option<&str> {
        self.ports.get(&port).map(String::as_str)
    }
}
