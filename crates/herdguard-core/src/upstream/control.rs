//! Reloads, and what an operator can see and change while calls are running.

use std::time::Duration;

use super::routes::{Route, Routes};
use super::{Load, Upstream};
use crate::call::{EventKind, Learned, Pause, Request};
use crate::health::BreakerState;
use crate::limits::{EachSnapshot, Limiter, QuotaLease, Usage};
use crate::policy::{LimitId, Limits, MAX_SPEND, RouteId, Scope, Unit, UpstreamPolicy};
use crate::sync::{StoreConnection, StoreHealth};
use crate::time::Time;

/// The idle allowances that one snapshot looks at, as calls wait for it.
const SWEPT_AT_ONCE: usize = 500;

#[derive(Debug, Clone, PartialEq)]
pub struct Snapshot {
    pub paused: bool,
    pub load: Load,
    /// The calls that match no route, and then the policy's routes in order.
    pub routes: Vec<RouteSnapshot>,
    /// With the `spend` limits. Each is missing until the store has been reached.
    pub quotas: Vec<(LimitId, Usage)>,
    pub each: Vec<EachSnapshot>,
    pub learned: Vec<Learned>,
    /// How long the store has been down, if it is.
    pub store_down: Option<Duration>,
    pub fleet_size: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RouteSnapshot {
    pub id: RouteId,
    /// That of the least restricted lane in recent use.
    pub breaker: BreakerState,
    /// How many breakers are open, each on one lane or on several.
    pub open_breakers: usize,
    /// Requests that the loop guard is holding.
    pub held: usize,
    /// Accounts that the provider has asked to wait.
    pub provider_pauses: usize,
}

impl RouteSnapshot {
    /// For two hosts together.
    fn plus(self, other: Self) -> Self {
        let is_less_restricted =
            self.breaker == BreakerState::Closed || other.breaker == BreakerState::Open;
        Self {
            id: self.id,
            breaker: if is_less_restricted { self.breaker } else { other.breaker },
            open_breakers: self.open_breakers + other.open_breakers,
            held: self.held + other.held,
            provider_pauses: self.provider_pauses + other.provider_pauses,
        }
    }
}

impl Snapshot {
    pub fn route(&self, id: RouteId) -> Option<&RouteSnapshot> {
        self.routes.iter().find(|route| route.id == id)
    }

    pub fn usage(&self, id: LimitId) -> Option<&Usage> {
        self.quotas.iter().find(|(known, _)| *known == id).map(|(_, usage)| usage)
    }
}

impl Upstream {
    /// Applies new settings, and keeps the state of every route and limit whose id remains.
    /// Afterwards the driver should poll all waiting calls.
    pub fn reconfigure(&mut self, policy: &UpstreamPolicy, now: Time) {
        // With many hosts the default limit is each host's own, or a few that hang would fill it.
        let max_unanswered = policy.limits.max_unanswered.filter(|_| !policy.has_many_hosts);
        self.limiter.configure(
            &Limits { max_unanswered, ..policy.limits.clone() },
            now,
            &self.store,
        );
        self.allowances.configure(&policy.each, now, &self.store);
        self.routes.configure(policy, now, &self.store, &mut self.jitter);
        self.hosts.configure(policy, &self.routes, now, &self.store);
        self.drop_waiting_shadows(now);
        self.store.sync_in_full(now);
    }

    /// It holds here at once, and for the fleet once the store has it.
    pub fn set_paused(&mut self, paused: bool, now: Time) {
        if self.store.is_paused() != paused {
            self.outbox.emit(now, RouteId::NONE, EventKind::ManualPause { paused });
        }
        self.store.set_pause = Some(paused);
        self.store.sync_in_full(now);
    }

    /// The same for some of the calls. Returns false if there are too many such pauses already.
    pub fn set_pause(&mut self, pause: Pause, now: Time) -> bool {
        if self.store.exists {
            self.store.force_sync_by(now);
        }
        self.pauses.set(pause)
    }

    /// Whether the operator has paused the upstream, or something that the request belongs to.
    pub fn is_paused_for(&self, request: &Request) -> bool {
        self.store.is_paused() || self.pauses.covering(request).is_some()
    }

    /// Whether a quota or a `spend` limit has no room for a request. Admission asks the breaker first,
    /// so a refusal for an outage does not show that.
    ///
    /// It needs so many `units` of a quota, and so much `money` in billionths.
    pub fn has_spent_cap(
        &mut self,
        request: &Request,
        [units, money]: [u64; 2],
        now: Time,
    ) -> bool {
        let is_spent = |limiter: &mut Limiter, store: &mut StoreConnection| {
            let leases = limiter.quotas.iter_mut().filter(|lease| !lease.retired);
            leases.filter_map(|lease| lease.usage(now, store)).any(|usage| {
                let needed = if usage.quota.currency.is_some() { money } else { units };
                usage.quota.ceiling().is_some_and(|most| most.saturating_sub(usage.used) < needed)
            })
        };
        let route = self.routes.iter_mut().find(|route| route.id == request.route);
        is_spent(&mut self.limiter, &mut self.store)
            || route.is_some_and(|route| is_spent(&mut route.limiter, &mut self.store))
            || (self.allowances.covering(request).into_iter())
                .any(|slot| self.allowances.change(slot, &mut self.store, is_spent) == Some(true))
    }

