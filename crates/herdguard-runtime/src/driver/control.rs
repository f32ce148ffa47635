//! What an operator can see and change on a running guard.

use std::sync::Arc;
use std::time::Duration;

use herdguard_core::policy::{Money, Unit, UpstreamPolicy};
use herdguard_core::sync::{FactWrite, When, Written, claim_write};
use herdguard_core::{LimitId, MAX_PAUSES, Pause, Request, Snapshot, Time};
use tokio::time::Instant;
use tracing::warn;

use super::Guard;
use super::sync_task::no_store;
use crate::store::{StoreError, system_clock};

/// Enough to read 100,000 facts.
const MAX_FIRST_SYNCS: usize = 400;

#[derive(Debug, Clone, PartialEq)]
pub struct Status {
    pub state: Snapshot,
    /// Why the store is down, if it is.
    pub store_error: Option<StoreError>,
}

impl Guard {
    /// Waits until the store has been read, or has failed.
    pub async fn ready(&self) {
        // The first sync tells the time, the second reads the quotas, and each a page of news.
        for _ in 0..MAX_FIRST_SYNCS {
            if self.shared.state.lock().upstream.has_read_store() {
                return;
            }
            let _ = self.shared.sync_now().await;
        }
    }

    /// A new handle on the same state. Calls that began on this one carry on.
    pub fn reconfigure(&self, policy: Arc<UpstreamPolicy>) -> Arc<Self> {
        let wakers = self.transition(None, |state, now| {
            state.upstream.reconfigure(&policy, now);
            state.policy = Arc::clone(&policy);
            std::mem::take(&mut state.wakers)
        });
        wakers.into_values().for_each(std::task::Waker::wake);
        Arc::new(Self { policy, shared: Arc::clone(&self.shared), total: self.total.clone() })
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
        self.shared.sync_now().await
    }

    /// The same for some of the calls. With [`StoreError::Refused`] it does not hold at all.
    pub async fn set_pause(&self, pause: Pause) -> Result<(), StoreError> {
        if !self.transition(None, |state, now| state.upstream.set_pause(pause, now)) {
            let name = self.name();
            let problem = format!("{name} has {MAX_PAUSES} pauses, which is the most; resume some");
            return Err(StoreError::Refused(problem));
        }
        self.shared.sync_now().await.map_err(|error| StoreError::Unavailable(error.to_string()))
    }

    /// For traffic that is admitted only once, as a tunnel's is.
    pub fn is_paused_for(&self, request: &Request) -> bool {
        self.shared.state.lock().upstream.is_paused_for(request)
    }

    /// `least_cost` is the meter's figure for the call, in billionths.
    pub fn has_spent_cap(&self, request: &Request, least_cost: u64) -> bool {
        let policy = self.policy();
        let units = policy.route(request.route).map_or(1, |route| route.cost);
        let price = policy.calls_on(request.route).metering.unit_price.unwrap_or_default();
        let needs = [units, least_cost.saturating_add(price.saturating_mul(units))];
        self.transition(None, |state, now| state.upstream.has_spent_cap(request, needs, now))
    }

    /// With those that have lately been resumed.
    pub fn pauses(&self) -> Vec<Pause> {
        self.shared.state.lock().upstream.pauses().cloned().collect()
    }

    /// After an error the figure is not tried again, as it would be out of date.
    pub async fn set_used(&self, limit: LimitId, used: u64) -> Result<(), StoreError> {
        let set =
            |used| self.transition(None, |state, now| state.upstream.set_used(limit, used, now));
        // The period is unknown until the store has been reached.
        self.shared.sync_now().await?;
        if !set(Some(used)) {
            return Err(StoreError::Refused(format!("there is no quota per {}", limit.per.name())));
        }
        let stored = self.shared.sync_now().await;
        if stored.is_err() {
            set(None);
        }
        stored
    }

    /// Takes the provider's own count, from a request that was sent at `asked_at`.
    pub fn observe_usage(&self, limit: LimitId, used: u64, asked_at: Instant) {
        self.transition(None, |state, now| {
            state.upstream.observe_usage(limit, used, now - asked_at.elapsed(), now);
        });
    }

    /// Whether this instance is the one to do a job, which no other then gets for `hold`.
    pub async fn claim(&self, name: &str, hold: Duration) -> bool {
        self.try_claim(name, hold).await.unwrap_or(false)
    }

    /// As `claim`, but tells a store that is down from a job that is taken.
    pub async fn try_claim(&self, name: &str, hold: Duration) -> Result<bool, StoreError> {
        let claim = claim_write(name, When::OlderThan(hold), system_clock()());
        Ok(self.write_fact(claim).await?.won)
    }

    /// For a fact of this upstream that no policy reads.
    pub async fn write_fact(&self, write: FactWrite) -> Result<Written, StoreError> {
        let store = self.shared.store.as_ref().ok_or_else(no_store)?;
        store.fleet.write_fact(self.name(), write).await
    }

    /// Gives back all leases and stops talking to the store.
    pub async fn leave(&self) {
        self.shared.state.lock().leaving = true;
        // If the store is down the leases are wasted, as in a crash.
        let synced = self.shared.sync_now().await;
        let unstored = |unit| self.shared.state.lock().upstream.unstored(unit);
        if let (Err(error), units @ 1..) = (&synced, unstored(Unit::QuotaUnits)) {
            warn!(
                "{}: {units} units of a quota were spent and never stored ({error}); \
                 add them with `herdguard quota set`",
                self.name()
            );
        }
        if let (Err(error), money @ 1..) = (&synced, unstored(Unit::Money)) {
            warn!(
                "{}: {} {} were spent and never stored ({error}); \
                 add them with `herdguard spend set`",
                self.name(),
                Money::of(money),
                self.policy.currency
            );
        }
        if let Some(store) = &self.shared.store {
            store.fleet.leave(&self.shared).await;
        }
    }
}
