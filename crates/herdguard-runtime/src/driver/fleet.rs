//! What an instance's guards have in common: the store, a place in its fleet, and its news.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use herdguard_core::sync::{
    FLEET_SPACE, FactWrite, FleetState, Roster, SyncReply, SyncRequest, Written,
};
use herdguard_core::{StoreParams, Time};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};

use super::Shared;
use super::clock::Clock;
use crate::store::{Store, StoreError, StoreEvent};

/// How many syncs that no call waits for are in progress at once. After a start or an outage every
/// upstream has one, and together they would keep the store from answering in time.
const BACKGROUND_SYNCS: usize = 4;

/// Its tasks end when the last clone is dropped.
#[derive(Clone)]
pub struct StoreHandle {
    pub(super) fleet: Arc<Fleet>,
    _tasks: Arc<JoinSet<()>>,
}

pub(super) struct Fleet {
    store: Arc<dyn Store>,
    pub params: StoreParams,
    pub background: Semaphore,
    clock: Clock,
    /// Held throughout each of its syncs.
    roster: tokio::sync::Mutex<Roster>,
    roster_changed: Notify,
    members: Mutex<Members>,
    /// A successor may be using the folder.
    has_successor: AtomicBool,
    serial: AtomicU64,
}

/// The guards, and what they were last told.
struct Members {
    guards: HashMap<String, Weak<Shared>>,
    state: FleetState,
}

impl StoreHandle {
    /// Joins the fleet, and keeps in touch with it on the current runtime. `fleet_size` is assumed
    /// until the store has said.
    pub async fn start(store: Arc<dyn Store>, fleet_size: u32, seed: u64) -> Self {
        let params =
            StoreParams { shared: store.is_for_fleet(), timeout: store.timeout(), fleet_size };
        let roster = Roster::new(params, seed);
        let fleet = Arc::new(Fleet {
            store,
            params,
            background: Semaphore::new(BACKGROUND_SYNCS),
            clock: Clock::start(),
            members: Mutex::new(Members { guards: HashMap::new(), state: roster.state() }),
            roster: roster.into(),
            roster_changed: Notify::new(),
            has_successor: AtomicBool::new(false),
            serial: AtomicU64::new(1),
        });
        // If pushing began after a guard's first sync, that would have to be made again.
        if params.shared
            && let Ok(Some(event)) = timeout(params.timeout, fleet.store.next_event()).await
        {
            fleet.on_event(event).await;
        }
        fleet.sync_roster(false).await;
        let mut tasks = JoinSet::new();
        tasks.spawn(Arc::clone(&fleet).keep_roster());
        tasks.spawn(Arc::clone(&fleet).pass_on_events());
        Self { fleet, _tasks: Arc::new(tasks) }
    }

    /// Writes a fact that belongs to no one upstream.
    pub async fn write_fact(&self, write: FactWrite) -> Result<Written, StoreError> {
        self.fleet.write_fact(FLEET_SPACE, write).await
    }

    /// Lets a successor open the folder. From then on the two lease their limits, as a fleet does.
    pub async fn share(&self) {
        let fleet = &self.fleet;
        if fleet.params.shared || fleet.has_successor.swap(true, Relaxed) {
            return;
        }
        fleet.sync_roster(false).await;
        let guards = fleet.guards().into_iter();
        let mut syncs: JoinSet<_> = guards.map(|it| async move { it.sync_now().await }).collect();
        while syncs.join_next().await.is_some() {}
        fleet.store.set_owner(false).await;
    }

    /// Undoes `share`, for a successor that has failed.
    pub async fn reclaim(&self) {
        if self.fleet.has_successor.swap(false, Relaxed) {
            self.fleet.store.set_owner(true).await;
        }
    }
}

impl Fleet {
    /// An upstream that is removed and comes back counts its syncs from one again, while the store
    /// still has this instance's leases. So syncs are numbered for the whole instance.
    pub fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    pub async fn sync(&self, space: &str, request: &SyncRequest) -> Result<SyncReply, StoreError> {
        let limit = self.params.timeout;
        let late = |_| StoreError::Unavailable(format!("the store did not answer in {limit:?}"));
        timeout(limit, self.store.sync(space, request)).await.map_err(late).flatten()
    }

    pub async fn write_fact(&self, space: &str, write: FactWrite) -> Result<Written, StoreError> {
        let request = SyncRequest { facts: vec![write], ..SyncRequest::default() };
        Ok(self.sync(space, &request).await?.facts.pop().unwrap_or_default())
    }

    pub fn join(&self, guard: &Arc<Shared>) {
        let mut members = self.members.lock();
        members.guards.insert(guard.name.clone(), Arc::downgrade(guard));
        guard.on_store(None, |state, now| state.upstream.set_fleet(members.state, now));
        self.roster_changed.notify_one();
    }

    /// The instance leaves the fleet with its last guard.
    pub async fn leave(&self, guard: &Shared) {
        let is_last = {
            let guards = &mut self.members.lock().guards;
            guards.remove(&guard.name).is_some() && guards.is_empty()
        };
        if is_last {
            self.sync_roster(true).await;
            self.store.close().await;
        }
    }

    fn guards(&self) -> Vec<Arc<Shared>> {
        self.members.lock().guards.values().filter_map(Weak::upgrade).collect()
    }

    fn tell_guards(&self, fleet: FleetState) {
        if std::mem::replace(&mut self.members.lock().state, fleet) != fleet {
            for guard in self.guards() {
                guard.on_store(None, |state, now| state.upstream.set_fleet(fleet, now));
            }
        }
    }

    async fn keep_roster(self: Arc<Self>) {
        loop {
            let due = self.roster.lock().await.sync_due();
            let due = if self.members.lock().guards.is_empty() { Time::NEVER } else { due };
            tokio::select! {
                () = sleep_until(self.clock.instant(due)) => self.sync_roster(false).await,
                () = self.roster_changed.notified() => {}
            }
        }
    }

    async fn sync_roster(&self, leaving: bool) {
        let mut roster = self.roster.lock().await;
        let is_shared =
            self.params.shared || self.has_successor.load(Relaxed) || self.store.has_predecessor();
        if is_shared != roster.state().is_shared {
            roster.on_store_change(is_shared, false);
            self.roster_changed.notify_one();
        }
        if is_shared {
            match self.sync(FLEET_SPACE, &roster.sync_request(leaving)).await {
                Ok(reply) => roster.on_sync_reply(&reply, self.clock.now()),
                Err(_) => roster.on_sync_error(self.clock.now()),
            }
        }
        self.tell_guards(roster.state());
    }

    async fn pass_on_events(self: Arc<Self>) {
        while let Some(event) = self.store.next_event().await {
            self.on_event(event).await;
        }
    }

    async fn on_event(&self, event: StoreEvent) {
        let is_pushing = match event {
            StoreEvent::News { space, news } => {
                let guard = self.members.lock().guards.get(&space).and_then(Weak::upgrade);
                if let Some(guard) = guard {
                    guard.on_store(None, |state, now| state.upstream.on_news(&news, now));
                }
                return;
            }
            StoreEvent::Pushing(is_pushing) => is_pushing,
            StoreEvent::Replaced => false,
        };
        let mut roster = self.roster.lock().await;
        let is_shared = roster.state().is_shared;
        roster.on_store_change(is_shared, is_pushing);
        self.roster_changed.notify_one();
        self.tell_guards(roster.state());
    }
}
