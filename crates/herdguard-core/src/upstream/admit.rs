//! Admission. Every attempt passes every check, and only then is anything spent.

use std::time::Duration;

use super::{Turn, Upstream};
use crate::breaker::{self, Applicant};
use crate::call::{Call, Phase, Scope, Step};
use crate::event::{EventKind, Trip};
use crate::pause;
use crate::policy::OnEmptyBudget;
use crate::refusal::{Reason, Refusal};
use crate::time::Time;

/// What a refusal advises when nothing says how long the cause will last.
pub(super) const SOON: Duration = Duration::from_secs(1);

/// How often a call that waited out an outage looks whether the budget has refilled.
const BUDGET_RECHECK: Duration = Duration::from_millis(100);

/// Sends of one request within its counting span that are worth telling someone about.
const MANY_REPEATS: u64 = 100;

/// Why an attempt is not leaving now.
pub(super) enum Stop {
    Wait(Reason, Time),
    NeedLease(Reason, Time),
    /// Only a retry waits for this, so it is never the reason for a refusal.
    WaitForBudget(Time),
    Refuse(Reason, Option<Time>),
    NoBudget,
    TooLate,
}

pub(super) type Check = Result<(), Stop>;

impl Upstream {
    /// Asks what the call should do now. Polling early is harmless.
    pub fn poll(&mut self, call: &mut Call, now: Time) -> Step {
        match call.phase {
            Phase::Waiting { from } if now < from => Step::Wait { until: from },
            Phase::Waiting { from } => self.turn(call, now).admit(from),
            Phase::InFlight { .. } => Step::Wait { until: Time::NEVER },
            Phase::Over { step, .. } => step,
        }
    }
}

