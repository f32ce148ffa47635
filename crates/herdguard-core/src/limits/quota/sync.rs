//! A quota's lease in a sync.
//!
//! A crash wastes the lease, so it is kept small: a few seconds' use, never more than a
//! two-hundredth of the limit, and less as the limit nears.

use std::time::Duration;

use super::standby::Outlook;
use super::{LEASE_SPAN, LIMIT_DIVISOR, LastReply, LocalPeriod, QuotaLease, micros_of};
use crate::policy::{Per, Scope};
use crate::sync::{
    BUSY_SYNC_INTERVAL, CounterReply, CounterRequest, Exchange, IDLE_SYNC_INTERVAL, Notice, Post,
    Seen, Spending, StoreClock, StoreConnection, SyncRequest, timestamp,
};
use crate::time::Time;

/// Together, a fleet's leases are at most what remains divided by this.
const REMAINDER_DIVISOR: u64 = 4;

/// Standbys are recalled once they are this many times what is free. They start at three times.
const RECALL_RATIO: u64 = 6;

/// How far behind an instance that is not using a quota may show it: this for each instance, as
/// each must read it, and within these bounds.
const LAG_PER_INSTANCE: Duration = Duration::from_millis(250);
const MAX_LAG: Duration = Duration::from_secs(30);

fn lag(store: &StoreConnection) -> Duration {
    (LAG_PER_INSTANCE * store.fleet.size).clamp(IDLE_SYNC_INTERVAL, MAX_LAG)
}

/// How often a lease is looked at while it holds anything.
fn review_interval(store: &StoreConnection) -> Duration {
    if store.is_shared { IDLE_SYNC_INTERVAL.max(store.pace()) } else { LEASE_SPAN * 2 }
}

impl QuotaLease {
    pub fn next_sync(&self) -> Time {
        self.review_at.min(self.read_at).min(self.standby.renew_at())
    }

    /// Another instance has changed the counter, and may go on doing so until then.
    pub fn on_counted(&mut self, until: Time) {
        self.unsettled_until = self.unsettled_until.max(until);
        self.read_by(until);
    }

    pub(super) fn read_by(&mut self, at: Time) {
        self.read_at = self.read_at.min(at);
    }

    fn recall_standby(&mut self, now: Time) {
        self.standby.recall(now + IDLE_SYNC_INTERVAL);
    }

    /// Another instance needs what this one can spare.
    pub fn on_recall(&mut self, now: Time) {
        self.recall_standby(now);
        if self.reserves {
            self.spare_nothing(now);
        }
    }

    /// Gives up at once whatever the request does not state as held. Returns what the fleet should
    /// hear of it.
    pub fn add_to_request(
        &mut self,
        request: &mut SyncRequest,
        now: Time,
        store: &StoreConnection,
    ) -> Vec<Post> {
        self.roll_over(now, store.clock);
        let has_figure = self.set_used.is_some() || self.provider_used.is_some();
        let must_read = store.is_full || self.is_unread() || self.read_at <= now || has_figure;
        // A review that is nearly due goes with this sync, and saves one of its own.
        let is_due =
            self.review_at.min(self.standby.renew_at()) <= now + review_interval(store) / 2;
        let Some(period) = self.period.filter(|_| must_read || is_due || !self.demand.is_empty())
        else {
            return Vec::new();
        };
        let (want, least) = self.resize(period, now, store);
        let held = self.held.saturating_add(self.reserved.total);
        let taken = self.spent.saturating_add(held);
        let has_moved = want > 0 || self.last_reply.map_or(0, |last| last.seen.taken) != taken;
        self.review_at = match held {
            0 => Time::NEVER,
            _ if self.reserves && self.held > self.quota.limit / LIMIT_DIVISOR => {
                now + IDLE_SYNC_INTERVAL.max(store.pace())
            }
            _ => now + review_interval(store),
        };
        if !(must_read || has_moved || store.is_shared) {
            return Vec::new();
        }
        if self.read_at <= now {
            self.read_at = Some(self.unsettled_until).filter(|&at| at > now).unwrap_or(Time::NEVER);
        }
        if self.set_used.is_some() {
            self.recall_standby(now);
        }
        let period = self.prolong(now, store).unwrap_or(period);
        self.first_asked = self.first_asked.or(store.clock.map(|clock| clock.to_store(now)));
        self.is_unanswered |= want > 0;
        request.counters.extend(self.standby_request(now, store));
        request.counters.push(CounterRequest {
            key: self.key.clone(),
            spending: Some(Spending {
                start: micros_of(period.wall.start),
                end: micros_of(period.wall.end),
                seen: self.last_reply.map(|last| last.seen),
                first_asked: self.first_asked.unwrap_or(0),
                taken,
                set_used: self.set_used,
                provider_used: self.provider_used,
                // A label's call may come while its allowance is being given up.
                is_last: store.is_leaving && !self.is_for_label(),
            }),
            held,
            want,
            least,
            ceiling: self.ceiling,
            lasts: store.lease_time(),
            ..CounterRequest::default()
        });
        let has_spent = self.last_reply.map_or(0, |last| last.spent) != self.spent;
        let posts = self.posts(has_moved || has_spent || has_figure, now, store);
        self.is_awaited = false;
        posts
    }

