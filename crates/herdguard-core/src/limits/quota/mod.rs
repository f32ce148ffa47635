//! The units of one quota, or the money of one `spend` limit, that this instance has leased from the
//! store and may spend from memory.

mod demand;
mod reserve;
mod standby;
mod sync;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::demand::Demand;
pub(crate) use self::reserve::Need;
use self::reserve::Reservations;
use self::standby::Standby;
use super::usage::Usage;
use crate::call::CallId;
use crate::policy::{LimitId, MAX_UNITS, Period, Quota};
use crate::sync::{IDLE_SYNC_INTERVAL, Seen, StoreClock, StoreConnection, timestamp};
use crate::time::Time;

/// A lease is sized to last this long at the recent pace.
const LEASE_SPAN: Duration = Duration::from_secs(5);

/// A lease is at most the limit divided by this, unless calls are waiting for more.
const LIMIT_DIVISOR: u64 = 200;

/// A provider's counter resets a little after ours, and last period's figure, taken for this
/// one's, would block the whole period. So figures are ignored for the period's length divided by
/// this, up to `MAX_RESET_LAG`.
const RESET_LAG_DIVISOR: u32 = 100;
const MAX_RESET_LAG: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(crate) struct QuotaLease {
    pub id: LimitId,
    /// Its counter's name in the store.
    pub key: String,
    pub quota: Quota,
    ceiling: Option<u64>,
    /// A reload has removed the quota. What was spent is kept in case another brings it back.
    pub retired: bool,
    /// `None` until the store has told the time.
    period: Option<LocalPeriod>,
    spent: u64,
    /// Leased, and neither spent nor reserved for an attempt.
    held: u64,
    reserved: Reservations,
    /// Whether attempts have reserved from it.
    reserves: bool,
    /// Since the last sync, a call has waited for what other instances hold.
    is_awaited: bool,
    /// Until then the lease keeps nothing to spare, as a call somewhere is waiting for it.
    lean_until: Time,
    standby: Standby,
    /// Since when the fleet's standbys have left too little for leases.
    crowded_since: Option<Time>,
    last_reply: Option<LastReply>,
    /// When the lease was first stated in this period, on the store's clock.
    first_asked: Option<u64>,
    /// The lease has asked for more and had no reply, so the store may have granted it.
    is_unanswered: bool,
    /// When the lease should next be sized and stated, and when the counter must be read.
    review_at: Time,
    read_at: Time,
    /// Until then the counter may change with no further notice, so an earlier read is not the last.
    unsettled_until: Time,
    recent: RecentUse,
    refill_below: u64,
    demand: Demand,
    granted_at: Time,
    /// The operator's figure, until the store has it.
    pub set_used: Option<u64>,
    /// The provider's figure, until the store has it.
    provider_used: Option<u64>,
}

/// A period, with its bounds on the driver's clock.
#[derive(Debug, Clone, Copy)]
struct LocalPeriod {
    wall: Period,
    starts: Time,
    ends: Time,
}

#[derive(Debug, Clone, Copy)]
struct LastReply {
    seen: Seen,
    at: Time,
    /// What this instance had stated as spent.
    spent: u64,
    /// The count, less this instance's own spend. It is negative once an operator has lowered it.
    others_used: i64,
    others_held: u64,
    /// Over the whole fleet.
    on_standby: u64,
    restoring: bool,
}

/// The units spent in the current `LEASE_SPAN` and in the one before.
#[derive(Debug, Default)]
struct RecentUse {
    since: Time,
    current: u64,
    previous: u64,
}

/// Why a lease cannot cover an attempt.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Shortfall {
    /// The store may have more. If it `is_blocked`, restoring a lost count or waiting for standbys to
    /// come back, an immediate sync would be wasted.
    NeedsLease { is_blocked: bool },
    /// It may fit once other attempts have been settled.
    Reserved,
    Spent {
        until: Time,
        /// What is left, but on the standby of an instance that does not answer.
        stranded: u64,
    },
}

