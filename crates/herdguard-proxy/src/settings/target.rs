//! One upstream, as the proxy reaches it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use herdguard_config::{Config, UpstreamConfig};
use herdguard_runtime::driver::Guard;
use herdguard_runtime::pipeline::Pipeline;
use http::Uri;
use url::Url;

use super::Fallbacks;
use super::dots::climbs_out;
use crate::cache::Cache;
use crate::message::AddedHeaders;
use crate::outbound::{Endpoint, UsageSource};

pub struct Target {
    /// Unique in the process, to key the workers' pools.
    pub id: u64,
    pub url: Url,
    pub display_url: String,
    pub endpoint: Endpoint,
    pub(crate) added: Option<AddedHeaders>,
    pub usage: Vec<UsageSource>,
    pub pipeline: Pipeline,
    pub cache: Option<Arc<Cache>>,
    pub fallbacks: Option<Arc<Fallbacks>>,
    _loan: Loan,
}

/// What an upstream keeps from one version of the settings to the next.
#[derive(Clone)]
pub struct Lent {
    pub guard: Arc<Guard>,
    pub loan: Loan,
    pub cache: Option<Arc<Cache>>,
    fallbacks: Option<Arc<Fallbacks>>,
}

impl Lent {
    pub fn new(guard: Arc<Guard>) -> Self {
        Self { guard, loan: Loan::default(), cache: None, fallbacks: None }
    }

    /// Puts the upstream's `cache` and `fallback` into force.
    pub fn configure(&mut self, config: &Config, upstream: &UpstreamConfig) {
        self.cache = Cache::new(config, upstream, self.cache.as_deref()).map(Arc::new);
        self.fallbacks = Fallbacks::new(upstream, self.fallbacks.as_deref()).map(Arc::new);
    }
}

/// Held by each version of the settings that can still begin a call on the guard.
#[derive(Clone, Default)]
pub struct Loan(Arc<()>);

impl Loan {
    pub fn is_last(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

impl Target {
    pub(super) fn new(
        config: &UpstreamConfig,
        endpoint: Endpoint,
        usage: Vec<UsageSource>,
        Lent { guard, loan, cache, fallbacks }: Lent,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            url: config.url.clone(),
            display_url: config.display_url(),
            endpoint,
            added: AddedHeaders::new(&config.headers),
            usage,
            pipeline: Pipeline::new(guard, config),
            cache,
            fallbacks,
            _loan: loan,
        }
    }

    pub(crate) fn has_hosts(&self) -> bool {
        self.endpoint.fence.is_some()
    }

    pub(super) fn name(&self) -> &str {
        self.guard().name()
    }

    pub fn guard(&self) -> &Arc<Guard> {
        self.pipeline.guard()
    }

    /// How many bytes of a path at the upstream's host are its URL's own, if the path is under it.
    pub fn base_of(&self, path: &str) -> Option<usize> {
        herdguard_core::base_length(self.url.path(), path)
    }

    /// Whether a path at the upstream's host is under its URL, however a server reads it.
    pub(crate) fn surely_holds(&self, path: &str) -> bool {
        let base = self.url.path().trim_end_matches('/');
        let is_below = |rest: &str| (rest.is_empty() || rest.starts_with('/')) && !climbs_out(rest);
        base.is_empty() || path.strip_prefix(base).is_some_and(is_below)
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
