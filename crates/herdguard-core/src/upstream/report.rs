//! What follows an attempt: the call retries or ends.

use std::time::Duration;

use super::Upstream;
use super::charge::Fate;
use super::shadow::Progress;
use super::transition::Transition;
use crate::call::{
    Answered, BreakerPermit, Call, CallEnd, Credential, Ending, EventKind, Fault, Level, NoRetry,
    Outcome, Phase, Role, Stage, Step,
};
use crate::health::breaker::Signal;
use crate::policy::{Profile, Unit};
use crate::time::Time;

impl Upstream {
    /// Gives the outcome of the attempt in flight. The answer is `Wait` or `Done`.
    pub fn report(&mut self, call: &mut Call, outcome: Outcome, now: Time) -> Step {
        call.note_stream(outcome, now);
        let Phase::InFlight { sent, cost, permit } = call.phase else {
            return Step::Done { final_failure: false };
        };
        call.was_told_to_wait = outcome.is_told_to_wait();
        let for_shadow = call.is_observed().then(|| {
            let readings = std::mem::take(&mut call.readings);
            Progress::Reported(outcome, readings, call.bill_for_shadow())
        });
        let mut transition = self.transition(call, now);
        let fate = Fate::of(outcome);
        if fate == Fate::Unsent {
            transition.refund(cost, sent);
        }
        if !matches!(outcome, Outcome::Answered(answer) if answer.ends_later()) {
            transition.settle(fate);
        }
        let counts = !transition.is_early_timeout(outcome, sent);
        transition.end_attempt(counts.then_some(outcome), sent, permit);
        let step = transition.retry_or_stop(outcome, sent, permit);
        self.hosts.watch_if_troubled((call.request.route, call.host), now);
        if let Some(progress) = for_shadow {
            self.tell_shadow(call, progress, now);
        }
        step
    }

    /// Ends a call at any point, releases all that it holds, and emits its `CallEnded`. Finishing
    /// it again does nothing.
    pub fn finish(&mut self, call: &mut Call, ending: Ending, now: Time) {
        if matches!(call.phase, Phase::Finished) {
            return;
        }
        if call.is_observed() {
            self.shadows.in_flight -= u32::from(call.attempts());
            let progress = Progress::Finished(ending, call.stage, call.bill_for_shadow());
            self.tell_shadow(call, progress, now);
        }
        let ending = call.read_ending(ending);
        let mut transition = self.transition(call, now);
        transition.end_stream(ending);
        transition.finish(ending);
        for level in call.levels.of_labels() {
            if let Level::Each(kind) = level {
                self.allowances.close(call.allowances[kind as usize], now);
            }
        }
        let route = self.routes.for_call_mut(call.request.route);
        if !call.host.is_none() {
            route.on_call_finished();
            self.hosts.watch_if_troubled((route.id, call.host), now);
        }
        if route.is_drained() {
            self.routes.free_drained(&self.store);
            // If the route has a quota, it is freed once a sync has stated its final spend.
            self.store.sync_by(now);
        }
    }
}

