//! An upstream's view of its store: when the next sync is due, and what the last reply said.

use std::time::Duration;

use super::clock::StoreClock;
use super::protocol::{CounterReply, CounterRequest, SyncReply, SyncRequest};
use super::protocol::{FactWrite, TurnsReply, TurnsRequest, Written};
use super::roster::FleetState;
use crate::call::WaitQueue;
use crate::time::Time;

/// How often an instance syncs while its leases keep changing, unless its fleet is large.
pub(crate) const BUSY_SYNC_INTERVAL: Duration = Duration::from_millis(50);

/// How often an instance renews a lease that has not changed.
pub(crate) const IDLE_SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// A lease lapses, as its instance is taken for dead, once this many renewals are missing.
pub(super) const LEASE_RENEWALS: u32 = 5;

/// How soon a store that is down is tried again. It must be well within `SETTLE_TIME`.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The first retry comes sooner. Until the store learns that this instance has fallen back to its
/// share, it grants the same rate permits to others.
const FIRST_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// While a shared store pushes no news, a call waits for a sync if the last reply is older.
const STALE_AFTER: Duration = Duration::from_millis(100);

/// A push can be lost with no sign, so an upstream that has calls asks for its news this often.
const MISSED_NEWS_INTERVAL: Duration = Duration::from_secs(5);

/// The routine syncs that an upstream's busy instances may make between them, each second.
const SYNCS_PER_SECOND: u32 = 3000;

/// How many of an instance's routine syncs can come close together.
const PACE_BURST: u32 = 3;

/// Up to this size a fleet cannot overload its store, and each instance says all that it learns.
const SMALL_FLEET: u32 = 16;

/// Each instance that syncs for an upstream's calls borrows one unit of this counter, for this long.
const BUSY_KEY: &str = "busy";
const BUSY_TIME: Duration = Duration::from_secs(2);

/// What the driver knows of the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoreParams {
    /// Whether it is a fleet's.
    pub shared: bool,
    /// The longest that a sync takes before it fails.
    pub timeout: Duration,
    /// How many instances to assume until the store has said.
    pub fleet_size: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoreHealth {
    Untried,
    Up,
    Down { since: Time },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ManualPause {
    pub paused: bool,
    /// That of its fact, or zero if there has been none.
    pub version: u64,
}

/// A sync that has succeeded.
#[derive(Clone, Copy)]
pub(crate) struct Exchange<'a> {
    pub request: &'a SyncRequest,
    pub reply: &'a SyncReply,
}

impl<'a> Exchange<'a> {
    pub fn counter(self, key: &str, spending: bool) -> Option<(&'a CounterRequest, CounterReply)> {
        let mut pairs = self.request.counters.iter().zip(&self.reply.counters);
        let (asked, reply) =
            pairs.find(|(it, _)| it.key == key && it.spending.is_some() == spending)?;
        Some((asked, (*reply)?))
    }

    pub fn turns(self, key: &str) -> Option<(&'a TurnsRequest, &'a TurnsReply)> {
        self.request.turns.iter().zip(&self.reply.turns).find(|(asked, _)| asked.key == key)
    }

    pub fn facts(self) -> impl Iterator<Item = (&'a FactWrite, &'a Written)> {
        self.request.facts.iter().zip(&self.reply.facts)
    }
}

