//! One change to one call, with everything that the change may touch.

use super::notices::Notices;
use super::outbox::Outbox;
use super::routes::Route;
use crate::call::{Call, EventKind, Level, LimitQueue, Trip, WaitQueue};
use crate::limits::Limiter;
use crate::policy::OnEmptyBudget;
use crate::sync::{NoticeKind, StoreConnection};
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

    fn limit_queue(&mut self, queue: LimitQueue) -> &mut WaitQueue {
        let (LimitQueue::Concurrency(level) | LimitQueue::Rate(level)) = queue;
        let limiter = match level {
            Level::Route => &mut self.route.limiter,
            Level::Upstream => &mut *self.limiter,
        };
        match queue {
            LimitQueue::Concurrency(_) => &mut limiter.concurrency.queue,
            LimitQueue::Rate(_) => &mut limiter.rate_queue,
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

    pub fn leave_all_queues(&mut self) {
        self.leave_store_queue();
        self.leave_limit_queue();
        if std::mem::take(&mut self.call.in_breaker_queue) {
            self.outbox.wakeups.extend(self.route.breaker.queue.leave(self.call.id));
        }
        debug_assert!(!self.is_queued(), "{:?} is in a queue that it did not record", self.call.id);
    }

    fn is_queued(&self) -> bool {
        let queues = [
            &self.store.queue,
            &self.route.breaker.queue,
            &self.route.limiter.concurrency.queue,
            &self.route.limiter.rate_queue,
            &self.limiter.concurrency.queue,
            &self.limiter.rate_queue,
        ];
        queues.iter().any(|queue| queue.contains(self.call.id))
    }

    pub fn release_slots(&mut self) {
        if std::mem::take(&mut self.call.holds_slots) {
            self.store.mark_dirty();
            self.outbox.wakeups.extend(self.route.limiter.concurrency.release());
            self.outbox.wakeups.extend(self.limiter.concurrency.release());
        }
    }

    pub fn on_breaker_change(&mut self, change: Option<EventKind>) {
        let request = self.call.request.fingerprint;
        self.route.on_breaker_change(change, request, self.now, self.outbox, self.store);
    }

    pub fn on_empty_budget(&mut self) {
        self.emit(EventKind::BudgetEmpty);
        let policy = &self.route.policy;
        if policy.retry.on_empty_budget == OnEmptyBudget::OpenBreaker
            && let Some(breaker) = &policy.breaker
        {
            let change = self.route.breaker.open(Trip::BudgetEmpty, self.now, breaker);
            self.on_breaker_change(change);
        }
    }

    /// Sends a notice to the other instances, if there can be any.
    pub fn tell_fleet(&mut self, kind: NoticeKind, key: u64, until: Time) {
        if self.store.params.shared {
            self.notices.post(self.route.id, kind, key, until);
            self.store.sync_by(self.now);
        }
    }

    /// Tells the fleet of the hold on this call's request, if there is one.
    pub fn share_hold(&mut self) {
        if self.store.params.shared
            && let Some(request) = self.call.request.fingerprint
            && let Some((kind, until)) = self.route.loops.hold_on(request, self.now)
        {
            self.tell_fleet(kind, request.0, until);
        }
    }
}
