//! What the policies learn from an attempt, and from how its response ends.

use super::transition::Transition;
use crate::call::{
    Answer, Answered, BreakerPermit, Ending, EventKind, Fault, Outcome, StreamError,
};
use crate::health::breaker::{Report, Signal};
use crate::health::pause::Wait;
use crate::health::{BreakerState, Setback};
use crate::policy::{MAX_PAUSE, Meaning};
use crate::sync::Notice;
use crate::time::Time;

impl Transition<'_> {
    /// Gives the attempt's result to each policy. `None` is a result that shows nothing.
    pub(super) fn end_attempt(
        &mut self,
        outcome: Option<Outcome>,
        sent: Time,
        permit: Option<BreakerPermit>,
    ) {
        let (now, took, lane) = (self.now, self.now.since(sent), self.call.request.lane());
        self.emit(EventKind::AttemptEnded { attempt: self.call.attempts(), outcome, took });
        self.stop_awaiting_answer();
        if self.call.is_observed() {
            if let Some(outcome) = outcome {
                self.route.observed.on_result(outcome, lane, took, now);
            }
            return;
        }
        let outcome = outcome.filter(|&outcome| outcome != Outcome::Failed(Fault::Local));
        let failed = outcome.is_some_and(|known| known.is_failure(&self.route.policy.retry.when));
        let told_to_wait = outcome.is_some_and(Outcome::is_told_to_wait);
        let setback = if told_to_wait { Setback::ToldToWait } else { Setback::Failure };
        let is_first_failure = failed && self.record_setback(setback, sent);

        self.learn_limits(outcome, is_first_failure, sent);

        let answer = match outcome {
            Some(Outcome::Answered(answer)) => Some(answer),
            _ => None,
        };
        self.route.pauses.on_result(&self.call.request, self.call.id, answer.is_some());
        if let Some(answer) = answer {
            self.follow_provider(answer, failed, sent);
        }

        let signal = match (outcome, answer.map(|answer| answer.meaning)) {
            (None, _) => Signal::Nothing,
            (_, Some(Meaning::Success)) => Signal::Success,
            (_, Some(Meaning::ClientError)) if !failed => Signal::Answer,
            (_, Some(Meaning::Failure) | None) if is_first_failure => Signal::Failure,
            (_, Some(Meaning::Failure) | None) => Signal::RepeatedFailure,
            (_, Some(_)) => Signal::Declined,
        };
        if matches!(signal, Signal::Success | Signal::Answer)
            && self.route.breakers.of(lane).state() == BreakerState::Closed
        {
            self.route.baseline.record(now, self.time_at_api(sent));
        }
        if let Some(permit) = permit
            && let Some((breakers, cx)) = self.route.breakers_at(now)
        {
            if self.call.repeat && signal == Signal::Success {
                breakers.forgive_failure(lane, now);
            }
            breakers.on_result(Report { permit, lane, signal, sent }, cx);
            self.on_breaker_change();
        }
        self.adapt();
    }

    /// A response that was no failure at its head has ended.
    pub(super) fn end_response(&mut self, answered: Answered, ending: Ending) {
        let Answered { sent, permit, rejected } = answered;
        match ending {
            // To the caller a cut-off body is a network error, which keeps its retry loop going.
            Ending::CutOff => {
                self.record_setback(Setback::Failure, sent);
            }
            Ending::StreamError(error) => {
                let is_first = self.record_setback(Setback::Failure, sent);
                let signal = match error {
                    StreamError::RateLimit | StreamError::OutOfCredit => Signal::Declined,
                    StreamError::Failure | StreamError::Unexplained if is_first => Signal::Failure,
                    StreamError::Failure | StreamError::Unexplained => Signal::RepeatedFailure,
                };
                if error == StreamError::OutOfCredit {
                    self.emit(EventKind::OutOfCredit);
                }
                if let Some(permit) = permit
                    && let Some((breakers, cx)) = self.route.breakers_at(self.now)
                {
                    breakers
                        .amend(Report { permit, lane: self.call.request.lane(), signal, sent }, cx);
                    self.on_breaker_change();
                }
            }
            _ if rejected => {
                self.record_setback(Setback::Rejection, sent);
            }
            _ => self.record_answer(),
        }
    }

    /// Acts on what a response says about the account: its buckets, its credit, or a time to wait.
    fn follow_provider(&mut self, answer: Answer, failed: bool, sent: Time) {
        let (request, now) = (&self.call.request, self.now);
        let pauses = &mut self.route.pauses;
        if let Some(bucket) = answer.bucket {
            pauses.learn_bucket(request, bucket);
        }
        if answer.meaning == Meaning::Success {
            pauses.on_success(request, sent);
        }
        if let Some(hint) = answer.wait.filter(|_| failed) {
            let wait = Wait {
                credential: request.credential,
                place: (!answer.is_account_wide).then(|| pauses.place_of(request)),
                until: now + hint.min(MAX_PAUSE),
                then_test: hint > MAX_PAUSE,
            };
            if let Some(lanes) = pauses.start(wait, now.since(sent), now) {
                self.emit(EventKind::ProviderPaused { lanes, until: wait.until });
                self.tell_store(wait.notice().at(wait.until));
            }
        }
        if answer.meaning == Meaning::OutOfCredit {
            self.emit(EventKind::OutOfCredit);
        }
    }

    /// Tells the loop guard. Returns whether this is the request's first failure in a row.
    fn record_setback(&mut self, setback: Setback, sent: Time) -> bool {
        self.route.troubled_at = Some(self.now);
        let Some(request) = self.call.request.fingerprint else { return true };
        let Some(policy) = &self.route.policy.loops else { return true };
        let (lane, now) = (self.call.request.lane(), self.now);
        let copy = (request, self.call.request.other_headers);
        let failure = self.route.loops.on_setback(copy, lane, setback, sent, now, policy);
        if let Some(until) = failure.held_until {
            self.emit(EventKind::Held { failures: failure.in_a_row, until });
            self.share_hold();
        } else if failure.is_first
            && setback != Setback::Rejection
            && self.notices.post_first_failure(
                self.route.key(),
                request,
                now,
                self.store.fleet.size,
            )
        {
            self.store.sync_soon();
        }
        failure.is_first
    }

    /// Tells the loop guard, which ends any hold on the request.
    fn record_answer(&mut self) {
        let Some(request) = self.call.request.fingerprint else { return };
        if self.route.loops.on_answer(request, Some(self.call.request.other_headers), self.now) {
            self.emit(EventKind::Released);
            self.tell_store(Notice::Release(request).at(self.now));
        }
    }
}
