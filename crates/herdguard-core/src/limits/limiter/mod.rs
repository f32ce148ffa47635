//! The concurrency, rate, quota and spend limits of one upstream, route or label, taken together.

mod configure;
mod sync;

use super::concurrency::Concurrency;
use super::contention::Contention;
use super::fleet_rate::NextPermit;
use super::quota::{Need, QuotaLease};
use super::rate::Rate;
use super::tokens::{TokenRate, TokensReady};
use crate::call::{CallId, Line, Place, QueueKind, WaitQueue};
use crate::policy::{LabelKind, RouteId, Unit};
use crate::sync::StoreConnection;
use crate::time::Time;

#[derive(Debug, Default)]
pub(crate) struct Limiter {
    /// The route's name, or empty for the upstream's own limits. The store's keys begin with it.
    name: String,
    /// Set if it is one label's.
    kind: Option<LabelKind>,
    /// In the order of [`QueueKind::ALL`].
    contentions: [Contention; 4],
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
    /// When the last sync that it was in, and that succeeded, began.
    pub synced_at: Time,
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

    /// Whether a caller on another instance is to be served before this call.
    pub fn is_outranked(&self, kind: QueueKind, call: Place) -> bool {
        self.contentions[kind as usize].is_outranked(call.priority, call.caller)
    }

    /// Whether the call must leave what has been settled to a caller on another instance. Only an
    /// instance with waiting calls keeps reading the claims.
    pub fn yields_reservation(&self, call: Place, need: Need) -> bool {
        need.reserves_some()
            && self.reservation_queue.len() > 0
            && self.is_outranked(QueueKind::Reservations, call)
    }

    /// How many of a queue's calls this instance should ask the store for.
    fn deserving(&self, kind: QueueKind) -> usize {
        self.contentions[kind as usize].deserving(self.queue(kind).lines())
    }

    /// The calls in a queue, if what they wait for comes from the store.
    fn contesting(&self, kind: QueueKind) -> &[Line] {
        let is_own = kind == QueueKind::Concurrency && !self.concurrency.is_shared();
        if is_own { &[] } else { self.queue(kind).lines() }
    }

    /// A call that has passed its rates waits elsewhere until then, and will still need its permits.
    pub fn keep_permits(&mut self, until: Time, now: Time) {
        for lease in self.rates.iter_mut().filter_map(|rate| rate.fleet.as_mut()) {
            lease.keep_until(until, now);
        }
    }

    /// The call has been checked against the first `count` quotas, which ask for what it lacks.
    pub fn on_quotas_checked(
        &mut self,
        (call, needs): (Place, &Needs),
        count: usize,
        now: Time,
        store: &mut StoreConnection,
    ) {
        for at in 0..count.min(self.quotas.len()) {
            let need = needs.of(self.quotas[at].id.unit);
            if !self.yields_reservation(call, need) {
                self.quotas[at].on_checked(call.id, need, now, store);
            }
            store.sync_by(self.quotas[at].next_sync());
        }
    }

    /// The call waits in one of its queues, which the rest of a fleet may need to know.
    pub fn on_waiting(
        &mut self,
        kind: QueueKind,
        call: Place,
        now: Time,
        store: &mut StoreConnection,
    ) {
        if store.is_shared && !self.contesting(kind).is_empty() {
            let contention = &mut self.contentions[kind as usize];
            contention.on_waiting(call.priority, call.caller, now);
            store.sync_at_pace(contention.next_sync(true, now));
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
        let calls = self.deserving(QueueKind::Tokens);
        self.token_rates.iter_mut().for_each(|it| it.on_waiting(tokens, calls));
    }

    /// Spends one attempt from every limit.
    pub fn take(&mut self, call: Place, needs: &Needs, now: Time, store: &mut StoreConnection) {
        for contention in &mut self.contentions {
            contention.on_send(call.caller, now);
        }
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

    /// Counts an attempt that leaves whatever the limits say. It takes no slot and no permit.
    pub fn charge(&mut self, call: CallId, needs: &Needs, now: Time, store: &mut StoreConnection) {
        for lease in &mut self.quotas {
            lease.charge(call, needs.of(lease.id.unit), now, store);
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
}
