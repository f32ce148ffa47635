//! The state of one upstream, and the state machine that every call runs through.
//!
//! A driver calls [`Upstream::begin`], then [`Upstream::poll`] until it may send, then
//! [`Upstream::report`], and always [`Upstream::finish`] in the end. After each of these it takes
//! the events and the calls to wake.
//!
//! | File | Holds |
//! |---|---|
//! | `decide`, `afford`, `pace` | Admission's checks, which change nothing |
//! | `admit` | The effects of a decision: queueing, spending, refusing |
//! | `adapt` | The check and the effects of learned limits |
//! | `health_check` | The GET of `breaker.probe` |
//! | `charge` | What an attempt reserves, and its settlement |
//! | `report` | What follows an attempt, and the end of a call |
//! | `learn` | What the policies learn from an attempt |
//! | `retry` | Whether and when to retry |
//! | `routes`, `hosts` | The state of each route, and of each host where there are many |
//! | `shadow` | Observe mode |
//! | `sync` | Syncs with the store |
//! | `notices`, `hear` | What the policies tell the store, and what they make of its news |
//! | `control`, `pauses` | Reloads, and what an operator can see and change |

mod adapt;
mod admit;
mod afford;
mod charge;
mod control;
mod decide;
mod health_check;
mod hear;
mod hosts;
mod learn;
mod notices;
mod outbox;
mod pace;
mod pauses;
mod report;
mod retry;
mod routes;
mod shadow;
mod stream;
mod sync;
mod transition;

pub use self::control::{RouteSnapshot, Snapshot};
use self::hosts::Hosts;
use self::notices::Notices;
use self::outbox::Outbox;
pub use self::pauses::MAX_PAUSES;
use self::pauses::Pauses;
use self::routes::Routes;
use self::shadow::{Progress, Shadows};
use self::transition::Transition;
use crate::call::{
    Call, CallId, CallerRetries, Estimate, Event, EventKind, Level, Levels, Phase, Request, Role,
};
use crate::health::BreakerState;
use crate::jitter::Jitter;
use crate::limits::{Allowances, Limiter, Opened};
use crate::policy::{RouteId, UpstreamPolicy};
use crate::sync::{StoreConnection, StoreParams};
use crate::time::Time;

#[derive(Debug)]
pub struct Upstream {
    /// The limits over all calls, whatever their route.
    limiter: Limiter,
    routes: Routes,
    hosts: Hosts,
    allowances: Allowances,
    queued: usize,
    store: StoreConnection,
    notices: Notices,
    pauses: Pauses,
    jitter: Jitter,
    next_call: u64,
    /// A meter has read a call to it as an LLM's.
    serves_models: bool,
    shadows: Shadows,
    outbox: Outbox,
}

/// What an upstream is holding at this moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    pub in_flight: u32,
    pub waiting: usize,
}

impl Upstream {
    /// An upstream with no store, which cannot keep a quota. Every instance needs a seed of its
    /// own, or a fleet retries in step.
    pub fn new(policy: &UpstreamPolicy, seed: u64) -> Self {
        Self::with_connection(policy, seed, StoreConnection::absent())
    }

    pub fn with_store(policy: &UpstreamPolicy, seed: u64, params: StoreParams) -> Self {
        Self::with_connection(policy, seed, StoreConnection::new(params))
    }

    fn with_connection(policy: &UpstreamPolicy, seed: u64, mut store: StoreConnection) -> Self {
        let author = seed | 1 << 63;
        store.author = author;
        let mut upstream = Self {
            limiter: Limiter::default(),
            routes: Routes::default(),
            hosts: Hosts::default(),
            allowances: Allowances::default(),
            queued: 0,
            store,
            notices: Notices::new(author),
            pauses: Pauses::default(),
            jitter: Jitter::new(seed),
            next_call: 0,
            serves_models: false,
            shadows: Shadows::default(),
            outbox: Outbox::default(),
        };
        upstream.reconfigure(policy, Time::ZERO);
        upstream
    }

    /// A request whose route a reload has freed is treated as matching no route.
    pub fn begin(&mut self, request: Request, now: Time) -> Call {
        self.begin_metered(request, None, now)
    }

