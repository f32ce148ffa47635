//! A store that lasts as long as the process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use herdguard_core::ledger::Ledger;
use herdguard_core::sync::SyncRequest;
use parking_lot::Mutex;

use super::{Clock, Store, SyncFuture, overtaken};

#[derive(Clone)]
pub struct MemoryStore {
    ledgers: Arc<Mutex<BTreeMap<String, Ledger>>>,
    clock: Clock,
    instance: String,
}

impl MemoryStore {
    pub fn new(clock: Clock) -> Self {
        Self { ledgers: Arc::default(), clock, instance: "memory".to_owned() }
    }

    /// The same store, as `instance` uses it.
    pub fn handle(&self, instance: &str) -> Self {
        Self { instance: instance.to_owned(), ..self.clone() }
    }

    pub fn inspect<T>(&self, space: &str, read: impl FnOnce(&Ledger) -> T) -> T {
        read(self.ledgers.lock().entry(space.to_owned()).or_default())
    }
}

impl Store for MemoryStore {
    fn sync<'a>(&'a self, space: &'a str, request: &'a SyncRequest) -> SyncFuture<'a> {
        Box::pin(async move {
            let mut ledgers = self.ledgers.lock();
            let ledger = ledgers.entry(space.to_owned()).or_default();
            ledger.apply(&self.instance, request, (self.clock)()).ok_or_else(overtaken)
        })
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(200)
    }
}
