//! The ledgers in memory, kept no further on than the database.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use herdguard_core::ledger::{Ledger, Saved};
use herdguard_core::sync::{SyncReply, SyncRequest};

use super::database::Database;
use crate::store::{Options, StoreError, overtaken};

/// Covers a predecessor that is still closing the database.
const LOCK_WAIT: Duration = Duration::from_millis(500);

pub struct Ledgers {
    folder: PathBuf,
    instance: String,
    /// There is no folder, and so far no need for one.
    dormant: bool,
    database: Option<Database>,
    ledgers: BTreeMap<String, Ledger>,
}

impl Ledgers {
    pub fn new(folder: &Path, Options { instance, lazy }: Options) -> Self {
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        Self { folder, instance, dormant: lazy, database: None, ledgers: BTreeMap::new() }
    }

    pub fn open(&mut self) -> Result<(), StoreError> {
        self.dormant &= matches!(self.folder.try_exists(), Ok(false));
        if self.dormant { Ok(()) } else { self.attach(LOCK_WAIT) }
    }

    pub fn sync(
        &mut self,
        upstream: &str,
        request: &SyncRequest,
        now: u64,
    ) -> Result<SyncReply, StoreError> {
        self.dormant &=
            request.quotas.is_empty() && request.set_pause.is_none() && !request.pause.paused;
        self.dormant &= request.bursts.iter().all(|burst| burst.refill.is_none());
        if self.database.take_if(|database| !database.is_in_place()).is_some() {
            let folder = self.folder.display();
            tracing::warn!(%folder, "the store was deleted or replaced while in use; restoring it");
        }
        if !self.dormant && self.database.is_none() {
            self.attach(Duration::ZERO)?;
        }

        let mut ledger = self.ledgers.get(upstream).cloned().unwrap_or_default();
        let before = ledger.saved(&self.instance);
        let reply = ledger.apply(&self.instance, request, now).ok_or_else(overtaken)?;
        let after = ledger.saved(&self.instance);
        if let Some(database) = self.database.as_mut().filter(|_| after != before) {
            if after == (Saved { bursts: after.bursts.clone(), ..before }) {
                database.write_rates(upstream, &after)?;
            } else {
                database.write(upstream, &after)?;
            }
        }
        self.ledgers.insert(upstream.to_owned(), ledger);
        Ok(reply)
    }

    /// What the database has stands, and the instance restores any counter that differs. What it
    /// lacks is written from memory.
    fn attach(&mut self, lock_wait: Duration) -> Result<(), StoreError> {
        let (mut database, found) = Database::open(&self.folder, &self.instance, lock_wait)?;
        let mut ledgers = self.ledgers.clone();
        for (upstream, ledger) in &ledgers {
            let saved = ledger.saved(&self.instance);
            if !found.contains_key(upstream) && saved != Saved::default() {
                database.write(upstream, &saved)?;
            }
        }
        for (upstream, saved) in found {
            ledgers.insert(upstream, Ledger::from_saved(saved, &self.instance));
        }
        (self.database, self.ledgers) = (Some(database), ledgers);
        Ok(())
    }
}
