//! Reserve, then settle: for money, and for units that only the response tells.
//!
//! An attempt reserves the most that it can cost. The store sees that as part of the lease, so the
//! fleet knows that it may come back, and a crash leaves it charged in full.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{LIMIT_DIVISOR, QuotaLease, Shortfall};
use crate::call::CallId;
use crate::sync::{BUSY_SYNC_INTERVAL, IDLE_SYNC_INTERVAL, MAX_EXACT, StoreConnection};
use crate::time::Time;

/// What an attempt needs of one limit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Need {
    pub most: u64,
    /// Near the limit it goes alone, if this much is left.
    pub least: u64,
    /// Whether `most` is only reserved, and not spent.
    pub is_reserved: bool,
}

impl Need {
    pub fn exactly(cost: u64) -> Self {
        Self { most: cost, least: cost, is_reserved: false }
    }

    pub fn reserves_some(self) -> bool {
        self.is_reserved && self.most > 0
    }
}

/// What this instance's unsettled attempts have reserved.
#[derive(Debug, Default)]
pub(super) struct Reservations {
    by_call: BTreeMap<CallId, u64>,
    pub total: u64,
}

impl Reservations {
    pub fn add(&mut self, call: CallId, amount: u64) {
        let before = self.by_call.insert(call, amount);
        debug_assert_eq!(before, None, "an attempt left before the last was settled");
        self.total = self.total.saturating_add(amount);
    }

    fn remove(&mut self, call: CallId) -> u64 {
        let amount = self.by_call.remove(&call).unwrap_or(0);
        self.total = self.total.saturating_sub(amount);
        amount
    }
}

impl QuotaLease {
    /// How much the attempt is to take. Going alone, it takes all that is left, so that no other
    /// can leave until its cost is known.
    pub(super) fn amount(
        &self,
        need: Need,
        now: Time,
        store: &StoreConnection,
    ) -> Result<u64, Shortfall> {
        if !need.is_reserved || need.most.max(need.least) <= self.held {
            return Ok(need.most);
        }
        let stranded = self.stranded(now, store);
        let left = self.left().saturating_sub(stranded);
        let room = self.remainder().saturating_sub(stranded);
        match self.period {
            Some(period) if need.least > left => {
                let until = if stranded > 0 { now + IDLE_SYNC_INTERVAL } else { period.ends };
                Err(Shortfall::Spent { until, stranded })
            }
            _ if need.most <= room => Ok(need.most),
            // What other instances hold cannot come back without the store.
            _ if room < left && store.is_down() && self.reserved.total == 0 => Ok(need.most),
            _ if room < left => Err(Shortfall::Reserved),
            _ => Ok(room),
        }
    }

    /// What has not been settled as used.
    pub fn left(&self) -> u64 {
        self.ceiling.unwrap_or(u64::MAX).saturating_sub(self.used())
    }

    /// A call is waiting for reservations. No notice tells of the other instances' settlements.
    pub(super) fn on_awaited(&mut self, now: Time, store: &StoreConnection) {
        if let Some(last) = self.last_reply.filter(|last| last.others_held > 0) {
            self.is_awaited = true;
            self.spare_nothing(now);
            self.read_by(last.at + BUSY_SYNC_INTERVAL.max(store.pace()));
        }
    }

    /// For a while, the lease holds only what calls are waiting for.
    pub(super) fn spare_nothing(&mut self, now: Time) {
        self.lean_until = now + IDLE_SYNC_INTERVAL + Duration::from_millis(500);
    }

    /// Another instance's caller comes first, so the next sync gives back all that is not reserved.
    pub fn stand_back(&mut self, now: Time) {
        if self.reserves && self.held > 0 {
            self.spare_nothing(now);
            (self.held, self.review_at) = (0, now);
        }
    }

    pub fn has_reserved_for(&self, call: CallId) -> bool {
        self.reserved.by_call.contains_key(&call)
    }

    /// The cost is charged in full, whatever was reserved, to the period in which it is known.
    pub fn settle(&mut self, call: CallId, cost: u64, now: Time, store: &StoreConnection) {
        self.roll_over(now, store.clock);
        let reserved = self.reserved.remove(call);
        let cost = if self.retired && reserved == 0 { 0 } else { cost };
        let covered = self.held.saturating_add(reserved);
        self.held = covered.saturating_sub(cost);
        self.spent = self.spent.saturating_add(cost).min(MAX_EXACT);
        self.standby.record_use(cost, reserved, now);
        self.fit_remainder();

        let is_large = self.held > self.quota.limit / LIMIT_DIVISOR;
        let review_at = if cost > covered {
            now
        } else if now < self.lean_until {
            store.requested_at + BUSY_SYNC_INTERVAL
        } else if store.is_shared || is_large {
            store.requested_at + IDLE_SYNC_INTERVAL
        } else {
            return;
        };
        self.review_at = self.review_at.min(review_at.max(now));
    }
}
