//! The state of one upstream, and the state machine that every call runs through.
//!
//! A driver calls [`Upstream::begin`], then [`Upstream::poll`] until it may send, then
//! [`Upstream::report`], and always [`Upstream::finish`] in the end. After each of these it takes
//! the events and the calls to wake.

mod admit;
mod notices;
mod queue;
mod report;
mod steer;
mod store;

use std::time::Duration;

use self::notices::Notices;
pub use self::report::Ending;
pub use self::steer::{RouteSnapshot, Routing, Snapshot};
use crate::breaker::{Breaker, BreakerState};
use crate::budget::Budget;
use crate::call::{Attempts, Call, CallId, LimitLine, Phase, Scope};
use crate::event::{Event, EventKind};
use crate::jitter::Jitter;
use crate::limits::Limiter;
use crate::line::Line;
use crate::link::{Link, Terms};
use crate::loops::Loops;
use crate::pause::Pauses;
use crate::policy::{CallPolicy, UpstreamPolicy};
use crate::request::{Fingerprint, Request};
use crate::route::RouteId;
use crate::time::Time;
use crate::usual::Usual;

#[derive(Debug)]
pub struct Upstream {
    limiter: Limiter,
    /// Never empty: the first is for calls that match no route.
    routes: Vec<Route>,
    routing: Routing,
    link: Link,
    notices: Notices,
    jitter: Jitter,
    next_call: u64,
    outbox: Outbox,
}

#[derive(Debug)]
struct Route {
    /// Its place in the current policy.
    id: RouteId,
    cost: u64,
    policy: CallPolicy,
    limiter: Limiter,
    budget: Budget,
    breaker: Breaker,
    loops: Loops,
    pauses: Pauses,
    usual: Usual,
}

#[derive(Debug, Default)]
struct Outbox {
    events: Vec<Event>,
    wakeups: Vec<CallId>,
}

/// One call with everything that it touches, for the length of one transition.
struct Turn<'a> {
    now: Time,
    call: &'a mut Call,
    route: &'a mut Route,
    limiter: &'a mut Limiter,
    link: &'a mut Link,
    notices: &'a mut Notices,
    outbox: &'a mut Outbox,
}

/// What an upstream is holding at this moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    pub in_flight: u32,
    pub waiting: usize,
}

impl Route {
    fn new(name: &str, policy: &CallPolicy, jitter: &mut Jitter) -> Self {
        Self {
            id: RouteId(0),
            cost: 1,
            policy: policy.clone(),
            limiter: Limiter::named(name),
            budget: Budget::new(),
            breaker: Breaker::new(jitter.fork()),
            loops: Loops::new(),
            pauses: Pauses::default(),
            usual: Usual::default(),
        }
    }

    /// Follows up a result, or news, that may have moved the breaker.
    fn on_breaker_change(
        &mut self,
        change: Option<EventKind>,
        (route, request): (RouteId, Option<Fingerprint>),
        at: Time,
        outbox: &mut Outbox,
        link: &mut Link,
    ) {
        if link.terms.shared && self.breaker.has_urgent_news() {
            link.want_by(at);
        }
        outbox.wakeups.extend(self.breaker.line.head());
        let Some(kind) = change else { return };
        outbox.events.push(Event { at, route, request, kind });
        self.usual.interrupt();
        if let EventKind::BreakerClosed { .. } = kind {
            self.loops.on_outage_end(|request| {
                let (request, kind) = (Some(request), EventKind::Released);
                outbox.events.push(Event { at, route, request, kind });
            });
        } else {
            // A ramp's queue sleeps behind its head, but any of these may have to be the probe.
            outbox.wakeups.extend(self.breaker.line.iter().skip(1));
        }
    }
}

impl Upstream {
    /// One with no store, which cannot keep a quota. Every instance needs a seed of its own, or a
    /// fleet retries in step.
    pub fn new(policy: &UpstreamPolicy, seed: u64) -> Self {
        Self::on_link(policy, seed, Link::absent())
    }

    pub fn with_store(policy: &UpstreamPolicy, seed: u64, terms: Terms) -> Self {
        Self::on_link(policy, seed, Link::new(terms))
    }

    fn on_link(policy: &UpstreamPolicy, seed: u64, link: Link) -> Self {
        let mut upstream = Self {
            limiter: Limiter::default(),
            routes: Vec::new(),
            routing: Routing([].into()),
            link,
            notices: Notices::default(),
            jitter: Jitter::new(seed),
            next_call: 0,
            outbox: Outbox::default(),
        };
        upstream.reconfigure(policy, Time::ZERO);
        upstream
    }

    pub fn begin(&mut self, request: Request, now: Time) -> Call {
        self.begin_with(&self.routing(), request, now)
    }

