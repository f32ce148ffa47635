//! The task that carries one upstream's exchanges to its store.

use std::sync::{Arc, Weak};

use herdguard_core::exchange::Claim;
use herdguard_core::{Terms, Time};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep_until, timeout};

use super::{Labels, Shared};
use crate::store::{Store, StoreError};

#[derive(Clone)]
pub struct Link {
    pub store: Arc<dyn Store>,
    /// How many instances to assume until the store has said.
    pub fleet_size: u32,
}

/// Someone who waits for the next exchange, and whether it won their claim.
pub(super) struct Errand {
    claim: Option<Claim>,
    done: oneshot::Sender<Result<bool, StoreError>>,
}

impl Link {
    pub(super) fn terms(&self) -> Terms {
        let (shared, patience) = (self.store.is_shared(), self.store.patience());
        Terms { shared, patience, fleet_size: self.fleet_size }
    }

    /// Ends when the guard leaves or is dropped.
    pub(super) async fn run(self, guard: Weak<Shared>, nudge: Arc<Notify>) {
        while let Some(shared) = guard.upgrade() {
            let (due, clock) = {
                let state = shared.state.lock();
                let due = state.upstream.exchange_due();
                (
                    if state.errands.as_ref().is_some_and(Vec::is_empty) {
                        due
                    } else {
                        Time::ZERO
                    },
                    shared.clock,
                )
            };
            if due > clock.now() {
                drop(shared);
                tokio::select! {
                    () = sleep_until(clock.instant(due)) => {}
                    () = nudge.notified() => {}
                }
            } else if self.exchange(&shared).await {
                shared.state.lock().errands = None;
                return;
            } else {
                // A store that answers without waiting must not starve the runtime.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Returns whether it was the last.
    async fn exchange(&self, shared: &Shared) -> bool {
        let (mut ask, errands, policy) = {
            let mut state = shared.state.lock();
            let leaving = state.leaving;
            let errands = state.errands.as_mut().map(std::mem::take).unwrap_or_default();
            (state.upstream.ask(leaving, shared.clock.now()), errands, Arc::clone(&state.policy))
        };
        ask.claims.extend(errands.iter().filter_map(|errand| errand.claim.clone()));

        let patience = self.store.patience();
        let late = |_| StoreError::Unavailable(format!("the store did not answer in {patience:?}"));
        let result = timeout(patience, self.store.exchange(&shared.name, &ask)).await;
        let result = result.map_err(late).flatten();
        let detail = result.as_ref().err().map(ToString::to_string);
        let labels = Labels { policy: &policy, subject: None, detail: detail.as_deref() };
        shared.transition(labels, |state, now| {
            state.store_error = result.as_ref().err().cloned();
            match &result {
                Ok(reply) => state.upstream.absorb(&ask, reply, now),
                Err(_) => state.upstream.miss(now),
            }
        });

        let mut won = result.iter().flat_map(|reply| reply.claims.iter().copied());
        for Errand { claim, done } in errands {
            let won = claim.and_then(|_| won.next()).unwrap_or(false);
            // Whoever asked may have stopped waiting.
            let _ = done.send(result.as_ref().map(|_| won).map_err(Clone::clone));
        }
        ask.leaving
    }
}

impl Shared {
    /// Waits for an exchange that begins after this moment.
    pub(super) async fn exchange_now(&self, claim: Option<Claim>) -> Result<bool, StoreError> {
        let (done, result) = oneshot::channel();
        self.state.lock().errands.as_mut().ok_or_else(no_store)?.push(Errand { claim, done });
        self.nudge.notify_one();
        result.await.map_err(|_| no_store())?
    }
}

fn no_store() -> StoreError {
    StoreError::Unavailable("this guard has no store".to_owned())
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.nudge.notify_one();
    }
}
