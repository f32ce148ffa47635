//! The state of each route, kept by id across reloads and freed once the route is gone.

use std::time::Duration;

use super::outbox::Outbox;
use crate::call::{Event, EventKind, Label, Request};
use crate::health::adaptive::Adaptive;
use crate::health::breaker::{Breakers, Context};
use crate::health::pause::ProviderPauses;
use crate::health::published::Published;
use crate::health::{Agents, Baseline, LoopGuard, Observed, RetryBudget, RetryingClients};
use crate::jitter::Jitter;
use crate::limits::{Limiter, ReportedUnits};
use crate::policy::{CallPolicy, Limits, RouteId, Shared, UpstreamPolicy};
use crate::sync::StoreConnection;
use crate::time::Time;

#[derive(Debug)]
pub(super) struct Route {
    pub id: RouteId,
    /// Set if this is one host's copy of the route.
    pub host: Label,
    pub cost: u64,
    pub policy: Shared<CallPolicy>,
    pub limiter: Limiter,
    pub budget: RetryBudget,
    pub breakers: Breakers,
    pub loops: LoopGuard,
    pub pauses: ProviderPauses,
    pub adaptive: Adaptive,
    pub published: Published,
    pub baseline: Baseline,
    pub retrying_clients: RetryingClients,
    pub agents: Agents,
    pub units: ReportedUnits,
    pub observed: Observed,
    /// When a call last began or ended, and when an attempt last went wrong. Only hosts need these.
    pub used_at: Time,
    pub troubled_at: Option<Time>,
    /// The calls that have begun and not finished.
    open_calls: usize,
    status: Status,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Status {
    Configured,
    /// A reload removed it. It stays until its last call has ended and the store has its spend.
    Removed,
    /// It is removed and has no calls, and the sync in progress states its final spend.
    Reporting,
}

/// The route for the calls that match none, then the policy's in order, then the removed ones.
#[derive(Debug, Default)]
pub(super) struct Routes {
    /// The same order as `states`. A route's state is large, so a lookup scans only these.
    ids: Vec<RouteId>,
    states: Vec<Route>,
}

impl Route {
    fn new(id: RouteId, name: &str, policy: &Shared<CallPolicy>, jitter: &mut Jitter) -> Self {
        Self {
            id,
            host: Label::NONE,
            used_at: Time::ZERO,
            troubled_at: None,
            cost: 1,
            policy: policy.clone(),
            limiter: Limiter::named(name),
            budget: RetryBudget::new(),
            breakers: Breakers::new(jitter.fork()),
            retrying_clients: RetryingClients::default(),
            loops: LoopGuard::new(),
            pauses: ProviderPauses::default(),
            adaptive: Adaptive::new(),
            published: Published::default(),
            baseline: Baseline::default(),
            agents: Agents::default(),
            units: ReportedUnits::default(),
            observed: Observed::default(),
            open_calls: 0,
            status: Status::Configured,
        }
    }

    pub fn for_host(&self, host: Label, jitter: &mut Jitter) -> Self {
        Self { host, ..Self::new(self.id, "", &self.policy, jitter) }
    }

    /// Gives a host's copy the settings of its route.
    pub fn follow(&mut self, route: &Self, limits: &Limits, now: Time, store: &StoreConnection) {
        self.cost = route.cost;
        self.policy.clone_from(&route.policy);
        self.limiter.configure(limits, now, store);
        self.reset_what_is_off();
    }

    fn reset_what_is_off(&mut self) {
        if self.policy.breaker.is_none() {
            self.breakers.reset();
        }
        if !self.policy.adaptive {
            self.adaptive.reset();
            self.published.reset();
        }
    }

    /// Whether a breaker is at work, or an attempt has gone wrong within `span`.
    pub fn is_troubled(&self, span: Duration, now: Time) -> bool {
        self.troubled_at.is_some_and(|at| now < at + span)
            || !self.breakers.is_calm()
            || !self.adaptive.is_calm()
    }

    pub fn has_calls(&self) -> bool {
        self.open_calls > 0
    }

    pub fn key(&self) -> (RouteId, Label) {
        (self.id, self.host)
    }

    pub fn is_removed(&self) -> bool {
        self.status != Status::Configured
    }

    pub fn on_call_begun(&mut self) {
        self.open_calls += 1;
        if self.is_removed() {
            self.status = Status::Removed;
        }
    }

    pub fn on_call_finished(&mut self) {
        debug_assert!(self.open_calls > 0, "a call finished that never began on its route");
        self.open_calls = self.open_calls.saturating_sub(1);
        debug_assert!(
            self.open_calls > 0 || self.holds_nothing(),
            "a route with no calls still has a slot taken or a call queued"
        );
    }

    fn holds_nothing(&self) -> bool {
        self.limiter.is_unused() && self.breakers.waiting() == 0
    }

    /// Whether it is removed, and its last call has ended.
    pub fn is_drained(&self) -> bool {
        self.is_removed() && self.open_calls == 0
    }

    /// The breakers with what they need, unless they are switched off.
    pub fn breakers_at(&mut self, now: Time) -> Option<(&mut Breakers, Context<'_>)> {
        let policy = self.policy.breaker.as_ref()?;
        Some((&mut self.breakers, Context { now, baseline: &self.baseline, policy }))
    }

