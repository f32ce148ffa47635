//! The concurrency, rate, quota and spend limits of one upstream, route or label, taken together.

use std::time::Duration;

use super::concurrency::{Concurrency, Upcoming};
use super::contention::{Contention, Waiting};
use super::fleet_rate::{GRANT_HORIZON, NextPermit};
use super::quota::{Need, QuotaLease};
use super::rate::Rate;
use super::tokens::{TokenRate, TokensReady};
use crate::call::{CallId, Place, QueueKind, WaitQueue};
use crate::policy::{LabelKind, LimitId, Limits, RateLimit, RouteId, Scope, Unit};
use crate::sync::ledger::micros;
use crate::sync::{Exchange, Post, StoreConnection, SyncRequest};
use crate::time::Time;

/// How often a lone instance with calls saves its rates. A crash forgets the attempts since.
const RATE_SAVE_INTERVAL: Duration = Duration::from_millis(250);

/// A label's rate permit outlasts its call's wait for the upstream's, or each would expire while the
/// call waited for the other.
const LABEL_PERMIT_GRACE: Duration = Duration::from_secs(1);

/// A caller's use of a limit is halved after this long, or after this many of a slow rate's attempts.
const USE_HALF_LIFE: Duration = Duration::from_secs(1);
const USE_HALF_LIFE_ATTEMPTS: u32 = 10;

