//! From a configuration to running guards.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use herdguard_config::{self as config, Loaded, Overrides, process_env};
use herdguard_runtime::driver::{self, Journal, StoreHandle, TOTAL, random_seed};
use herdguard_runtime::store::{self, MemoryStore, Options, Store};
use tokio::task::JoinSet;
use tracing::warn;

use super::guard::{Total, unknown};
use crate::{Guard, SetupError};

/// The proxy's YAML, read and checked.
///
/// What concerns only a proxy is checked and then left unused: listeners, `auth`, `tls`, `alerts`,
/// `access_log`, `headers`, `allow_networks`, `cache`, `fallback`, `breaker.probe`, a caller's `token` and `upstreams`,
/// and a quota's `usage.url`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), herdguard::SetupError> {
/// let yaml = "upstreams: {courier: {url: 'https://api.courier.example', rate: 60/s}}";
/// let guards = herdguard::Config::from_yaml(yaml)?.start().await?;
/// let courier = guards.get("courier")?;
/// guards.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "nothing is guarded until it is started"]
pub struct Config {
    loaded: Loaded,
    /// Only a file has a folder beside it, in which the default store can be.
    is_file: bool,
    in_memory: bool,
}

impl Config {
    pub(super) fn new(loaded: Loaded) -> Self {
        Self { loaded, is_file: false, in_memory: false }
    }

    /// Reads a file. As in the proxy, quotas are kept in `herdguard-data` beside it unless it names
    /// a `store`.
    ///
    /// # Errors
    ///
    /// If it cannot be read, or has mistakes.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, SetupError> {
        let loaded = config::load(Some(path.as_ref()), &Overrides::default(), &process_env);
        Ok(Self { is_file: true, ..Self::new(loaded.map_err(SetupError::new)?) })
    }

    /// Reads text. Relative paths start from the current folder, and a quota needs a `store` or
    /// [`in_memory`](Self::in_memory).
    ///
    /// # Errors
    ///
    /// If it has mistakes.
    pub fn from_yaml(text: &str) -> Result<Self, SetupError> {
        let loaded = config::parse("<yaml>", text, &Overrides::default(), &process_env);
        loaded.map(Self::new).map_err(SetupError::new)
    }

    /// Uses no store, whatever `store` says. Nothing is shared, and quotas start again from zero
    /// with each start.
    pub fn in_memory(self) -> Self {
        Self { in_memory: true, ..self }
    }

    /// Opens the store, and starts a guard for each upstream on the current tokio runtime.
    ///
    /// A store that cannot be reached is no error: the guards start, and keep trying it.
    ///
    /// # Errors
    ///
    /// If a quota has nowhere to be kept, or the store was compiled out, is damaged, or is a folder
    /// that is already in use.
    pub async fn start(self) -> Result<Guards, SetupError> {
        let store = self.open_store().await?;
        let Loaded { config, warnings } = self.loaded;
        warnings.iter().for_each(|warning| warn!("{warning}"));
        let journal = Arc::new(Journal::default());
        let mut total = None;
        if config.has_total() {
            let guard =
                driver::Guard::for_total(TOTAL, config.total_policy(), Arc::new(()), store.clone());
            let guard = guard.map_err(SetupError::new)?;
            guard.ready().await;
            total = Some(Arc::new(Total::new(guard, config.upstreams.len())));
        }
        let (callers, mut guards) = (Arc::new(config.callers), Vec::new());
        for upstream in config.upstreams {
            let (name, policy) = (&upstream.name, Arc::clone(&upstream.policy));
            if upstream.usage.iter().any(|usage| usage.endpoint.is_some()) {
                warn!("{name}: only a proxy asks quota.usage.url; run one on the same Redis");
            }
            if !upstream.headers.is_empty() {
                warn!("{name}: only a proxy sets `headers`; give them to your own client");
            }
            if upstream.cache.is_some() {
                warn!(
                    "{name}: only a proxy has a `cache`; here no call is joined, and no answer kept"
                );
            }
            if !upstream.fallbacks.is_empty() {
                warn!("{name}: only a proxy sends calls to a `fallback`; here they go no further");
            }
            let has_probe =
                |id| policy.calls_on(id).breaker.as_ref().is_some_and(|it| it.probe.is_some());
            if policy.route_ids().any(has_probe) {
                warn!(
                    "{name}: only a proxy asks `breaker.probe`; here your own calls are the probes"
                );
            }
            if upstream.hosts.is_some() {
                warn!(
                    "{name}: your own client connects, so nothing keeps it off private addresses"
                );
            }
            let seed = random_seed().map_err(SetupError::new)?;
            let driver = driver::Guard::new(name, policy, seed, journal.clone(), store.clone());
            guards.push(Guard::new(upstream, Arc::clone(&callers), &driver, total.clone()));
        }
        let guards = Guards(guards);
        guards.on_each(|guard| async move { guard.upstream.driver.ready().await }).await;
        Ok(guards)
    }

    async fn open_store(&self) -> Result<Option<StoreHandle>, SetupError> {
        let config = &self.loaded.config;
        let store: Arc<dyn Store> = if self.in_memory && config.has_quota() {
            Arc::new(MemoryStore::new(store::system_clock()))
        } else if self.in_memory || !(config.store_is_written || config.has_quota()) {
            return Ok(None);
        } else if config.store_is_written || self.is_file {
            let instance = format!("{:016x}", random_seed().map_err(SetupError::new)?);
            let options = Options { instance, lazy: false };
            store::open(&config.store, options).await.map_err(SetupError::new)?
        } else {
            return Err(SetupError::new(
                "a quota or a spend limit needs a store to outlast a restart; set `store` to a folder or a \
                 redis:// URL, or call `in_memory()` to count from zero at each start",
            ));
        };
        let seed = random_seed().map_err(SetupError::new)?;
        Ok(Some(StoreHandle::start(store, config.fleet_size, seed).await))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.loaded.config.upstreams.iter().map(|each| &each.name).collect();
        f.debug_struct("Config").field("upstreams", &names).finish_non_exhaustive()
    }
}

/// The guards of a [`Config`], one for each upstream.
#[derive(Debug, Clone)]
pub struct Guards(Vec<Guard>);

impl Guards {
    /// The guard of the upstream of this name. It may outlive the set.
    ///
    /// # Errors
    ///
    /// If there is no such upstream.
    pub fn get(&self, name: &str) -> Result<Guard, SetupError> {
        let found = self.0.iter().find(|guard| guard.name() == name).cloned();
        found.ok_or_else(|| unknown("upstream", name, self.0.iter().map(Guard::name)))
    }

    /// Does [`Guard::shutdown`] for each.
    pub async fn shutdown(&self) {
        self.on_each(|guard| async move { guard.shutdown().await }).await;
    }

    /// All at once, so that a store which is down costs one wait and not one for each.
    async fn on_each<F: Future<Output = ()> + Send + 'static>(&self, job: impl Fn(Guard) -> F) {
        let mut jobs: JoinSet<()> = self.0.iter().cloned().map(job).collect();
        while jobs.join_next().await.is_some() {}
    }
}
