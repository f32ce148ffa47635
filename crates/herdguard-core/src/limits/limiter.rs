//! The concurrency, rate, quota and spend limits of one upstream or one route, taken together.

use std::time::Duration;

use super::concurrency::{Concurrency, Upcoming};
use super::fleet_rate::{GRANT_HORIZON, NextPermit};
use super::quota::{Need, QuotaLease};
use super::rate::Rate;
use super::tokens::{TokenRate, TokensReady};
use crate::call::{CallId, WaitQueue};
use crate::policy::{LimitId, Limits, RateLimit, RouteId, Unit};
use crate::sync::ledger::micros;
use crate::sync::{Exchange, Post, StoreConnection, SyncRequest};
use crate::time::Time;

/// How often a lone instance with calls saves its rates. A crash forgets the attempts since.
const RATE_SAVE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(crate) struct Limiter {
    /// The route's name, or empty for the upstream's own limits. The store's keys begin with it.
    name: String,
    pub concurrency: Concurrency,
    rates: Vec<Rate>,
    pub rate_queue: WaitQueue,
    /// Of units and of money.
    pub quotas: Vec<QuotaLease>,
    /// The calls that wait for others' reservations of those to be settled.
    pub reservation_queue: WaitQueue,
    token_rates: Vec<TokenRate>,
    pub token_queue: WaitQueue,
    /// When a rate that is fetching permits ahead wants the sync after the one in progress.
    prefetch_at: Option<Time>,
}

/// What one attempt needs of each kind of limit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Needs {
    pub units: Need,
    pub money: Need,
    pub tokens: u64,
}

/// What one attempt turned out to use.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Used {
    pub units: u64,
    pub money: u64,
    pub tokens: u64,
    /// What was taken for it.
    pub expected_tokens: u64,
}

impl Needs {
    pub fn of(&self, unit: Unit) -> Need {
        match unit {
            Unit::QuotaUnits => self.units,
            Unit::Money => self.money,
        }
    }
}

/// Each rate with its key in the store.
fn keyed<'a>(
    prefix: &'a str,
    rates: &'a [RateLimit],
) -> impl Iterator<Item = (String, &'a RateLimit)> {
    rates.iter().enumerate().map(move |(place, rate)| {
        let period = rate.limit.per;
        let same_period = rates[..place].iter().filter(|it| it.limit.per == period).count();
        (format!("{prefix}/{}ms/{same_period}", period.as_millis()), rate)
    })
}

/// When the rates let a call leave.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Readiness {
    pub at: Time,
    /// `at` is the time of a permit that the store granted, which is wasted if no call uses it.
    pub granted: bool,
    /// If set, the call has no permit yet: `at` is a lower bound, and a sync at this time may
    /// bring one.
    pub sync_at: Option<Time>,
}

impl Limiter {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn route(&self) -> RouteId {
        RouteId::of(&self.name)
    }

    /// Keeps what has been spent, wherever the new limits have a counterpart of an old one.
    pub fn configure(&mut self, limits: &Limits, now: Time, store: &StoreConnection) {
        self.concurrency.set_limit(limits);
        self.configure_rates(limits, now);
        self.configure_token_rates(limits, now);
        self.set_shared(now, store);
        self.configure_quotas(limits, now, store);
    }

    fn configure_rates(&mut self, limits: &Limits, now: Time) {
        let mut old = std::mem::take(&mut self.rates);
        for (key, limit) in keyed(&self.name, &limits.rates) {
            let previous = old.iter().position(|rate| rate.key == key).map(|n| old.swap_remove(n));
            self.rates.push(match previous {
                Some(rate) if rate.limit == *limit => rate,
                previous => Rate::new(key, limit, previous, now),
            });
        }
    }

    fn configure_token_rates(&mut self, limits: &Limits, now: Time) {
        let mut old = std::mem::take(&mut self.token_rates);
        for (key, limit) in keyed(&format!("{}/tokens", self.name), &limits.tokens) {
            let previous = old.iter().position(|it| it.rate.key == key).map(|n| old.swap_remove(n));
            self.token_rates.push(match previous {
                Some(previous) if previous.rate.limit == *limit => previous,
                previous => TokenRate::new(key, limit, previous, now),
            });
        }
    }

    fn configure_quotas(&mut self, limits: &Limits, now: Time, store: &StoreConnection) {
        let route = self.route();
        for lease in &mut self.quotas {
            let quota = limits.counted().find(|it| LimitId::of(route, it) == lease.id);
            lease.reconfigure(quota, now, store.clock);
        }
        for quota in limits.counted() {
            let id = LimitId::of(route, quota);
            if self.quotas.iter().all(|lease| lease.id != id) {
                let kind = if id.unit == Unit::Money { "spend/" } else { "" };
                let key = format!("{}/{kind}{}", self.name, quota.per.name());
                self.quotas.push(QuotaLease::new(id, key, quota));
            }
        }
    }