    /// With no `estimate`, a call on a route that meters tokens is unmetered.
    pub fn begin_metered(
        &mut self,
        mut request: Request,
        estimate: Option<&Estimate>,
        now: Time,
    ) -> Call {
        let id = self.next_id();
        let mut route = self.routes.for_call_mut(request.route);
        route.on_call_begun();
        let mut levels = Levels::USUAL;
        if self.hosts.are_many() && !request.labels.host.is_none() {
            let rest = (&mut self.jitter, &mut self.outbox);
            route = self.hosts.open((route, request.labels.host), now, &self.store, rest);
            route.on_call_begun();
            levels.insert(Level::RouteOnAllHosts);
        }
        let policy = &route.policy;
        request.route = route.id;
        request.fingerprint = request.fingerprint.filter(|_| policy.loops.is_some());
        let repeat = request.fingerprint.and_then(|known| route.loops.on_arrival(known, now));
        let client = request.client.filter(|_| request.caller_retries == CallerRetries::Unknown);
        if let Some(client) = client.filter(|_| repeat.is_some_and(|it| it.ignores_guard)) {
            route.retrying_clients.insert(client, now);
        }
        let retries_anyway = request.caller_retries == CallerRetries::Regardless
            || client.is_some_and(|client| route.retrying_clients.contains(client, now));
        // A call that waits out an outage needs its attempts, as it may be spent as a probe.
        let waits_out = policy.breaker.as_ref().is_some_and(|breaker| !breaker.wait.is_zero());
        let is_observed = request.is_observed || policy.observes();
        let is_single = repeat.is_some() || (retries_anyway && !waits_out) || is_observed;
        let was_retried = repeat.is_some_and(|repeat| repeat.was_retried);
        let repeat = repeat.is_some();
        let bounds = (&policy.timeout, if is_single { 1 } else { policy.retry.attempts });
        let mut call = Call {
            role: if is_observed { Role::Shadow } else { Role::Enforced },
            host: route.host,
            repeat,
            was_retried,
            levels,
            account: route.open_account(estimate),
            ..Call::new(id, request, bounds, self.jitter.fork(), now)
        };
        route.breakers.of_mut(request.lane()).on_arrival(repeat, now);
        if !route.adaptive.is_calm() {
            // The demand up to now is read first, or a call after a long silence would be part of it.
            route.adapt(Some(&request), now, &mut self.outbox, &mut self.store);
            route.adaptive.on_arrival(&request, now);
        }
        self.store.on_call(now);
        self.outbox.emit_for_call(now, &call, EventKind::Offered { repeat });
        self.open_allowances(&mut call, now);
        if let Some(account) = &call.account {
            self.serves_models |= account.estimate.tokens > 0;
            self.transition(&mut call, now).check_cycle();
        }
        if is_observed { self.begin_observed(call, now) } else { call }
    }

    fn next_id(&mut self) -> CallId {
        self.next_call += 1;
        CallId(self.next_call)
    }

    fn open_allowances(&mut self, call: &mut Call, now: Time) {
        let mut indices = 0..;
        while let Some(kind) = indices.next().and_then(|index| self.allowances.kind(index)) {
            let slot = match self.allowances.open(kind, &call.request, now, &mut self.store) {
                Opened::Own(slot) => slot,
                Opened::Overflow(slot) => {
                    self.outbox.emit_for_call(now, call, EventKind::TooManyLabels(kind));
                    slot
                }
                Opened::Unlabelled => continue,
            };
            call.allowances[kind as usize] = slot;
            call.levels.insert(Level::Each(kind));
        }
    }

    /// Books the moment at which an admitted attempt may be written, once its connection is
    /// ready. It is later than `now` only if slow connections have bunched attempts up.
    pub fn book_departure(&mut self, call: &mut Call, now: Time) -> Time {
        if call.is_observed() {
            return now;
        }
        let (mut transition, mut at) = (self.transition(call, now), now);
        transition.change_limiters(|limiter, _| {
            at = at.max(limiter.departure_at(now));
            None
        });
        transition.change_limiters(|limiter, _| {
            limiter.book_departure(at);
            None
        });
        call.held_for = at.since(now);
        at
    }

    /// The attempt in flight, whose body was still arriving as it left, now waits only for the API.
    pub fn on_uploaded(&mut self, call: &mut Call, now: Time) {
        if let Phase::InFlight { sent, .. } = call.phase {
            call.held_for = call.held_for.max(now.since(sent));
            self.transition(call, now).await_answer();
        }
        self.tell_shadow(call, Progress::Uploaded, now);
    }

    /// The attempt in flight has its response's head, though its outcome is still to come.
    pub fn on_head(&mut self, call: &mut Call, now: Time) {
        self.transition(call, now).stop_awaiting_answer();
        self.tell_shadow(call, Progress::Head, now);
    }

    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.outbox.events.drain(..)
    }

    /// Takes the events as a list, in return for an empty one.
    pub fn swap_events(&mut self, empty: &mut Vec<Event>) {
        std::mem::swap(&mut self.outbox.events, empty);
    }

    /// The waiting calls that should be polled before their time.
    pub fn take_wakeups(&mut self) -> impl Iterator<Item = CallId> {
        self.outbox.wakeups.drain(..)
    }

    /// `None` for a route of which nothing is kept.
    pub fn breaker_state(&self, route: RouteId) -> Option<BreakerState> {
        Some(self.routes.get(route)?.breakers.state())
    }

    pub fn load(&self) -> Load {
        let in_flight = self.limiter.concurrency.in_flight;
        debug_assert_eq!(
            in_flight,
            self.routes.iter().map(|route| route.limiter.concurrency.in_flight).sum::<u32>(),
            "each attempt holds one slot of the upstream and one of its route"
        );
        let (of_shadows, shadows_waiting) = self.shadows.load();
        Load {
            in_flight: in_flight - of_shadows + self.shadows.in_flight,
            waiting: self.queued - shadows_waiting,
        }
    }

    fn transition<'a>(&'a mut self, call: &'a mut Call, now: Time) -> Transition<'a> {
        let Self { limiter, routes, hosts, allowances, queued, store, notices, outbox, .. } = self;
        let route = routes.for_call_mut(call.request.route);
        let (route, route_on_all_hosts) = match hosts.get_mut((route.id, call.host)) {
            Some(host) => (host, Some(&mut route.limiter)),
            None => (route, None),
        };
        Transition {
            now,
            call,
            route,
            route_on_all_hosts,
            allowances,
            queued,
            limiter,
            store,
            notices,
            outbox,
        }
    }
}
