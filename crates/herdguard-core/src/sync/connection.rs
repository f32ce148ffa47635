//! An instance's view of its store: when the next sync is due, and what the last reply said.

use std::time::Duration;

use super::clock::StoreClock;
use super::protocol::{ManualPause, SETTLE_TIME};
use crate::call::WaitQueue;
use crate::time::Time;

/// How often an instance with calls syncs, however many calls it has.
pub(crate) const BUSY_SYNC_INTERVAL: Duration = Duration::from_millis(50);

/// How often an idle instance syncs, to show that it is alive.
pub(crate) const IDLE_SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// How often a lone instance with calls saves its rates. A crash forgets the attempts since.
const RATE_SAVE_INTERVAL: Duration = Duration::from_millis(250);

/// While a shared store is up, a call waits for a sync if the last reply is older than this.
const STALE_AFTER: Duration = Duration::from_millis(100);

/// What the driver knows of the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoreParams {
    /// Whether other instances use it too.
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

/// This instance's place in the fleet, which picks its share of each limit while the store is down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FleetPosition {
    pub rank: u32,
    pub size: u32,
}

#[derive(Debug)]
pub(crate) struct StoreConnection {
    pub params: StoreParams,
    /// False for an upstream that has no store at all.
    pub exists: bool,
    pub health: StoreHealth,
    pub clock: Option<StoreClock>,
    pub fleet_size: u32,
    pub position: FleetPosition,
    /// Since when the store has reported a smaller fleet than `position` has.
    shrunk_at: Option<Time>,
    /// The store has just come back, and each instance keeps to its share until all have found it.
    pub settling: bool,
    pub serial: u64,
    /// When the last sync began.
    pub requested_at: Time,
    /// When the last sync that succeeded began.
    pub synced_at: Time,
    /// The store is not shared, and there is a rate to save in it.
    pub saves_rates: bool,
    due: Time,
    /// When a sync is due that only saves those rates.
    rates_due: Time,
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
        let fleet_size = if params.shared { params.fleet_size.max(1) } else { 1 };
        Self {
            params,
            exists: true,
            health: StoreHealth::Untried,
            clock: None,
            fleet_size,
            position: FleetPosition { rank: 0, size: fleet_size },
            shrunk_at: None,
            settling: false,
            serial: 0,
            requested_at: Time::ZERO,
            synced_at: Time::ZERO,
            saves_rates: false,
            due: Time::ZERO,
            rates_due: Time::NEVER,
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

    /// Returns whether the position has changed.
    ///
    /// A store that has lost its list of members reports too few until they have all synced
    /// again, so a smaller fleet is believed only once it has lasted.
    pub fn update_position(&mut self, position: FleetPosition, settling: bool, now: Time) -> bool {
        if !settling || position.size > self.fleet_size {
            self.fleet_size = position.size;
        }
        let replaces_guess = self.serial == 1 && !settling;
        if position.size < self.position.size && !replaces_guess {
            let since = *self.shrunk_at.get_or_insert(now);
            if settling || now < since + SETTLE_TIME {
                return false;
            }
        }
        self.shrunk_at = None;
        std::mem::replace(&mut self.position, position) != position
    }

    pub fn is_down(&self) -> bool {
        matches!(self.health, StoreHealth::Down { .. })
    }

    pub fn is_paused(&self) -> bool {
        self.set_pause.unwrap_or(self.pause.paused)
    }

    pub fn is_stale(&self, now: Time) -> bool {
        match (self.health, self.clock) {
            (StoreHealth::Untried, _) => true,
            (StoreHealth::Up, Some(clock)) => {
                self.params.shared && now > clock.received_at + STALE_AFTER
            }
            _ => false,
        }
    }

    pub fn due(&self) -> Time {
        self.due.min(self.rates_due)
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

    /// Something has changed that the store should learn at the next regular sync.
    pub fn mark_dirty(&mut self) {
        if self.params.shared {
            self.sync_by(self.requested_at + BUSY_SYNC_INTERVAL);
        } else if self.saves_rates && self.rates_due == Time::NEVER {
            self.rates_due = self.requested_at + RATE_SAVE_INTERVAL;
            self.wakeup = true;
        }
    }

    pub fn take_wakeup(&mut self) -> bool {
        std::mem::take(&mut self.wakeup)
    }

    /// Returns whether this sync only saves rates, in which case the full one stays due as it was.
    pub fn begin_sync(&mut self, leaving: bool, now: Time) -> bool {
        let rates_only =
            !leaving && self.health == StoreHealth::Up && (self.rates_due..self.due).contains(&now);
        if !rates_only {
            self.due = Time::NEVER;
        }
        self.requested_at = now;
        self.rates_due = Time::NEVER;
        self.serial += 1;
        rates_only
    }

    /// Sets the next sync after one that failed, replacing any earlier time.
    pub fn retry_at(&mut self, at: Time) {
        self.due = at;
    }
}
