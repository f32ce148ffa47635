use std::time::Duration;

use herdguard_core::policy::{Per, Quota};
use herdguard_core::sync::SyncRequest;
use herdguard_core::{EventKind, Outcome, Reason};
use http::{Method, Uri};
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::store::{MemoryStore, Store, SyncFuture};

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

struct FleetStore(MemoryStore);

impl Store for FleetStore {
    fn sync<'a>(&'a self, space: &'a str, request: &'a SyncRequest) -> SyncFuture<'a> {
        self.0.sync(space, request)
    }

    fn timeout(&self) -> Duration {
        self.0.timeout()
    }

    fn is_for_fleet(&self) -> bool {
        true
    }
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_is_removed_and_comes_back_can_use_its_quota() {
    let start = Instant::now();
    let clock = move || 1_773_144_000_000_000 + start.elapsed().as_micros() as u64;
    let store = Arc::new(FleetStore(MemoryStore::new(Arc::new(clock))));
    let store = StoreHandle::start(store, 1, 1).await;
    let mut policy = UpstreamPolicy::default();
    policy.limits.quotas = vec![Quota::new(1_000_000, Per::Month)];
    for seed in 0..2 {
        let (policy, recorder) = (Arc::new(policy.clone()), Arc::new(Recorder::default()));
        let guard = Guard::new("api", policy, seed, recorder.clone(), Some(store.clone()));
        guard.ready().await;
        for _ in 0..300 {
            let end = call(guard.clone(), 200, Duration::from_millis(100)).await;
            assert_eq!(end, Next::Done { final_failure: false });
        }
        guard.leave().await;
        assert!(!recorder.0.lock().contains(&EventKind::StoreDown));
        sleep(Duration::from_secs(10)).await;
    }
}
