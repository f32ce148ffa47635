//! Admission's effects: a decision is enforced by queueing the call, ending it, or sending it.

use std::time::Duration;

use super::Upstream;
use super::decide::{Effects, Queue};
use super::transition::Transition;
use crate::call::{
    Call, Decision, EventKind, LimitQueue, NoRetry, Phase, QueueKind, Reason, Refusal, Role, Stage,
    Step, WaitCause,
};
use crate::limits::Need;
use crate::policy::Scope;
use crate::sync::StoreConnection;
use crate::time::Time;

/// A request that is sent this often within the loop guard's span is reported as repeating.
const MANY_REPEATS: u64 = 100;

impl Upstream {
    /// Asks what the call should do now, and enforces the answer. Polling early is harmless.
    pub fn poll(&mut self, call: &mut Call, now: Time) -> Step {
        match call.phase {
            Phase::Waiting { from } if now < from => Step::Wait { until: from },
            Phase::Waiting { from } => {
                let (decision, effects) = self.check_admission(call, from, now);
                if decision == Decision::Send {
                    self.start_shadow(call, now);
                }
                self.transition(call, now).apply(decision, &effects)
            }
            Phase::InFlight { .. } => Step::Wait { until: Time::NEVER },
            Phase::Over { step, .. } => step,
            Phase::Finished => Step::Done { final_failure: false },
        }
    }

    /// `at_total` stands for the call at a limit over all upstreams. While it waits there for money,
    /// the call is in no queue here, where it would hold up those behind it.
    pub fn follow_wait(&mut self, call: &mut Call, at_total: &Call, now: Time) {
        if let Some(cause @ WaitCause::Reservations(_)) = at_total.waiting_for {
            let until = call.deadline;
            self.transition(call, now).wait(cause, until, &Effects::default());
        }
    }

    /// Stops a call that is asking for admission, as a limit over all upstreams has refused it.
    pub fn refuse(&mut self, call: &mut Call, refusal: Refusal, now: Time) -> Step {
        let Refusal { mut reason, wait, scope, .. } = refusal;
        if let Reason::Spend { id, .. } = &mut reason {
            id.scope = Scope::Total;
        }
        let decision = Decision::refusal(call, reason, wait.map(|wait| now + wait));
        self.transition(call, now).apply(decision, &Effects { scope, ..Effects::default() })
    }
}

