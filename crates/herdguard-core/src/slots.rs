//! The concurrency limit. In a fleet each instance leases slots, and gives back what it has no
//! use for within moments.

use crate::call::CallId;
use crate::exchange::SlotsAsk;
use crate::line::Line;

const SPARE_FOR_TURNS: usize = 2;

/// The calls that will want a slot and are not in its line.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Demand {
    /// They have yet to reach this check.
    pub coming: usize,
    pub awaiting_turns: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Slots {
    limit: Option<u32>,
    /// In a fleet, this instance's part of the limit.
    leased: Option<u32>,
    pub in_flight: u32,
    /// The most in flight since the last exchange, counting only what left since.
    peak: u32,
    /// The fleet had too few at the last exchange, so asking at once would be told the same.
    pub was_denied: bool,
    pub line: Line,
}

impl Slots {
    pub fn set_limit(&mut self, limit: Option<u32>, shared: bool) {
        self.limit = limit;
        self.leased = limit.filter(|_| shared).map(|limit| self.leased.unwrap_or(0).min(limit));
    }

    pub fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    pub fn is_shared(&self) -> bool {
        self.leased.is_some()
    }

    /// Free slots are kept for the older calls that wait for them.
    pub fn has_room_for(&self, call: CallId) -> bool {
        let taken = self.in_flight as usize + self.line.ahead_of(call);
        self.leased.or(self.limit).is_none_or(|limit| taken < limit as usize)
    }

    pub fn take(&mut self) {
        self.in_flight += 1;
        self.peak = self.peak.max(self.in_flight);
    }

    /// Returns the call whose turn it is.
    pub fn release(&mut self) -> Option<CallId> {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.line.head()
    }

    pub fn has_spare(&self) -> bool {
        self.leased.is_some_and(|leased| leased > self.in_flight)
    }

    /// Slots that it does not state are given up, unless they are its share of a store that is
    /// down, which no reply will give back.
    pub fn ask(&mut self, id: String, demand: Demand, is_share: bool) -> Option<SlotsAsk> {
        let (limit, leased) = self.limit.zip(self.leased)?;
        let waiting = u32::try_from(self.line.len() + demand.coming).unwrap_or(u32::MAX);
        let need = self.in_flight.saturating_add(waiting).min(limit);
        let peak = std::mem::take(&mut self.peak);
        // A turn is short, and can lapse while its call fetches a slot.
        let soon = need.saturating_add(demand.awaiting_turns.min(SPARE_FOR_TURNS) as u32);
        let want = soon.max(peak.saturating_add(peak.div_ceil(2))).min(limit);
        let kept = if is_share { leased } else { leased.min(want) };
        self.leased = Some(kept);
        Some(SlotsAsk { id, limit, holding: kept.max(self.in_flight), need, want })
    }

    pub fn absorb(&mut self, ask: &SlotsAsk, slots: u32) {
        self.was_denied = slots < ask.need;
        self.lease(slots);
    }

    fn lease(&mut self, slots: u32) {
        self.leased = self.leased.and(self.limit).map(|limit| slots.min(limit));
    }

    /// While the store is down. Every instance gets at least one, so that none is shut off.
    pub fn share_among(&mut self, fleet_size: u32) {
        self.lease((self.limit.unwrap_or(0) / fleet_size.max(1)).max(1));
    }
}
