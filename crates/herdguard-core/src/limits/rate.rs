//! One rate limit: in any span T at most `limit × T + burst` attempts leave.

use std::time::Duration;

use super::fleet_rate::FleetRateLease;
use super::gcra::Gcra;
use crate::policy::RateLimit;
use crate::sync::{BurstRequest, StoreConnection};
use crate::time::Time;

#[derive(Debug)]
pub(super) struct Rate {
    /// Its name in the store. The count is left out, so that instances agree on the name while a
    /// new count rolls out.
    pub key: String,
    pub limit: RateLimit,
    /// Admits attempts when the store is not shared.
    pub local: Gcra,
    /// Admits them in a fleet, in place of `local`.
    pub fleet: Option<FleetRateLease>,
    /// The same limit again, applied once a connection is ready. Slow handshakes would otherwise
    /// bunch up attempts that were admitted evenly.
    pub departures: Gcra,
    /// When the burst is whole again, as saved in a store that is not shared. `None` until read.
    saved_full_at: Option<Time>,
}

impl Rate {
    /// `previous` is the same limit before a reload changed its count or its burst.
    pub fn new(
        key: String,
        limit: &RateLimit,
        previous: Option<Self>,
        now: Time,
        store: &StoreConnection,
    ) -> Self {
        let mut local = Gcra::new(limit);
        let mut saved_full_at = None;
        if let Some(previous) = previous {
            local.inherit(&previous.local, now);
            // The saved figure belongs to the old limit, so the next sync must overwrite it.
            saved_full_at = previous.saved_full_at.map(|_| Time::ZERO);
        }
        let mut fleet = store.params.shared.then(|| FleetRateLease::new(limit));
        if let Some(lease) = &mut fleet
            && store.is_down()
        {
            lease.use_share(now, store);
        }
        Self { key, limit: *limit, local, fleet, departures: Gcra::new(limit), saved_full_at }
    }

    pub fn take(&mut self, now: Time) {
        match &mut self.fleet {
            Some(lease) => lease.take(now),
            None => {
                debug_assert!(self.local.ready_at(now, 0) <= now, "an attempt passed the rate");
                self.local.take(now);
            }
        }
    }

    fn full_at(&self) -> Time {
        self.local.full_at().max(self.departures.full_at())
    }

    /// Whether a restart now would give back some of the burst.
    pub fn is_unsaved(&self, now: Time) -> bool {
        self.saved_full_at.is_some_and(|saved| self.full_at() > saved.max(now))
    }

    /// The store is read once, and from then on written only when it is behind.
    pub fn burst_request(&self, now: Time) -> Option<BurstRequest> {
        let refill = self.is_unsaved(now).then(|| self.full_at().since(now));
        if refill.is_none() && self.saved_full_at.is_some() {
            return None;
        }
        Some(BurstRequest { id: self.key.clone(), refill, longest: self.local.longest_refill() })
    }

    pub fn on_burst_reply(
        &mut self,
        request: &BurstRequest,
        refill: Duration,
        requested_at: Time,
        now: Time,
    ) {
        if self.saved_full_at.is_none() {
            self.local.carry_over(refill, now);
            self.departures.carry_over(refill, now);
            self.saved_full_at = Some(now + refill);
        } else if let Some(written) = request.refill {
            // A reload since the request may have brought `full_at` forward.
            self.saved_full_at = Some(self.full_at().min(requested_at + written));
        }
    }
}