impl Transition<'_> {
    /// The decision must be the latest made on this upstream, so that what it found free still is.
    fn apply(&mut self, decision: Decision, effects: &Effects) -> Step {
        self.record_demand(effects);
        if let Some(progress) = effects.learned {
            let is_refused = matches!(decision, Decision::Refuse { .. } | Decision::GiveUp(_));
            self.on_stopped_by_learned(progress, is_refused);
        }
        match decision {
            Decision::Send => self.send(),
            Decision::CheckHealth => self.begin_health_check(),
            Decision::Wait { cause, until } => {
                Step::Wait { until: self.wait(cause, until, effects) }
            }
            Decision::NeedLease { cause, until } => {
                Step::NeedLease { until: self.wait(cause, until, effects) }
            }
            Decision::Refuse { reason, retry_at } => {
                let wait = retry_at.map(|at| at.since(self.now));
                let refusal = Refusal::new(reason, effects.scope, wait, &mut self.call.jitter);
                self.emit(EventKind::Refused(refusal));
                self.stop(Step::Refuse(refusal))
            }
            Decision::GiveUp(why) => self.give_up(why),
        }
    }

    /// Tells the policies that the call asked, whatever the answer was. This is how a lease grows
    /// and how an instance comes to ask for the fleet's probe.
    fn record_demand(&mut self, effects: &Effects) {
        if let Some(result) = effects.breaker
            && let Some(policy) = &self.route.policy.breaker
        {
            self.route
                .breakers
                .of_mut(self.call.request.lane())
                .on_checked(result, self.now, policy);
        }
        if effects.quotas_checked > 0 {
            let needs = self.route.needs(self.call);
            let (call, now, mut unseen) = (self.call.place(), self.now, effects.quotas_checked);
            self.change_limiters(|limiter, store| {
                limiter.on_quotas_checked((call, &needs), unseen, now, store);
                unseen = unseen.saturating_sub(limiter.quotas.len());
                None
            });
        }
        if let Some(mut at) = effects.sync_by {
            if let Some(most) = effects.sync_jitter {
                at += self.call.jitter.up_to(most);
            }
            let ask = |store: &mut StoreConnection| {
                if effects.is_routine { store.sync_at_pace(at) } else { store.sync_by(at) }
            };
            ask(self.store);
            // A sync has only the labels that have asked for it.
            for level in self.call.levels.of_labels() {
                self.change_limiter(level, |_, store| ask(store));
            }
        }
    }

    /// Returns when to poll again.
    fn wait(&mut self, cause: WaitCause, mut until: Time, effects: &Effects) -> Time {
        // The time that it waited for reservations does not count against `wait`.
        if self.call.awaits_reservations() {
            self.call.phase = Phase::Waiting { from: self.now };
        }
        match effects.queue {
            Some(Queue::Store { since }) => {
                self.store.queue.join(self.call.place());
                self.call.awaits_store_since = Some(since);
            }
            // The call stays in the breaker's queue until it is sent, so that calls leave in order.
            Some(Queue::Breaker { outage_deadline }) => {
                self.join_breaker_queue();
                self.call.outage_deadline = outage_deadline;
                self.leave_limit_queues(false);
                self.leave_learned_queues(false);
                self.leave_store_queue();
            }
            Some(Queue::Limit(queue)) => {
                self.join_limit_queue(queue, effects.passed);
                self.keep_places(effects, until);
                if let LimitQueue(level, QueueKind::Tokens) = queue {
                    let tokens = self.route.needs(self.call).tokens;
                    self.change_limiter(level, |limiter, _| limiter.on_awaiting_tokens(tokens));
                }
            }
            Some(Queue::Learned) => {
                self.stand_in_limit_queues(None, effects.passed);
                self.keep_places(effects, until);
                // It would hold up the other lanes there. Only a backlog has to leave in order.
                if self.call.outage_deadline.is_none() {
                    self.leave_breaker_queue(false);
                }
                self.adapt();
            }
            None => self.leave_all_queues(false),
        }
        if effects.queue.is_some() {
            self.count_as_queued();
        }
        if let Some(most) = effects.wait_jitter {
            until += self.call.jitter.up_to(most);
        }
        self.call.delayed_by = cause.refusal().or(self.call.delayed_by);
        if self.call.waiting_for.replace(cause) != Some(cause) {
            self.emit(EventKind::Waiting { cause, until });
        }
        until
    }

    /// For a call that waits for one of the limits on its pace, and has passed others.
    fn keep_places(&mut self, effects: &Effects, until: Time) {
        let now = self.now;
        for LimitQueue(level, _) in effects.passed.filter(|it| it.1 == QueueKind::Rate) {
            self.change_limiter(level, |limiter, _| limiter.keep_permits(until, now));
        }
        match effects.learned {
            Some(progress) => self.join_learned_queues(progress),
            None => self.leave_learned_queues(false),
        }
        self.leave_store_queue();
    }

    pub(super) fn stop(&mut self, step: Step) -> Step {
        self.leave_all_queues(false);
        self.call.phase = Phase::Over { step, answered: None };
        step
    }

    /// The only place where an attempt is granted, and where anything is spent.
    fn send(&mut self) -> Step {
        let Some(attempt) = self.call.attempts.take() else {
            return self.give_up(NoRetry::AttemptsUsed);
        };
        if self.call.is_observed() {
            return self.send_observed(attempt);
        }
        let (now, first, cost) = (self.now, attempt == 1, self.route.cost);
        self.leave_all_queues(true);
        self.spend(cost);
        self.on_send_under_learned();

        let (call, route) = (&mut *self.call, &mut *self.route);
        route.budget.record_send(now, call.repeat || !first);
        route.pauses.on_send(&call.request, call.id, now);
        call.health_check = None;
        let mut permit = None;
        if let Some((breakers, cx)) = route.breakers_at(now) {
            let lane = call.request.lane();
            let failed_before = call.repeat || (!first && call.request.fingerprint.is_some());
            permit = Some(breakers.of_mut(lane).on_send(lane, failed_before, cx));
        }
        let mut sends = 0;
        if let Some(request) = call.request.fingerprint
            && let Some(policy) = &route.policy.loops
        {
            sends = route.loops.on_send((request, call.request.other_headers), first, now, policy);
        }
        call.phase = Phase::InFlight { sent: now, cost, permit };
        call.waiting_for = None;
        let deadline = (now + call.attempt_timeout).min(call.deadline);
        call.stage = Stage::Sent;
        call.held_for = Duration::ZERO;
        if !call.request.is_uploading {
            self.await_answer();
        }

        self.emit(EventKind::Sent { attempt, probe: permit.is_some_and(|permit| permit.probe) });
        self.share_hold();
        if permit.is_some_and(|permit| permit.probe) {
            self.route.breakers.plan_sync(now, self.store);
        }
        if first && sends == MANY_REPEATS {
            self.emit(EventKind::Repeating { sends });
        }
        Step::Send { attempt, deadline }
    }

    /// Takes a slot, a rate permit and all that the attempt needs from every level.
    fn spend(&mut self, cost: u64) {
        debug_assert!(!self.call.holds_slots, "an attempt left while the last still held its slot");
        let mut needs = self.route.needs(self.call);
        if self.call.role == Role::Shadow {
            (needs.units, needs.money) = (Need::exactly(0), Need::exactly(0));
        }
        let (place, now) = (self.call.place(), self.now);
        self.change_limiters(|limiter, store| {
            limiter.take(place, &needs, now, store);
            None
        });
        self.call.holds_slots = true;
        self.call.begin_charging(cost);
    }
}
