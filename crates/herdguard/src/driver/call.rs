//! One call in progress.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use herdguard_core::{Ending, Outcome, Refusal, Step};
use tokio::time::{Instant, Sleep, sleep_until};

use super::{Guard, Subject};

/// Dropping it, at any point, ends the call and releases all that it holds.
pub struct Call {
    guard: Arc<Guard>,
    call: herdguard_core::Call,
    subject: Subject,
    ending: Ending,
    has_slept: bool,
}

/// A [`Step`] once the waiting is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Send { deadline: Instant },
    Refuse(Refusal),
    Done { final_failure: bool },
}

impl Call {
    pub(super) fn new(guard: Arc<Guard>, call: herdguard_core::Call, subject: Subject) -> Self {
        Self { guard, call, subject, ending: Ending::Left, has_slept: false }
    }

    pub fn attempts(&self) -> u8 {
        self.call.attempts()
    }

    /// Waits until an attempt may leave, or until none will.
    pub async fn admitted(&mut self) -> Next {
        let mut timer: Option<Pin<Box<Sleep>>> = None;
        poll_fn(|task| {
            loop {
                let step = self.guard.transition(Some(&self.subject), |state, now| {
                    let step = state.upstream.poll(&mut self.call, now);
                    // Under the same lock as the poll, so that no wake-up falls between them.
                    if let Step::Wait { .. } | Step::NeedLease { .. } = step {
                        state.sleepers.insert(self.call.id(), task.waker().clone());
                        self.has_slept = true;
                    }
                    step
                });
                let until = match step {
                    Step::Wait { until } | Step::NeedLease { until } => {
                        self.guard.shared.clock.instant(until)
                    }
                    Step::Send { deadline, .. } => {
                        let deadline = self.guard.shared.clock.instant(deadline);
                        return Poll::Ready(Next::Send { deadline });
                    }
                    Step::Refuse(refusal) => return Poll::Ready(Next::Refuse(refusal)),
                    Step::Done { final_failure } => {
                        return Poll::Ready(Next::Done { final_failure });
                    }
                };
                let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(until)));
                timer.as_mut().reset(until);
                ready!(timer.as_mut().poll(task));
            }
        })
        .await
    }

    /// To be awaited between connecting and writing, so that the rate holds on the wire.
    pub async fn departure(&mut self) {
        let later = self.guard.transition(None, |state, now| {
            Some(state.upstream.depart(&self.call, now)).filter(|&at| at > now)
        });
        if let Some(at) = later {
            sleep_until(self.guard.shared.clock.instant(at)).await;
        }
    }

    /// Returns whether a retry is planned. `replayable` says that the body could be sent again.
    pub fn report(&mut self, outcome: Outcome, replayable: bool) -> bool {
        if !replayable {
            self.call.forbid_replay();
        }
        let step = self.guard.transition(Some(&self.subject), |state, now| {
            state.upstream.report(&mut self.call, outcome, now)
        });
        matches!(step, Step::Wait { .. })
    }

    /// Ends the call, for another reason than that the caller is done with it.
    pub fn end(mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.guard.transition(Some(&self.subject), |state, now| {
            if self.has_slept {
                state.sleepers.remove(&self.call.id());
            }
            state.upstream.finish(&mut self.call, self.ending, now);
        });
    }
}