impl Transition<'_> {
    fn retry_or_stop(
        &mut self,
        outcome: Outcome,
        sent: Time,
        permit: Option<BreakerPermit>,
    ) -> Step {
        if self.call.is_observed() {
            return self.stop(Step::Done { final_failure: false });
        }
        let why = match self.plan_retry(outcome) {
            Ok(from) => {
                self.release_slots();
                self.call.phase = Phase::Waiting { from };
                let (attempt, delay) = (self.call.attempts() + 1, from.since(self.now));
                self.emit(EventKind::RetryPlanned { attempt, delay });
                return Step::Wait { until: from };
            }
            Err(why) => why,
        };
        if outcome.is_failure(&self.route.policy.retry.when) {
            return self.give_up(why);
        }
        let step = Step::Done { final_failure: false };
        let answered = Answered { sent, permit, rejected: self.is_rejection(outcome) };
        self.call.phase = Phase::Over { step, answered: Some(answered) };
        step
    }

    /// Ends the call's attempts with the last one's failure.
    pub(super) fn give_up(&mut self, why: NoRetry) -> Step {
        if why == NoRetry::BudgetEmpty {
            self.on_empty_budget();
        }
        if let Some(request) = self.call.request.fingerprint
            && self.call.attempts() > 1
            && self.call.attempts.left() <= 1
        {
            self.route.loops.on_retries_used(request, self.now);
        }
        self.emit(EventKind::NotRetried(why));
        let has_profile = self.route.policy.profile.name != Profile::NONE.name;
        self.stop(Step::Done { final_failure: self.call.is_final(why, has_profile) })
    }

    /// A 401 to a request with no credential is a challenge, which many logins begin with.
    fn is_rejection(&self, outcome: Outcome) -> bool {
        let Outcome::Answered(answer) = outcome else { return false };
        let is_anonymous = self.call.request.credential == Credential::default();
        answer.is_rejection() && !(answer.status == 401 && is_anonymous)
    }

    fn finish(&mut self, ending: Ending) {
        let phase = std::mem::replace(&mut self.call.phase, Phase::Finished);
        let end = match (phase, ending) {
            (Phase::Over { step: Step::Refuse(_), .. }, _) => CallEnd::Refused,
            (Phase::Over { .. }, Ending::Completed) => CallEnd::Completed,
            (_, Ending::Completed | Ending::Left) => CallEnd::CallerLeft,
            (_, Ending::CutOff | Ending::StreamError(_)) => CallEnd::CutOff,
            (_, Ending::BadRequest) => CallEnd::BadRequest,
        };
        match phase {
            Phase::InFlight { sent, cost, permit } => {
                if self.call.stage != Stage::Sent {
                    self.refund(cost, sent);
                    self.settle(Fate::Unsent);
                }
                let fault = self.fault_of_leaving(sent).filter(|_| end == CallEnd::CallerLeft);
                self.end_attempt(fault.map(Outcome::Failed), sent, permit);
            }
            Phase::Over { answered: Some(answered), .. } => {
                self.end_response(answered, ending);
                self.time_cycle(self.call.began);
            }
            Phase::Waiting { .. } if self.call.is_in_learned_queues => {
                self.route.adaptive.on_given_up(self.call.place(), self.now);
            }
            Phase::Over { .. } | Phase::Waiting { .. } | Phase::Finished => {}
        }
        self.settle(Fate::Served);
        self.end_health_check(Signal::Declined);
        self.leave_all_queues(false);
        self.release_slots();
        self.route.on_call_finished();
        self.route.used_at = self.now;
        self.emit(EventKind::CallEnded {
            end,
            attempts: self.call.attempts(),
            units: self.call.units,
            cost: self.call.cost(),
            took: self.now.since(self.call.began),
        });
    }

    /// How long the attempt has taken, less the time that the guard or its caller held it up.
    pub(super) fn time_at_api(&self, sent: Time) -> Duration {
        self.now.since(sent).saturating_sub(self.call.held_for)
    }

    /// A caller who gives up on an overdue attempt has met a timeout of its own.
    fn fault_of_leaving(&self, sent: Time) -> Option<Fault> {
        // The time that its body took to arrive was the caller's own.
        let is_uploading = self.call.stage == Stage::Sent && !self.call.is_unanswered;
        if is_uploading || self.time_at_api(sent) < self.route.baseline.overdue() {
            return None;
        }
        match self.call.stage {
            Stage::Connecting => Some(Fault::ConnectTimeout),
            Stage::Held => None,
            Stage::Sent => Some(Fault::Timeout),
        }
    }

    /// Gives back the quota units of an attempt that never left. What it only reserved is settled.
    fn refund(&mut self, cost: u64, sent: Time) {
        debug_assert!(cost <= self.call.units, "a call was refunded more than it was charged");
        self.call.units = self.call.units.saturating_sub(cost);
        if self.call.role == Role::Shadow {
            return;
        }
        let call = self.call.id;
        self.change_limiters(|limiter, store| {
            for lease in &mut limiter.quotas {
                if lease.id.unit == Unit::QuotaUnits && !lease.has_reserved_for(call) {
                    lease.refund(cost, sent);
                    store.sync_by(lease.next_sync());
                }
            }
            None
        });
    }

    /// Whether the call's own deadline, or the guard, cut the attempt short. That says nothing about
    /// the API, and if it counted, one caller with a short deadline could open the breaker for all.
    fn is_early_timeout(&self, outcome: Outcome, sent: Time) -> bool {
        let timeout = &self.route.policy.timeout;
        let allowed = match outcome {
            Outcome::Failed(Fault::Timeout) => self.call.attempt_timeout,
            Outcome::Failed(Fault::ConnectTimeout) => {
                self.call.attempt_timeout.min(timeout.connect)
            }
            _ => return false,
        };
        let allowed = allowed.min(timeout.total(self.call.request.stretch()));
        self.call.stage == Stage::Held
            || self.time_at_api(sent) < self.route.baseline.overdue().min(allowed / 2)
    }
}
