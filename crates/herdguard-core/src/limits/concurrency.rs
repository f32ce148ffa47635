//! The concurrency limit. In a fleet each instance leases slots from the store, and gives back
//! those that it does not use at its next sync.

use super::slots::{self, Demand, SlotLease};
use crate::call::{CallId, WaitQueue};
use crate::policy::Limits;
use crate::sync::{
    BUSY_SYNC_INTERVAL, CounterRequest, Exchange, IDLE_SYNC_INTERVAL, StoreConnection,
};
use crate::time::Time;

/// The most slots that are leased ahead for calls that wait at a rate limit.
const SPARE_FOR_RATE_QUEUE: usize = 2;

/// The calls that will want a slot, whether or not they are in the queue for one.
#[derive(Debug, Clone, Copy)]
pub(super) struct Upcoming {
    pub awaiting_store: usize,
    pub awaiting_rate: usize,
    /// Those in that queue, less any that yield to another instance's.
    pub deserving: usize,
    /// Every waiting call does, so the slots go back as they come free.
    pub is_yielding: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Concurrency {
    limit: Option<u32>,
    /// In a fleet, this instance's part of the limit.
    lease: Option<SlotLease>,
    pub in_flight: u32,
    /// The default limit, which counts only `unanswered` and is this instance's own.
    max_unanswered: Option<u32>,
    /// The attempts that are sent and await their response's head.
    pub unanswered: u32,
    /// The highest `in_flight` that an attempt has reached since the last sync.
    peak: u32,
    pub queue: WaitQueue,
}

impl Concurrency {
    pub(super) fn set_limit(&mut self, limits: &Limits) {
        self.limit = limits.concurrency;
        self.max_unanswered = limits.max_unanswered.filter(|_| self.limit.is_none());
    }

    /// A new lease starts with the slots that are in use.
    pub(super) fn set_shared(&mut self, shared: bool) {
        let mut lease = self.lease.take().unwrap_or_else(|| SlotLease::holding(self.in_flight));
        if let Some(limit) = self.limit.filter(|_| shared) {
            lease.slots = lease.slots.min(limit);
            self.lease = Some(lease);
        }
    }

    pub fn is_limited(&self) -> bool {
        self.limit.is_some() || self.max_unanswered.is_some()
    }

    pub fn is_shared(&self) -> bool {
        self.lease.is_some()
    }

    pub(super) fn has_lease_in_store(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_stated)
    }

    pub fn was_denied(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.was_denied)
    }

    /// Free slots are kept for the calls that are ahead in the queue.
    pub fn has_room_behind(&self, ahead: usize) -> bool {
        let wanted = ahead + 1;
        self.fits(self.in_flight as usize + wanted)
            && self
                .max_unanswered
                .is_none_or(|most| self.unanswered as usize + wanted <= most as usize)
    }

    /// The default limit has as much again in reserve, for lanes that are not the ones that hang.
    pub fn has_reserve(&self) -> bool {
        self.max_unanswered.is_some_and(|most| self.unanswered < most.saturating_mul(2))
    }

    fn fits(&self, attempts: usize) -> bool {
        let leased = self.lease.as_ref().map(|lease| lease.slots);
        leased.or(self.limit).is_none_or(|limit| attempts <= limit as usize)
    }

    pub(super) fn take(&mut self) {
        self.in_flight += 1;
        debug_assert!(self.fits(self.in_flight as usize), "a slot was taken beyond the limit");
        self.peak = self.peak.max(self.in_flight);
    }

    /// Returns the call to wake for the freed slot.
    pub(super) fn release(&mut self) -> Option<CallId> {
        debug_assert!(self.in_flight > 0, "a slot was released that was never taken");
        self.in_flight = self.in_flight.saturating_sub(1);
        self.queue.head()
    }

    /// Returns the call to wake, if that makes room for one.
    pub fn on_answered(&mut self) -> Option<CallId> {
        debug_assert!(self.unanswered > 0, "an attempt was answered that was never sent");
        self.unanswered = self.unanswered.saturating_sub(1);
        self.max_unanswered.and(self.queue.head())
    }

    pub(super) fn sync_request(
        &mut self,
        name: &str,
        upcoming: Upcoming,
        store: &StoreConnection,
    ) -> Option<CounterRequest> {
        let (limit, lease) = self.limit.zip(self.lease.as_mut())?;
        let waiting =
            u32::try_from(upcoming.deserving + upcoming.awaiting_store).unwrap_or(u32::MAX);
        let need = self.in_flight.saturating_add(waiting).min(limit);
        let peak = std::mem::take(&mut self.peak);
        // A rate permit is short-lived, and could expire while its call waited for a slot.
        let soon = need.saturating_add(upcoming.awaiting_rate.min(SPARE_FOR_RATE_QUEUE) as u32);
        let want = soon.max(peak.saturating_add(peak.div_ceil(2))).min(limit);
        let (need, want) = if upcoming.is_yielding { (0, 0) } else { (need, want) };
        lease.sync_request(name, limit, Demand { in_flight: self.in_flight, need, want }, store)
    }

    pub(super) fn on_sync_reply(&mut self, name: &str, exchange: Exchange, now: Time) {
        if let Some((limit, lease)) = self.limit.zip(self.lease.as_mut())
            && let Some((asked, reply)) = exchange.counter(&slots::key(name), false)
        {
            lease.on_sync_reply(asked, reply, now);
            lease.slots = lease.slots.min(limit);
        }
    }

    /// Spare slots go back soon, and those in use are renewed.
    pub(super) fn next_sync(&self, now: Time) -> Time {
        match &self.lease {
            Some(lease) if lease.slots > self.in_flight => now + BUSY_SYNC_INTERVAL,
            // It holds slots that it may no longer use, or shows as short.
            Some(lease) if lease.is_stated && self.in_flight == 0 => now + BUSY_SYNC_INTERVAL,
            Some(lease) if lease.is_stated => now + IDLE_SYNC_INTERVAL,
            _ => Time::NEVER,
        }
    }

    /// For use while the store is down. Every instance gets at least one slot, so none is shut off.
    pub(super) fn use_share(&mut self, fleet_size: u32) {
        if let Some((limit, lease)) = self.limit.zip(self.lease.as_mut()) {
            lease.slots = (limit / fleet_size.max(1)).max(1).min(limit);
        }
    }
}
