//! One call in progress.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use herdguard_core::policy::NonIdempotent;
use herdguard_core::{
    Bill, Decision, Ending, Estimate, Outcome, Reading, Reason, Refusal, Request, Stage, Step,
    Subset, Time, TimeLimit, Unpriced,
};
use tokio::time::{Instant, Sleep, sleep_until};

use super::shadow::Shadow;
use super::{Guard, State, Subject};

/// Dropping it, at any point, ends the call and releases all that it holds.
pub struct Call {
    guard: Arc<Guard>,
    call: herdguard_core::Call,
    subject: Subject,
    ending: Ending,
    has_slept: bool,
    is_over: bool,
    /// The core's last answer, where it need not be asked again.
    known: Option<Step>,
    /// When the attempt may be written, if that has been booked.
    booked: Option<Departure>,
    /// Set for a metered call whose guard is under a total.
    total: Option<Box<AtTotal>>,
}

/// A call's standing with the guard of the total.
struct AtTotal {
    guard: Arc<Guard>,
    estimate: Estimate,
    /// The call that stands there for the next or the present attempt.
    call: Option<Call>,
    asked_at: Time,
    is_admitted: bool,
    /// How much of this call's cost has been passed on.
    billed: u64,
}

type Timer = Option<Pin<Box<Sleep>>>;

/// `None` is at once.
type Departure = Option<Time>;

/// Whether an attempt that is admitted can be written straight away. If so its departure is booked
/// under the same lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departs {
    AtOnce,
    Later,
}

/// What is left of a call if its attempt is the last. With nothing left, it ends under the same lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum After {
    Body,
    Nothing,
}

fn book(state: &mut State, call: &mut herdguard_core::Call, now: Time) -> Departure {
    Some(state.upstream.book_departure(call, now)).filter(|&at| at > now)
}

/// A [`Step`] once the waiting is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Send { deadline: Instant },
    CheckHealth { deadline: Instant },
    Refuse(Refusal),
    Done { final_failure: bool },
}

fn is_wait(step: Step) -> bool {
    matches!(step, Step::Wait { .. } | Step::NeedLease { .. })
}

impl Call {
    pub(super) fn begin(
        guard: Arc<Guard>,
        request: Request,
        estimate: Option<&Estimate>,
        subject: Subject,
        departs: Departs,
    ) -> Self {
        let mut total = None;
        let (call, step, booked) = guard.transition(Some(&subject), |state, now| {
            let mut call = state.upstream.begin_metered(request, estimate, now);
            if let Some(guard) = &guard.total
                && let Some(estimate) = state.upstream.estimate_for_total(&call)
            {
                let guard = Arc::clone(guard);
                let at = AtTotal {
                    guard,
                    estimate,
                    call: None,
                    asked_at: now,
                    is_admitted: false,
                    billed: 0,
                };
                total = Some(Box::new(at));
                return (call, Step::Wait { until: now }, None);
            }
            let step = state.upstream.poll(&mut call, now);
            let leaves = departs == Departs::AtOnce && matches!(step, Step::Send { .. });
            let booked = leaves.then(|| book(state, &mut call, now));
            (call, step, booked)
        });
        if let Some(id) = call.shadow() {
            tokio::spawn(
                Shadow { guard: Arc::clone(&guard), subject: subject.clone(), id }.follow(),
            );
        }
        let known = Some(step).filter(|&step| !is_wait(step));
        Self {
            guard,
            call,
            subject,
            ending: Ending::Left,
            has_slept: false,
            is_over: false,
            known,
            booked,
            total,
        }
    }

    pub fn attempts(&self) -> u8 {
        self.call.attempts()
    }

    pub fn limit_attempts(&mut self, most: u8) {
        self.call.limit_attempts(most);
    }

    pub fn is_safe_to_resend(&self, policy: NonIdempotent) -> bool {
        self.call.is_safe_to_resend(policy)
    }

    /// For all of its attempts and waits.
    pub fn deadline(&self) -> Instant {
        self.guard.shared.clock.instant(Time::ZERO + self.call.time_left(Time::ZERO))
    }

    /// Waits until an attempt may leave, or until none will.
    pub async fn admitted(&mut self) -> Next {
        let mut timer = None;
        poll_fn(|cx| self.poll_admitted(cx, &mut timer)).await
    }