    /// Whether it has a limit that a call can queue for. Most routes have none.
    pub fn has_queues(&self) -> bool {
        self.concurrency.is_limited() || self.has_rate()
    }

    fn has_rate(&self) -> bool {
        !self.rates.is_empty()
    }

    /// How many calls are in its queues.
    pub fn waiting(&self) -> usize {
        self.queues().into_iter().map(WaitQueue::len).sum()
    }

    pub fn queues(&self) -> [&WaitQueue; 4] {
        [&self.reservation_queue, &self.concurrency.queue, &self.rate_queue, &self.token_queue]
    }

    /// The first call of each queue. Each call that leaves a queue wakes the next.
    pub fn queue_heads(&self) -> impl Iterator<Item = CallId> {
        self.queues().into_iter().filter_map(WaitQueue::head)
    }

    /// When every rate lets this call leave, after the older calls in the queue.
    pub fn rate_readiness(&self, call: CallId, now: Time) -> Readiness {
        let ahead = self.rate_queue.ahead_of(call);
        let mut ready = Readiness { at: now, granted: false, sync_at: None };
        for rate in &self.rates {
            let (at, granted) = match &rate.fleet {
                None => (rate.local.ready_at(now, ahead as u64), false),
                Some(lease) => match lease.next_permit(now, ahead) {
                    NextPermit::Granted(at) => (at, true),
                    NextPermit::Share(at) => (at, false),
                    NextPermit::NotBefore(at) => {
                        ready.sync_at = ready.sync_at.max(Some(lease.next_useful_sync()));
                        (at, false)
                    }
                },
            };
            if at > ready.at {
                ready.at = at;
                ready.granted = granted;
            }
        }
        ready
    }

    pub fn tokens_ready(
        &self,
        tokens: u64,
        now: Time,
        store: &StoreConnection,
    ) -> impl Iterator<Item = TokensReady> {
        self.token_rates.iter().map(move |rate| rate.ready(tokens, now, store))
    }

    /// The first call in the queue for tokens needs so many.
    pub fn on_awaiting_tokens(&mut self, tokens: u64) {
        self.token_rates.iter_mut().for_each(|it| it.on_waiting(tokens, self.token_queue.len()));
    }

    /// Spends one attempt from every limit.
    pub fn take(&mut self, call: CallId, needs: &Needs, now: Time, store: &mut StoreConnection) {
        self.concurrency.take();
        for rate in &mut self.rates {
            rate.take(now);
        }
        for rate in &mut self.token_rates {
            rate.take(needs.tokens, now, store);
        }
        self.plan_to_save_rates(now, store);
        for lease in &mut self.quotas {
            lease.take(call, needs.of(lease.id.unit), now, store);
            store.sync_by(lease.next_sync());
        }
    }

    /// Replaces what an attempt reserved with what it used. Returns the calls that may now fit.
    pub fn settle(
        &mut self,
        call: CallId,
        used: Used,
        now: Time,
        store: &mut StoreConnection,
    ) -> impl Iterator<Item = CallId> + use<> {
        for rate in &mut self.token_rates {
            rate.settle(used.expected_tokens, used.tokens, now, store);
        }
        self.plan_to_save_rates(now, store);
        for lease in &mut self.quotas {
            match lease.id.unit {
                Unit::Money => lease.settle(call, used.money, now, store),
                Unit::QuotaUnits if lease.has_reserved_for(call) => {
                    lease.settle(call, used.units, now, store);
                }
                Unit::QuotaUnits => {}
            }
            store.sync_by(lease.next_sync());
        }
        self.reservation_queue.head().into_iter().chain(self.token_queue.head())
    }

    /// Returns the call to wake for the freed slot.
    pub fn release(&mut self, store: &mut StoreConnection) -> Option<CallId> {
        if self.concurrency.is_shared() {
            store.sync_soon();
        }
        self.concurrency.release()
    }

    pub fn departure_at(&self, now: Time) -> Time {
        self.rates.iter().map(|rate| rate.departures.ready_at(now, 0)).max().unwrap_or(now)
    }

    pub fn book_departure(&mut self, at: Time) {
        for rate in &mut self.rates {
            rate.departures.take(at);
        }
    }

