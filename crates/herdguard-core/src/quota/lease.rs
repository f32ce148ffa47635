//! The units of one quota that this instance has reserved and may spend without asking.
//!
//! A crash wastes the lease, so it is kept small: a few seconds' use, never more than a
//! two-hundredth of the limit, and less as the limit nears.

use std::time::Duration;

use super::policy::{MAX_UNITS, Period, Quota};
use super::usage::Usage;
use crate::exchange::{Counter, QuotaAsk, QuotaReply};
use crate::link::{IDLE_BEAT, Link, StoreClock, timestamp};
use crate::time::Time;

const USE_COVERED: Duration = Duration::from_secs(5);
const SHARES_OF_LIMIT: u64 = 200;
const SHARES_OF_REST: u64 = 4;

/// A provider's counter resets a little after ours, and last period's figure taken for this one's
/// would block it all. So figures count only once this part of a period has passed.
const UNSETTLED_PART: u32 = 100;
const LONGEST_UNSETTLED: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(crate) struct Lease {
    pub quota: Quota,
    ceiling: Option<u64>,
    /// A reload has removed the quota. What was spent is kept in case another brings it back.
    pub retired: bool,
    term: Option<Term>,
    spent: u64,
    held: u64,
    last: Option<Heard>,
    /// Units spent in this stretch of `USE_COVERED` and in the one before.
    recent: (Time, [u64; 2]),
    refill_below: u64,
    /// What the calls that wait need, together and the cheapest alone.
    need: (u64, u64),
    pub granted_at: Time,
    pub set_used: Option<u64>,
    provider_used: Option<u64>,
}

/// A period, with its bounds on our own clock.
#[derive(Debug, Clone, Copy)]
struct Term {
    period: Period,
    starts: Time,
    ends: Time,
}

#[derive(Debug, Clone, Copy)]
struct Heard {
    counter: Counter,
    at: u64,
    fleet_size: u32,
    /// What was not ours: spent, and still held.
    others_used: u64,
    others_held: u64,
    restoring: bool,
}

pub(crate) enum Short {
    /// There may be more in the store.
    Ask,
    Spent {
        until: Time,
    },
}

fn micros_of(at: jiff::Timestamp) -> u64 {
    u64::try_from(at.as_microsecond()).unwrap_or(0)
}

impl Lease {
    pub fn new(quota: &Quota) -> Self {
        Self {
            quota: quota.clone(),
            ceiling: quota.ceiling(),
            retired: false,
            term: None,
            spent: 0,
            held: 0,
            last: None,
            recent: (Time::ZERO, [0; 2]),
            refill_below: 0,
            need: (0, 0),
            granted_at: Time::ZERO,
            set_used: None,
            provider_used: None,
        }
    }

    /// `None` retires it. The count stays, even if the period's bounds move.
    pub fn reconfigure(&mut self, quota: Option<&Quota>, now: Time, clock: Option<StoreClock>) {
        self.roll(now, clock);
        self.retired = quota.is_none();
        if let Some(quota) = quota {
            (self.quota, self.ceiling, self.term) = (quota.clone(), quota.ceiling(), None);
            self.roll(now, clock);
        }
        self.held = if self.retired { 0 } else { self.held.min(self.rest()) };
    }

    /// Moves to the period that `now` is in. A lease does not outlive its period.
    fn roll(&mut self, now: Time, clock: Option<StoreClock>) {
        if self.term.is_some_and(|term| now < term.ends) {
            return;
        }
        let Some(clock) = clock else { return };
        if self.term.is_some() {
            (self.spent, self.held, self.last, self.provider_used) = (0, 0, None, None);
        }
        self.term = self.quota.period_at(timestamp(clock.to_store(now))).map(|p| term(p, clock));
    }

    fn used(&self) -> u64 {
        self.last.map_or(0, |last| last.others_used).saturating_add(self.spent)
    }

