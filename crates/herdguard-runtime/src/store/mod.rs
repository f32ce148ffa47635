//! Where state outlives a process, or is shared between processes.

mod memory;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use herdguard_config::Location;
use herdguard_core::ledger::micros;
use herdguard_core::sync::{News, SyncReply, SyncRequest};
pub use memory::MemoryStore;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteStore;

#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
/// Public only for its tests.
#[cfg(feature = "redis")]
#[doc(hidden)]
pub use self::redis::client as redis_client;

/// Microseconds since 1970.
pub type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;
pub type SyncFuture<'a> = BoxFuture<'a, Result<SyncReply, StoreError>>;

/// One instance's handle on a store. [`herdguard_core::sync`] has the contract.
pub trait Store: Send + Sync {
    /// The caller gives up after [`Store::timeout`] by dropping the future.
    fn sync<'a>(&'a self, space: &'a str, request: &'a SyncRequest) -> SyncFuture<'a>;

    /// How long a sync may take before the store counts as down.
    fn timeout(&self) -> Duration;

    /// Whether any number of instances may use it.
    fn is_for_fleet(&self) -> bool {
        false
    }

    /// For any other store: whether a process that has left it to this one is still using it.
    fn has_predecessor(&self) -> bool {
        false
    }

    /// Leaves such a store to a successor while this process goes on using it, or takes it back.
    fn set_owner(&self, _is_owner: bool) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Leaves its files as they should be once the process has ended.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// `None` if there will be no more.
    fn next_event(&self) -> BoxFuture<'_, Option<StoreEvent>> {
        Box::pin(async { None })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum StoreEvent {
    /// Whether all news is pushed from now on.
    Pushing(bool),
    News {
        space: String,
        news: News,
    },
    /// What it holds may not be what this instance has written.
    Replaced,
}

/// Its text is for the operator, and never holds a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Unreachable, full or read-only. It may mend, so the guard carries on and tries again.
    #[error("{0}")]
    Unavailable(String),
    /// Damaged, in a newer format or in use by another process. The guard does not start on it.
    #[error("{0}")]
    Refused(String),
}

#[derive(Debug, Clone)]
pub struct Options {
    /// A fresh random id for each process.
    pub instance: String,
    /// A folder that does not exist is not made or locked until there is something to write. If it
    /// is locked or cannot be written, memory stands in until something has to be durable.
    pub lazy: bool,
}

/// Fails only with [`StoreError::Refused`]. A store that is unreachable, full or read-only still
/// opens, and its syncs fail until it mends.
#[cfg_attr(not(any(feature = "redis", feature = "sqlite")), expect(unused_variables))]
pub async fn open(location: &Location, options: Options) -> Result<Arc<dyn Store>, StoreError> {
    match location {
        #[cfg(feature = "sqlite")]
        Location::Folder(folder) => {
            Ok(Arc::new(SqliteStore::open(folder, options, system_clock()).await?))
        }
        #[cfg(not(feature = "sqlite"))]
        Location::Folder(_) => Err(compiled_out(location, "sqlite")),
        #[cfg(feature = "redis")]
        Location::Redis(redis) => Ok(Arc::new(RedisStore::open(redis, &options.instance).await?)),
        #[cfg(not(feature = "redis"))]
        Location::Redis(_) => Err(compiled_out(location, "redis")),
    }
}

#[cfg(not(all(feature = "redis", feature = "sqlite")))]
fn compiled_out(location: &Location, feature: &str) -> StoreError {
    StoreError::Refused(format!(
        "the store {location} needs herdguard's `{feature}` feature, which this build lacks; \
         turn it on in Cargo.toml, or call `in_memory()` to do without a store"
    ))
}

pub fn system_clock() -> Clock {
    Arc::new(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, micros))
}

fn overtaken() -> StoreError {
    StoreError::Unavailable("a later exchange reached the store first".into())
}