fn micros_of(at: jiff::Timestamp) -> u64 {
    u64::try_from(at.as_microsecond()).unwrap_or(0)
}

impl LocalPeriod {
    fn new(wall: Period, clock: StoreClock) -> Self {
        let local = |at| clock.to_local(micros_of(at));
        Self { wall, starts: local(wall.start), ends: local(wall.end) }
    }
}

impl RecentUse {
    fn slide(&mut self, now: Time) {
        if now >= self.since + LEASE_SPAN {
            let previous = if now < self.since + LEASE_SPAN * 2 { self.current } else { 0 };
            *self = Self { since: now, current: 0, previous };
        }
    }

    fn add(&mut self, units: u64, now: Time) {
        self.slide(now);
        self.current = self.current.saturating_add(units);
    }

    fn peak(&mut self, now: Time) -> u64 {
        self.slide(now);
        self.current.max(self.previous)
    }
}

impl QuotaLease {
    pub(super) fn new(id: LimitId, key: String, quota: &Quota) -> Self {
        Self {
            id,
            key,
            quota: quota.clone(),
            ceiling: quota.ceiling(),
            retired: false,
            period: None,
            spent: 0,
            held: 0,
            reserved: Reservations::default(),
            reserves: false,
            is_awaited: false,
            lean_until: Time::ZERO,
            standby: Standby::default(),
            crowded_since: None,
            last_reply: None,
            first_asked: None,
            is_unanswered: false,
            review_at: Time::NEVER,
            read_at: Time::NEVER,
            unsettled_until: Time::ZERO,
            recent: RecentUse::default(),
            refill_below: 0,
            demand: Demand::default(),
            granted_at: Time::ZERO,
            set_used: None,
            provider_used: None,
        }
    }

    /// `None` retires it. The count stays, even if the period's bounds move.
    pub(super) fn reconfigure(
        &mut self,
        quota: Option<&Quota>,
        now: Time,
        clock: Option<StoreClock>,
    ) {
        self.roll_over(now, clock);
        self.retired = quota.is_none();
        if let Some(quota) = quota {
            self.quota = quota.clone();
            self.ceiling = quota.ceiling();
            self.period = None;
            self.roll_over(now, clock);
        }
        self.fit_remainder();
    }

    fn fit_remainder(&mut self) {
        let remainder = if self.retired { 0 } else { self.remainder() };
        self.held = self.held.min(remainder);
        self.standby.limit_to(remainder - self.held);
    }

    /// Moves to the period that `now` is in. A lease does not outlive its period, though
    /// its reservations do.
    fn roll_over(&mut self, now: Time, clock: Option<StoreClock>) {
        if self.period.is_some_and(|period| now < period.ends) {
            return;
        }
        let Some(clock) = clock else { return };
        if self.period.is_some() {
            self.spent = 0;
            self.held = 0;
            self.last_reply = None;
            self.first_asked = None;
            self.crowded_since = None;
            self.provider_used = None;
        }
        let wall = self.quota.period_at(timestamp(clock.to_store(now)));
        self.period = wall.map(|wall| LocalPeriod::new(wall, clock));
    }

    /// By the whole fleet, as far as this instance knows.
    fn used(&self) -> u64 {
        self.spent.saturating_add_signed(self.last_reply.map_or(0, |last| last.others_used))
    }

    /// The most that this instance could hold, as far as it knows.
    fn remainder(&self) -> u64 {
        let others_held = self.last_reply.map_or(0, |last| last.others_held);
        self.left().saturating_sub(others_held.saturating_add(self.reserved.total))
    }

    /// The part of the remainder that is on no instance's standby.
    fn free(&self) -> u64 {
        self.remainder().saturating_sub(self.last_reply.map_or(0, |last| last.on_standby))
    }

    /// Whether an attempt can leave with no more of a lease, should the store not give one.
    pub fn can_do_without_store(&self, need: Need, now: Time) -> bool {
        self.ceiling.is_none() || self.standby.covers(need.most, now)
    }

