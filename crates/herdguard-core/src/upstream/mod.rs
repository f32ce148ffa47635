//! The state of one upstream, and the state machine that every call runs through.
//!
//! A driver calls [`Upstream::begin`], then [`Upstream::poll`] until it may send, then
//! [`Upstream::report`], and always [`Upstream::finish`] in the end. After each of these it takes
//! the events and the calls to wake.

mod admit;
mod report;

use std::time::Duration;

pub use self::report::Ending;
use crate::breaker::{Breaker, BreakerState};
use crate::budget::Budget;
use crate::call::{Attempts, Call, CallId, LimitLine, Phase, Scope};
use crate::event::{Event, EventKind};
use crate::jitter::Jitter;
use crate::limits::Limiter;
use crate::line::Line;
use crate::loops::Loops;
use crate::pause::Pauses;
use crate::policy::{CallPolicy, Limits, UpstreamPolicy};
use crate::request::Request;
use crate::route::RouteId;
use crate::time::Time;
use crate::usual::Usual;

#[derive(Debug)]
pub struct Upstream {
    limiter: Limiter,
    /// Never empty: the first is for calls that match no route.
    routes: Vec<Route>,
    jitter: Jitter,
    next_call: u64,
    outbox: Outbox,
}

#[derive(Debug)]
struct Route {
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
    outbox: &'a mut Outbox,
}

/// What an upstream is holding at this moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    pub in_flight: u32,
    pub waiting: usize,
}

impl Route {
    fn new(policy: &CallPolicy, limits: &Limits, jitter: &mut Jitter) -> Self {
        Self {
            policy: policy.clone(),
            limiter: Limiter::new(limits),
            budget: Budget::new(),
            breaker: Breaker::new(jitter.fork()),
            loops: Loops::new(),
            pauses: Pauses::default(),
            usual: Usual::default(),
        }
    }
}

impl Upstream {
    /// Every instance needs a seed of its own, or a fleet retries in step.
    pub fn new(policy: &UpstreamPolicy, seed: u64) -> Self {
        let mut jitter = Jitter::new(seed);
        let mut routes = vec![Route::new(&policy.calls, &Limits::default(), &mut jitter)];
        routes.extend(policy.routes.iter().map(|r| Route::new(&r.calls, &r.limits, &mut jitter)));
        let limiter = Limiter::new(&policy.limits);
        Self { limiter, routes, jitter, next_call: 0, outbox: Outbox::default() }
    }

    pub fn begin(&mut self, mut request: Request, now: Time) -> Call {
        if request.route.0 >= self.routes.len() {
            request.route = RouteId(0);
        }
        let route = &mut self.routes[request.route.0];
        let policy = &route.policy;
        request.fingerprint = request.fingerprint.filter(|_| policy.loops.is_some());
        let repeat = request.fingerprint.is_some_and(|known| route.loops.just_failed(known, now));
        let total = policy.timeout.total;
        self.next_call += 1;
        let call = Call {
            id: CallId(self.next_call),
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
            holds_slots: false,
        };
        route.breaker.on_arrival(repeat);
        self.outbox.emit(now, &call, EventKind::Offered { repeat });
        call
    }

    fn turn<'a>(&'a mut self, call: &'a mut Call, now: Time) -> Turn<'a> {
        let route = &mut self.routes[call.request.route.0];
        Turn { now, call, route, limiter: &mut self.limiter, outbox: &mut self.outbox }
    }

    /// Books the moment at which an admitted attempt may be written, once its connection is
    /// ready. It is later than `now` only if slow connections have bunched attempts up.
    pub fn depart(&mut self, call: &Call, now: Time) -> Time {
        let route = &mut self.routes[call.request.route.0].limiter;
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
        Some(self.routes.get(route.0)?.breaker.state())
    }

    pub fn load(&self) -> Load {
        let limiters = self.routes.iter().map(|route| &route.limiter).chain([&self.limiter]);
        let for_limits = limiters.map(|limiter| limiter.slot_line.len() + limiter.rate_line.len());
        let for_breakers = self.routes.iter().map(|route| route.breaker.line.len());
        Load { in_flight: self.limiter.in_flight, waiting: for_limits.chain(for_breakers).sum() }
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
            LimitLine::Slots(scope) => &mut self.limiter(scope).slot_line,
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

    fn leave_lines(&mut self) {
        self.leave_limit_line();
        if std::mem::take(&mut self.call.in_breaker_line) {
            self.outbox.wakeups.extend(self.route.breaker.line.leave(self.call.id));
        }
    }

    fn release_slots(&mut self) {
        if std::mem::take(&mut self.call.holds_slots) {
            self.outbox.wakeups.extend(self.route.limiter.release());
            self.outbox.wakeups.extend(self.limiter.release());
        }
    }
}
