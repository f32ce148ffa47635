//! A rate of tokens. An attempt takes what it is likely to use, and settles the difference.
//!
//! In a fleet each token is one of the store's turns. An instance fetches those that its waiting
//! calls need, and keeps a balance that its settlements move up or down.

use std::time::Duration;

use super::rate::Rate;
use crate::policy::RateLimit;
use crate::sync::ledger::micros;
use crate::sync::{BUSY_SYNC_INTERVAL, Exchange, StoreConnection, SyncRequest, TurnsRequest};
use crate::time::Time;

/// A balance that is left unused for this long lapses, or it would add to a later burst.
const BALANCE_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct TokenRate {
    /// Its `local` bucket admits calls unless the store does. Then it follows the store's.
    pub rate: Rate,
    /// The tokens fetched, less those used.
    balance: i64,
    changed_at: Time,
    /// The balance that the waiting calls need.
    demand: u64,
}

/// When a rate has the tokens for a call.
#[derive(Debug, Clone, Copy)]
pub(crate) enum TokensReady {
    At(Time),
    /// A sync at this time could bring them.
    AfterSync(Time),
}

fn signed(tokens: u64) -> i64 {
    i64::try_from(tokens).unwrap_or(i64::MAX)
}

fn is_leased(store: &StoreConnection) -> bool {
    store.is_shared && !store.is_down() && !store.settling
}

/// While a fleet's store is away, each instance keeps to its share of the rate.
fn weighed(tokens: u64, store: &StoreConnection) -> u64 {
    tokens.saturating_mul(if store.is_shared { store.fleet.position.size.into() } else { 1 })
}

impl TokenRate {
    pub fn new(key: String, limit: &RateLimit, previous: Option<Self>, now: Time) -> Self {
        let (balance, changed_at) =
            previous.as_ref().map_or((0, now), |it| (it.balance, it.changed_at));
        let rate = Rate::new(key, limit, previous.map(|it| it.rate), now);
        Self { rate, balance, changed_at, demand: 0 }
    }

    fn balance(&self, now: Time) -> i64 {
        if now < self.changed_at + BALANCE_LIFETIME { self.balance } else { self.balance.min(0) }
    }

    fn add(&mut self, tokens: i64, now: Time) {
        (self.balance, self.changed_at) = (self.balance(now).saturating_add(tokens), now);
    }

    /// A call that is larger than the burst leaves once the bucket is full.
    fn needed(&self, tokens: u64) -> u64 {
        tokens.min(self.rate.limit.burst)
    }

    fn shortfall(&self, needed: u64, now: Time) -> u64 {
        u64::try_from(signed(needed).saturating_sub(self.balance(now))).unwrap_or(0)
    }

    fn refilled_at(&self, tokens: u64, now: Time) -> Time {
        self.rate.local.ready_at(now, tokens.saturating_sub(1))
    }

    pub fn ready(&self, tokens: u64, now: Time, store: &StoreConnection) -> TokensReady {
        if !is_leased(store) {
            return TokensReady::At(self.refilled_at(self.needed(weighed(tokens, store)), now));
        }
        match self.shortfall(self.needed(tokens), now) {
            0 => TokensReady::At(now),
            short => TokensReady::AfterSync(self.refilled_at(short, now)),
        }
    }

    /// So many calls of about this size are waiting.
    pub fn on_waiting(&mut self, tokens: u64, calls: usize) {
        self.demand = self.demand.max(self.needed(tokens.saturating_mul(calls as u64)));
    }

    pub fn take(&mut self, tokens: u64, now: Time, store: &StoreConnection) {
        self.settle(0, tokens, now, store);
    }

    pub fn settle(&mut self, taken: u64, used: u64, now: Time, store: &StoreConnection) {
        if is_leased(store) {
            self.add(signed(taken).saturating_sub(signed(used)), now);
        } else if used >= taken {
            self.rate.local.take_many(weighed(used - taken, store), now);
        } else {
            self.rate.local.give_back(weighed(taken - used, store));
        }
    }

    pub fn can_be_forgotten(&self, now: Time, store: &StoreConnection) -> bool {
        self.balance >= 0 && self.rate.can_be_forgotten(now, store)
    }

    /// Whether the last reply granted fewer tokens than the waiting calls need.
    pub fn was_denied(&self, exchange: Exchange) -> bool {
        exchange.turns(&self.rate.key).is_some_and(|(asked, reply)| reply.granted < asked.want)
    }

    /// When to fetch the tokens that have been used and not yet had from the store.
    pub fn next_sync(&self, now: Time, store: &StoreConnection) -> Time {
        if !is_leased(store) || self.balance >= 0 {
            return Time::NEVER;
        }
        // The rest of the fleet would use whatever came free meanwhile.
        let soon = self.refilled_at(1, now).max(store.requested_at + BUSY_SYNC_INTERVAL);
        soon.max(now)
    }

    pub fn add_to_request(
        &mut self,
        request: &mut SyncRequest,
        now: Time,
        store: &StoreConnection,
    ) {
        request.facts.extend(self.rate.burst_write(now, store));
        let demand = std::mem::take(&mut self.demand);
        let want = self.shortfall(demand, now);
        let Some(clock) = store.clock.filter(|_| store.is_shared && (want > 0 || store.is_full))
        else {
            return;
        };
        let (limit, full_at) = (&self.rate.limit, self.rate.local.full_at());
        let look_back = limit.tolerance();
        let known = if full_at > now { clock.to_store(full_at) } else { 0 };
        request.turns.push(TurnsRequest {
            key: self.rate.key.clone(),
            spacing: limit.interval(),
            next_free: known.saturating_sub(micros(look_back)),
            want,
            look_back,
            horizon: Duration::ZERO,
            share: u64::MAX,
        });
    }

    pub fn on_sync_reply(&mut self, exchange: Exchange, now: Time, store: &StoreConnection) {
        self.rate.on_sync_reply(exchange, now, store);
        let Some(((asked, reply), clock)) = exchange.turns(&self.rate.key).zip(store.clock) else {
            return;
        };
        if reply.granted > 0 {
            self.add(signed(reply.granted.min(asked.want)), now);
        }
        let full_at = reply.next_free.saturating_add(micros(asked.look_back));
        self.rate.local.raise_to(clock.to_local(full_at));
    }
}
