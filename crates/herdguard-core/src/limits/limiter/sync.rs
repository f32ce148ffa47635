//! A limiter in a sync with the store.

use std::time::Duration;

use super::Limiter;
use crate::call::QueueKind;
use crate::limits::concurrency::Upcoming;
use crate::limits::contention::Contested;
use crate::limits::fleet_rate::{GRANT_HORIZON, NextPermit};
use crate::policy::LimitId;
use crate::sync::ledger::micros;
use crate::sync::{Exchange, Post, StoreConnection, SyncRequest};
use crate::time::Time;

/// How often a lone instance with calls saves its rates. A crash forgets the attempts since.
const RATE_SAVE_INTERVAL: Duration = Duration::from_millis(250);

/// A caller's use of a limit is halved after this long, or after this many of a slow rate's attempts.
const USE_HALF_LIFE: Duration = Duration::from_secs(1);
const USE_HALF_LIFE_ATTEMPTS: u32 = 10;

impl Limiter {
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
        let stands_back =
            self.reservation_queue.len() > 0 && self.deserving(QueueKind::Reservations) == 0;
        for lease in &mut self.quotas {
            if stands_back {
                lease.stand_back(now);
            }
            posts.extend(lease.add_to_request(request, now, store));
        }
        for rate in &mut self.token_rates {
            rate.add_to_request(request, now, store);
        }

        // Every call that waits for the store will need one of the upstream's slots.
        let awaiting_store = if self.name.is_empty() { store.queue.len() } else { 0 };
        let (deserving, for_rate) =
            (self.deserving(QueueKind::Concurrency), self.deserving(QueueKind::Rate));
        let is_yielding = deserving == 0 && self.concurrency.queue.len() > 0;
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

        self.add_claims(request, store);
        posts
    }

    fn add_claims(&mut self, request: &mut SyncRequest, store: &StoreConnection) {
        let slowest = self.rates.iter().map(|rate| rate.limit.interval()).max().unwrap_or_default();
        let half_life = USE_HALF_LIFE.max(slowest.saturating_mul(USE_HALF_LIFE_ATTEMPTS));
        let mut contentions = std::mem::take(&mut self.contentions);
        for (contention, kind) in contentions.iter_mut().zip(QueueKind::ALL) {
            let limit = Contested { name: &self.name, kind };
            contention.add_to_request(request, (limit, self.contesting(kind)), half_life, store);
        }
        self.contentions = contentions;
    }

    /// Returns the quotas whose provider has counted more units than the guard, with the difference.
    pub fn on_sync_reply(
        &mut self,
        exchange: Exchange,
        now: Time,
        store: &StoreConnection,
    ) -> Vec<(LimitId, u64)> {
        self.synced_at = store.synced_at;
        self.concurrency.on_sync_reply(&self.name, exchange, now);
        for rate in &mut self.rates {
            rate.on_sync_reply(exchange, now, store);
        }
        for rate in &mut self.token_rates {
            rate.on_sync_reply(exchange, now, store);
        }
        for (index, kind) in QueueKind::ALL.into_iter().enumerate() {
            let (limit, is_short) =
                (Contested { name: &self.name, kind }, self.is_short(kind, exchange, now));
            self.contentions[index].on_sync_reply(limit, exchange, is_short, now);
        }
        let drifts =
            self.quotas.iter_mut().map(|it| (it.id, it.on_sync_reply(exchange, now, store)));
        drifts.filter(|&(_, drift)| drift > 0).collect()
    }

    /// Whether the store has left waiting any calls that it could serve.
    fn is_short(&self, kind: QueueKind, exchange: Exchange, now: Time) -> bool {
        let lacks_permit = |last| {
            let mut leases = self.rates.iter().filter_map(|rate| rate.fleet.as_ref());
            leases.any(|lease| matches!(lease.next_permit(now, last), NextPermit::NotBefore(_)))
        };
        let was_denied = match kind {
            QueueKind::Rate => self.rate_queue.len().checked_sub(1).is_some_and(lacks_permit),
            QueueKind::Tokens => self.token_rates.iter().any(|rate| rate.was_denied(exchange)),
            QueueKind::Concurrency => self.concurrency.was_denied(),
            QueueKind::Reservations => self.reservation_queue.len() > 0,
        };
        was_denied || self.deserving(kind) < self.queue(kind).len()
    }

    /// Asks for the sync that its leases next need. An idle limiter needs none.
    pub fn plan_sync(&mut self, now: Time, store: &mut StoreConnection) {
        let prefetch_at = self.prefetch_at.take().unwrap_or(Time::NEVER);
        store.sync_at_pace(self.concurrency.next_sync(now).min(prefetch_at));
        if store.is_shared {
            for (contention, kind) in self.contentions.iter().zip(QueueKind::ALL) {
                store.sync_at_pace(contention.next_sync(!self.contesting(kind).is_empty(), now));
            }
        }
        for lease in &self.quotas {
            store.sync_by(lease.next_sync());
        }
        self.plan_to_save_rates(now, store);
    }

    /// Asks for a sync, if a crash would give back some of a burst that is still in use by then, or
    /// if tokens are owed.
    pub(super) fn plan_to_save_rates(&self, now: Time, store: &mut StoreConnection) {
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
        // A share's first permit lies ahead, so a label that is new during an outage would have its
        // first call refused. It keeps its own rate until the store is back.
        if self.kind.is_some() && store.is_shared && (store.is_down() || store.settling) {
            return;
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
