//! The units of a quota that this instance may spend if its store fails.
//!
//! They are borrowed and not reserved. No other instance can be granted them, so the quota holds
//! even if this one alone is cut off, and yet a crash does not count them as used.

use std::time::Duration;

use crate::sync::{CounterReply, CounterRequest};
use crate::time::Time;

/// The outage that a standby must cover at the usual pace, or it is not worth having.
const LEAST_COVER: Duration = Duration::from_secs(5 * 60);

/// The outage that it covers at the recent pace, if the quota has room.
const FULL_COVER: Duration = Duration::from_secs(10 * 60);

/// On top of that, as a few calls show little of a pace.
const SPARE_CALLS: u64 = 8;

/// A standby is renewed halfway through this, so it is good for `FULL_COVER` at any moment.
const LIFETIME: Duration = Duration::from_secs(20 * 60);

/// The usual pace is taken over at least the first of these, and about the second.
const SHORTEST_SPAN: Duration = Duration::from_secs(1);
const LONGEST_SPAN: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, Default)]
pub(super) struct Standby {
    units: u64,
    /// What the store may have recorded, and until when.
    stated: u64,
    until: Time,
    /// It is given up until then, as another instance needs the units.
    recalled_until: Time,
    /// The other instances that had a standby at the last reply.
    others: u32,
    /// The units used since `counted_from`, and what the last attempt needed.
    used: u64,
    counted_from: Option<Time>,
    last_cost: u64,
}

/// Where the quota stands.
#[derive(Debug, Clone, Copy)]
pub(super) struct Outlook {
    pub ceiling: u64,
    /// What is neither spent nor reserved.
    pub remainder: u64,
    /// The units that this instance has lately used in `recent_span`.
    pub recent: u64,
    pub recent_span: Duration,
}

fn scale(units: u64, from: Duration, to: Duration) -> u64 {
    let scaled = u128::from(units) * to.as_millis() / from.as_millis().max(1);
    u64::try_from(scaled).unwrap_or(u64::MAX)
}

impl Standby {
    pub fn covers(&self, cost: u64, now: Time) -> bool {
        cost <= self.units && now < self.until
    }

    pub fn spend(&mut self, cost: u64) {
        self.units = self.units.saturating_sub(cost);
    }

    pub fn limit_to(&mut self, units: u64) {
        self.units = self.units.min(units);
    }

    /// Any attempt's cost, wherever it came from, and what it needed in order to leave.
    pub fn record_use(&mut self, cost: u64, needed: u64, now: Time) {
        self.counted_from.get_or_insert(now);
        (self.used, self.last_cost) = (self.used.saturating_add(cost), needed);
    }

    pub fn recall(&mut self, until: Time) {
        self.recalled_until = until;
    }

    pub fn is_stated(&self) -> bool {
        self.stated > 0
    }

    pub fn renew_at(&self) -> Time {
        if self.stated > 0 { self.until - LIFETIME / 2 } else { Time::NEVER }
    }

    /// How many units it would like, and the most that it may keep.
    fn wanted(&mut self, outlook: Outlook, now: Time) -> (u64, u64) {
        let mut span = now.since(self.counted_from.unwrap_or(now));
        if span > LONGEST_SPAN {
            (self.used, span) = (self.used / 2, LONGEST_SPAN / 2);
            self.counted_from = (self.used > 0).then_some(now - span);
        }
        let least = scale(self.used, span, LEAST_COVER);
        let room = outlook.remainder - outlook.remainder / 4;
        if span < SHORTEST_SPAN || self.used == 0 || least > room || now < self.recalled_until {
            return (0, 0);
        }
        let recent = scale(outlook.recent, outlook.recent_span, FULL_COVER);
        let full = recent.max(scale(self.used, span, FULL_COVER));
        let most = (room / (u64::from(self.others) + 1)).max(least + least / 4).min(room);
        (full.saturating_add(self.last_cost.saturating_mul(SPARE_CALLS)).min(most), most)
    }

    /// Gives up at once whatever the request does not state as held. With no `outlook` that is
    /// all. `None` if the store has nothing to learn.
    pub fn sync_request(
        &mut self,
        key: &str,
        outlook: Option<Outlook>,
        restates: bool,
        now: Time,
    ) -> Option<CounterRequest> {
        // The store has yet to count what was spent of it, and would grant those units again.
        let may_grow = self.units == self.stated;
        let (wanted, most) = outlook.map_or((0, 0), |outlook| self.wanted(outlook, now));
        if self.units > most.min(wanted.saturating_mul(2)) {
            self.units = wanted;
        }
        let grows = may_grow && self.units < wanted - wanted / 4;
        let is_due = self.units != self.stated || now >= self.renew_at();
        if !(grows || is_due || (restates && self.stated > 0)) {
            return None;
        }
        let want = if grows { wanted - self.units } else { 0 };
        // In case the reply is lost.
        self.stated = self.stated.max(self.units + want);
        Some(self.request(key, want, outlook.map_or(0, |it| it.ceiling - it.remainder / 4)))
    }

    /// States it as it is, for a store that may still be down.
    pub fn restate(&self, key: &str) -> Option<CounterRequest> {
        (self.stated > 0).then(|| self.request(key, 0, 0))
    }

    fn request(&self, key: &str, want: u64, ceiling: u64) -> CounterRequest {
        CounterRequest {
            key: key.to_owned(),
            held: self.units,
            want,
            ceiling: Some(ceiling),
            lasts: LIFETIME,
            ..CounterRequest::default()
        }
    }

    pub fn on_sync_reply(&mut self, asked: &CounterRequest, reply: CounterReply, asked_at: Time) {
        self.units = self.units.saturating_add(reply.granted);
        self.stated = asked.held + reply.granted;
        (self.until, self.others) = (asked_at + LIFETIME, reply.others);
    }
}