    fn poll_admitted(&mut self, cx: &mut Context<'_>, timer: &mut Timer) -> Poll<Next> {
        loop {
            if self.known.is_none() && self.total.is_some() {
                self.known = ready!(self.poll_total(cx, timer));
            }
            let Some(step) = self.known.take().or_else(|| self.poll_core(cx.waker())) else {
                self.ask_total();
                continue;
            };
            // A call in this upstream's queues must not keep money from another upstream's.
            if matches!(step, Step::Wait { .. }) {
                self.settle_total();
            }
            let until = match step {
                Step::Wait { until } | Step::NeedLease { until } => {
                    self.guard.shared.clock.instant(until)
                }
                Step::Send { deadline, .. } => {
                    let deadline = self.guard.shared.clock.instant(deadline);
                    return Poll::Ready(Next::Send { deadline });
                }
                Step::CheckHealth { deadline } => {
                    let deadline = self.guard.shared.clock.instant(deadline);
                    return Poll::Ready(Next::CheckHealth { deadline });
                }
                Step::Refuse(refusal) => return Poll::Ready(Next::Refuse(refusal)),
                Step::Done { final_failure } => return Poll::Ready(Next::Done { final_failure }),
            };
            let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(until)));
            timer.as_mut().reset(until);
            ready!(timer.as_mut().poll(cx));
        }
    }

    fn ask_total(&mut self) {
        let Some(total) = self.total.as_deref_mut() else { return };
        total.asked_at = self.guard.now();
        let timeout = Some(self.call.time_left(total.asked_at));
        let (request, subject) =
            (Request { timeout, ..self.call.request_for_total() }, self.subject.clone());
        total.call = Some(total.guard.begin_metered(
            request,
            Some(&total.estimate),
            subject,
            Departs::Later,
        ));
    }

    /// Waits for the total's answer, if it has been asked. Gives the call's last step if that is no.
    fn poll_total(&mut self, cx: &mut Context<'_>, timer: &mut Timer) -> Poll<Option<Step>> {
        let Some(total) = self.total.as_deref_mut().filter(|total| !total.is_admitted) else {
            return Poll::Ready(None);
        };
        let Some(call) = &mut total.call else { return Poll::Ready(None) };
        let Poll::Ready(next) = call.poll_admitted(cx, timer) else {
            self.guard.transition(Some(&self.subject), |state, now| {
                state.upstream.follow_wait(&mut self.call, &call.call, now);
            });
            return Poll::Pending;
        };
        let Next::Refuse(refusal) = next else {
            total.is_admitted = true;
            self.call.on_admitted_at_total(&mut call.call);
            self.call.discount_wait(total.asked_at, self.guard.now());
            return Poll::Ready(None);
        };
        let refuse = |state: &mut State, now| state.upstream.refuse(&mut self.call, refusal, now);
        Poll::Ready(Some(self.guard.transition(Some(&self.subject), refuse)))
    }

    /// Passes on what the attempt has cost, unless that is not known yet.
    fn settle_total(&mut self) {
        let Some(total) = self.total.as_deref_mut().filter(|_| !self.call.is_unsettled()) else {
            return;
        };
        let cost = self.call.cost() - std::mem::replace(&mut total.billed, self.call.cost());
        let was_admitted = std::mem::take(&mut total.is_admitted);
        if let Some(mut call) = total.call.take().filter(|_| was_admitted) {
            call.set_bill(Bill { cost, ..Bill::default() });
            call.report_then(After::Nothing, Outcome::status(200), false);
        }
    }

    /// Gives the cost of the latest attempt, before its report or the call's end.
    pub fn set_bill(&mut self, bill: Bill) {
        self.call.set_bill(bill);
    }

    /// Gives what the latest response says of the provider's limits, before its report.
    pub fn set_readings(&mut self, readings: Vec<Reading>) {
        self.call.set_readings(readings);
    }

    /// Follows a [`Next::CheckHealth`]. `None` says that none can be made.
    pub fn report_health(&mut self, outcome: Option<Outcome>) {
        self.guard.transition(Some(&self.subject), |state, now| {
            state.upstream.report_health(&mut self.call, outcome, now);
        });
    }

    /// The part of the request that the refusal is for, such as `tool: read_file`.
    pub fn about(&self, refusal: Refusal) -> Option<String> {
        match refusal.reason {
            Reason::AgentLoop { .. } => Some(format!("tool: {}", self.subject.tools()?)),
            Reason::Unpriced(Unpriced::Model) => Some(format!("model: {}", self.subject.model()?)),
            _ => {
                let Some(Subset::Label(kind)) = refusal.scope else { return None };
                let is_pause = refusal.reason == Reason::ManualPause;
                let name =
                    if is_pause { self.subject.name(kind) } else { self.subject.allowance(kind) };
                Some(format!("{}: {}", kind.name(), name?))
            }
        }
    }

    /// Ends the call with this outcome, and begins another for the same subject.
    pub fn begin_again(
        mut self,
        outcome: Outcome,
        request: Request,
        estimate: Option<&Estimate>,
    ) -> Self {
        let (guard, subject) = (Arc::clone(&self.guard), self.subject.clone());
        self.report(outcome, false);
        self.end(Ending::Completed);
        Self::begin(guard, request, estimate, subject, Departs::Later)
    }

    /// `None` if the attempt could leave, but for the total.
    fn poll_core(&mut self, waker: &Waker) -> Option<Step> {
        let needs_total = self.total.as_ref().is_some_and(|total| !total.is_admitted);
        self.guard.transition(Some(&self.subject), |state, now| {
            if needs_total && state.upstream.decide(&self.call, now) == Some(Decision::Send) {
                return None;
            }
            let step = state.upstream.poll(&mut self.call, now);
            // Under the same lock as the poll, so that no wake-up falls between them.
            if is_wait(step) {
                state.wakers.insert(self.call.id(), waker.clone());
                self.has_slept = true;
            }
            Some(step)
        })
    }

    /// Whether it was admitted as it began, to depart at once.
    pub fn is_booked(&self) -> bool {
        self.booked.is_some()
    }

    /// To be awaited between connecting and writing, so that the rate holds on the wire. Returns
    /// whether the attempt's turn came before the deadline.
    pub async fn departure(&mut self, deadline: Instant) -> bool {
        let booked = self.booked.take().unwrap_or_else(|| {
            self.guard.transition(None, |state, now| book(state, &mut self.call, now))
        });
        if let Some(at) = booked.map(|at| self.guard.shared.clock.instant(at)) {
            self.call.set_stage(Stage::Held);
            Box::pin(sleep_until(at.min(deadline))).await;
            if at > deadline {
                return false;
            }
        }
        self.call.set_stage(Stage::Sent);
        true
    }

    /// Says that nothing leaves until `departure`, so a caller who goes before then pays nothing.
    pub fn begin_connecting(&mut self) {
        self.call.set_stage(Stage::Connecting);
    }

    /// The last of a body that was still arriving has been sent.
    pub fn on_uploaded(&mut self) {
        self.guard.transition(None, |state, now| state.upstream.on_uploaded(&mut self.call, now));
    }

    /// For a response whose outcome will be reported later than its head.
    pub fn on_head(&mut self) {
        self.guard.transition(None, |state, now| state.upstream.on_head(&mut self.call, now));
    }

    /// What sets the deadline of the attempt in flight.
    pub fn time_limit(&self) -> TimeLimit {
        self.call.time_limit()
    }

    /// Returns whether a retry is planned. `replayable` says that the body could be sent again.
    pub fn report(&mut self, outcome: Outcome, replayable: bool) -> bool {
        self.report_then(After::Body, outcome, replayable)
    }

    pub fn report_then(&mut self, after: After, outcome: Outcome, replayable: bool) -> bool {
        if !replayable {
            self.call.forbid_replay();
        }
        let step = self.guard.transition(Some(&self.subject), |state, now| {
            let step = state.upstream.report(&mut self.call, outcome, now);
            if after == After::Nothing && !is_wait(step) && !self.has_slept {
                state.upstream.finish(&mut self.call, Ending::Completed, now);
                self.is_over = true;
            }
            step
        });
        self.settle_total();
        self.known = Some(step).filter(|&step| !is_wait(step));
        is_wait(step)
    }

    /// Whether it has released all that it held.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Ends the call. One that is only dropped counts as left by its caller.
    pub fn end(mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.is_over {
            return;
        }
        self.guard.transition(Some(&self.subject), |state, now| {
            if self.has_slept {
                state.wakers.remove(&self.call.id());
            }
            state.upstream.finish(&mut self.call, self.ending, now);
        });
        self.settle_total();
    }
}
