//! What a cache or a fallback needs of a call: a say in its attempts, and the way that it ended.
//!
//! A call's time at one upstream is a leg. It passes through the same phases as any other call.

use std::sync::Arc;
use std::time::Duration;

use herdguard_core::fallback::LegEnd;
use herdguard_core::policy::{CallPolicy, Meaning, NonIdempotent};
use herdguard_core::{Fault, Idempotency, Outcome, Request, TimeLimit};
use tokio::time::Instant;

use super::body::{ByteStream, KeptBody, Upload};
use super::meter::Metered;
use crate::driver::{Call, Guard};

pub struct Leg<B> {
    /// When the caller's request came. Its own timeout runs from then.
    pub began: Instant,
    pub most_attempts: u8,
    /// A fallback or a kept answer can take the place of a failure.
    pub has_stand_in: bool,
    /// Set at a fallback.
    pub first: Option<FirstLeg>,
    /// The pipeline sets it, unless the request itself was at fault or its outcome is in trailers.
    pub report: Option<LegReport<B>>,
    pub(super) last_outcome: Option<Outcome>,
}

/// What the upstream that the caller chose decides for all the later legs.
#[derive(Clone)]
pub struct FirstLeg {
    pub upstream: Arc<str>,
    pub deadline: Instant,
    /// The setting that gave the deadline.
    pub time_limit: TimeLimit,
    pub non_idempotent: NonIdempotent,
    /// As that upstream saw it, with its profile and all of the caller's headers.
    pub request: Request,
}

impl FirstLeg {
    pub(super) fn amend(&self, request: &mut Request) {
        if request.idempotency == Idempotency::Idempotent {
            request.idempotency = self.request.idempotency;
        }
        request.announced_timeout = self.request.announced_timeout.max(self.request.timeout);
        request.is_timeout_inherited = true;
    }
}

pub struct LegReport<B> {
    pub end: LegEnd,
    pub request: Request,
    pub attempts: u8,
    pub deadline: Instant,
    pub time_limit: TimeLimit,
    /// Whether it may be sent again even if it has been acted on.
    pub is_safe_to_resend: bool,
    /// The request's body as it came, if it can still be sent.
    pub body: Option<KeptBody<B>>,
    least_cost: u64,
}

impl<B: ByteStream> Leg<B> {
    pub fn new(
        began: Instant,
        most_attempts: u8,
        has_stand_in: bool,
        first: Option<FirstLeg>,
    ) -> Self {
        Self { began, most_attempts, has_stand_in, first, report: None, last_outcome: None }
    }

    /// What is left of the time that the call had, given the caller's `own` timeout.
    pub fn timeout(&self, own: Option<Duration>) -> Option<Duration> {
        match &self.first {
            Some(first) => Some(first.deadline.saturating_duration_since(Instant::now())),
            None => own.map(|own| own.saturating_sub(self.began.elapsed())),
        }
    }

    /// A fallback is given the call's deadline as if it were the caller's own.
    pub(super) fn explain(&self, limit: TimeLimit) -> TimeLimit {
        self.first
            .as_ref()
            .filter(|_| limit == TimeLimit::Callers)
            .map_or(limit, |it| it.time_limit)
    }

    /// A second timeout could use up the deadline, so a stand-in is tried after the first.
    pub(super) fn before_report(&mut self, call: &mut Call, outcome: Outcome) {
        self.last_outcome = Some(outcome);
        let is_late = matches!(outcome, Outcome::Failed(Fault::Timeout | Fault::ConnectTimeout));
        let has_next = self.has_stand_in && is_late;
        call.limit_attempts(if has_next { call.attempts() } else { self.most_attempts });
    }

    /// Whether the call stopped only to leave attempts to a stand-in. If that cannot use them, the
    /// caller's own retries still may.
    pub(super) fn has_left_attempts(&self, call: &Call, last: Outcome) -> bool {
        self.has_stand_in
            && match last {
                Outcome::Failed(Fault::Timeout | Fault::ConnectTimeout) => true,
                Outcome::Answered(answer) if answer.meaning == Meaning::OutOfCredit => false,
                _ => call.attempts() == self.most_attempts,
            }
    }

    pub(super) fn end(
        &mut self,
        end: LegEnd,
        call: &Call,
        (request, policy): (Request, &CallPolicy),
        upload: Upload<B>,
        metered: Option<&Metered<'_>>,
    ) {
        let is_unsent = match end {
            LegEnd::Refused(_) => true,
            LegEnd::Attempted(outcome) => matches!(outcome, Outcome::Failed(it) if it.is_unsent()),
        };
        let non_idempotent =
            self.first.as_ref().map_or(policy.retry.non_idempotent, |first| first.non_idempotent);
        self.report = Some(LegReport {
            end,
            request,
            attempts: call.attempts(),
            deadline: call.deadline(),
            time_limit: call.time_limit(),
            is_safe_to_resend: call.is_safe_to_resend(non_idempotent),
            body: match metered.and_then(Metered::body_as_it_came) {
                Some(body) => Some(KeptBody::Whole(body)),
                None => KeptBody::of(upload, is_unsent),
            },
            least_cost: metered.and_then(|it| it.estimate).map_or(0, |estimate| estimate.least),
        });
    }
}

impl<B> LegReport<B> {
    /// Whether the guard has a reason to stop the call that its end does not show: a pause that came
    /// during its attempts, or a cap that admission did not get to.
    pub fn is_barred_by(&self, guard: &Guard) -> bool {
        guard.is_paused_for(&self.request)
            || (matches!(self.end, LegEnd::Refused(_))
                && guard.has_spent_cap(&self.request, self.least_cost))
    }
}
