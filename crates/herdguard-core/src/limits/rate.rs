//! One rate limit: in any span T at most `limit × T + burst` attempts leave.

use std::time::Duration;

use super::fleet_rate::FleetRateLease;
use super::gcra::Gcra;
use crate::policy::RateLimit;
use crate::sync::{Exchange, FactWrite, StoreConnection, When, burst_key};
use crate::time::Time;

/// How far a time can move on its way to the store's clock and back.
const MAX_CLOCK_ERROR: Duration = Duration::from_secs(1);

/// A label's burst that refills sooner than this is not worth making a call wait for the store.
const QUICK_REFILL: Duration = Duration::from_secs(1);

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
    /// When the burst is whole again, as saved in a folder. `None` until read.
    saved_full_at: Option<Time>,
}

impl Rate {
    /// `previous` is the same limit before a reload changed its count or its burst.
    pub fn new(key: String, limit: &RateLimit, previous: Option<Self>, now: Time) -> Self {
        let mut local = Gcra::new(limit);
        let mut saved_full_at = None;
        if let Some(previous) = previous {
            local.inherit(&previous.local, now);
            // The saved figure belongs to the old limit, so the next sync must overwrite it.
            saved_full_at = previous.saved_full_at.map(|_| Time::ZERO);
        }
        let departures = Gcra::new(limit);
        Self { key, limit: *limit, local, fleet: None, departures, saved_full_at }
    }

    /// A new lease carries on from `local`, which in turn follows the lease.
    pub fn set_shared(&mut self, now: Time, store: &StoreConnection) {
        if !store.is_shared {
            self.fleet = None;
        } else if self.fleet.is_none() {
            let lease = self.fleet.insert(FleetRateLease::new(&self.limit));
            if let Some(clock) = store.clock.filter(|_| self.local.full_at() > now) {
                lease.start_from(self.local.full_at(), clock);
            }
            if store.is_down() {
                lease.use_share(now, store);
            }
        }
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

    /// Whether a folder may know of a burst that this does not.
    pub fn is_unread(&self, store: &StoreConnection) -> bool {
        self.saved_full_at.is_none()
            && !store.params.shared
            && self.local.longest_refill() > QUICK_REFILL
    }

    /// Whether a new one in its place would allow no more.
    pub fn can_be_forgotten(&self, now: Time, store: &StoreConnection) -> bool {
        let is_saved = self.saved_full_at.is_some_and(|saved| self.full_at() <= saved)
            && self.local.longest_refill() > QUICK_REFILL;
        self.full_at() <= now || (!store.is_down() && (store.params.shared || is_saved))
    }

    /// A folder's burst is read once, and from then on written only when it is behind.
    pub fn burst_write(&self, now: Time, store: &StoreConnection) -> Option<FactWrite> {
        let key = || burst_key(&self.key);
        match (self.saved_full_at, store.clock) {
            _ if store.params.shared => None,
            (None, _) => Some(FactWrite::read(key())),
            (Some(_), Some(clock)) if self.is_unsaved(now) => {
                let until = clock.to_store(self.full_at() + clock.round_trip);
                Some(FactWrite::new(key(), "", until, When::ALWAYS))
            }
            _ => None,
        }
    }

    pub fn on_sync_reply(&mut self, exchange: Exchange, now: Time, store: &StoreConnection) {
        if let Some(lease) = &mut self.fleet {
            lease.on_sync_reply(exchange.turns(&self.key), exchange.reply.resume_at, store);
        }
        let Some(clock) = store.clock.filter(|_| !store.params.shared) else { return };
        let key = burst_key(&self.key);
        if let Some((_, written)) = exchange.facts().find(|(write, _)| write.key == key) {
            let saved = written.fact.as_ref().map_or(now, |fact| clock.to_local(fact.until));
            if self.saved_full_at.is_none() {
                self.local.carry_over(saved.since(now), now);
                self.departures.carry_over(saved.since(now), now);
                if let Some(lease) = self.fleet.as_mut().filter(|it| it.full_at().max(now) < saved)
                {
                    lease.start_from(self.local.full_at(), clock);
                }
            }
            // Only a changed limit or a jump of the clock puts it so far ahead. It is then replaced.
            let is_sound = saved <= now + self.local.longest_refill() + MAX_CLOCK_ERROR;
            self.saved_full_at = Some(if is_sound { saved } else { Time::ZERO });
        }
        if let Some(lease) = &self.fleet {
            self.local.raise_to(lease.full_at().min(now + self.local.longest_refill()));
        }
    }
}
