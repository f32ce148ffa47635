//! What an operator can see and change on a running guard.

use std::sync::Arc;
use std::time::Duration;

use herdguard_core::exchange::Claim;
use herdguard_core::policy::{Per, UpstreamPolicy};
use herdguard_core::{RouteId, Snapshot, Time};
use tokio::time::Instant;

use super::Guard;
use crate::store::StoreError;

#[derive(Debug, Clone, PartialEq)]
pub struct Status {
    pub state: Snapshot,
    /// Why the store is down, if it is.
    pub store_error: Option<StoreError>,
}

impl Guard {
    /// Waits until the store has been read, or has failed.
    pub async fn ready(&self) {
        // The first exchange tells the time, and the second reads the quotas.
        for _ in 0..3 {
            if self.shared.state.lock().upstream.is_informed() {
                return;
            }
            let _ = self.shared.exchange_now(None).await;
        }
    }

    /// A new handle on the same state. Calls that began on this one carry on.
    pub fn reconfigure(&self, policy: Arc<UpstreamPolicy>) -> Arc<Self> {
        let (routing, sleepers) = self.transition(None, |state, now| {
            state.upstream.reconfigure(&policy, now);
            state.policy = Arc::clone(&policy);
            (state.upstream.routing(), std::mem::take(&mut state.sleepers))
        });
        sleepers.into_values().for_each(std::task::Waker::wake);
        Arc::new(Self { policy, routing, shared: Arc::clone(&self.shared) })
    }

    /// The present, on the clock that this guard's events are timed by.
    pub fn now(&self) -> Time {
        self.shared.clock.now()
    }

    pub fn status(&self) -> Status {
        self.transition(None, |state, now| Status {
            state: state.upstream.snapshot(now),
            store_error: state.store_error.clone(),
        })
    }

    /// It holds here at once. An error means that the store does not have it yet, and will.
    pub async fn set_paused(&self, paused: bool) -> Result<(), StoreError> {
        self.transition(None, |state, now| state.upstream.set_paused(paused, now));
        self.shared.exchange_now(None).await.map(drop)
    }

    /// Route zero means the upstream's own quota. After an error the figure is not tried again,
    /// as it would be out of date.
    pub async fn set_used(&self, route: RouteId, per: Per, used: u64) -> Result<(), StoreError> {
        let set = |used| self.transition(None, |s, now| s.upstream.set_used(route, per, used, now));
        // The period is unknown until the store has been reached.
        self.shared.exchange_now(None).await?;
        if !set(Some(used)) {
            return Err(StoreError::Refused(format!("there is no quota per {}", per.name())));
        }
        let stored = self.shared.exchange_now(None).await;
        if stored.is_err() {
            set(None);
        }
        stored.map(drop)
    }

    /// Takes the provider's own count, from a request that was sent at `asked_at`.
    pub fn observe_usage(&self, per: Per, used: u64, asked_at: Instant) {
        self.transition(None, |state, now| {
            state.upstream.observe_usage(per, used, now - asked_at.elapsed(), now);
        });
    }

    /// Whether this instance is the one to do a job, which no other then gets for `hold`.
    pub async fn claim(&self, name: &str, hold: Duration) -> bool {
        self.try_claim(name, hold).await.unwrap_or(false)
    }

    /// As `claim`, but tells a store that is down from a job that is taken.
    pub async fn try_claim(&self, name: &str, hold: Duration) -> Result<bool, StoreError> {
        self.shared.exchange_now(Some(Claim { name: name.to_owned(), hold })).await
    }

    /// Gives back all leases and stops talking to the store.
    pub async fn leave(&self) {
        self.shared.state.lock().leaving = true;
        // If the store is down the leases are wasted, as in a crash.
        let _ = self.shared.exchange_now(None).await;
    }
}
