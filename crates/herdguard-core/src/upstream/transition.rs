//! One change to one call, with everything that the change may touch.

use super::notices::Notices;
use super::outbox::Outbox;
use super::routes::Route;
use crate::call::{Call, CallId, EventKind, Level, LimitQueue, LimitQueues, Trip, WaitQueue};
use crate::limits::{Allowances, Limiter};
use crate::policy::OnEmptyBudget;
use crate::sync::{Post, StoreConnection};
use crate::time::Time;

pub(super) struct Transition<'a> {
    pub now: Time,
    pub call: &'a mut Call,
    /// With many hosts, it is the copy of the call's host.
    pub route: &'a mut Route,
    pub route_on_all_hosts: Option<&'a mut Limiter>,
    pub allowances: &'a mut Allowances,
    /// How many of the upstream's calls are in a queue.
    pub queued: &'a mut usize,
    /// The upstream's own limits.
    pub limiter: &'a mut Limiter,
    pub store: &'a mut StoreConnection,
    pub notices: &'a mut Notices,
    pub outbox: &'a mut Outbox,
}

impl Transition<'_> {
    pub fn emit(&mut self, kind: EventKind) {
        self.outbox.emit_for_call(self.now, self.call, kind);
    }

    /// `None` for a level that the call does not have.
    pub fn change_limiter<T>(
        &mut self,
        level: Level,
        change: impl FnOnce(&mut Limiter, &mut StoreConnection) -> T,
    ) -> Option<T> {
        let limiter = match level {
            Level::Each(kind) => {
                return self.allowances.change(
                    self.call.allowances[kind as usize],
                    self.store,
                    change,
                );
            }
            Level::Route => &mut self.route.limiter,
            Level::RouteOnAllHosts => self.route_on_all_hosts.as_deref_mut()?,
            Level::Upstream => self.limiter,
        };
        Some(change(limiter, self.store))
    }

    /// Changes every limiter over the call, and wakes the calls that `change` gives.
    pub fn change_limiters<W: IntoIterator<Item = CallId>>(
        &mut self,
        mut change: impl FnMut(&mut Limiter, &mut StoreConnection) -> W,
    ) {
        for level in self.call.levels {
            if let Some(woken) = self.change_limiter(level, &mut change) {
                self.outbox.wakeups.extend(woken);
            }
        }
    }

    fn change_queue(
        &mut self,
        LimitQueue(level, kind): LimitQueue,
        change: impl FnOnce(&mut WaitQueue) -> Option<CallId>,
    ) {
        let woken = self.change_limiter(level, |limiter, _| change(limiter.queue_mut(kind)));
        self.outbox.wakeups.extend(woken.flatten());
    }

    /// A call waits in one limit's queue. It keeps its place in those that it has `passed`, and
    /// leaves any other.
    pub fn join_limit_queue(&mut self, queue: LimitQueue, passed: LimitQueues) {
        self.stand_in_limit_queues(Some(queue), passed);
        let (place, now) = (self.call.place(), self.now);
        self.change_limiter(queue.0, |limiter, store| {
            limiter.on_waiting(queue.1, place, now, store)
        });
    }

    /// With no `queue`, it waits for a learned limit.
    pub fn stand_in_limit_queues(&mut self, queue: Option<LimitQueue>, passed: LimitQueues) {
        let (place, all) = (self.call.place(), queue.map_or(passed, |queue| passed.with(queue)));
        if (self.call.in_limit_queue, self.call.limit_queues) != (queue, all) {
            // One that a narrower limit has stopped has not had its caller's turn.
            let is_served = queue.is_some_and(|queue| !matches!(queue.0, Level::Each(_)));
            for left in self.call.limit_queues.without(all) {
                self.change_queue(left, |calls| calls.leave(place, is_served));
            }
            for joined in all {
                self.change_queue(joined, |calls| calls.stand(place, Some(joined) != queue));
            }
            (self.call.in_limit_queue, self.call.limit_queues) = (queue, all);
        }
    }

    pub fn leave_limit_queues(&mut self, is_served: bool) {
        self.call.in_limit_queue = None;
        let place = self.call.place();
        for left in std::mem::take(&mut self.call.limit_queues) {
            self.change_queue(left, |calls| calls.leave(place, is_served));
        }
    }

    pub fn leave_store_queue(&mut self) {
        if self.call.awaits_store_since.take().is_some() {
            self.store.queue.leave(self.call.place(), false);
        }
    }

    /// A call is in at most one breaker's queue, so it leaves any other.
    pub fn join_breaker_queue(&mut self) {
        let id = self.route.breakers.of(self.call.request.lane()).id;
        if self.call.in_breaker_queue != Some(id) {
            self.leave_breaker_queue(false);
            self.route.breakers.of_mut(self.call.request.lane()).queue.join(self.call.place());
            self.call.in_breaker_queue = Some(id);
        }
    }

    pub fn leave_breaker_queue(&mut self, is_served: bool) {
        let id = self.call.in_breaker_queue.take();
        if let Some(queue) = id.and_then(|id| self.route.breakers.queue_mut(id)) {
            self.outbox.wakeups.extend(queue.leave(self.call.place(), is_served));
        }
    }

    /// Counts the call as waiting, until it leaves all queues.
    pub fn count_as_queued(&mut self) {
        *self.queued += usize::from(!std::mem::replace(&mut self.call.is_queued, true));
    }

    /// `is_served` says that it leaves to be sent.
    pub fn leave_all_queues(&mut self, is_served: bool) {
        if std::mem::take(&mut self.call.is_queued) {
            *self.queued -= 1;
            self.leave_store_queue();
            self.leave_limit_queues(is_served);
            self.leave_learned_queues(is_served);
            self.leave_breaker_queue(is_served);
        }
        debug_assert!(!self.is_queued(), "{:?} is in a queue that it did not record", self.call.id);
    }

    fn is_queued(&self) -> bool {
        let limits = self.route.limiter.queues().into_iter().chain(self.limiter.queues());
        let breakers = self.route.breakers.iter().map(|breaker| &breaker.queue);
        limits.chain(breakers).chain([&self.store.queue]).any(|it| it.contains(self.call.place()))
    }

    /// Counts the attempt in flight as sent and unanswered. Only the default limit needs that, and
    /// a label has none.
    pub fn await_answer(&mut self) {
        if !std::mem::replace(&mut self.call.is_unanswered, true) && !self.call.is_observed() {
            self.route.limiter.concurrency.unanswered += 1;
            self.limiter.concurrency.unanswered += 1;
        }
    }

    pub fn stop_awaiting_answer(&mut self) {
        if std::mem::take(&mut self.call.is_unanswered) && !self.call.is_observed() {
            self.outbox.wakeups.extend(self.route.limiter.concurrency.on_answered());
            self.outbox.wakeups.extend(self.limiter.concurrency.on_answered());
        }
    }

    pub fn release_slots(&mut self) {
        if std::mem::take(&mut self.call.holds_slots) {
            self.change_limiters(Limiter::release);
        }
    }

    pub fn on_breaker_change(&mut self) {
        self.route.on_breaker_change(Some(&self.call.request), self.now, self.outbox, self.store);
    }

    pub fn on_empty_budget(&mut self) {
        self.emit(EventKind::BudgetEmpty);
        if self.route.policy.retry.on_empty_budget == OnEmptyBudget::OpenBreaker
            && let Some((breakers, cx)) = self.route.breakers_at(self.now)
        {
            breakers.open_all(Trip::BudgetEmpty, cx);
            self.on_breaker_change();
        }
    }

    /// Leaves a notice for the other instances, and for this one's successor.
    pub fn tell_store(&mut self, post: Post) {
        if self.store.exists {
            self.notices.post(self.route.key(), post);
            self.store.sync_by(self.now);
        }
    }

    /// Tells the store of the hold on this call's request, if there is one.
    pub fn share_hold(&mut self) {
        if let Some(request) = self.call.request.fingerprint
            && let Some(post) = self.route.loops.hold_on(request, self.now)
        {
            self.tell_store(post);
        }
    }
}