    /// With those that have lately been resumed.
    pub fn pauses(&self) -> impl Iterator<Item = &Pause> {
        self.pauses.iter()
    }

    /// Sets how much of a quota has been used, or with `None` stops trying to. Returns whether
    /// there is such a quota.
    pub fn set_used(&mut self, id: LimitId, used: Option<u64>, now: Time) -> bool {
        let Some(lease) = lease_mut(&mut self.limiter, &mut self.routes, id) else { return false };
        lease.set_used = used.map(|used| used.min(MAX_SPEND));
        self.store.force_sync_by(now);
        true
    }

    /// Takes the provider's own figure for a quota, from a request that was sent at `asked_at`.
    pub fn observe_usage(&mut self, id: LimitId, used: u64, asked_at: Time, now: Time) {
        let Some(lease) = lease_mut(&mut self.limiter, &mut self.routes, id) else { return };
        if lease.observe(used, asked_at, now, &self.store) {
            self.store.sync_soon();
        }
    }

    /// Whether the store has been read in full, or has failed.
    pub fn has_read_store(&self) -> bool {
        let unread = self.quotas().any(QuotaLease::is_unread);
        self.store.is_down() || (self.notices.has_caught_up && !unread)
    }

    /// The most of one limit that was spent here and that the store has no record of.
    pub fn unstored(&self, unit: Unit) -> u64 {
        let of_labels = self.allowances.iter().flat_map(|limiter| &limiter.quotas);
        let leases = self.quotas().chain(of_labels).filter(|lease| lease.id.unit == unit);
        leases.map(QuotaLease::unstored).max().unwrap_or(0)
    }

    fn quotas(&self) -> impl Iterator<Item = &QuotaLease> {
        let limiters = self.routes.iter().map(|route| &route.limiter).chain([&self.limiter]);
        limiters.flat_map(|limiter| &limiter.quotas)
    }

    pub fn snapshot(&mut self, now: Time) -> Snapshot {
        let mut quotas = Vec::new();
        let route_limiters = self.routes.iter_mut().map(|route| &mut route.limiter);
        for limiter in [&mut self.limiter].into_iter().chain(route_limiters) {
            for lease in limiter.quotas.iter_mut().filter(|lease| !lease.retired) {
                quotas.extend(lease.usage(now, &self.store).map(|usage| (lease.id, usage)));
            }
        }
        self.allowances.sweep(SWEPT_AT_ONCE, now, &mut self.store);
        self.hosts.sweep(now, &mut self.outbox);
        let (mut routes, mut learned) = (Vec::new(), Vec::new());
        for route in self.routes.iter_mut().filter(|route| !route.is_removed()) {
            let mut read = |route: &mut Route| {
                route.on_breaker_change(None, now, &mut self.outbox, &mut self.store);
                route.adapt(None, now, &mut self.outbox, &mut self.store);
                learned.extend(route.learned(now));
                RouteSnapshot {
                    id: route.id,
                    breaker: route.breakers.state(),
                    open_breakers: route.breakers.count_open(),
                    held: route.loops.held(now),
                    provider_pauses: route.pauses.count(now),
                }
            };
            let own = read(route);
            routes.push(
                self.hosts.on_route(own.id).map(read).reduce(RouteSnapshot::plus).unwrap_or(own),
            );
        }
        let store_down = match self.store.health {
            StoreHealth::Down { since } => Some(now.since(since)),
            StoreHealth::Untried | StoreHealth::Up => None,
        };
        Snapshot {
            paused: self.store.is_paused(),
            load: self.load(),
            routes,
            quotas,
            each: self.allowances.snapshot(),
            learned,
            store_down,
            fleet_size: self.store.fleet.size,
        }
    }
}

fn lease_mut<'a>(
    upstream: &'a mut Limiter,
    routes: &'a mut Routes,
    id: LimitId,
) -> Option<&'a mut QuotaLease> {
    let limiter = match id.scope {
        Scope::Total | Scope::Upstream => upstream,
        Scope::Each(_) => return None,
        Scope::Route(route) => &mut routes.get_mut(route)?.limiter,
    };
    limiter.quotas.iter_mut().find(|lease| lease.id == id && !lease.retired)
}
