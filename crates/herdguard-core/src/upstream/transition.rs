//! One change to one call, with everything that the change may touch.

use super::notices::Notices;
use super::outbox::Outbox;
use super::routes::Route;
use crate::call::{Call, EventKind, Level, LimitQueue, Trip, WaitQueue};
use crate::limits::Limiter;
use crate::policy::OnEmptyBudget;
use crate::sync::{Post, StoreConnection};
use crate::time::Time;

pub(super) struct Transition<'a> {
    pub now: Time,
    pub call: &'a mut Call,
    pub route: &'a mut Route,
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

    pub fn limiter_at(&mut self, level: Level) -> &mut Limiter {
        match level {
            Level::Route => &mut self.route.limiter,
            Level::Upstream => self.limiter,
        }
    }

    fn limit_queue(&mut self, queue: LimitQueue) -> &mut WaitQueue {
        match queue {
            LimitQueue::Reservations(level) => &mut self.limiter_at(level).reservation_queue,
            LimitQueue::Concurrency(level) => &mut self.limiter_at(level).concurrency.queue,
            LimitQueue::Rate(level) => &mut self.limiter_at(level).rate_queue,
            LimitQueue::Tokens(level) => &mut self.limiter_at(level).token_queue,
        }
    }

    /// A call is in at most one limit's queue, so it leaves any other.
    pub fn join_limit_queue(&mut self, queue: LimitQueue) {
        if self.call.in_limit_queue != Some(queue) {
            self.leave_limit_queue();
            let id = self.call.id;
            self.limit_queue(queue).join(id);
            self.call.in_limit_queue = Some(queue);
        }
    }

    pub fn leave_limit_queue(&mut self) {
        if let Some(queue) = self.call.in_limit_queue.take() {
            let id = self.call.id;
            let next = self.limit_queue(queue).leave(id);
            self.outbox.wakeups.extend(next);
        }
    }

    pub fn leave_store_queue(&mut self) {
        if self.call.awaits_store_since.take().is_some() {
            self.store.queue.leave(self.call.id);
        }
    }

    /// A call is in at most one breaker's queue, so it leaves any other.
    pub fn join_breaker_queue(&mut self) {
        let id = self.route.breakers.of(self.call.request.lane()).id;
        if self.call.in_breaker_queue != Some(id) {
            self.leave_breaker_queue();
            self.route.breakers.of_mut(self.call.request.lane()).queue.join(self.call.id);
            self.call.in_breaker_queue = Some(id);
        }
    }

    fn leave_breaker_queue(&mut self) {
        let id = self.call.in_breaker_queue.take();
        if let Some(queue) = id.and_then(|id| self.route.breakers.queue_mut(id)) {
            self.outbox.wakeups.extend(queue.leave(self.call.id));
        }
    }

    pub fn leave_all_queues(&mut self) {
        self.leave_store_queue();
        self.leave_limit_queue();
        self.leave_breaker_queue();
        debug_assert!(!self.is_queued(), "{:?} is in a queue that it did not record", self.call.id);
    }

    fn is_queued(&self) -> bool {
        let limits = self.route.limiter.queues().into_iter().chain(self.limiter.queues());
        let breakers = self.route.breakers.iter().map(|breaker| &breaker.queue);
        limits.chain(breakers).chain([&self.store.queue]).any(|queue| queue.contains(self.call.id))
    }

    /// Counts the attempt in flight as sent and unanswered.
    pub fn await_answer(&mut self) {
        if !std::mem::replace(&mut self.call.is_unanswered, true) {
            self.route.limiter.concurrency.unanswered += 1;
            self.limiter.concurrency.unanswered += 1;
        }
    }

    pub fn stop_awaiting_answer(&mut self) {
        if std::mem::take(&mut self.call.is_unanswered) {
            self.outbox.wakeups.extend(self.route.limiter.concurrency.on_answered());
            self.outbox.wakeups.extend(self.limiter.concurrency.on_answered());
        }
    }

    pub fn release_slots(&mut self) {
        if std::mem::take(&mut self.call.holds_slots) {
            self.outbox.wakeups.extend(self.route.limiter.release(self.store));
            self.outbox.wakeups.extend(self.limiter.release(self.store));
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
            self.notices.post(self.route.id, post);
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
