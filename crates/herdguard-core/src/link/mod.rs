//! An instance's standing with its store: when to ask next, and what it last heard.

mod clock;

use std::time::Duration;

pub(crate) use self::clock::{StoreClock, timestamp};
use crate::exchange::{ManualPause, SETTLE};
use crate::line::Line;
use crate::time::Time;

/// How often an instance with calls exchanges news, however many calls it has.
pub(crate) const BUSY_BEAT: Duration = Duration::from_millis(50);

/// How often an idle one says that it is alive.
pub(crate) const IDLE_BEAT: Duration = Duration::from_secs(1);

/// How often a lone instance with calls stores its rates. A crash forgets the attempts since.
const RATE_BEAT: Duration = Duration::from_millis(250);

/// No attempt starts on its checks with older news of the fleet than this, while the store is up.
const STALE: Duration = Duration::from_millis(100);

/// What the driver knows of the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Terms {
    /// Whether other instances use it too.
    pub shared: bool,
    /// The longest that an exchange takes before it fails.
    pub patience: Duration,
    /// How many instances to assume until the store has said.
    pub fleet_size: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    Untried,
    Up,
    Down { since: Time },
}

/// Which share is this instance's while the store is down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Seat {
    pub rank: u32,
    pub size: u32,
}

#[derive(Debug)]
pub(crate) struct Link {
    pub terms: Terms,
    pub health: Health,
    pub clock: Option<StoreClock>,
    pub size: u32,
    pub seat: Seat,
    /// Since when the store has named fewer instances than `seat` allows for.
    shrunk_at: Option<Time>,
    /// The fleet is keeping to its shares while it finds its store again.
    pub settling: bool,
    pub serial: u64,
    /// When the last exchange began, and when the last that succeeded did.
    pub asked: Time,
    pub news_from: Time,
    /// The store is not shared, and there is a rate for it to keep.
    pub keeps_rates: bool,
    due: Time,
    /// When an exchange is due for those rates alone.
    rates_due: Time,
    nudged: bool,
    pub pause: ManualPause,
    /// The operator's word, until the store has it.
    pub set_pause: Option<bool>,
    /// The calls that wait for the next reply.
    pub line: Line,
}

impl Link {
    pub fn new(terms: Terms) -> Self {
        let size = if terms.shared { terms.fleet_size.max(1) } else { 1 };
        Self {
            terms,
            health: Health::Untried,
            clock: None,
            size,
            seat: Seat { rank: 0, size },
            shrunk_at: None,
            settling: false,
            serial: 0,
            asked: Time::ZERO,
            news_from: Time::ZERO,
            keeps_rates: false,
            due: Time::ZERO,
            rates_due: Time::NEVER,
            nudged: false,
            pause: ManualPause::default(),
            set_pause: None,
            line: Line::default(),
        }
    }

    /// Stands in where there is no store, which is like one that is always down.
    pub fn absent() -> Self {
        let terms = Terms { shared: false, patience: Duration::ZERO, fleet_size: 1 };
        Self { health: Health::Down { since: Time::ZERO }, due: Time::NEVER, ..Self::new(terms) }
    }

    /// Returns whether the seat has changed. A store that has lost its members names too few
    /// until they have all found it again, so a smaller fleet is believed only once it has lasted.
    pub fn hear_of_fleet(&mut self, seat: Seat, settling: bool, now: Time) -> bool {
        if !settling || seat.size > self.size {
            self.size = seat.size;
        }
        let is_guess = self.serial == 1 && !settling;
        if seat.size < self.seat.size && !is_guess {
            let since = *self.shrunk_at.get_or_insert(now);
            if settling || now < since + SETTLE {
                return false;
            }
        }
        self.shrunk_at = None;
        std::mem::replace(&mut self.seat, seat) != seat
    }

    pub fn is_down(&self) -> bool {
        matches!(self.health, Health::Down { .. })
    }

    pub fn is_paused(&self) -> bool {
        self.set_pause.unwrap_or(self.pause.paused)
    }

    pub fn is_stale(&self, now: Time) -> bool {
        match (self.health, self.clock) {
            (Health::Untried, _) => true,
            (Health::Up, Some(clock)) => self.terms.shared && now > clock.heard + STALE,
            _ => false,
        }
    }

    pub fn due(&self) -> Time {
        self.due.min(self.rates_due)
    }

    /// Brings the next exchange forward. A store that is down is tried at its own pace.
    pub fn want_by(&mut self, at: Time) {
        if !self.is_down() {
            self.insist_on(at);
        }
    }

    pub fn insist_on(&mut self, at: Time) {
        self.nudged |= at < self.due;
        self.due = self.due.min(at);
    }

    /// Something has happened that the store should hear of, though not at once.
    pub fn touch(&mut self) {
        if self.terms.shared {
            self.want_by(self.asked + BUSY_BEAT);
        } else if self.keeps_rates && self.rates_due == Time::NEVER {
            (self.rates_due, self.nudged) = (self.asked + RATE_BEAT, true);
        }
    }

    pub fn take_nudge(&mut self) -> bool {
        std::mem::take(&mut self.nudged)
    }

    /// Returns whether the exchange is for the rates alone, and so leaves the rest due as it was.
    pub fn begin_exchange(&mut self, leaving: bool, now: Time) -> bool {
        let rates_only =
            !leaving && self.health == Health::Up && (self.rates_due..self.due).contains(&now);
        if !rates_only {
            self.due = Time::NEVER;
        }
        (self.asked, self.rates_due) = (now, Time::NEVER);
        self.serial += 1;
        rates_only
    }

    pub fn put_off(&mut self, until: Time) {
        self.due = until;
    }
}
