//! The task that syncs one upstream with its store.

use std::sync::{Arc, Weak};

use herdguard_core::Time;
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep_until;

use super::fleet::Fleet;
use super::{Labels, Shared, State};
use crate::store::StoreError;

/// Someone who waits for the next sync.
pub(super) type SyncWaiter = oneshot::Sender<Result<(), StoreError>>;

/// Ends when the guard leaves or is dropped.
pub(super) async fn run(fleet: Arc<Fleet>, guard: Weak<Shared>, wakeup: Arc<Notify>) {
    while let Some(shared) = guard.upgrade() {
        let ((due, has_calls), clock) = (shared.next_sync(), shared.clock);
        if due > clock.now() {
            drop(shared);
            tokio::select! {
                () = sleep_until(clock.instant(due)) => {}
                () = wakeup.notified() => {}
            }
            continue;
        }
        let _turn = tokio::select! {
            biased;
            () = std::future::ready(()), if has_calls => None,
            turn = fleet.background.acquire() => turn.ok(),
            () = wakeup.notified() => continue,
        };
        if sync(&fleet, &shared).await {
            shared.state.lock().sync_waiters = None;
            return;
        }
        // A store that answers without waiting must not starve the runtime.
        tokio::task::yield_now().await;
    }
}

/// Returns whether it was the last sync.
async fn sync(fleet: &Fleet, shared: &Shared) -> bool {
    let (mut request, waiters, leaving) = {
        let mut state = shared.state.lock();
        let leaving = state.leaving;
        let waiters = state.sync_waiters.as_mut().map(std::mem::take).unwrap_or_default();
        (state.upstream.sync_request(leaving, shared.clock.now()), waiters, leaving)
    };
    request.serial = fleet.next_serial();
    let result = fleet.sync(&shared.name, &request).await;
    let error = result.as_ref().err();
    shared.on_store(error.map(ToString::to_string).as_deref(), |state, now| {
        state.store_error = error.cloned();
        match &result {
            Ok(reply) => state.upstream.on_sync_reply(&request, reply, now),
            Err(_) => state.upstream.on_sync_error(now),
        }
    });
    if leaving && error.is_none() {
        let mut state = shared.state.lock();
        if state.upstream.has_more_to_return(shared.clock.now()) {
            state.sync_waiters.get_or_insert_default().extend(waiters);
            return false;
        }
    }
    for waiter in waiters {
        // Whoever asked may have stopped waiting.
        let _ = waiter.send(error.cloned().map_or(Ok(()), Err));
    }
    leaving
}

impl Shared {
    /// When the next sync is due, and whether calls are at stake.
    fn next_sync(&self) -> (Time, bool) {
        let state = self.state.lock();
        let is_awaited = state.sync_waiters.as_ref().is_none_or(|waiters| !waiters.is_empty());
        let due = if is_awaited { Time::ZERO } else { state.upstream.sync_due() };
        (due, state.upstream.is_sync_for_calls())
    }

    /// A transition that no call has set off.
    pub(super) fn on_store(&self, detail: Option<&str>, change: impl FnOnce(&mut State, Time)) {
        let policy = Arc::clone(&self.state.lock().policy);
        self.transition(Labels { policy: &policy, subject: None, detail }, change);
    }

    /// Waits for a sync that begins after this moment.
    pub(super) async fn sync_now(&self) -> Result<(), StoreError> {
        let (waiter, result) = oneshot::channel();
        self.state.lock().sync_waiters.as_mut().ok_or_else(no_store)?.push(waiter);
        self.sync_wakeup.notify_one();
        result.await.map_err(|_| no_store())?
    }
}

pub(super) fn no_store() -> StoreError {
    StoreError::Unavailable("this guard has no store".to_owned())
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.sync_wakeup.notify_one();
    }
}
