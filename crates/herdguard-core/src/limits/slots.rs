//! The slots of a concurrency limit that this instance has borrowed from the store.
//!
//! While no other instance is short, it takes what it wants. While one is, it keeps to an even
//! share. The slots that do not divide evenly go round, as each is kept only for a moment.

use std::time::Duration;

use crate::sync::{CounterReply, CounterRequest, StoreConnection};
use crate::time::Time;

/// How long a slot beyond the share is kept while another instance is short.
const EXTRA_TIME: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(super) struct SlotLease {
    /// How many attempts may be in flight.
    pub slots: u32,
    /// The store has a lease of this instance's that holds slots, or is short of them.
    pub is_stated: bool,
    /// The last sync granted too few slots, so asking again at once would get the same answer.
    pub was_denied: bool,
    /// Set while another instance is short.
    share: Option<u32>,
    extra: Extra,
}

/// The one slot beyond the share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Extra {
    #[default]
    Wanted,
    KeptUntil(Time),
    /// It is not asked for again until the store has had it back.
    Returning,
}

/// What an instance has use for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Demand {
    pub in_flight: u32,
    /// In flight and waiting.
    pub need: u32,
    /// `need`, and some to spare.
    pub want: u32,
}

impl SlotLease {
    pub fn holding(slots: u32) -> Self {
        Self { slots, ..Self::default() }
    }

    fn allowance(&self, need: u32) -> u32 {
        let extra = u32::from(self.extra != Extra::Returning);
        self.share.map_or(u32::MAX, |share| need.min(share.saturating_add(extra)))
    }

    /// Gives up the slots that it does not ask to keep. While the store is down it keeps its whole
    /// share, as no reply would give those slots back.
    pub fn sync_request(
        &mut self,
        name: &str,
        limit: u32,
        demand: Demand,
        store: &StoreConnection,
    ) -> Option<CounterRequest> {
        let want = if store.is_leaving { 0 } else { demand.want.min(self.allowance(demand.need)) };
        if store.is_leaving || !store.is_down() {
            self.slots = self.slots.min(want);
        }
        let held = if store.is_leaving { 0 } else { self.slots.max(demand.in_flight) };
        let need = if store.is_leaving { 0 } else { demand.need };
        self.is_stated |= held.max(need).max(want) > 0;
        self.is_stated.then(|| CounterRequest {
            key: key(name),
            held: held.into(),
            want: want.saturating_sub(held).into(),
            need: need.into(),
            ceiling: Some(limit.into()),
            lasts: store.lease_time(),
            ..CounterRequest::default()
        })
    }

    pub fn on_sync_reply(&mut self, asked: &CounterRequest, reply: CounterReply, now: Time) {
        let small = |figure: u64| u32::try_from(figure).unwrap_or(u32::MAX);
        let (limit, need) = (small(asked.ceiling.unwrap_or(0)), small(asked.need));
        let held = small(asked.held + reply.granted);
        self.is_stated = held > 0 || need > 0;
        self.share = (reply.others_short > 0).then(|| limit / reply.others.saturating_add(1));
        self.extra = match self.extra {
            _ if self.share.is_none_or(|share| held <= share) => Extra::Wanted,
            Extra::Wanted => Extra::KeptUntil(now + EXTRA_TIME),
            Extra::KeptUntil(until) if now < until => self.extra,
            Extra::KeptUntil(_) | Extra::Returning => Extra::Returning,
        };
        // More than the limit is out after it was lowered, or after the store was down.
        let room = limit.saturating_sub(small(reply.held).saturating_sub(held));
        self.slots = held.min(room).min(self.allowance(need));
        self.was_denied = self.slots < need;
    }
}

pub(super) fn key(name: &str) -> String {
    format!("{name}/slots")
}
