//! An instance's place in its fleet.
//!
//! Each instance borrows one unit of a counter in the [fleet's space](super::FLEET_SPACE), and
//! renews it. That is the only exchange of an idle instance, however many upstreams it has, so it
//! is also how they learn that the store has failed or has lost what it knew.

use std::time::Duration;

use super::connection::{IDLE_SYNC_INTERVAL, LEASE_RENEWALS, RETRY_INTERVAL, StoreParams};
use super::protocol::{CounterRequest, Cursor, Presence, SETTLE_TIME, SyncReply, SyncRequest};
use crate::jitter::Jitter;
use crate::time::Time;

/// The most renewals a second, over the whole fleet.
const RENEWALS_PER_SECOND: u32 = 200;

/// The most tries a second, over the whole fleet, at a store that is down.
const RETRIES_PER_SECOND: u32 = 1000;

/// Picks an instance's share of each limit while the store is down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FleetPosition {
    pub rank: u32,
    pub size: u32,
}

/// What all of an instance's upstreams are told of its fleet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FleetState {
    /// Whether other instances may be using the store. For a folder, that is during a restart.
    pub is_shared: bool,
    /// Whether the store pushes news. If not, it has to be asked for.
    pub hears_news: bool,
    pub size: u32,
    /// It is slow to believe in a smaller fleet than before.
    pub position: FleetPosition,
    /// Grows whenever news may have been missed, or the store may have failed or lost writes.
    pub epoch: u64,
}

impl FleetState {
    /// What is assumed until the store has said.
    pub fn assumed(params: StoreParams) -> Self {
        let size = if params.shared { params.fleet_size.max(1) } else { 1 };
        let position = FleetPosition { rank: 0, size };
        Self { is_shared: params.shared, hears_news: false, size, position, epoch: 0 }
    }
}

#[derive(Debug)]
pub struct Roster {
    state: FleetState,
    serial: u64,
    due: Time,
    is_down: bool,
    /// When the space was made, as of the last reply.
    made: Option<u64>,
    /// Since when the store has reported a smaller fleet than the position has.
    shrunk_at: Option<Time>,
    jitter: Jitter,
}

impl Roster {
    pub fn new(params: StoreParams, seed: u64) -> Self {
        let (state, jitter) = (FleetState::assumed(params), Jitter::new(seed));
        Self {
            state,
            serial: 0,
            due: Time::ZERO,
            is_down: false,
            made: None,
            shrunk_at: None,
            jitter,
        }
    }

    pub fn state(&self) -> FleetState {
        self.state
    }

    pub fn sync_due(&self) -> Time {
        if self.state.is_shared { self.due } else { Time::NEVER }
    }

    /// The store has changed, in one of these ways or in what it holds.
    pub fn on_store_change(&mut self, is_shared: bool, hears_news: bool) {
        self.state =
            FleetState { is_shared, hears_news, epoch: self.state.epoch + 1, ..self.state };
        self.due = Time::ZERO;
        if !is_shared {
            (self.state.size, self.state.position) = (1, FleetPosition { rank: 0, size: 1 });
        }
    }

    fn interval(&self) -> Duration {
        (Duration::from_secs(self.state.size.into()) / RENEWALS_PER_SECOND).max(IDLE_SYNC_INTERVAL)
    }

    pub fn sync_request(&mut self, leaving: bool) -> SyncRequest {
        self.serial += 1;
        let member = CounterRequest {
            key: "members".to_owned(),
            held: u64::from(!leaving),
            lasts: self.interval() * LEASE_RENEWALS,
            is_ranked: true,
            ..CounterRequest::default()
        };
        SyncRequest {
            serial: self.serial,
            presence: if self.is_down { Presence::Returning } else { Presence::Steady },
            counters: vec![member],
            cursor: Some(Cursor::default()),
            ..SyncRequest::default()
        }
    }

    pub fn on_sync_reply(&mut self, reply: &SyncReply, now: Time) {
        let known = self.made.replace(reply.news.cursor.made);
        if std::mem::take(&mut self.is_down) || known.is_some_and(|it| Some(it) != self.made) {
            self.state.epoch += 1;
        }
        let members = reply.counters.first().copied().flatten().unwrap_or_default();
        let size = members.others.saturating_add(1);
        let position = FleetPosition { rank: members.rank.min(members.others), size };
        let settling = reply.resume_at > reply.now;
        let interval = self.interval();
        if !settling || size > self.state.size {
            self.state.size = size;
        }
        // A store that has lost its members reports too few until they have all synced again.
        let replaces_guess = self.serial == 1 && !settling;
        let is_doubtful = size < self.state.position.size && !replaces_guess && {
            let since = *self.shrunk_at.get_or_insert(now);
            settling || now < since + SETTLE_TIME.max(interval)
        };
        if !is_doubtful {
            (self.state.position, self.shrunk_at) = (position, None);
        }
        self.due = now + self.jitter.between(interval / 5 * 4, interval);
    }

    pub fn on_sync_error(&mut self, now: Time) {
        if !std::mem::replace(&mut self.is_down, true) {
            self.state.epoch += 1;
        }
        let interval = Duration::from_secs(self.state.size.into()) / RETRIES_PER_SECOND;
        let interval = interval.clamp(RETRY_INTERVAL, SETTLE_TIME / 2);
        self.due = now + self.jitter.between(interval / 2, interval);
    }
}