    /// Whether an attempt with this need is none of its business.
    pub fn ignores(&self, need: Need) -> bool {
        self.retired || (need.most == 0 && need.least == 0)
    }

    /// When the store last granted anything or, for a reservation, last answered.
    pub fn progressed_at(&self, need: Need) -> Time {
        let answered_at = self.last_reply.filter(|_| need.is_reserved).map(|last| last.at);
        answered_at.unwrap_or(self.granted_at)
    }

    /// Whether the lease covers the attempt.
    pub fn check(&self, need: Need, now: Time, store: &StoreConnection) -> Result<(), Shortfall> {
        if self.ignores(need) {
            return Ok(());
        }
        if self.period.is_some_and(|period| now >= period.ends) {
            return Err(Shortfall::NeedsLease { is_blocked: false });
        }
        let cost = self.amount(need, now, store)?;
        if cost <= self.held {
            return Ok(());
        }
        match (self.last_reply, self.period) {
            (Some(last), _) if need.is_reserved => {
                Err(Shortfall::NeedsLease { is_blocked: last.restoring || self.free() < cost })
            }
            (Some(last), Some(period)) if self.remainder() < cost => {
                let others_may_return = self.remainder().saturating_add(last.others_held) >= cost;
                let until = if others_may_return { now + IDLE_SYNC_INTERVAL } else { period.ends };
                Err(Shortfall::Spent { until, stranded: 0 })
            }
            (Some(_), _) if self.free() < cost && self.is_recall_over(now, store) => {
                let stranded = self.stranded(now, store);
                Err(Shortfall::Spent { until: now + IDLE_SYNC_INTERVAL, stranded })
            }
            (last, _) => {
                let is_blocked = last.is_some_and(|last| last.restoring || self.free() < cost);
                Err(Shortfall::NeedsLease { is_blocked })
            }
        }
    }

    fn is_recalling(&self, now: Time, store: &StoreConnection) -> bool {
        self.crowded_since.is_some_and(|since| now < since + store.params.timeout)
    }

    fn is_recall_over(&self, now: Time, store: &StoreConnection) -> bool {
        let has_passed = |since| now >= since + store.params.timeout;
        !store.is_down() && self.crowded_since.is_some_and(has_passed)
    }

    /// Standbys that a recall has not brought back are those of instances that are gone or cut off.
    fn stranded(&self, now: Time, store: &StoreConnection) -> u64 {
        if self.is_recall_over(now, store) { self.remainder() - self.free() } else { 0 }
    }

    /// What this instance has spent beyond all that the store has recorded for it.
    pub fn unstored(&self) -> u64 {
        self.spent.saturating_sub(self.last_reply.map_or(0, |last| last.seen.taken))
    }

    /// Whether the store has all that it has spent, and it holds nothing.
    pub fn can_be_forgotten(&self) -> bool {
        let stored = self.last_reply.map_or(0, |last| last.seen.taken);
        self.spent == stored && self.held == 0 && !self.is_unanswered && !self.standby.is_stated()
    }

    /// An attempt has been checked against this lease. If it was short, the next sync asks for more.
    pub fn on_checked(&mut self, call: CallId, need: Need, now: Time, store: &StoreConnection) {
        self.roll_over(now, store.clock);
        match (self.check(need, now, store), self.last_reply) {
            (Err(Shortfall::Reserved), _) => self.on_awaited(now, store),
            (Err(Shortfall::NeedsLease { .. }), _) => {
                let cost = self.amount(need, now, store).unwrap_or(need.most);
                self.demand.add(call, need, cost);
            }
            // It may have been given more with no notice, as by a guard of format 1. Or its period
            // may have ended while the machine slept, which the driver's clock does not count.
            (Err(Shortfall::Spent { .. }), Some(last)) => {
                self.read_by(last.at + IDLE_SYNC_INTERVAL.max(store.pace()));
            }
            _ => {}
        }
    }