    /// Adds the leases that have changed to a request, and gives what the fleet should hear of them.
    /// `awaiting_rate` counts the calls in all of the upstream's rate queues.
    pub fn add_to_request(
        &mut self,
        request: &mut SyncRequest,
        awaiting_rate: usize,
        now: Time,
        store: &mut StoreConnection,
    ) -> Vec<Post> {
        let mut posts = Vec::new();
        for lease in &mut self.quotas {
            posts.extend(lease.add_to_request(request, now, store));
        }
        for rate in &mut self.token_rates {
            rate.add_to_request(request, now, store);
        }

        // Every call that waits for the store will need one of the upstream's slots.
        let awaiting_store = if self.name.is_empty() { store.queue.len() } else { 0 };
        let upcoming = Upcoming { awaiting_store, awaiting_rate };
        request.counters.extend(self.concurrency.sync_request(&self.name, upcoming, store));

        // Permits of one rate would expire while their calls waited for a slower rate. So none is
        // asked for until every rate is nearly ready, and then only those that last until it is.
        let leases = self.rates.iter().filter_map(|rate| rate.fleet.as_ref());
        let ready_at = leases.map(|lease| lease.next_permit(now, 0).at()).max().unwrap_or(now);
        let is_near = ready_at <= now + GRANT_HORIZON;
        let waiting = if is_near && !store.is_leaving { self.rate_queue.len() } else { 0 };
        let must_align = self.rates.len() > 1 && waiting > 0 && ready_at > now;
        for rate in &mut self.rates {
            request.facts.extend(rate.burst_write(now, store));
            let Some(lease) = &mut rate.fleet else { continue };
            let (mut turns, again) = lease.sync_request(&rate.key, waiting, now, store);
            if let Some(clock) = store.clock.filter(|_| must_align) {
                let earliest = clock.to_store(ready_at).saturating_sub(micros(turns.look_back));
                turns.next_free = turns.next_free.max(earliest);
            }
            if turns.want > 0 || store.is_full {
                request.turns.push(turns);
            }
            self.prefetch_at =
                again.map(|again| now + again).into_iter().chain(self.prefetch_at).min();
        }
        posts
    }

    /// Returns the quotas whose provider has counted more units than the guard, with the difference.
    pub fn on_sync_reply(
        &mut self,
        exchange: Exchange,
        now: Time,
        store: &StoreConnection,
    ) -> Vec<(LimitId, u64)> {
        self.concurrency.on_sync_reply(&self.name, exchange, now);
        for rate in &mut self.rates {
            rate.on_sync_reply(exchange, now, store);
        }
        for rate in &mut self.token_rates {
            rate.on_sync_reply(exchange, now, store);
        }
        let drifts =
            self.quotas.iter_mut().map(|it| (it.id, it.on_sync_reply(exchange, now, store)));
        drifts.filter(|&(_, drift)| drift > 0).collect()
    }

    /// Asks for the sync that its leases next need. An idle limiter needs none.
    pub fn plan_sync(&mut self, now: Time, store: &mut StoreConnection) {
        let prefetch_at = self.prefetch_at.take().unwrap_or(Time::NEVER);
        store.sync_at_pace(self.concurrency.next_sync(now).min(prefetch_at));
        for lease in &self.quotas {
            store.sync_by(lease.next_sync());
        }
        self.plan_to_save_rates(now, store);
    }

    /// Asks for a sync, if a crash would give back some of a burst that is still in use by then, or
    /// if tokens are owed.
    fn plan_to_save_rates(&self, now: Time, store: &mut StoreConnection) {
        let mut rates = self.rates.iter().chain(self.token_rates.iter().map(|it| &it.rate));
        if rates.any(|rate| rate.is_unsaved(now + RATE_SAVE_INTERVAL)) {
            store.sync_by(store.requested_at + RATE_SAVE_INTERVAL);
        }
        for rate in &self.token_rates {
            store.sync_at_pace(rate.next_sync(now, store));
        }
    }

    /// Starts or stops leasing, as `store` has come to be shared or has ceased to be.
    pub fn set_shared(&mut self, now: Time, store: &StoreConnection) {
        self.concurrency.set_shared(store.is_shared);
        if store.is_down() {
            self.concurrency.use_share(store.fleet.position.size);
        }
        for rate in &mut self.rates {
            rate.set_shared(now, store);
        }
    }

    /// Falls back to this instance's share of each limit, which needs no store.
    pub fn use_shares(&mut self, last_grant: Time, store: &StoreConnection) {
        // A store that is settling grants no rate permits, but it does grant slots.
        if store.is_down() {
            self.concurrency.use_share(store.fleet.position.size);
        }
        for lease in self.rates.iter_mut().filter_map(|rate| rate.fleet.as_mut()) {
            lease.use_share(last_grant, store);
        }
    }
}
