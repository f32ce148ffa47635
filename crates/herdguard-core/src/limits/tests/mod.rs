//! One instance's limits against the store's own ledger.

mod fairness;
mod labels;
mod limiter;
mod priority;
mod rates;
mod slots;
mod tokens;

use std::time::Duration;

use super::allowances::Slot;
use super::{Allowances, Limiter, Need, Needs, Used};
use crate::call::{CallId, Label, Place, QueueKind};
use crate::policy::{Currency, Frequency, LimitId, Limits, Per, Priority, Quota, RateLimit};
use crate::sync::ledger::Ledger;
use crate::sync::{Exchange, Presence, StoreConnection, StoreParams, SyncRequest};
use crate::time::Time;

pub const DAY: u64 = 86_400;
/// The store's clock at `Time::ZERO`, in microseconds. It is a midnight.
pub const MIDNIGHT: u64 = 20_000 * DAY * 1_000_000;
pub const TIMEOUT: Duration = ms(200);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn at(seconds: u64) -> Time {
    Time::ZERO + secs(seconds)
}

pub fn reservation(most: u64, least: u64) -> Need {
    Need { most, least, is_reserved: true }
}

fn rate(count: u64, seconds: u64, burst: u64) -> RateLimit {
    RateLimit { limit: Frequency { count, per: secs(seconds) }, burst }
}

fn per_second(count: u64, burst: u64) -> Limits {
    Limits { rates: vec![rate(count, 1, burst)], ..Limits::default() }
}

fn tokens_per_second(count: u64, burst: u64) -> Limits {
    Limits { tokens: vec![rate(count, 1, burst)], ..Limits::default() }
}

fn slots(count: u32) -> Limits {
    Limits { concurrency: Some(count), ..Limits::default() }
}

/// So many units a day, and so much money.
fn daily(limit: u64) -> Limits {
    let spend = vec![Quota::of_money(limit, Currency::USD, Per::Day)];
    Limits { quotas: vec![Quota::new(limit, Per::Day)], spend, ..Limits::default() }
}

fn needs(tokens: u64) -> Needs {
    Needs { units: Need::exactly(1), money: Need::exactly(0), tokens }
}

const UNUSED: Used = Used { units: 0, money: 0, tokens: 0, expected_tokens: 0 };

struct Rig {
    limiter: Limiter,
    allowances: Allowances,
    store: StoreConnection,
    ledger: Ledger,
    name: &'static str,
    now: Time,
    /// The store's clock at `Time::ZERO`.
    epoch: u64,
    /// How long a reply takes to come back.
    latency: Duration,
    calls: u64,
    /// The notices that the last sync had for the fleet, and the allowances that its reply woke.
    posts: usize,
    woken: Vec<Slot>,
}

impl Rig {
    /// An hour into the day, before the first sync. With no fleet, its store is a folder.
    fn unsynced(limits: &Limits, fleet_size: Option<u32>) -> Self {
        let (shared, fleet_size) = (fleet_size.is_some(), fleet_size.unwrap_or(1));
        let mut rig = Self {
            limiter: Limiter::default(),
            allowances: Allowances::default(),
            store: StoreConnection::new(StoreParams { shared, timeout: TIMEOUT, fleet_size }),
            ledger: Ledger::default(),
            name: "this",
            now: at(3600),
            epoch: MIDNIGHT,
            latency: Duration::ZERO,
            calls: 0,
            posts: 0,
            woken: Vec::new(),
        };
        rig.configure(limits);
        rig
    }

    /// The first sync tells the time, and the second reads the counts.
    fn started(mut self) -> Self {
        self.sync();
        self.sync();
        self
    }

    fn alone(limits: &Limits) -> Self {
        Self::unsynced(limits, None).started()
    }

    fn in_fleet(limits: &Limits, size: u32) -> Self {
        Self::unsynced(limits, Some(size)).started()
    }

    fn configure(&mut self, limits: &Limits) {
        self.limiter.configure(limits, self.now, &self.store);
    }

    fn set_shared(&mut self, is_shared: bool) {
        self.store.is_shared = is_shared;
        self.limiter.set_shared(self.now, &self.store);
    }

    fn store_time(&self) -> u64 {
        self.epoch + self.now.as_nanos() / 1000
    }