    /// The most that this instance could hold, as far as it knows.
    fn rest(&self) -> u64 {
        let taken = self.used().saturating_add(self.last.map_or(0, |last| last.others_held));
        self.ceiling.unwrap_or(u64::MAX).saturating_sub(taken)
    }

    pub fn check(&mut self, cost: u64, now: Time, link: &Link) -> Result<(), Short> {
        self.roll(now, link.clock);
        // With no ceiling there is nothing to overshoot, and the count can catch up later.
        if self.retired || cost <= self.held || (self.ceiling.is_none() && link.is_down()) {
            return Ok(());
        }
        match (self.last, self.term) {
            (Some(last), Some(term)) if self.rest() < cost => {
                let may_come_back = self.rest().saturating_add(last.others_held) >= cost;
                Err(Short::Spent { until: if may_come_back { now + IDLE_BEAT } else { term.ends } })
            }
            _ => {
                let (total, least) = self.need;
                self.need =
                    (total.saturating_add(cost), if total == 0 { cost } else { least.min(cost) });
                Err(Short::Ask)
            }
        }
    }

    /// Asking again at once would only be told the same.
    pub fn is_restoring(&self) -> bool {
        self.last.is_some_and(|last| last.restoring)
    }

    /// Returns whether the lease has run low enough to be topped up.
    pub fn spend(&mut self, cost: u64, now: Time) -> bool {
        if self.retired || cost == 0 {
            return false;
        }
        self.held = self.held.saturating_sub(cost);
        self.spent = self.spent.saturating_add(cost).min(MAX_UNITS);
        self.recent_use(now);
        self.recent.1[0] = self.recent.1[0].saturating_add(cost);
        self.held < self.refill_below
    }

    /// Takes back the cost of an attempt that never left.
    pub fn refund(&mut self, cost: u64, spent_at: Time) {
        if !self.retired && self.term.is_none_or(|term| term.starts <= spent_at) {
            let cost = cost.min(self.spent);
            (self.spent, self.held) = (self.spent - cost, self.held + cost);
        }
    }

    fn recent_use(&mut self, now: Time) -> u64 {
        let (from, [current, _]) = self.recent;
        if now >= from + USE_COVERED {
            self.recent = (now, [0, if now < from + USE_COVERED * 2 { current } else { 0 }]);
        }
        self.recent.1[0].max(self.recent.1[1])
    }

    /// Takes the provider's figure, which it gave no earlier than `asked`. Returns whether the
    /// store should hear of it.
    pub fn observe(&mut self, used: u64, asked: Time, now: Time, link: &Link) -> bool {
        self.roll(now, link.clock);
        let settled = self.term.zip(link.clock).is_some_and(|(term, clock)| {
            let length = term.period.end.duration_since(term.period.start).unsigned_abs();
            // On the store's clock, as ours does not reach back before the process began.
            let age = clock.to_store(asked).saturating_sub(micros_of(term.period.start));
            Duration::from_micros(age) >= (length / UNSETTLED_PART).min(LONGEST_UNSETTLED)
        });
        let started_late = self
            .last
            .zip(self.term)
            .is_some_and(|(last, term)| last.counter.since > micros_of(term.period.start));
        let is_news = settled && used <= MAX_UNITS && (used > self.used() || started_late);
        if is_news {
            self.provider_used = self.provider_used.max(Some(used));
        }
        is_news
    }

