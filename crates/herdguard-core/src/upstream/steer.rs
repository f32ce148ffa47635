//! What an operator can see and change while calls are running.

use std::sync::Arc;
use std::time::Duration;

use super::store::limiters;
use super::{Load, Route, Upstream};
use crate::breaker::BreakerState;
use crate::event::EventKind;
use crate::limits::Limiter;
use crate::link::{BUSY_BEAT, Health};
use crate::policy::{Limits, MAX_UNITS, Per, UpstreamPolicy};
use crate::quota::usage::Usage;
use crate::route::RouteId;
use crate::time::Time;

/// Where the routes of one policy keep their state. A call that matched its route before a reload
/// begins with the routing of that time.
#[derive(Debug, Clone)]
pub struct Routing(pub(super) Arc<[usize]>);

#[derive(Debug, Clone, PartialEq)]
pub struct Snapshot {
    pub paused: bool,
    pub load: Load,
    /// By [`RouteId`], so the first is for the calls that match no route.
    pub routes: Vec<RouteSnapshot>,
    /// The upstream's own are under route zero. One is missing until the store has been reached.
    pub quotas: Vec<(RouteId, Usage)>,
    /// How long the store has been down, if it is.
    pub store_down: Option<Duration>,
    pub fleet_size: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RouteSnapshot {
    pub breaker: BreakerState,
    /// Requests that the loop guard is holding.
    pub held: usize,
    /// Accounts that the provider has asked to wait.
    pub provider_pauses: usize,
}

impl Upstream {
    /// Applies new settings and keeps every counter, matching routes by name. Afterwards the
    /// driver should poll all waiting calls.
    pub fn reconfigure(&mut self, policy: &UpstreamPolicy, now: Time) {
        self.limiter.configure(&policy.limits, now, &self.link);
        let no_limits = Limits::default();
        let named = policy.routes.iter().map(|r| (r.name.as_str(), &r.calls, &r.limits, r.cost));
        let mut slots = Vec::new();
        for (name, calls, limits, cost) in
            [("", &policy.calls, &no_limits, 1)].into_iter().chain(named)
        {
            let known = self.routes.iter().position(|route| route.limiter.name() == name);
            let slot = known.unwrap_or_else(|| {
                self.routes.push(Route::new(name, calls, &mut self.jitter));
                self.routes.len() - 1
            });
            let route = &mut self.routes[slot];
            (route.id, route.policy, route.cost) = (RouteId(slots.len()), calls.clone(), cost);
            route.limiter.configure(limits, now, &self.link);
            slots.push(slot);
        }
        for (slot, route) in self.routes.iter_mut().enumerate() {
            // A route that has gone keeps its place, for its last calls and in case it returns.
            if !slots.contains(&slot) {
                (route.id, route.policy.breaker) = (RouteId(0), None);
                route.limiter.configure(&no_limits, now, &self.link);
            }
            if route.policy.breaker.is_none() {
                route.breaker.reset();
            }
        }
        self.routing = Routing(slots.into());
        self.link.want_by(now);
    }

    pub fn routing(&self) -> Routing {
        self.routing.clone()
    }

    /// It holds here at once, and for the fleet once the store has it.
    pub fn set_paused(&mut self, paused: bool, now: Time) {
        if self.link.is_paused() != paused {
            self.emit(now, RouteId(0), EventKind::ManualPause { paused });
        }
        self.link.set_pause = Some(paused);
        self.link.insist_on(now);
    }

    /// Sets, or with `None` stops trying to set, how much of a quota has been used. Returns
    /// whether there is such a quota.
    pub fn set_used(&mut self, route: RouteId, per: Per, used: Option<u64>, now: Time) -> bool {
        let Some(lease) = self.limiter_of(route).and_then(|limiter| limiter.lease(per)) else {
            return false;
        };
        lease.set_used = used.map(|used| used.min(MAX_UNITS));
        self.link.insist_on(now);
        true
    }

    /// Takes the provider's own figure for one of the upstream's quotas.
    pub fn observe_usage(&mut self, per: Per, used: u64, asked: Time, now: Time) {
        if self.limiter.lease(per).is_some_and(|lease| lease.observe(used, asked, now, &self.link))
        {
            self.link.want_by(self.link.asked + BUSY_BEAT);
        }
    }

    /// Whether the store has been read in full, or has failed.
    pub fn is_informed(&mut self) -> bool {
        let unread = limiters(&mut self.limiter, &mut self.routes)
            .any(|limiter| limiter.leases.iter().any(|lease| lease.is_unread()));
        self.link.is_down() || (self.link.health == Health::Up && !unread)
    }

    fn limiter_of(&mut self, route: RouteId) -> Option<&mut Limiter> {
        match route.0 {
            0 => Some(&mut self.limiter),
            index => Some(&mut self.routes.get_mut(*self.routing.0.get(index)?)?.limiter),
        }
    }

    pub fn snapshot(&mut self, now: Time) -> Snapshot {
        let mut quotas = Vec::new();
        let routes = self.routes.iter_mut().map(|route| (route.id, &mut route.limiter));
        for (id, limiter) in [(RouteId(0), &mut self.limiter)].into_iter().chain(routes) {
            let leases = limiter.leases.iter_mut().filter(|lease| !lease.retired);
            quotas.extend(leases.filter_map(|lease| Some((id, lease.usage(now, &self.link)?))));
        }
        let routes = self.routing.0.iter().map(|&slot| {
            let route = &mut self.routes[slot];
            if let Some(policy) = &route.policy.breaker {
                route.breaker.settle(now, policy);
            }
            RouteSnapshot {
                breaker: route.breaker.state(),
                held: route.loops.held(now),
                provider_pauses: route.pauses.count(now),
            }
        });
        let routes = routes.collect();
        let store_down = match self.link.health {
            Health::Down { since } => Some(now.since(since)),
            Health::Untried | Health::Up => None,
        };
        let (paused, fleet_size) = (self.link.is_paused(), self.link.size);
        Snapshot { paused, load: self.load(), routes, quotas, store_down, fleet_size }
    }
}