#[derive(Debug)]
pub(crate) struct StoreConnection {
    pub params: StoreParams,
    /// Lets this instance tell its own notices.
    pub author: u64,
    /// False for an upstream that has no store at all.
    pub exists: bool,
    pub health: StoreHealth,
    pub clock: Option<StoreClock>,
    pub fleet: FleetState,
    /// Whether rates and slots are leased. It outlasts `fleet.is_shared` by one sync, which reads
    /// what the last of the others has used.
    pub is_shared: bool,
    /// How many instances have lately synced for this upstream, at most.
    pub busy: u32,
    /// The store has just come back, and each instance keeps to its share until all have found it.
    pub settling: bool,
    pub serial: u64,
    /// When the last sync began.
    pub requested_at: Time,
    /// When the last sync that succeeded began.
    pub synced_at: Time,
    /// The next sync, and the one in progress, state every lease whether it has changed or not.
    needs_full: bool,
    pub is_full: bool,
    /// No other instance had the store when the sync in progress began.
    pub was_alone: bool,
    /// The sync in progress is a clean stop, which gives every lease back.
    pub is_leaving: bool,
    /// A call has begun since the last sync did, and since the one before.
    pub has_calls: bool,
    had_calls: bool,
    due: Time,
    /// When the next routine sync would be due, if all had been made at the fleet's pace.
    paced_at: Time,
    /// The next sync has come forward, and the driver has not yet been told.
    wakeup: bool,
    pub pause: ManualPause,
    /// The operator's pause or resume, until the store has confirmed it.
    pub set_pause: Option<bool>,
    /// The calls that wait for the next reply.
    pub queue: WaitQueue,
}

impl StoreConnection {
    pub fn new(params: StoreParams) -> Self {
        let fleet = FleetState::assumed(params);
        Self {
            params,
            author: 0,
            exists: true,
            health: StoreHealth::Untried,
            clock: None,
            fleet,
            is_shared: fleet.is_shared,
            busy: 1,
            settling: false,
            serial: 0,
            requested_at: Time::ZERO,
            synced_at: Time::ZERO,
            needs_full: true,
            is_full: false,
            was_alone: false,
            is_leaving: false,
            has_calls: false,
            had_calls: false,
            due: Time::ZERO,
            paced_at: Time::ZERO,
            wakeup: false,
            pause: ManualPause::default(),
            set_pause: None,
            queue: WaitQueue::default(),
        }
    }

    /// For an upstream with no store, which behaves like one whose store is always down.
    pub fn absent() -> Self {
        let params = StoreParams { shared: false, timeout: Duration::ZERO, fleet_size: 1 };
        let health = StoreHealth::Down { since: Time::ZERO };
        Self { exists: false, health, due: Time::NEVER, ..Self::new(params) }
    }

    pub fn is_down(&self) -> bool {
        matches!(self.health, StoreHealth::Down { .. })
    }

    pub fn is_paused(&self) -> bool {
        self.set_pause.unwrap_or(self.pause.paused)
    }

    /// Whether there may be news that only a sync would bring.
    pub fn must_poll(&self) -> bool {
        self.is_shared && !self.fleet.hears_news
    }

    pub fn is_stale(&self, now: Time) -> bool {
        match (self.health, self.clock) {
            (StoreHealth::Untried, _) => true,
            (StoreHealth::Up, Some(clock)) => {
                self.must_poll() && now > clock.received_at + STALE_AFTER.max(self.pace())
            }
            _ => false,
        }
    }

    /// How many instances it can agree with, itself included.
    pub fn guards(&self) -> u32 {
        if self.is_down() { 1 } else { self.fleet.size.max(1) }
    }

    pub fn is_large_fleet(&self) -> bool {
        self.fleet.size > SMALL_FLEET
    }

    /// The mean time between an instance's routine syncs, at the least.
    pub fn pace(&self) -> Duration {
        let busy = if self.is_large_fleet() { self.busy } else { 0 };
        Duration::from_secs(busy.into()) / SYNCS_PER_SECOND
    }

    /// How long a lease lasts that is renewed every `IDLE_SYNC_INTERVAL`, or at the fleet's pace.
    /// A lone instance has nobody to show one to.
    pub fn lease_time(&self) -> Duration {
        let lasts = self.pace().max(IDLE_SYNC_INTERVAL) * LEASE_RENEWALS;
        if self.is_shared { lasts } else { Duration::ZERO }
    }

    pub fn due(&self) -> Time {
        self.due
    }

    pub fn on_call(&mut self, now: Time) {
        // A sync that is queued behind other upstreams' may now be needed at once.
        self.wakeup |= !std::mem::replace(&mut self.has_calls, true) && self.due <= now;
        if self.must_poll() {
            self.sync_soon();
        } else if self.is_shared {
            self.sync_at_pace(self.requested_at + MISSED_NEWS_INTERVAL);
        }
    }

