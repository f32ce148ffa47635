//! Deadlines that are set for every request and almost never reached.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use herdguard_runtime::deadline::Grace;
use tokio::time::{Instant, Sleep, sleep};

/// Moving the deadline later costs nothing: the timer is left to ring early, and is then set again.
pub struct Alarm {
    timer: Pin<Box<Sleep>>,
    grace: Grace,
}

impl Alarm {
    pub fn new() -> Self {
        Self { timer: Box::pin(sleep(Duration::MAX)), grace: Grace::default() }
    }

    /// `None` if the deadline comes first.
    pub async fn timeout_at<F: Future>(
        &mut self,
        deadline: Instant,
        mut work: Pin<&mut F>,
    ) -> Option<F::Output> {
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(done) => Poll::Ready(Some(done)),
            Poll::Pending => self.poll_until(deadline, cx).map(|()| None),
        })
        .await
    }

    pub fn poll_until(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let until = self.grace.until(deadline);
        if self.timer.deadline() > until {
            self.timer.as_mut().reset(until);
        }
        loop {
            ready!(self.timer.as_mut().poll(cx));
            if self.grace.has_expired(deadline) {
                return Poll::Ready(());
            }
            self.timer.as_mut().reset(self.grace.until(deadline));
        }
    }
}

/// Gives hyper alarms for its timers.
#[derive(Default)]
pub struct Alarms {
    /// Set whenever one of them is polled.
    pub polled: Arc<AtomicBool>,
    /// Set whenever one of them is started.
    pub started: Arc<AtomicBool>,
}

struct AlarmSleep(Instant, Alarm, Arc<AtomicBool>);

impl Future for AlarmSleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self(deadline, alarm, polled) = self.get_mut();
        polled.store(true, Relaxed);
        alarm.poll_until(*deadline, cx)
    }
}

impl hyper::rt::Sleep for AlarmSleep {}

impl hyper::rt::Timer for Alarms {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.sleep_until(self.now() + duration)
    }

    fn sleep_until(&self, deadline: std::time::Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.started.store(true, Relaxed);
        Box::pin(AlarmSleep(deadline.into(), Alarm::new(), Arc::clone(&self.polled)))
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn hyper::rt::Sleep>>, deadline: std::time::Instant) {
        self.started.store(true, Relaxed);
        match sleep.as_mut().downcast_mut_pin::<AlarmSleep>() {
            Some(mut until) => until.0 = deadline.into(),
            None => *sleep = self.sleep_until(deadline),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_rings_at_the_latest_deadline_given_whether_earlier_or_later() {
        let second = Duration::from_secs(1);
        for (first, then) in [(5, 9), (9, 5), (5, 5)] {
            let (start, mut alarm) = (Instant::now(), Alarm::new());
            let early = poll_fn(|cx| alarm.poll_until(start + second * first, cx));
            assert!(timeout(second, early).await.is_err());
            poll_fn(|cx| alarm.poll_until(start + second * then, cx)).await;
            assert_eq!(start.elapsed(), second * then);
        }
    }
}