impl Turn<'_> {
    fn admit(&mut self, since: Time) -> Step {
        let step = match self.check(since) {
            Ok(()) => match self.send() {
                Some(step) => return step,
                None => Step::Done { final_failure: true },
            },
            Err(Stop::Wait(reason, until)) => {
                self.leave_store_line();
                self.call.waited_for = Some(reason);
                return Step::Wait { until };
            }
            Err(Stop::NeedLease(reason, until)) => {
                self.call.waited_for = Some(reason);
                return Step::NeedLease { until };
            }
            Err(Stop::WaitForBudget(until)) => return Step::Wait { until },
            Err(Stop::Refuse(reason, retry_at)) if self.call.is_first_attempt() => {
                let wait = retry_at.map(|at| at.since(self.now));
                let refusal = Refusal::new(reason, wait, &mut self.call.jitter);
                self.emit(EventKind::Refused(refusal));
                Step::Refuse(refusal)
            }
            Err(Stop::Refuse(..) | Stop::TooLate) => Step::Done { final_failure: true },
            Err(Stop::NoBudget) => {
                self.on_empty_budget();
                Step::Done { final_failure: true }
            }
        };
        self.leave_lines();
        self.call.phase = Phase::Over { step, answered: false };
        step
    }

    fn check(&mut self, since: Time) -> Check {
        let expired = self.now >= self.call.deadline;
        if !self.call.is_first_attempt() && (expired || !self.call.replayable) {
            return Err(Stop::TooLate);
        }
        let patience = self.patience(since + self.route.policy.wait);
        // A queued call has had its news. More would cost it its turn, or a second wait on a
        // store that has frozen.
        if self.call.in_limit_line.is_none() && self.link.is_stale(self.now) {
            self.await_store(Reason::Store, self.now)?;
        }
        if self.link.is_paused() {
            return Err(Stop::Refuse(Reason::ManualPause, None));
        }
        self.check_loop()?;
        self.check_pause(since, patience)?;
        self.check_breaker(patience)?;
        // Before the queues, so that no call waits, or uses a turn, only to find the quota spent.
        self.check_quota()?;
        let on_route = self.route.limiter.has_queues();
        if on_route {
            self.check_slots(Scope::Route, since, patience)?;
        }
        self.check_slots(Scope::Upstream, since, patience)?;
        if on_route {
            self.check_rate(Scope::Route, since, patience)?;
        }
        self.check_rate(Scope::Upstream, since, patience)?;
        match self.call.waited_for {
            // An attempt with no time left would be paid for, and its answer thrown away.
            Some(reason) if expired => Err(Stop::Refuse(reason, Some(self.now + SOON))),
            _ => self.check_budget(),
        }
    }

    /// The latest that the call can leave. One that waits out an outage may take that long over
    /// the other checks too, or a queue that drains into a rate limit would be refused there.
    fn patience(&self, until: Time) -> Time {
        until.max(self.call.outage_until.unwrap_or(Time::ZERO)).min(self.call.deadline)
    }

    fn check_loop(&self) -> Check {
        let (Some(request), Some(policy)) =
            (self.call.request.fingerprint, &self.route.policy.loops)
        else {
            return Ok(());
        };
        let checked =
            self.route.loops.check(request, self.call.is_first_attempt(), self.now, policy);
        checked.map_err(|(reason, until)| Stop::Refuse(reason, Some(until)))
    }

    fn check_pause(&mut self, since: Time, mut patience: Time) -> Check {
        let retry = &self.route.policy.retry;
        if !self.call.is_first_attempt() {
            patience = patience.max(self.patience(since + retry.cap));
        }
        match self.route.pauses.check(self.call.request.credential, self.now) {
            Ok(()) => Ok(()),
            Err(pause::Blocked::Until(end)) if end < patience => {
                let spread = self.call.jitter.up_to(retry.base.min(patience.since(end)));
                // Other accounts are not paused, and must not queue behind this one.
                self.leave_lines();
                Err(Stop::Wait(Reason::ProviderPause, end + spread))
            }
            Err(pause::Blocked::Until(end)) => Err(Stop::Refuse(Reason::ProviderPause, Some(end))),
            Err(pause::Blocked::ByTest) => {
                Err(Stop::Refuse(Reason::ProviderPause, Some(self.now + SOON)))
            }
        }
    }

    fn check_breaker(&mut self, patience: Time) -> Check {
        let Some(policy) = self.route.policy.breaker else { return Ok(()) };
        let call = &*self.call;
        let waits_until = (!policy.wait.is_zero())
            .then(|| call.outage_until.unwrap_or(self.now + policy.wait).min(call.deadline));
        let resendable = call.is_safe_to_resend(self.route.policy.retry.non_idempotent);
        let applicant = Applicant {
            id: call.id,
            first_attempt: call.is_first_attempt(),
            repeat: call.repeat,
            can_fail: call.attempts.left() > 1 && call.replayable && resendable,
            waits_until,
            is_waiting: call.in_breaker_line,
        };
        let outage_patience = waits_until.unwrap_or(Time::ZERO);
        let (reason, turn, patience, retry_at) =
            match self.route.breaker.check(&applicant, self.now, &policy) {
                Ok(()) => return Ok(()),
                Err(breaker::Blocked::Hushed { turn }) if turn >= patience => return Ok(()),
                Err(breaker::Blocked::Hushed { turn }) => {
                    self.leave_lines();
                    return Err(Stop::Wait(Reason::BreakerOpen, turn));
                }
                Err(breaker::Blocked::NeedsProbe) => {
                    self.await_store(Reason::BreakerOpen, self.now)?;
                    (Reason::BreakerOpen, self.now + SOON, outage_patience, self.now + SOON)
                }
                Err(breaker::Blocked::Open { turn, next_probe }) => {
                    (Reason::BreakerOpen, turn, outage_patience, next_probe)
                }
                Err(breaker::Blocked::Recovering { turn }) => {
                    (Reason::Recovering, turn, patience.max(outage_patience), self.now + SOON)
                }
            };
        if self.now >= patience || !self.route.breaker.line.join(self.call.id) {
            return Err(Stop::Refuse(reason, Some(retry_at)));
        }
        // It stays in this line until it is sent, so that the queue leaves in order.
        self.call.in_breaker_line = true;
        self.call.outage_until = waits_until;
        self.leave_limit_line();
        Err(Stop::Wait(reason, turn.min(patience)))
    }

    fn check_budget(&mut self) -> Check {
        if self.call.is_first_attempt() || self.has_budget() {
            return Ok(());
        }
        // The first attempts behind it in the queue will refill the budget as they leave.
        match self.call.outage_until {
            Some(until) if self.now + BUDGET_RECHECK < until => {
                self.leave_lines();
                Err(Stop::WaitForBudget(self.now + BUDGET_RECHECK))
            }
            _ => Err(Stop::NoBudget),
        }
    }

    pub(super) fn has_budget(&mut self) -> bool {
        self.route.budget.allows_retry(self.now, &self.route.policy.retry)
    }

    pub(super) fn on_empty_budget(&mut self) {
        self.emit(EventKind::BudgetEmpty);
        let policy = &self.route.policy;
        if let (OnEmptyBudget::OpenBreaker, Some(breaker)) =
            (policy.retry.on_empty_budget, &policy.breaker)
        {
            let change = self.route.breaker.open(Trip::BudgetEmpty, self.now, breaker);
            self.on_breaker_change(change);
        }
    }

    /// The only place where an attempt is granted, and where anything is spent.
    fn send(&mut self) -> Option<Step> {
        let attempt = self.call.attempts.take()?;
        self.leave_lines();
        let (now, first) = (self.now, attempt == 1);
        let (call, route) = (&mut *self.call, &mut *self.route);
        if self.limiter.take(route.cost, now) | route.limiter.take(route.cost, now) {
            self.link.want_by(now);
        }
        self.link.touch();
        (call.holds_slots, call.charged) = (true, route.cost);
        route.budget.record_send(now, call.repeat || !first);
        route.pauses.on_send(call.request.credential, call.id);
        let breaker = route.policy.breaker.as_ref();
        let failed_before = call.repeat || (!first && call.request.fingerprint.is_some());
        let pass =
            breaker.map(|policy| route.breaker.on_send(failed_before, now, &route.usual, policy));
        let loops = call.request.fingerprint.zip(route.policy.loops.as_ref());
        let sends = loops.map(|(request, policy)| route.loops.on_send(request, first, now, policy));
        call.phase = Phase::InFlight { sent: now, pass };
        let deadline = (now + route.policy.timeout.attempt).min(call.deadline);

        self.emit(EventKind::Sent { attempt, probe: pass.is_some_and(|pass| pass.probe) });
        self.post_hold();
        if first && sends == Some(MANY_REPEATS) {
            self.emit(EventKind::Repeating { sends: MANY_REPEATS });
        }
        Some(Step::Send { attempt, deadline })
    }
}
