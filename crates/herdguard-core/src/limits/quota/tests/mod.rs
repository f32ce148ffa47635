//! One lease against the store's own ledger. The other instance is played by the test.

mod counting;
mod reserving;
mod sizing;
mod standby;
mod syncing;

use std::time::Duration;

use super::{Need, QuotaLease, Shortfall};
use crate::call::CallId;
use crate::limits::tests::{DAY, MIDNIGHT, TIMEOUT, at, ms, reservation, secs};
use crate::policy::{LimitId, Per, Quota, Scope};
use crate::sync::ledger::Ledger;
use crate::sync::{
    CounterRequest, Exchange, Post, Spending, StoreConnection, StoreParams, SyncRequest,
};
use crate::time::Time;

const KEY: &str = "quota";

const WAITS: Result<(), Shortfall> = Err(Shortfall::NeedsLease { is_blocked: false });
const IS_BLOCKED: Result<(), Shortfall> = Err(Shortfall::NeedsLease { is_blocked: true });

fn spent_until(until: Time) -> Result<(), Shortfall> {
    Err(Shortfall::Spent { until, stranded: 0 })
}

struct Rig {
    lease: QuotaLease,
    store: StoreConnection,
    ledger: Ledger,
    now: Time,
    /// The store's clock at `Time::ZERO`.
    epoch: u64,
    calls: u64,
}

/// A sync that has been sent.
struct Sent {
    request: SyncRequest,
    posts: Vec<Post>,
}

impl Sent {
    fn lease(&self) -> Option<&CounterRequest> {
        self.request.counters.iter().find(|it| it.spending.is_some())
    }

    fn standby(&self) -> Option<&CounterRequest> {
        self.request.counters.iter().find(|it| it.spending.is_none())
    }
}

impl Rig {
    /// An hour into the day, before the first sync.
    fn unsynced(quota: &Quota, scope: Scope, fleet_size: u32) -> Self {
        let id = LimitId { scope, unit: quota.unit(), per: quota.per };
        let params = StoreParams { shared: fleet_size > 1, timeout: TIMEOUT, fleet_size };
        Self {
            lease: QuotaLease::new(id, KEY.to_owned(), quota),
            store: StoreConnection::new(params),
            ledger: Ledger::default(),
            now: at(3600),
            epoch: MIDNIGHT,
            calls: 0,
        }
    }

    /// The first sync tells the time, and the second reads the count.
    fn started(mut self) -> Self {
        self.sync();
        self.sync();
        self
    }

    fn daily(limit: u64, fleet_size: u32) -> Self {
        Self::unsynced(&Quota::new(limit, Per::Day), Scope::Upstream, fleet_size).started()
    }

    /// In a fleet of two, with 99 units in its lease and 308 on standby.
    fn with_standby() -> Self {
        let mut rig = Self::daily(1_728_000, 2);
        rig.spend(1);
        rig.now += secs(2);
        rig.sync();
        rig
    }

    fn store_time(&self) -> u64 {
        self.epoch + self.now.as_nanos() / 1000
    }

    fn send(&mut self, is_leaving: bool) -> Sent {
        self.store.begin_sync(is_leaving, self.now);
        let mut request = SyncRequest { serial: self.store.serial, ..SyncRequest::default() };
        let posts = self.lease.add_to_request(&mut request, self.now, &self.store);
        Sent { request, posts }
    }

    /// Returns the drift.
    fn answer(&mut self, sent: &Sent) -> u64 {
        let reply = self.ledger.apply("this", &sent.request, self.store_time()).unwrap();
        let exchange = Exchange { request: &sent.request, reply: &reply };
        self.store.on_sync_reply(exchange, true, self.now);
        self.lease.on_sync_reply(exchange, self.now, &self.store)
    }

    fn sync(&mut self) -> Sent {
        let sent = self.send(false);
        self.answer(&sent);
        sent
    }

    /// A sync that reads the counter whether or not anything has changed.
    fn read(&mut self) -> Sent {
        self.store.sync_in_full(self.now);
        self.sync()
    }

    /// Has the other instance state where it stands, for an hour, and this one read it.
    fn other(&mut self, spent: u64, held: u64, standby: u64) {
        let spending = Spending {
            start: MIDNIGHT,
            end: MIDNIGHT + DAY * 1_000_000,
            taken: spent + held,
            seen: self.lease.last_reply.map(|last| last.seen),
            ..Spending::default()
        };
        let lease = |spending, held| CounterRequest {
            key: KEY.to_owned(),
            spending,
            held,
            lasts: secs(3600),
            ..CounterRequest::default()
        };
        let counters = vec![lease(None, standby), lease(Some(spending), held)];
        let request = SyncRequest { counters, ..SyncRequest::default() };
        self.ledger.apply("other", &request, self.store_time()).unwrap();
        self.read();
    }

    fn check(&self, need: Need) -> Result<(), Shortfall> {
        self.lease.check(need, self.now, &self.store)
    }

    /// A new call is checked against the lease.
    fn offer(&mut self, need: Need) -> CallId {
        self.calls += 1;
        self.lease.on_checked(CallId(self.calls), need, self.now, &self.store);
        CallId(self.calls)
    }

    /// A new call leaves, after a sync if it needs one.
    fn take(&mut self, need: Need) -> CallId {
        let call = self.offer(need);
        if self.check(need).is_err() {
            self.sync();
        }
        assert_eq!(self.check(need), Ok(()));
        self.lease.take(call, need, self.now, &self.store);
        call
    }

    fn spend(&mut self, cost: u64) {
        self.take(Need::exactly(cost));
    }

    fn settle(&mut self, call: CallId, cost: u64) {
        self.lease.settle(call, cost, self.now, &self.store);
    }

    fn used(&mut self) -> u64 {
        self.lease.usage(self.now, &self.store).unwrap().used
    }

    /// How long from now the lease wants its next sync, if it wants one.
    fn next_sync(&self) -> Option<Duration> {
        Some(self.lease.next_sync()).filter(|&at| at != Time::NEVER).map(|at| at.since(self.now))
    }

    fn reconfigure(&mut self, quota: Option<&Quota>) {
        self.lease.reconfigure(quota, self.now, self.store.clock);
    }
}
