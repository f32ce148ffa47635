//! Giving a limiter its settings, at the start and after a reload.

use super::{Limiter, QuotaLease, Rate, TokenRate};
use crate::policy::{LimitId, Limits, RateLimit, Scope, Unit};
use crate::sync::StoreConnection;
use crate::time::Time;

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

impl Limiter {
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
}
