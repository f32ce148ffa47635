//! The task that moves the shadow of an observed call on, as that can wait when the call does not.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use herdguard_core::CallId;
use tokio::time::{Instant, sleep_until};

use super::{Guard, Subject};

/// Dropping it, as when its runtime stops, releases all that the shadow holds.
pub(super) struct Shadow {
    pub guard: Arc<Guard>,
    pub subject: Subject,
    pub id: CallId,
}

impl Shadow {
    pub async fn follow(self) {
        let mut timer = pin!(sleep_until(Instant::now()));
        poll_fn(|cx| {
            while let Some(until) = self.poll_core(cx.waker()) {
                timer.as_mut().reset(until);
                ready!(timer.as_mut().poll(cx));
            }
            Poll::Ready(())
        })
        .await;
    }

    fn poll_core(&self, waker: &Waker) -> Option<Instant> {
        self.guard.transition(Some(&self.subject), |state, now| {
            let until = state.upstream.poll_shadow(self.id, now)?;
            state.wakers.insert(self.id, waker.clone());
            Some(self.guard.shared.clock.instant(until))
        })
    }
}

impl Drop for Shadow {
    fn drop(&mut self) {
        self.guard.transition(Some(&self.subject), |state, now| {
            state.wakers.remove(&self.id);
            state.upstream.drop_shadow(self.id, now);
        });
    }
}
