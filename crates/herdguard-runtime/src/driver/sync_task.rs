//! The task that syncs one upstream with its store.

use std::sync::{Arc, Weak};

use herdguard_core::sync::Claim;
use herdguard_core::{StoreParams, Time};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep_until, timeout};

use super::{Labels, Shared};
use crate::store::{Store, StoreError};

#[derive(Clone)]
pub struct StoreHandle {
    pub store: Arc<dyn Store>,
    /// How many instances to assume until the store has said.
    pub fleet_size: u32,
}

/// Someone who waits for the next sync, and is then told whether it won their claim.
pub(super) struct SyncWaiter {
    claim: Option<Claim>,
    done: oneshot::Sender<Result<bool, StoreError>>,
}

impl StoreHandle {
    pub(super) fn params(&self) -> StoreParams {
        StoreParams {
            shared: self.store.is_shared(),
            timeout: self.store.timeout(),
            fleet_size: self.fleet_size,
        }
    }

    /// Ends when the guard leaves or is dropped.
    pub(super) async fn run(self, guard: Weak<Shared>, wakeup: Arc<Notify>) {
        while let Some(shared) = guard.upgrade() {
            let due = shared.next_sync();
            let clock = shared.clock;
            if due > clock.now() {
                drop(shared);
                tokio::select! {
                    () = sleep_until(clock.instant(due)) => {}
                    () = wakeup.notified() => {}
                }
            } else if self.sync(&shared).await {
                shared.state.lock().sync_waiters = None;
                return;
            } else {
                // A store that answers without waiting must not starve the runtime.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Returns whether it was the last sync.
    async fn sync(&self, shared: &Shared) -> bool {
        let (mut request, waiters, policy) = {
            let mut state = shared.state.lock();
            let leaving = state.leaving;
            let waiters = state.sync_waiters.as_mut().map(std::mem::take).unwrap_or_default();
            let request = state.upstream.sync_request(leaving, shared.clock.now());
            (request, waiters, Arc::clone(&state.policy))
        };
        request.claims.extend(waiters.iter().filter_map(|waiter| waiter.claim.clone()));

        let limit = self.store.timeout();
        let late = |_| StoreError::Unavailable(format!("the store did not answer in {limit:?}"));
        let result = timeout(limit, self.store.sync(&shared.name, &request)).await;
        let result = result.map_err(late).flatten();
        let detail = result.as_ref().err().map(ToString::to_string);
        let labels = Labels { policy: &policy, subject: None, detail: detail.as_deref() };
        shared.transition(labels, |state, now| {
            state.store_error = result.as_ref().err().cloned();
            match &result {
                Ok(reply) => state.upstream.on_sync_reply(&request, reply, now),
                Err(_) => state.upstream.on_sync_error(now),
            }
        });

        let mut won = result.iter().flat_map(|reply| reply.claims.iter().copied());
        for SyncWaiter { claim, done } in waiters {
            let won = claim.and_then(|_| won.next()).unwrap_or(false);
            // Whoever asked may have stopped waiting.
            let _ = done.send(result.as_ref().map(|_| won).map_err(Clone::clone));
        }
        request.leaving
    }
}

impl Shared {
    fn next_sync(&self) -> Time {
        let state = self.state.lock();
        let is_awaited = state.sync_waiters.as_ref().is_none_or(|waiters| !waiters.is_empty());
        if is_awaited { Time::ZERO } else { state.upstream.sync_due() }
    }

    /// Waits for a sync that begins after this moment.
    pub(super) async fn sync_now(&self, claim: Option<Claim>) -> Result<bool, StoreError> {
        let (done, result) = oneshot::channel();
        let waiter = SyncWaiter { claim, done };
        self.state.lock().sync_waiters.as_mut().ok_or_else(no_store)?.push(waiter);
        self.sync_wakeup.notify_one();
        result.await.map_err(|_| no_store())?
    }
}

fn no_store() -> StoreError {
    StoreError::Unavailable("this guard has no store".to_owned())
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.sync_wakeup.notify_one();
    }
}