    /// Moves the end of a job's period on, as the job is in use.
    fn prolong(&mut self, now: Time, store: &StoreConnection) -> Option<LocalPeriod> {
        let clock = store.clock.filter(|_| self.id.per == Per::Job)?;
        let wall = self.quota.period_at(timestamp(clock.to_store(now)))?;
        Some(*self.period.insert(LocalPeriod::new(wall, clock)))
    }

    fn is_for_label(&self) -> bool {
        matches!(self.id.scope, Scope::Each(_))
    }

    /// Shrinks the lease to what it should be. Returns how much more to ask for, and the least
    /// that is of use.
    fn resize(&mut self, period: LocalPeriod, now: Time, store: &StoreConnection) -> (u64, u64) {
        let demand = self.demand.take();
        let fair = self.free() / REMAINDER_DIVISOR / u64::from(store.fleet.size.max(1));
        let most = self.last_reply.map_or(0, |_| fair.min(self.quota.limit / LIMIT_DIVISOR));
        let recent = self.recent.peak(now).saturating_add(demand.total);
        let usual = if recent > 0 { recent.max(self.affordable(period)) } else { 0 };
        let most = if now < self.lean_until { 0 } else { most };
        // What is reserved at once is no more at risk in the lease.
        let to_reserve = demand.to_reserve.min(self.free() / u64::from(store.fleet.size.max(1)));
        let mut wanted = usual.min(most).max(demand.cheapest).max(to_reserve);
        // A fresh grant is kept for a moment, as its call may be waiting at another check.
        let just_granted = now < self.granted_at + IDLE_SYNC_INTERVAL / 2;
        if store.is_leaving || self.retired {
            (wanted, self.held) = (0, 0);
        } else if !just_granted && self.held > wanted.saturating_mul(2).min(most) {
            self.held = self.held.min(wanted);
        }
        self.refill_below = wanted.div_ceil(2).min(most);
        let tops_up = self.held < self.refill_below.max(demand.cheapest).max(to_reserve);
        let want = if tops_up { wanted.saturating_sub(self.held) } else { 0 };
        (want, demand.cheapest.saturating_sub(self.held).max(1))
    }

    /// What the limit allows in `LEASE_SPAN`, if it is spread over its period. A lease of that much
    /// is no great loss, and spares a quota that is far above its use most of its writes.
    fn affordable(&self, period: LocalPeriod) -> u64 {
        let length = period.wall.end.duration_since(period.wall.start).unsigned_abs();
        self.quota.limit / (length.as_secs() / LEASE_SPAN.as_secs()).max(1)
    }

    /// Only a fleet's store is likely to fail while its guards run on.
    fn standby_request(&mut self, now: Time, store: &StoreConnection) -> Option<CounterRequest> {
        let is_wanted = store.params.shared && !store.is_leaving && !self.retired;
        if is_wanted && (store.is_down() || self.last_reply.is_none()) {
            return self.standby.restate(&self.key);
        }
        let (remainder, recent) = (self.remainder(), self.recent.peak(now));
        let ceiling = self.ceiling.filter(|_| is_wanted);
        let outlook =
            ceiling.map(|ceiling| Outlook { ceiling, remainder, recent, recent_span: LEASE_SPAN });
        self.standby.sync_request(&self.key, outlook, store.is_full, now)
    }

    fn posts(&self, has_changed: bool, now: Time, store: &StoreConnection) -> Vec<Post> {
        let (key, mut posts) = (|| self.key.clone(), Vec::new());
        if self.set_used.is_some() {
            posts.push(Notice::Recall(key()).at(now));
        } else if self.is_awaited
            || self.is_recalling(now, store)
            || (self.crowded_since.is_some() && has_changed)
        {
            posts.push(Notice::Recall(key()).at_unless_within(now, IDLE_SYNC_INTERVAL));
        }
        // No instance shows a label's count, so none needs to hear of each change.
        if has_changed && !self.is_for_label() {
            let quiet = lag(store) - store.params.timeout.min(IDLE_SYNC_INTERVAL / 4);
            posts.push(Notice::Counted(key()).at_unless_within(now + lag(store), quiet));
        }
        posts.retain(|_| store.is_shared && !store.is_down());
        posts
    }