    pub fn begin_with(&mut self, routing: &Routing, mut request: Request, now: Time) -> Call {
        let known = routing.0.get(request.route.0).filter(|&&slot| slot < self.routes.len());
        let slot = known.copied().unwrap_or(0);
        let route = &mut self.routes[slot];
        let policy = &route.policy;
        request.fingerprint = request.fingerprint.filter(|_| policy.loops.is_some());
        let repeat = request.fingerprint.is_some_and(|known| route.loops.just_failed(known, now));
        let total = policy.timeout.total;
        self.next_call += 1;
        let call = Call {
            id: CallId(self.next_call),
            slot,
            request,
            repeat,
            replayable: true,
            deadline: now + request.timeout.map_or(total, |own| own.min(total)),
            attempts: Attempts::new(if repeat { 1 } else { policy.retry.attempts }),
            phase: Phase::Waiting { from: now },
            jitter: self.jitter.fork(),
            last_delay: Duration::ZERO,
            outage_until: None,
            waited_for: None,
            in_breaker_line: false,
            in_limit_line: None,
            awaits_store_since: None,
            holds_slots: false,
            charged: 0,
        };
        route.breaker.on_arrival(repeat);
        self.link.touch();
        self.outbox.emit(now, &call, EventKind::Offered { repeat });
        call
    }

    fn turn<'a>(&'a mut self, call: &'a mut Call, now: Time) -> Turn<'a> {
        let Self { limiter, routes, link, notices, outbox, .. } = self;
        Turn { now, route: &mut routes[call.slot], call, limiter, link, notices, outbox }
    }

    fn emit(&mut self, at: Time, route: RouteId, kind: EventKind) {
        self.outbox.events.push(Event { at, route, request: None, kind });
    }

    /// Books the moment at which an admitted attempt may be written, once its connection is
    /// ready. It is later than `now` only if slow connections have bunched attempts up.
    pub fn depart(&mut self, call: &Call, now: Time) -> Time {
        let route = &mut self.routes[call.slot].limiter;
        let at = route.departure_at(now).max(self.limiter.departure_at(now));
        route.book_departure(at);
        self.limiter.book_departure(at);
        at
    }

    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.outbox.events.drain(..)
    }

    /// The waiting calls that should be polled before their time.
    pub fn take_wakeups(&mut self) -> impl Iterator<Item = CallId> {
        self.outbox.wakeups.drain(..)
    }

    pub fn breaker_state(&self, route: RouteId) -> Option<BreakerState> {
        Some(self.routes.get(*self.routing.0.get(route.0)?)?.breaker.state())
    }

    pub fn load(&self) -> Load {
        let limiters = self.routes.iter().map(|route| &route.limiter).chain([&self.limiter]);
        let for_limits = limiters.map(|limiter| limiter.slots.line.len() + limiter.rate_line.len());
        let for_breakers = self.routes.iter().map(|route| route.breaker.line.len());
        Load {
            in_flight: self.limiter.slots.in_flight,
            waiting: for_limits.chain(for_breakers).sum::<usize>() + self.link.line.len(),
        }
    }
}

impl Outbox {
    fn emit(&mut self, at: Time, call: &Call, kind: EventKind) {
        let Request { route, fingerprint, .. } = call.request;
        self.events.push(Event { at, route, request: fingerprint, kind });
    }
}

impl Turn<'_> {
    fn emit(&mut self, kind: EventKind) {
        self.outbox.emit(self.now, self.call, kind);
    }

    fn limiter(&mut self, scope: Scope) -> &mut Limiter {
        match scope {
            Scope::Route => &mut self.route.limiter,
            Scope::Upstream => self.limiter,
        }
    }

    fn limit_line(&mut self, line: LimitLine) -> &mut Line {
        match line {
            LimitLine::Slots(scope) => &mut self.limiter(scope).slots.line,
            LimitLine::Rate(scope) => &mut self.limiter(scope).rate_line,
        }
    }

    fn leave_limit_line(&mut self) {
        if let Some(line) = self.call.in_limit_line.take() {
            let id = self.call.id;
            let next = self.limit_line(line).leave(id);
            self.outbox.wakeups.extend(next);
        }
    }

    fn leave_store_line(&mut self) {
        if self.call.awaits_store_since.take().is_some() {
            self.link.line.leave(self.call.id);
        }
    }

    fn leave_lines(&mut self) {
        self.leave_store_line();
        self.leave_limit_line();
        if std::mem::take(&mut self.call.in_breaker_line) {
            self.outbox.wakeups.extend(self.route.breaker.line.leave(self.call.id));
        }
    }

    fn release_slots(&mut self) {
        if std::mem::take(&mut self.call.holds_slots) {
            self.link.touch();
            self.outbox.wakeups.extend(self.route.limiter.slots.release());
            self.outbox.wakeups.extend(self.limiter.slots.release());
        }
    }
}