    fn send(&mut self, is_leaving: bool) -> SyncRequest {
        let (now, store) = (self.now, &mut self.store);
        store.begin_sync(is_leaving, now);
        let mut request = SyncRequest { serial: store.serial, ..SyncRequest::default() };
        let awaiting_rate = self.limiter.rate_queue.len();
        self.posts = self.limiter.add_to_request(&mut request, awaiting_rate, now, store).len()
            + self.allowances.add_to_request(&mut request, now, store).len();
        request
    }

    /// Returns the drifts.
    fn answer(&mut self, request: &SyncRequest) -> Vec<(LimitId, u64)> {
        let reply = self.ledger.apply(self.name, request, self.store_time()).unwrap();
        self.now += self.latency;
        let (exchange, was_down) = (Exchange { request, reply: &reply }, self.store.is_down());
        let (now, store) = (self.now, &mut self.store);
        store.on_sync_reply(exchange, true, now);
        let drifts = self.limiter.on_sync_reply(exchange, now, store);
        self.woken = self.allowances.on_sync_reply(exchange, was_down, now, store);
        self.limiter.plan_sync(now, store);
        drifts
    }

    fn sync(&mut self) -> SyncRequest {
        let request = self.send(false);
        self.answer(&request);
        request
    }

    /// A sync that states every lease whether or not it has changed.
    fn sync_in_full(&mut self) -> SyncRequest {
        self.store.sync_in_full(self.now);
        self.sync()
    }

    fn lose_store(&mut self) {
        self.store.on_sync_error(self.now);
        self.limiter.use_shares(self.now, &self.store);
    }

    /// Has another instance sync with this one's store, now.
    fn sync_other(&mut self, other: &mut Self) -> SyncRequest {
        (other.name, other.now, other.ledger) = ("other", self.now, self.ledger.clone());
        let request = other.sync();
        self.ledger = other.ledger.clone();
        request
    }

    /// How long from now the next sync is due, if one is.
    fn next_sync(&self) -> Option<Duration> {
        Some(self.store.due()).filter(|&at| at != Time::NEVER).map(|at| at.since(self.now))
    }

    fn millis_until(&self, at: Time) -> u128 {
        at.since(self.now).as_millis()
    }

    fn call(&mut self, priority: Priority) -> Place {
        self.calls += 1;
        Place { id: CallId(self.calls), priority, caller: Label::NONE }
    }

    fn join(&mut self, kind: QueueKind, call: Place) {
        self.limiter.queue_mut(kind).join(call);
        self.limiter.on_waiting(kind, call, self.now, &mut self.store);
    }

    /// So many new calls wait in a queue, in place of any that did.
    fn queue(&mut self, kind: QueueKind, calls: usize) {
        *self.limiter.queue_mut(kind) = Default::default();
        for _ in 0..calls {
            let call = self.call(Priority::Normal);
            self.join(kind, call);
        }
    }

    /// A sync for so many calls, which then leave their queue.
    fn sync_for(&mut self, kind: QueueKind, calls: usize) -> SyncRequest {
        self.queue(kind, calls);
        let request = self.sync();
        self.queue(kind, 0);
        request
    }

    fn take(&mut self, needs: Needs) -> CallId {
        let call = self.call(Priority::Normal);
        self.limiter.take(call, &needs, self.now, &mut self.store);
        call.id
    }

    /// A new call is checked against the quotas.
    fn offer(&mut self, priority: Priority, needs: &Needs) {
        let call = self.call(priority);
        self.limiter.on_quotas_checked((call, needs), usize::MAX, self.now, &mut self.store);
    }

    /// A new call leaves, after a sync that leases what it needs of the quotas.
    fn lease_and_take(&mut self, needs: Needs) -> CallId {
        self.offer(Priority::Normal, &needs);
        self.sync();
        self.take(needs)
    }

    /// Sends up to `most` calls as fast as the rates allow with no sync. Returns the millisecond at
    /// which each left.
    fn send_calls(&mut self, most: usize) -> Vec<u128> {
        let start = self.now;
        let send = |_| {
            let ready = self.limiter.rate_readiness(0, self.now);
            ready.sync_at.is_none().then(|| {
                self.now = ready.at;
                self.take(needs(0));
                self.now.since(start).as_millis()
            })
        };
        (0..most).map_while(send).collect()
    }

    /// Returns the calls that it wakes.
    fn settle(&mut self, call: CallId, used: Used) -> Vec<CallId> {
        self.limiter.settle(call, used, self.now, &mut self.store).collect()
    }
}