    /// Gives back at once whatever it will not state as held. `None` until the time is known.
    pub fn ask(&mut self, id: String, leaving: bool, now: Time, link: &Link) -> Option<QuotaAsk> {
        self.roll(now, link.clock);
        let period = self.term?.period;
        let (total, least) = std::mem::take(&mut self.need);
        let fair = self.rest() / SHARES_OF_REST / u64::from(link.size.max(1));
        let most =
            if self.last.is_some() { fair.min(self.quota.limit / SHARES_OF_LIMIT) } else { 0 };
        let wanted = self.recent_use(now).saturating_add(total).min(most).max(least);
        // What was granted for a call stays a moment, while that call waits at another check.
        let keep =
            if now < self.granted_at + IDLE_BEAT / 2 { wanted.max(self.held) } else { wanted };
        let (wanted, keep) = if leaving || self.retired { (0, 0) } else { (wanted, keep) };
        self.held = self.held.min(keep);
        self.refill_below = wanted.div_ceil(2).min(most);
        let tops_up = self.held < self.refill_below.max(least);
        Some(QuotaAsk {
            id,
            start: micros_of(period.start),
            end: micros_of(period.end),
            seen: self.last.map(|last| last.counter),
            seen_at: self.last.map_or(0, |last| last.at),
            fresh: self.last.is_none(),
            seen_by: self.last.map_or(0, |last| last.fleet_size),
            taken: self.spent + self.held,
            held: self.held,
            set_used: self.set_used,
            provider_used: self.provider_used,
            ceiling: self.ceiling,
            want: if tops_up { wanted.saturating_sub(self.held) } else { 0 },
            least: least.saturating_sub(self.held).max(1),
        })
    }

    /// Returns the drift that this exchange found.
    pub fn absorb(&mut self, ask: &QuotaAsk, reply: &QuotaReply, now: Time, link: &Link) -> u64 {
        self.set_used.take_if(|used| Some(*used) == ask.set_used);
        if self.term.is_none_or(|term| micros_of(term.period.end) != ask.end) {
            return 0;
        }
        self.provider_used.take_if(|used| Some(*used) == ask.provider_used);
        let drift_before = self.last.map_or(0, |last| last.counter.drift);
        // A store that is still being restored has not met the whole fleet again.
        let known = self.last.filter(|_| reply.restoring).map_or(0, |last| last.fleet_size);
        // One that was rolled back shows too little until the others have stated their parts.
        let doubted = link.settling && ask.set_used.is_none();
        let used_before = self.last.filter(|_| doubted).map_or(0, |last| last.others_used);
        self.last = Some(Heard {
            counter: reply.counter,
            at: link.clock.map_or(0, |clock| clock.reading),
            fleet_size: link.size.max(known),
            others_used: reply.used().saturating_sub(ask.taken - ask.held).max(used_before),
            others_held: reply.held.saturating_sub(ask.held.saturating_add(reply.granted)),
            restoring: reply.restoring,
        });
        if reply.granted > 0 {
            self.granted_at = now;
        }
        // Drift, or the operator's figure, can use up what had already been granted.
        self.held = self.held.saturating_add(reply.granted.min(ask.want)).min(self.rest());
        ask.provider_used.map_or(0, |_| reply.counter.drift.saturating_sub(drift_before))
    }

    /// Follows the store's clock, which can drift from ours or jump.
    pub fn set_clock(&mut self, now: Time, clock: StoreClock) {
        self.term = self.term.map(|old| match term(old.period, clock) {
            new if new.starts > now => Term { ends: now, ..new },
            new => new,
        });
        self.roll(now, Some(clock));
    }

    /// Whether the store has yet to hear something, or to be given something back.
    pub fn is_unsettled(&self) -> bool {
        self.held > 0 || self.set_used.is_some() || self.provider_used.is_some()
    }

    pub fn is_unread(&self) -> bool {
        self.last.is_none() && self.term.is_some()
    }

    pub fn usage(&mut self, now: Time, link: &Link) -> Option<Usage> {
        self.roll(now, link.clock);
        let (period, at) = (self.term?.period, timestamp(link.clock?.to_store(now)));
        let counter = self.last.map(|last| last.counter).unwrap_or_default();
        let (quota, since) = (self.quota.clone(), timestamp(counter.since).max(period.start));
        Some(Usage { quota, period, at, used: self.used(), drift: counter.drift, since })
    }
}

fn term(period: Period, clock: StoreClock) -> Term {
    let local = |at| clock.to_local(micros_of(at));
    Term { period, starts: local(period.start), ends: local(period.end) }
}