    /// Returns the drift that this sync found.
    pub fn on_sync_reply(&mut self, exchange: Exchange, now: Time, store: &StoreConnection) -> u64 {
        if let Some((asked, reply)) = exchange.counter(&self.key, false) {
            self.standby.on_sync_reply(asked, reply, store.requested_at);
        }
        let answered = exchange.counter(&self.key, true);
        let drift = answered.and_then(|(asked, reply)| self.take_reply(asked, reply, now, store));
        if let Some(clock) = store.clock {
            self.set_clock(now, clock);
        }
        // The first sync only tells the time, which is needed to name the period. A later one can
        // fall on the wrong side of the period's end.
        if self.is_unread() {
            let was_asked = exchange.request.counters.iter().any(|asked| asked.key == self.key);
            self.read_by(if was_asked { now + BUSY_SYNC_INTERVAL } else { now });
        }
        drift.unwrap_or(0)
    }

    fn take_reply(
        &mut self,
        asked: &CounterRequest,
        reply: CounterReply,
        now: Time,
        store: &StoreConnection,
    ) -> Option<u64> {
        let spending = asked.spending.as_ref()?;
        debug_assert!(asked.held <= spending.taken, "a lease held more than it had taken");
        self.set_used.take_if(|used| Some(*used) == spending.set_used);
        self.period.filter(|period| micros_of(period.wall.end) == spending.end)?;
        self.provider_used.take_if(|used| Some(*used) == spending.provider_used);

        self.is_unanswered = false;
        let spent = spending.taken - asked.held;
        let signed = |units: u64| i64::try_from(units).unwrap_or(i64::MAX);
        let mut others_used = signed(reply.used()) - signed(spent);
        let (mut by, mut drift_before) = (store.fleet.position.size, 0);
        if let Some(last) = self.last_reply {
            drift_before = last.seen.count.drift;
            // A store that is restoring a count has not heard from the whole fleet again.
            if reply.restoring {
                by = by.max(last.seen.by);
            }
            // A store that was rolled back shows too little until every instance has synced.
            if store.settling && spending.set_used.is_none() {
                others_used = others_used.max(last.others_used);
            }
        }
        let others_held = reply.held.saturating_sub(asked.held.saturating_add(reply.granted));
        self.last_reply = Some(LastReply {
            seen: Seen { count: reply.count, taken: spending.taken + reply.granted, by },
            at: now,
            spent,
            others_used,
            others_held,
            on_standby: reply.borrowed,
            restoring: reply.restoring,
        });
        if reply.granted > 0 {
            self.granted_at = now;
            self.review_at = self.review_at.min(now + review_interval(store));
        }
        // Drift, or the operator's figure, can use up what had already been granted.
        self.held = self.held.saturating_add(reply.granted.min(asked.want));
        self.fit_remainder();
        let is_crowded = reply.borrowed > self.free().saturating_mul(RECALL_RATIO)
            || (reply.borrowed > 0 && reply.granted < asked.want && !reply.restoring);
        self.crowded_since = is_crowded.then(|| self.crowded_since.unwrap_or(now));
        if is_crowded {
            self.recall_standby(now);
        }

        // No notice tells of a standby that comes back, a lease that lapses, or the end of a
        // restoration.
        if self.is_recalling(now, store) {
            self.read_by(now + BUSY_SYNC_INTERVAL);
        } else if reply.restoring || store.settling {
            self.read_by(now + IDLE_SYNC_INTERVAL);
        } else if others_held > 0 || is_crowded {
            self.read_by(now + lag(store).max(LEASE_SPAN / 2));
        }
        spending.provider_used.map(|_| reply.count.drift.saturating_sub(drift_before))
    }

    /// Follows the store's clock, which can drift from ours or jump.
    fn set_clock(&mut self, now: Time, clock: StoreClock) {
        if let Some(period) = &mut self.period {
            *period = LocalPeriod::new(period.wall, clock);
            // The store's clock has gone back to an earlier period, so this one is over.
            if period.starts > now {
                period.ends = now;
            }
        }
        self.roll_over(now, Some(clock));
    }
}