    /// A lease has changed, which the store should learn at the next routine sync.
    pub fn sync_soon(&mut self) {
        self.sync_at_pace(self.requested_at + BUSY_SYNC_INTERVAL);
    }

    /// Asks for a routine sync, which a large fleet may put off.
    pub fn sync_at_pace(&mut self, at: Time) {
        self.sync_by(at.max(self.paced_at - self.pace() * (PACE_BURST - 1)));
    }

    /// Brings the next sync forward, unless the store is down and is being retried on a timer.
    pub fn sync_by(&mut self, at: Time) {
        if !self.is_down() {
            self.force_sync_by(at);
        }
    }

    /// Brings the next sync forward, even if the store is down.
    pub fn force_sync_by(&mut self, at: Time) {
        self.wakeup |= at < self.due;
        self.due = self.due.min(at);
    }

    /// Also returns the soonest time for which `change` has asked for a sync.
    pub fn noting_due<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> (T, Time) {
        let before = (std::mem::replace(&mut self.due, Time::NEVER), self.wakeup);
        let (result, asked) = (change(self), self.due);
        (self.due, self.wakeup) = before;
        self.force_sync_by(asked);
        (result, asked)
    }

    /// Has every lease stated and read again.
    pub fn sync_in_full(&mut self, at: Time) {
        self.needs_full = true;
        if self.exists {
            self.force_sync_by(at);
        }
    }

    pub fn take_wakeup(&mut self) -> bool {
        std::mem::take(&mut self.wakeup)
    }

    pub fn begin_sync(&mut self, is_leaving: bool, now: Time) {
        if now > self.requested_at + BUSY_TIME {
            self.busy = self.fleet.size;
        }
        self.is_full = std::mem::take(&mut self.needs_full) || is_leaving;
        (self.is_leaving, self.due, self.requested_at) = (is_leaving, Time::NEVER, now);
        self.was_alone = !self.fleet.is_shared;
        self.had_calls = std::mem::take(&mut self.has_calls);
        self.serial += 1;
    }

    /// In a large fleet, counts this instance among the busy ones if its sync is for calls.
    pub fn busy_request(&self) -> Option<CounterRequest> {
        (self.is_large_fleet() && self.had_calls).then(|| CounterRequest {
            key: BUSY_KEY.to_owned(),
            held: 1,
            lasts: BUSY_TIME.max(self.pace() * 2),
            ..CounterRequest::default()
        })
    }

    /// `is_free` says that the sync does not count against the pace.
    pub fn on_sync_reply(&mut self, exchange: Exchange, is_free: bool, now: Time) {
        let round_trip = now.since(self.requested_at);
        self.clock = Some(StoreClock { reading: exchange.reply.now, received_at: now, round_trip });
        self.health = StoreHealth::Up;
        self.synced_at = self.requested_at;
        if let Some((_, busy)) = exchange.counter(BUSY_KEY, false) {
            self.busy = busy.others.saturating_add(1);
        }
        if !is_free {
            // Syncs that could not wait do not put the next routine one off any further.
            let furthest = self.requested_at + self.pace() * PACE_BURST;
            self.paced_at = (self.paced_at.max(self.requested_at) + self.pace()).min(furthest);
        }
    }

    /// Returns how long to wait before the next try, at the most.
    pub fn on_sync_error(&mut self, now: Time) -> Duration {
        self.needs_full = true;
        self.due = Time::NEVER;
        let interval = match (self.is_down(), self.had_calls || self.has_calls) {
            (false, _) => FIRST_RETRY_INTERVAL,
            (true, true) => RETRY_INTERVAL,
            (true, false) => IDLE_SYNC_INTERVAL,
        };
        if !self.is_down() {
            self.health = StoreHealth::Down { since: now };
        }
        interval.max(self.pace().min(IDLE_SYNC_INTERVAL))
    }
}