    /// Follows up whatever may have changed a breaker: a call's result, the fleet's news, or time.
    pub fn on_breaker_change(
        &mut self,
        cause: Option<&Request>,
        at: Time,
        outbox: &mut Outbox,
        store: &mut StoreConnection,
    ) {
        let Some((breakers, cx)) = self.breakers_at(at) else { return };
        breakers.tidy(!store.is_down(), cx);
        breakers.plan_sync(at, store);
        outbox.wakeups.append(&mut breakers.wakeups);
        let (request, lane) = (cause.and_then(|it| it.fingerprint), cause.map(Request::lane));
        for kind in std::mem::take(&mut breakers.events) {
            let event = Event { at, route: self.id, host: self.host, request, lane, kind };
            outbox.events.push(event);
            self.baseline.interrupt();
            if let EventKind::BreakerOpened { lanes, .. } = kind
                && self.policy.adaptive
            {
                self.adaptive.on_breaker_opened(lanes, at);
            }
            if let EventKind::BreakerClosed { lanes, .. } = kind {
                self.adaptive.on_breaker_closed(lanes, at);
                self.loops.on_outage_end(lanes, |request| {
                    let (request, kind) = (Some(request), EventKind::Released);
                    outbox.events.push(Event { request, lane: None, kind, ..event });
                });
            }
        }
    }
}

impl Routes {
    /// Afterwards there is always a route for the calls that match none, and it is the first.
    pub fn configure(
        &mut self,
        policy: &UpstreamPolicy,
        now: Time,
        store: &StoreConnection,
        jitter: &mut Jitter,
    ) {
        let no_limits = Limits::default();
        let unrouted = (RouteId::NONE, "", &policy.calls, &no_limits, 1);
        let named =
            policy.routes.iter().map(|it| (it.id, &*it.name, &it.calls, &it.limits, it.cost));
        let mut old = std::mem::take(&mut self.states);
        for (id, name, calls, limits, cost) in [unrouted].into_iter().chain(named) {
            debug_assert_eq!(id, RouteId::of(name), "a route's id must come from its name");
            let mut route = match old.iter().position(|route| route.id == id) {
                Some(index) => old.swap_remove(index),
                None => Route::new(id, name, calls, jitter),
            };
            route.status = Status::Configured;
            route.cost = cost;
            route.policy.clone_from(calls);
            route.limiter.configure(limits, now, store);
            self.states.push(route);
        }
        for mut route in old {
            route.status = Status::Removed;
            route.policy.breaker = None;
            route.policy.adaptive = false;
            route.limiter.configure(&no_limits, now, store);
            self.states.push(route);
        }
        self.states.iter_mut().for_each(Route::reset_what_is_off);
        self.free_drained(store);
    }

    /// Frees the removed routes that have no calls, and nothing to tell the store.
    pub fn free_drained(&mut self, store: &StoreConnection) {
        let must_report = |route: &Route| store.exists && !route.limiter.quotas.is_empty();
        self.retain(|route| !route.is_drained() || must_report(route));
    }

    /// A sync is leaving that states every quota's spend.
    pub fn on_spend_requested(&mut self) {
        for route in self.states.iter_mut().filter(|route| route.is_drained()) {
            route.status = Status::Reporting;
        }
    }

    /// Frees the removed routes whose final spend the store has just confirmed.
    pub fn on_spend_confirmed(&mut self) {
        // The first sync only tells the time, so it states nothing for a quota.
        let is_unread = |route: &Route| route.limiter.quotas.iter().any(|lease| lease.is_unread());
        if self.states.iter().any(|route| route.status == Status::Reporting) {
            self.retain(|route| route.status != Status::Reporting || is_unread(route));
        }
    }

    /// The sync failed, so the routes that it reported must be reported again.
    pub fn on_sync_error(&mut self) {
        for route in self.states.iter_mut().filter(|route| route.is_removed()) {
            route.status = Status::Removed;
        }
    }

    fn retain(&mut self, keep: impl Fn(&Route) -> bool) {
        self.states.retain(keep);
        self.states.shrink_to_fit();
        self.ids = self.states.iter().map(|route| route.id).collect();
    }

    fn index_of(&self, id: RouteId) -> Option<usize> {
        if id == RouteId::NONE {
            return Some(0);
        }
        self.ids.iter().position(|&known| known == id)
    }

    pub fn get(&self, id: RouteId) -> Option<&Route> {
        self.states.get(self.index_of(id)?)
    }

    pub fn get_mut(&mut self, id: RouteId) -> Option<&mut Route> {
        let index = self.index_of(id)?;
        self.states.get_mut(index)
    }

    /// An unknown id gives the route for the calls that match none.
    pub fn for_call(&self, id: RouteId) -> &Route {
        &self.states[self.index_of(id).unwrap_or(0)]
    }

    pub fn for_call_mut(&mut self, id: RouteId) -> &mut Route {
        let index = self.index_of(id).unwrap_or(0);
        &mut self.states[index]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.states.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Route> {
        self.states.iter_mut()
    }

    /// The routes' limiters, and then the upstream's.
    pub fn limiters<'a>(
        &'a mut self,
        upstream: &'a mut Limiter,
    ) -> impl Iterator<Item = &'a mut Limiter> {
        // The first route stands for the calls that match none, and has no limits of its own.
        self.states.iter_mut().skip(1).map(|route| &mut route.limiter).chain([upstream])
    }
}
