//! A call under the limits that nobody has set: those learned from distress, and those in headers.

use super::decide::{Admission, Check, Queue};
use super::outbox::Outbox;
use super::routes::Route;
use super::transition::Transition;
use crate::call::{AllowanceId, Event, Learned, Outcome, Reason, Request, WaitCause};
use crate::health::adaptive::{self, Attempt, Fleet};
use crate::health::published::Response;
use crate::health::{Applicant, Turn};
use crate::sync::StoreConnection;
use crate::time::Time;

/// How far a call has got through these limits. The learned ones come first.
#[derive(Debug, Clone, Copy)]
pub(super) struct Progress {
    /// The learned limits that it has passed.
    passed: usize,
    allowance: Option<AllowanceId>,
    /// Set if one of them has stopped it.
    stopped_by: Option<Reason>,
}

impl Admission<'_> {
    pub fn check_learned(&mut self, waits_until: Time) -> Check {
        let (route, call, now) = (self.route, self.call, self.now);
        if route.adaptive.is_calm() && route.published.is_empty() {
            return Ok(());
        }
        let (request, place) = (&call.request, call.place());
        let applicant = Applicant {
            request,
            place,
            tokens: call.tokens(),
            waits_until,
            deadline: call.deadline,
        };
        let (mut turn, passed) = route.adaptive.check(&applicant, now);
        let allowance = route.published.covering(route.pauses.place_of(request));
        let allowance = allowance.filter(|_| turn == Turn::Now);
        if let Some(id) = allowance {
            turn = route.published.check(id, &applicant, self.store.guards(), now);
        }
        let (stopped_by, check) = match turn {
            Turn::Now => (None, Ok(())),
            Turn::Later { reason, until } => {
                (Some(reason), self.wait_in(Queue::Learned, WaitCause::Learned(reason), until))
            }
            Turn::Never { reason, retry_at } => (Some(reason), self.refuse(reason, Some(retry_at))),
        };
        self.effects.learned = Some(Progress { passed, allowance, stopped_by });
        check
    }
}

impl Route {
    /// Moves the learned limits on: those over the request that is the cause, or else all.
    pub fn adapt(
        &mut self,
        cause: Option<&Request>,
        at: Time,
        outbox: &mut Outbox,
        store: &mut StoreConnection,
    ) {
        let lane = cause.map(Request::lane);
        if !self.adaptive.is_calm()
            && let Some(due) = self.adaptive.advance(lane, fleet_of(store), at)
        {
            store.sync_by(due.max(at));
        }
        if !self.published.is_empty() {
            self.published.tidy(at);
        }
        self.collect_learning(cause, at, outbox);
    }

    fn collect_learning(&mut self, cause: Option<&Request>, at: Time, outbox: &mut Outbox) {
        let Self { adaptive, published, .. } = self;
        if !(adaptive.wakeups.is_empty() && published.wakeups.is_empty()) {
            outbox.wakeups.extend(adaptive.wakeups.drain(..).chain(published.wakeups.drain(..)));
        }
        if !(adaptive.events.is_empty() && published.events.is_empty()) {
            let (route, host, lane) = (self.id, self.host, cause.map(Request::lane));
            let kinds = adaptive.events.drain(..).chain(published.events.drain(..));
            outbox.events.extend(kinds.map(|kind| Event {
                at,
                route,
                host,
                request: None,
                lane,
                kind,
            }));
        }
    }

    pub fn learned(&self, now: Time) -> impl Iterator<Item = Learned> {
        self.adaptive.learned(self.key(), now).chain(self.published.learned(self.key(), now))
    }
}

pub(super) fn fleet_of(store: &StoreConnection) -> Fleet {
    Fleet { size: store.guards(), rank: store.fleet.position.rank, author: store.author }
}

impl Transition<'_> {
    pub fn adapt(&mut self) {
        self.route.adapt(Some(&self.call.request), self.now, self.outbox, self.store);
    }

    /// Tells the limit that has stopped the call.
    pub fn on_stopped_by_learned(&mut self, progress: Progress, is_refused: bool) {
        let Some(Reason::Learned(_, measure)) = progress.stopped_by else { return };
        match progress.allowance {
            Some(id) => self.route.published.on_held(id, measure, self.now),
            None if is_refused => self.route.adaptive.on_refused(progress.passed, self.now),
            None => {}
        }
        self.route.collect_learning(Some(&self.call.request), self.now, self.outbox);
    }

    /// The call waits where it was stopped, and keeps its place at the limits that it has passed.
    pub fn join_learned_queues(&mut self, Progress { passed, allowance, stopped_by }: Progress) {
        let (route, place) = (&mut *self.route, self.call.place());
        route.adaptive.stand((self.call.request.lane(), place), passed, self.now);
        let left = self.call.in_allowance.filter(|&id| Some(id) != allowance);
        if let Some(id) = left {
            route.published.leave(id, place, false);
        }
        if let Some(id) = allowance {
            route.published.stand(id, place, stopped_by.is_none());
        }
        (self.call.is_in_learned_queues, self.call.in_allowance) = (true, allowance);
        route.collect_learning(None, self.now, self.outbox);
    }

    pub fn leave_learned_queues(&mut self, is_served: bool) {
        if std::mem::take(&mut self.call.is_in_learned_queues) {
            self.route.adaptive.leave(self.call.place(), is_served);
            if let Some(id) = self.call.in_allowance.take() {
                self.route.published.leave(id, self.call.place(), is_served);
            }
            self.route.collect_learning(None, self.now, self.outbox);
        }
    }

    pub fn on_send_under_learned(&mut self) {
        let (route, call) = (&mut *self.route, &mut *self.call);
        call.is_watched = route.policy.adaptive;
        if call.is_watched {
            route.adaptive.on_send(call.request.lane(), call.id, self.now);
        }
        if !route.published.is_empty() {
            let place = route.pauses.place_of(&call.request);
            route.published.on_send(place, call.id, call.tokens(), self.now);
        }
    }

    /// To be called before the pauses learn the response's bucket.
    pub fn learn_limits(&mut self, outcome: Option<Outcome>, is_distinct: bool, sent: Time) {
        let readings = std::mem::take(&mut self.call.readings);
        if !std::mem::take(&mut self.call.is_watched) {
            return;
        }
        let (call, now, took) = (self.call.id, self.now, self.time_at_api(sent));
        let (route, request) = (&mut *self.route, &self.call.request);
        let result = adaptive::Result::of(outcome.filter(|_| route.policy.adaptive));
        let attempt = Attempt { call, lane: request.lane(), sent, took, result, is_distinct };
        route.adaptive.on_result(&attempt, now);

        if route.policy.adaptive && !(readings.is_empty() && route.published.is_empty()) {
            let sent_from = route.pauses.place_of(request);
            let mut place = sent_from;
            if let Some(Outcome::Answered(answer)) = outcome {
                place.bucket = answer.bucket.or(place.bucket);
            }
            let is_success = result == adaptive::Result::Served;
            let is_rejected = matches!(result, adaptive::Result::Rejected(_));
            let response = Response { call, sent, is_success, is_rejected, readings: &readings };
            route.published.on_result([sent_from, place], &response, now);
        }
    }
}
