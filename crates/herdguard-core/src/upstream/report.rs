//! What follows an attempt: the policies learn from it, and the call retries or ends.

use std::time::Duration;

use super::{Turn, Upstream};
use crate::breaker::{BreakerState, Pass, Sign};
use crate::call::{Call, Phase, Step};
use crate::event::EventKind;
use crate::exchange::NoticeKind;
use crate::outcome::{Answer, Fault, Outcome};
use crate::policy::{MAX_PAUSE, Meaning};
use crate::time::Time;

/// Even a backoff of zero ends in the future, as every wait does.
const LEAST_DELAY: Duration = Duration::from_nanos(1);

/// How a call came to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The caller has its result, or has hung up.
    Left,
    /// The upstream broke off, or stalled in, the body of its response.
    CutOff,
    /// The caller's own request broke off, which says nothing of the upstream.
    BadRequest,
}

impl Upstream {
    /// Gives the outcome of the attempt in flight. The answer is `Wait` or `Done`.
    pub fn report(&mut self, call: &mut Call, outcome: Outcome, now: Time) -> Step {
        let Phase::InFlight { sent, pass } = call.phase else {
            return Step::Done { final_failure: false };
        };
        let mut turn = self.turn(call, now);
        if matches!(outcome, Outcome::Failed(fault) if fault.is_unsent()) {
            let leases = turn.limiter.leases.iter_mut().chain(&mut turn.route.limiter.leases);
            leases.for_each(|lease| lease.refund(turn.call.charged, sent));
        }
        let telling = !turn.is_hasty_timeout(outcome, now.since(sent));
        turn.learn(telling.then_some(outcome), sent, pass);
        match turn.plan_retry(outcome) {
            Ok(from) => {
                turn.release_slots();
                turn.call.phase = Phase::Waiting { from };
                Step::Wait { until: from }
            }
            Err(NoRetry { final_failure }) => {
                let answered = !outcome.is_failure(&turn.route.policy.retry.when);
                let step = Step::Done { final_failure };
                turn.call.phase = Phase::Over { step, answered };
                step
            }
        }
    }

    /// Ends a call at any point, and releases all that it holds. Later calls to it do nothing.
    pub fn finish(&mut self, call: &mut Call, ending: Ending, now: Time) {
        let over = Phase::Over { step: Step::Done { final_failure: false }, answered: false };
        let phase = std::mem::replace(&mut call.phase, over);
        let mut turn = self.turn(call, now);
        match phase {
            Phase::InFlight { sent, pass } => {
                let gave_up =
                    ending == Ending::Left && now.since(sent) >= turn.route.usual.overdue();
                turn.learn(gave_up.then_some(Outcome::Failed(Fault::Timeout)), sent, pass);
            }
            // To the caller a cut-off body is a network error, and keeps its loop going.
            Phase::Over { answered: true, .. } if ending == Ending::CutOff => {
                turn.count_failure();
            }
            Phase::Over { answered: true, .. } => turn.count_answer(),
            Phase::Over { .. } | Phase::Waiting { .. } => {}
        }
        turn.leave_lines();
        turn.release_slots();
    }
}

struct NoRetry {
    final_failure: bool,
}

