use std::time::Duration;

use herdguard_core::{EventKind, Outcome, Reason};
use http::{Method, Uri};
use tokio::time::{Instant, sleep, timeout};

use super::*;

#[derive(Default)]
struct Recorder(Mutex<Vec<EventKind>>);

impl Observer for Recorder {
    fn observe(&self, events: &[Event], _: &Context<'_>) {
        self.0.lock().extend(events.iter().map(|event| event.kind));
    }
}

fn guard(concurrency: u32) -> (Arc<Guard>, Arc<Recorder>) {
    let mut policy = UpstreamPolicy::default();
    policy.limits.concurrency = Some(concurrency);
    let recorder = Arc::new(Recorder::default());
    (Guard::new("api", Arc::new(policy), 1, recorder.clone(), None), recorder)
}

async fn call(guard: Arc<Guard>, status: u16, takes: Duration) -> Next {
    let mut call = guard.begin(
        Request::default(),
        Subject::new(Method::GET, &Uri::default(), 0),
        Departs::Later,
    );
    loop {
        match call.admitted().await {
            Next::Send { .. } => sleep(takes).await,
            end => return end,
        }
        call.report(Outcome::status(status), true);
    }
}

#[tokio::test(start_paused = true)]
async fn a_freed_slot_wakes_the_next_call_at_once() {
    let (guard, _) = guard(1);
    let start = Instant::now();
    let tasks =
        [(); 3].map(|()| tokio::spawn(call(guard.clone(), 200, Duration::from_millis(100))));
    for task in tasks {
        assert_eq!(task.await.unwrap(), Next::Done { final_failure: false });
    }
    assert_eq!(start.elapsed(), Duration::from_millis(300));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_times_out_leaves_full_capacity() {
    let (guard, _) = guard(1);
    let slow = tokio::spawn(call(guard.clone(), 200, Duration::from_secs(5)));
    sleep(Duration::from_millis(1)).await;
    let refused = call(guard.clone(), 200, Duration::ZERO).await;
    assert!(matches!(refused, Next::Refuse(refusal) if refusal.reason == Reason::Concurrency));
    slow.await.unwrap();
    assert_eq!(guard.load(), Load::default());
}

#[tokio::test(start_paused = true)]
async fn a_call_dropped_at_any_moment_sends_no_more_and_holds_nothing() {
    for millis in (0..1500).step_by(50) {
        let (guard, recorder) = guard(1);
        let both = async {
            let takes = Duration::from_millis(100);
            tokio::join!(call(guard.clone(), 503, takes), call(guard.clone(), 503, takes))
        };
        let _ = timeout(Duration::from_millis(millis), both).await;
        let events = recorder.0.lock().len();
        sleep(Duration::from_secs(60)).await;
        assert_eq!(recorder.0.lock().len(), events);
        assert_eq!(guard.load(), Load::default());
        assert!(guard.shared.state.lock().wakers.is_empty());
    }
}