#[derive(Debug, Default)]
pub(crate) struct Limiter {
    /// The route's name, or empty for the upstream's own limits. The store's keys begin with it.
    name: String,
    /// Set if it is one label's.
    kind: Option<LabelKind>,
    contention: Contention,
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
        if self.kind.is_some() { RouteId::NONE } else { RouteId::of(&self.name) }
    }

    pub fn for_label(name: String, kind: LabelKind) -> Self {
        Self { name, kind: Some(kind), ..Self::default() }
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
            self.rates.reserve_exact(1);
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
            self.token_rates.reserve_exact(1);
            self.token_rates.push(match previous {
                Some(previous) if previous.rate.limit == *limit => previous,
                previous => TokenRate::new(key, limit, previous, now),
            });
        }
    }

    fn configure_quotas(&mut self, limits: &Limits, now: Time, store: &StoreConnection) {
        let (route, kind) = (self.route(), self.kind);
        let id_of = |quota| {
            let id = LimitId::of(route, quota);
            LimitId { scope: kind.map_or(id.scope, Scope::Each), ..id }
        };
        for lease in &mut self.quotas {
            let quota = limits.counted().find(|it| id_of(it) == lease.id);
            lease.reconfigure(quota, now, store.clock);
        }
        for quota in limits.counted() {
            let id = id_of(quota);
            if self.quotas.iter().all(|lease| lease.id != id) {
                let kind = if id.unit == Unit::Money { "spend/" } else { "" };
                let key = format!("{}/{kind}{}", self.name, quota.per.name());
                self.quotas.reserve_exact(1);
                self.quotas.push(QuotaLease::new(id, key, quota));
            }
        }
    }

    pub fn has_rate(&self) -> bool {
        !self.rates.is_empty()
    }

    /// Whether no call holds a slot of it or is in its queues.
    pub fn is_unused(&self) -> bool {
        self.concurrency.in_flight == 0
            && self.concurrency.unanswered == 0
            && self.queues().iter().all(|queue| queue.len() == 0)
    }

    fn all_rates(&self) -> impl Iterator<Item = &Rate> {
        self.rates.iter().chain(self.token_rates.iter().map(|it| &it.rate))
    }

    /// Whether the store may know of a burst that this does not.
    pub fn has_unread_rate(&self, store: &StoreConnection) -> bool {
        self.all_rates().any(|rate| rate.is_unread(store))
    }

    /// Whether a new one in its place, once it had read the store, would stand where this does.
    pub fn can_be_forgotten(&self, now: Time, store: &StoreConnection) -> bool {
        self.quotas.iter().all(QuotaLease::can_be_forgotten)
            && self.rates.iter().all(|rate| rate.can_be_forgotten(now, store))
            && self.token_rates.iter().all(|rate| rate.can_be_forgotten(now, store))
            && !self.concurrency.has_lease_in_store()
    }

    pub fn queue(&self, kind: QueueKind) -> &WaitQueue {
        self.queues()[kind as usize]
    }

    pub fn queue_mut(&mut self, kind: QueueKind) -> &mut WaitQueue {
        match kind {
            QueueKind::Reservations => &mut self.reservation_queue,
            QueueKind::Concurrency => &mut self.concurrency.queue,
            QueueKind::Rate => &mut self.rate_queue,
            QueueKind::Tokens => &mut self.token_queue,
        }
    }

    /// The queues for what the instances of a fleet compete for.
    fn contested_queues(&self) -> impl Iterator<Item = &WaitQueue> {
        let slots = self.concurrency.is_shared().then_some(&self.concurrency.queue);
        [&self.rate_queue, &self.token_queue].into_iter().chain(slots)
    }

    fn is_contested(&self) -> bool {
        self.contested_queues().any(|queue| queue.len() > 0)
    }

    /// Whether a caller on another instance is to be served before this call.
    pub fn is_outranked(&self, call: Place) -> bool {
        self.contention.is_outranked(call.priority, call.caller)
    }

    /// The call waits in one of its queues, which the rest of a fleet may need to know.
    pub fn on_waiting(&mut self, call: Place, now: Time, store: &mut StoreConnection) {
        if store.is_shared {
            self.contention.on_waiting(call.priority, call.caller, now);
            store.sync_at_pace(self.contention.next_sync(self.is_contested(), now));
        }
    }

    /// In the order of [`QueueKind::ALL`].
    pub fn queues(&self) -> [&WaitQueue; 4] {
        [&self.reservation_queue, &self.concurrency.queue, &self.rate_queue, &self.token_queue]
    }

    /// The first call of each queue. Each call that leaves a queue wakes the next.
    pub fn queue_heads(&self) -> impl Iterator<Item = CallId> {
        self.queues().into_iter().filter_map(WaitQueue::head)
    }

    /// When every rate lets a call leave that has `ahead` others before it.
    pub fn rate_readiness(&self, ahead: usize, now: Time) -> Readiness {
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
        let calls = self.contention.deserving(self.token_queue.lines());
        self.token_rates.iter_mut().for_each(|it| it.on_waiting(tokens, calls));
    }

    /// Spends one attempt from every limit.
    pub fn take(&mut self, call: Place, needs: &Needs, now: Time, store: &mut StoreConnection) {
        self.contention.on_send(call.caller, now);
        self.concurrency.take();
        for rate in &mut self.rates {
            rate.take(now);
        }
        for rate in &mut self.token_rates {
            rate.take(needs.tokens, now, store);
        }
        self.plan_to_save_rates(now, store);
        for lease in &mut self.quotas {
            lease.take(call.id, needs.of(lease.id.unit), now, store);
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
        let deserving = |queue: &WaitQueue| self.contention.deserving(queue.lines());
        let is_yielding =
            self.is_contested() && self.contested_queues().all(|it| deserving(it) == 0);
        let for_rate = deserving(&self.rate_queue);
        let deserving = deserving(&self.concurrency.queue);
        let upcoming = Upcoming { awaiting_store, awaiting_rate, deserving, is_yielding };
        request.counters.extend(self.concurrency.sync_request(&self.name, upcoming, store));

        // Permits of one rate would expire while their calls waited for a slower rate. So none is
        // asked for until every rate is nearly ready, and then only those that last until it is.
        let leases = self.rates.iter().filter_map(|rate| rate.fleet.as_ref());
        let ready_at = leases.map(|lease| lease.next_permit(now, 0).at()).max().unwrap_or(now);
        let is_near = ready_at <= now + GRANT_HORIZON;
        let waiting = if is_near && !store.is_leaving { for_rate } else { 0 };
        let may_prefetch = for_rate == self.rate_queue.len();
        let must_align = self.rates.len() > 1 && waiting > 0 && ready_at > now;
        for rate in &mut self.rates {
            request.facts.extend(rate.burst_write(now, store));
            let Some(lease) = &mut rate.fleet else { continue };
            let (mut turns, again) =
                lease.sync_request(&rate.key, (waiting, may_prefetch), now, store);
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

        let slowest = self.rates.iter().map(|rate| rate.limit.interval()).max().unwrap_or_default();
        let half_life = USE_HALF_LIFE.max(slowest.saturating_mul(USE_HALF_LIFE_ATTEMPTS));
        let mut contention = std::mem::take(&mut self.contention);
        let lines = self.contested_queues().flat_map(WaitQueue::lines).collect();
        contention.add_to_request(request, Waiting { name: &self.name, lines }, half_life, store);
        self.contention = contention;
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
        self.contention.on_sync_reply(&self.name, exchange, self.is_short(exchange, now), now);
        let drifts =
            self.quotas.iter_mut().map(|it| (it.id, it.on_sync_reply(exchange, now, store)));
        drifts.filter(|&(_, drift)| drift > 0).collect()
    }

    /// Whether the store has left waiting any calls that it could serve.
    fn is_short(&self, exchange: Exchange, now: Time) -> bool {
        let lacks_permit = |last| {
            let mut leases = self.rates.iter().filter_map(|rate| rate.fleet.as_ref());
            leases.any(|lease| matches!(lease.next_permit(now, last), NextPermit::NotBefore(_)))
        };
        self.rate_queue.len().checked_sub(1).is_some_and(lacks_permit)
            || self.contested_queues().any(|it| self.contention.deserving(it.lines()) < it.len())
            || self.concurrency.was_denied()
            || self.token_rates.iter().any(|rate| rate.was_denied(exchange))
    }

    /// Asks for the sync that its leases next need. An idle limiter needs none.
    pub fn plan_sync(&mut self, now: Time, store: &mut StoreConnection) {
        let prefetch_at = self.prefetch_at.take().unwrap_or(Time::NEVER);
        store.sync_at_pace(self.concurrency.next_sync(now).min(prefetch_at));
        if store.is_shared {
            store.sync_at_pace(self.contention.next_sync(self.is_contested(), now));
        }
        for lease in &self.quotas {
            store.sync_by(lease.next_sync());
        }
        self.plan_to_save_rates(now, store);
    }

    /// Asks for a sync, if a crash would give back some of a burst that is still in use by then, or
    /// if tokens are owed.
    fn plan_to_save_rates(&self, now: Time, store: &mut StoreConnection) {
        if self.all_rates().any(|rate| rate.is_unsaved(now + RATE_SAVE_INTERVAL)) {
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
        let grace = self.kind.map_or(Duration::ZERO, |_| LABEL_PERMIT_GRACE);
        for rate in &mut self.rates {
            rate.set_shared(grace, now, store);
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