impl Turn<'_> {
    /// An attempt cut short by the call's deadline is like an early hang-up. If it counted, one
    /// impatient caller could open the breaker for all.
    fn is_hasty_timeout(&self, outcome: Outcome, took: Duration) -> bool {
        let timeout = &self.route.policy.timeout;
        let allowed = match outcome {
            Outcome::Failed(Fault::Timeout) => timeout.attempt,
            Outcome::Failed(Fault::ConnectTimeout) => timeout.attempt.min(timeout.connect),
            _ => return false,
        };
        took < self.route.usual.overdue().min(allowed.min(timeout.total) / 2)
    }

    fn learn(&mut self, outcome: Option<Outcome>, sent: Time, pass: Option<Pass>) {
        let (now, took) = (self.now, self.now.since(sent));
        self.emit(EventKind::Ended { attempt: self.call.attempts(), outcome, took });
        let failed = outcome.is_some_and(|known| known.is_failure(&self.route.policy.retry.when));
        let is_news = failed && self.count_failure();
        let answer = match outcome {
            Some(Outcome::Answered(answer)) => Some(answer),
            _ => None,
        };
        self.obey(answer.filter(|_| failed), answer.is_some());

        let sign = match (outcome, answer.map(|answer| answer.meaning)) {
            (None, _) => Sign::Nothing,
            (_, Some(Meaning::Success)) => Sign::Success,
            (_, Some(Meaning::ClientError)) if !failed => Sign::Answer,
            (_, Some(Meaning::Failure) | None) if is_news => Sign::Failure,
            (_, Some(Meaning::Failure) | None) => Sign::RepeatedFailure,
            (_, Some(_)) => Sign::Declined,
        };
        let route = &mut *self.route;
        if matches!(sign, Sign::Success | Sign::Answer)
            && route.breaker.state() == BreakerState::Closed
        {
            route.usual.record(now, took);
        }
        if let Some((pass, policy)) = pass.zip(route.policy.breaker.as_ref()) {
            let change = route.breaker.on_result(pass, sign, (sent, now), &route.usual, policy);
            self.on_breaker_change(change);
        }
    }

    /// Starts the pause that a failed response asks for, and ends the test of an earlier one.
    fn obey(&mut self, failure: Option<Answer>, answered: bool) {
        let credential = self.call.request.credential;
        self.route.pauses.on_result(credential, self.call.id, answered);
        let Some(answer) = failure else { return };
        if answer.meaning == Meaning::OutOfCredit {
            self.emit(EventKind::OutOfCredit);
        }
        let Some(hint) = answer.wait else { return };
        let (until, then_test) = (self.now + hint.min(MAX_PAUSE), hint > MAX_PAUSE);
        if self.route.pauses.start(credential, self.now, until, then_test) {
            self.emit(EventKind::ProviderPaused { until });
            self.post(NoticeKind::Pause { then_test }, credential.0, until);
        }
    }

    /// Returns whether this is the request's first failure in a row.
    fn count_failure(&mut self) -> bool {
        let loops = self.call.request.fingerprint.zip(self.route.policy.loops.as_ref());
        let Some((request, policy)) = loops else { return true };
        let failure = self.route.loops.on_failure(request, self.now, policy);
        if let Some(until) = failure.held_until {
            self.emit(EventKind::Held { failures: failure.in_a_row, until });
            self.post_hold();
        } else if failure.is_first && self.link.terms.shared {
            self.notices.post_first_failure(self.call.slot, request, self.now, self.link.size);
        }
        failure.is_first
    }

    fn count_answer(&mut self) {
        let Some(request) = self.call.request.fingerprint else { return };
        if self.route.loops.on_answer(request, self.now) {
            self.emit(EventKind::Released);
            self.post(NoticeKind::Release, request.0, self.now);
        }
    }

    pub(super) fn on_breaker_change(&mut self, change: Option<EventKind>) {
        let about = (self.call.request.route, self.call.request.fingerprint);
        self.route.on_breaker_change(change, about, self.now, self.outbox, self.link);
    }

    fn post(&mut self, kind: NoticeKind, key: u64, until: Time) {
        if self.link.terms.shared {
            self.notices.post(self.call.slot, kind, key, until);
            self.link.want_by(self.now);
        }
    }

    /// Tells the fleet of the hold on this call's request, if there is one.
    pub(super) fn post_hold(&mut self) {
        let Some(request) = self.call.request.fingerprint.filter(|_| self.link.terms.shared) else {
            return;
        };
        if let Some((kind, until)) = self.route.loops.hold_on(request, self.now) {
            self.post(kind, request.0, until);
        }
    }

    /// When the next attempt may ask for admission, if there is to be one.
    fn plan_retry(&mut self, outcome: Outcome) -> Result<Time, NoRetry> {
        let retry = &self.route.policy.retry;
        let (hint, unsent, out_of_credit) = match outcome {
            Outcome::Answered(a) => (a.wait, false, a.meaning == Meaning::OutOfCredit),
            Outcome::Failed(fault) => (None, fault.is_unsent(), false),
        };
        let retried = self.call.attempts() > 1;
        if !outcome.asks_for_retry(&retry.when) {
            let final_failure = out_of_credit || (retried && outcome.is_failure(&retry.when));
            return Err(NoRetry { final_failure });
        }

        let possible = retry.attempts > 1
            && self.call.replayable
            && (unsent || self.call.is_safe_to_resend(retry.non_idempotent))
            && hint.is_none_or(|hint| hint <= retry.cap);
        let (backoff, base, cap) = (retry.backoff, retry.base, retry.cap);
        if self.call.repeat && !self.has_budget() {
            self.on_empty_budget();
            return Err(NoRetry { final_failure: true });
        }
        // A retry that we cannot make is left to the caller's SDK, which may know that it is safe.
        if !possible {
            return Err(NoRetry { final_failure: retried });
        }
        if self.call.attempts.left() == 0 || self.is_hopeless() {
            return Err(NoRetry { final_failure: true });
        }

        let call = &mut *self.call;
        call.last_delay =
            backoff.delay(base, cap, call.attempts().into(), call.last_delay, &mut call.jitter);
        let hinted = hint.map(|hint| hint + call.jitter.up_to(base.max(hint / 5).min(cap)));
        let from = self.now + call.last_delay.max(hinted.unwrap_or(LEAST_DELAY));
        if from < call.deadline { Ok(from) } else { Err(NoRetry { final_failure: retried }) }
    }

    /// Whether the retry would be refused anyway, so the caller need not sit through a backoff.
    /// With `breaker.wait` it may instead ride out the outage that this failure is part of.
    fn is_hopeless(&mut self) -> bool {
        if self.route.policy.breaker.is_some_and(|breaker| !breaker.wait.is_zero()) {
            return false;
        }
        if self.route.breaker.state() == BreakerState::Open {
            return true;
        }
        let empty = !self.has_budget();
        if empty {
            self.on_empty_budget();
        }
        empty
    }
}
