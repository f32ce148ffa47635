//! Where exchanges are applied: in the database, or in memory for a guard that can do without one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use herdguard_core::ledger::Ledger;
use herdguard_core::sync::{FLEET_SPACE, MAX_EXACT, SyncReply, SyncRequest};
use tokio::sync::Notify;
use tracing::{info, warn};

use super::Exchange;
use super::database::Database;
use super::problem::Problem;
use crate::store::{Clock, StoreError, overtaken};

/// Covers a predecessor that has only just been told to stop.
const LOCK_WAIT: Duration = Duration::from_millis(500);

pub struct Session {
    folder: PathBuf,
    database: Option<Database>,
    need: Need,
    /// False once the folder has been left to a successor.
    is_owner: bool,
    memory: BTreeMap<String, Ledger>,
    /// Told when the database is no longer the one that earlier exchanges went to.
    replaced: Arc<Notify>,
}

/// What would make it open the database.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Always,
    /// There is no folder, and so far no need for one.
    AnyWrite,
    /// The folder is another guard's, or cannot be written.
    DurableWrite,
}

/// Whether it must outlast a power cut: a reservation, or news that never expires.
fn is_durable(request: &SyncRequest) -> bool {
    request.counters.iter().any(|counter| counter.spending.is_some())
        || request.facts.iter().any(|fact| fact.is_news && fact.until >= MAX_EXACT)
}

/// A roster alone is of no use to a successor.
fn writes(Exchange { space, request, .. }: &Exchange) -> bool {
    let leases = !(request.counters.is_empty() && request.turns.is_empty());
    (leases && space != FLEET_SPACE) || request.facts.iter().any(|fact| fact.until > 0)
}

impl Session {
    pub fn new(folder: PathBuf, lazy: bool, replaced: Arc<Notify>) -> Self {
        let need = if lazy { Need::AnyWrite } else { Need::Always };
        Self { folder, database: None, need, is_owner: true, memory: BTreeMap::new(), replaced }
    }

    pub fn open(&mut self) -> Result<(), StoreError> {
        if self.need == Need::AnyWrite && matches!(self.folder.try_exists(), Ok(false)) {
            return Ok(());
        }
        self.attach(LOCK_WAIT, None)
    }

    /// A successor that has failed may still have the folder, so each sync tries again.
    pub fn set_owner(&mut self, is_owner: bool) {
        self.is_owner = is_owner;
        let changed = self.database.as_mut().map_or(Ok(()), |it| it.set_owner(is_owner));
        if let Some(problem) = changed.err().filter(|_| !is_owner) {
            warn!("{}", problem.explain(&self.folder));
        }
    }

    /// Folds the log into the database, and frees the folder. A later sync opens it again.
    pub fn close(&mut self) {
        self.database = None;
    }

    pub fn sync(
        &mut self,
        batch: &[Exchange],
        clock: &Clock,
    ) -> Vec<Result<SyncReply, StoreError>> {
        let is_durable = batch.iter().any(|exchange| is_durable(&exchange.request));
        let replies = self.prepare(batch, is_durable).and_then(|()| match &mut self.database {
            Some(database) => {
                database.apply(batch, is_durable, clock).map_err(|it| it.explain(&self.folder))
            }
            None => {
                Ok(batch.iter().map(|exchange| self.apply_in_memory(exchange, clock)).collect())
            }
        });
        match replies {
            Ok(replies) => replies.into_iter().map(|reply| reply.ok_or_else(overtaken)).collect(),
            Err(error) => vec![Err(error); batch.len()],
        }
    }

    fn apply_in_memory(&mut self, exchange: &Exchange, clock: &Clock) -> Option<SyncReply> {
        let ledger = self.memory.entry(exchange.space.clone()).or_default();
        ledger.apply(&exchange.instance, &exchange.request, clock())
    }

    /// Opens the database, if these exchanges need it.
    fn prepare(&mut self, batch: &[Exchange], is_durable: bool) -> Result<(), StoreError> {
        let moved = self.database.take_if(|database| !database.is_in_place());
        if moved.is_some() {
            let folder = self.folder.display();
            warn!(%folder, "the store was deleted or replaced while in use; restoring it");
        }
        if self.is_owner {
            self.set_owner(true);
        }
        if is_durable {
            self.need = Need::Always;
        }
        let is_needed = match self.need {
            Need::Always => true,
            Need::AnyWrite => moved.is_some() || batch.iter().any(writes),
            Need::DurableWrite => false,
        };
        if self.database.is_some() || !is_needed {
            return Ok(());
        }
        self.attach(Duration::ZERO, moved)?;
        if self.database.is_some() {
            self.memory.clear();
            self.replaced.notify_one();
        }
        Ok(())
    }

    fn attach(&mut self, lock_wait: Duration, moved: Option<Database>) -> Result<(), StoreError> {
        let opened = match self.is_owner {
            true => Database::open(&self.folder, lock_wait, moved),
            false => Err(Problem::InUse),
        };
        match opened {
            Ok(database) => self.database = Some(database),
            Err(problem @ (Problem::InUse | Problem::Disk(_))) if self.need != Need::Always => {
                let why = problem.explain(&self.folder);
                info!("running from memory, so a restart forgets open breakers and holds: {why}");
                self.need = Need::DurableWrite;
            }
            Err(problem) => return Err(problem.explain(&self.folder)),
        }
        Ok(())
    }
}