    /// Spends or reserves what the attempt needs.
    pub(super) fn take(&mut self, call: CallId, need: Need, now: Time, store: &StoreConnection) {
        if self.retired || (need.most == 0 && !need.is_reserved) {
            return;
        }
        let cost = self.amount(need, now, store).unwrap_or(need.most);
        debug_assert!(
            cost <= self.held || self.can_do_without_store(need, now),
            "{cost} units were spent from a lease of {}",
            self.held
        );
        let is_short = cost > self.held;
        self.standby.spend(cost.saturating_sub(self.held));
        self.held = self.held.saturating_sub(cost);
        if need.is_reserved {
            self.reserves = true;
            self.reserved.add(call, cost);
            self.demand.on_reserved(call);
        } else {
            self.standby.record_use(cost, cost, now);
            self.spent = self.spent.saturating_add(cost).min(MAX_UNITS);
        }
        self.recent.add(cost, now);
        if is_short || self.held < self.refill_below {
            self.review_at = now;
        }
    }

    /// As `take`, for an attempt that needs no lease. It may pass the limit.
    pub(super) fn charge(&mut self, call: CallId, need: Need, now: Time, store: &StoreConnection) {
        self.roll_over(now, store.clock);
        if self.retired {
            return;
        }
        if need.is_reserved {
            self.reserved.add(call, need.most.min(self.remainder()));
        } else {
            self.spent = self.spent.saturating_add(need.most).min(MAX_UNITS);
        }
        self.fit_remainder();
        let delay = if self.last_reply.is_some() { IDLE_SYNC_INTERVAL } else { Duration::ZERO };
        self.review_at = self.review_at.min(now + delay);
    }

    /// Takes back the cost of an attempt that never left, unless its period has ended.
    pub fn refund(&mut self, cost: u64, spent_at: Time) {
        if !self.retired && self.period.is_none_or(|period| period.starts <= spent_at) {
            // A reload may have added this quota after the attempt was charged.
            let cost = cost.min(self.spent);
            self.spent -= cost;
            self.held = (self.held + cost).min(self.remainder());
            self.review_at = self.review_at.min(spent_at + IDLE_SYNC_INTERVAL);
        }
    }

    /// Takes the provider's own figure, from a request sent at `asked_at`. Returns whether the
    /// store should be told.
    pub fn observe(
        &mut self,
        used: u64,
        asked_at: Time,
        now: Time,
        store: &StoreConnection,
    ) -> bool {
        self.roll_over(now, store.clock);
        let (Some(LocalPeriod { wall, .. }), Some(clock)) = (self.period, store.clock) else {
            return false;
        };
        let length = wall.end.duration_since(wall.start).unsigned_abs();
        // The age is taken on the store's clock, as ours does not reach back before the process.
        let age = clock.to_store(asked_at).saturating_sub(micros_of(wall.start));
        let has_reset =
            Duration::from_micros(age) >= (length / RESET_LAG_DIVISOR).min(MAX_RESET_LAG);
        let started_late =
            self.last_reply.is_some_and(|last| last.seen.count.since > micros_of(wall.start));
        let is_news = has_reset && used <= MAX_UNITS && (used > self.used() || started_late);
        if is_news {
            self.provider_used = self.provider_used.max(Some(used));
        }
        is_news
    }

    /// Whether the period is known and its counter has not been read.
    pub fn is_unread(&self) -> bool {
        self.last_reply.is_none() && self.period.is_some()
    }

    pub fn usage(&mut self, now: Time, store: &StoreConnection) -> Option<Usage> {
        self.roll_over(now, store.clock);
        let period = self.period?.wall;
        let counter = self.last_reply.map(|last| last.seen.count).unwrap_or_default();
        Some(Usage {
            quota: self.quota.clone(),
            period,
            at: timestamp(store.clock?.to_store(now)),
            used: self.used(),
            reserved: self.reserved.total,
            drift: counter.drift,
            stranded: self.stranded(now, store),
            since: timestamp(counter.since).max(period.start),
        })
    }
}
