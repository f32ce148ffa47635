//! One upstream's cache, which all workers share. The core decides; this holds the lock and the clock.

mod kept;
mod read;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use herdguard_config::{Config, Fallback, TlsConfig, UpstreamConfig};
use herdguard_core::Time;
use herdguard_core::cache::{CachePolicy, Key, RequestView, Resource, Table, Verdict};
use herdguard_core::policy::Priority;
use http::{HeaderMap, Response};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use url::Url;

pub use self::kept::Kept;
pub use self::read::{Read, Recording, Write};
use crate::message::KeptHeaders;

/// The cache under one version of the settings. What it holds outlasts a reload.
pub struct Cache {
    shared: Arc<Shared>,
    pub(crate) policy: CachePolicy,
    source: Source,
    /// They change with the source, so a call under older settings cannot share with a later one.
    hashers: [RandomState; 2],
    /// The headers that reach the upstream or a fallback, though the guard would drop them.
    pub(crate) kept_headers: KeptHeaders,
}

struct Shared {
    table: Mutex<Table<Arc<Kept>, Flight>>,
    epoch: Instant,
    /// The bytes of the bodies that are being collected.
    collecting: AtomicU64,
    joined: AtomicU64,
    stale: AtomicU64,
}

/// The settings that decide who answers a request, and who the API takes it to be from.
#[derive(PartialEq)]
struct Source {
    upstreams: Vec<(Url, HeaderMap, TlsConfig)>,
    fallbacks: Vec<Fallback>,
}

/// A call joins only one that is as urgent and as patient as itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Urgency {
    pub priority: Priority,
    pub timeout: Option<Duration>,
}

struct Flight {
    urgency: Urgency,
    joiners: Joiners,
}

pub(crate) type Joiners = watch::Sender<Option<Arc<FlightResult>>>;

/// What the calls that joined a flight are told.
pub(crate) struct FlightResult {
    pub verdict: Verdict,
    /// `None` if it cannot be shared.
    pub response: Option<Response<Bytes>>,
    pub took: Duration,
}

pub(crate) enum Role {
    Joins(watch::Receiver<Option<Arc<FlightResult>>>),
    Leads(Read, Joiners),
}

#[derive(Debug, Clone, Copy)]
pub struct CacheStats {
    pub entries: usize,
    pub bytes: u64,
    /// Calls that are waiting for a flight which others can still join.
    pub waiting: usize,
    pub joined: u64,
    pub stale: u64,
}

impl Shared {
    /// To be read under the table's lock, so that entries are written in the order of their times.
    fn now(&self) -> Time {
        Time::ZERO + self.epoch.elapsed()
    }
}

impl Cache {
    /// `before` is the upstream's cache under the settings that these replace.
    pub(crate) fn new(
        config: &Config,
        upstream: &UpstreamConfig,
        before: Option<&Self>,
    ) -> Option<Self> {
        let policy = upstream.cache?;
        let named = |fallback: &Fallback| config.upstreams.iter().find(|it| it.name == fallback.to);
        let all: Vec<_> =
            [upstream].into_iter().chain(upstream.fallbacks.iter().filter_map(named)).collect();
        let source = Source {
            upstreams: all
                .iter()
                .map(|it| (it.url.clone(), it.headers.clone(), it.tls.clone()))
                .collect(),
            fallbacks: upstream.fallbacks.clone(),
        };
        let new = || {
            let (collecting, joined, stale) = Default::default();
            let table = Mutex::new(Table::new(policy));
            Arc::new(Shared { table, epoch: Instant::now(), collecting, joined, stale })
        };
        let shared = before.map_or_else(new, |before| Arc::clone(&before.shared));
        let hashers = before.filter(|it| it.source == source).map(|it| it.hashers.clone());
        let mut table = shared.table.lock();
        if hashers.is_none() {
            table.clear();
        }
        table.reconfigure(policy, shared.now());
        drop(table);
        let kept_headers = KeptHeaders::unreported(all.iter().flat_map(|it| &it.keep_headers));
        Some(Self { shared, policy, source, hashers: hashers.unwrap_or_default(), kept_headers })
    }

    pub fn stats(&self) -> CacheStats {
        let Shared { table, joined, stale, .. } = &*self.shared;
        let (table, joined, stale) = (table.lock(), joined.load(Relaxed), stale.load(Relaxed));
        let waiting = table.all_flights().map(|flight| flight.joiners.receiver_count()).sum();
        CacheStats { entries: table.entries(), bytes: table.bytes(), waiting, joined, stale }
    }

    /// Frees the answers that have expired since the last was kept.
    pub fn sweep(&self) {
        let mut table = self.shared.table.lock();
        table.trim(self.shared.now());
    }

    /// SipHash with secret keys, so that no caller can aim at another's entry.
    pub(crate) fn key(&self, resource: Resource, request: &RequestView<'_>) -> Key {
        let bytes = request.to_bytes();
        let [high, low] = self.hashers.each_ref().map(|it| u128::from(it.hash_one(&bytes)));
        Key { resource, digest: high << 64 | low }
    }

    /// With no `urgency`, the call joins none and none joins it.
    pub(crate) fn enter(&self, key: Key, urgency: Option<Urgency>) -> Role {
        let mut table = self.shared.table.lock();
        if let Some(urgency) = urgency
            && let Some(flight) = table.flights(key).find(|flight| flight.urgency == urgency)
        {
            return Role::Joins(flight.joiners.subscribe());
        }
        let joiners = Joiners::new(None);
        let flight = urgency.map(|urgency| Flight { urgency, joiners: joiners.clone() });
        let id = table.begin_read(key, flight);
        Role::Leads(Read::new(self, key, id), joiners)
    }

    pub(crate) fn write(&self, resource: Resource) -> Write<'_> {
        Write::new(&self.shared, resource)
    }

    /// With its age.
    pub(crate) fn kept(&self, key: Key) -> Option<(Arc<Kept>, Duration)> {
        let table = self.shared.table.lock();
        table.answer(key, self.shared.now()).map(|(kept, age)| (Arc::clone(kept), age))
    }

    pub(crate) fn count_answer(&self, is_stale: bool) {
        let count = if is_stale { &self.shared.stale } else { &self.shared.joined };
        count.fetch_add(1, Relaxed);
    }
}
