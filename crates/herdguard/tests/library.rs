//! The library's closures and its setup, in paused time where no disk is involved.
#![cfg(test)]

use std::future::{pending, ready};
use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use herdguard::{Builder, Call, Config, Error, Guard, Reason, Verdict};
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

fn courier() -> Builder {
    Guard::builder("courier")
}

/// Runs a call that succeeds, and returns why it was refused if it was.
async fn refusal(guard: &Guard, key: &str) -> Option<Reason> {
    match guard.call(key).run(|| ready(Ok::<_, ()>(()))).await {
        Err(Error::Refused(refusal)) => Some(refusal.reason()),
        result => result.map(|()| None).unwrap(),
    }
}

/// Runs a call that always fails, and returns the number of the attempt whose error came back.
async fn attempts(call: Call, verdict: Verdict) -> u32 {
    let mut count = 0;
    let fail = || {
        count += 1;
        ready(Err::<(), _>(count))
    };
    match call.run_with(fail, |_| verdict).await {
        Err(Error::Failed(attempt)) => attempt,
        other => panic!("{other:?}"),
    }
}

async fn mistake(builder: Builder) -> String {
    builder.start().await.unwrap_err().to_string()
}

#[tokio::test(start_paused = true)]
async fn a_call_is_retried_only_if_it_failed_and_a_retry_is_safe() {
    for (verdict, if_idempotent, otherwise) in [
        (Verdict::Failure, 3, 1),
        (Verdict::RateLimited(None), 3, 1),
        (Verdict::RateLimited(Some(Duration::MAX)), 1, 1),
        (Verdict::Unsent, 3, 3),
        (Verdict::Answer, 1, 1),
        (Verdict::OutOfCredit, 1, 1),
    ] {
        let call = async || courier().start().await.unwrap().call("a").timeout(Duration::MAX);
        assert_eq!(attempts(call().await.idempotent(), verdict).await, if_idempotent);
        assert_eq!(attempts(call().await, verdict).await, otherwise, "{verdict:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_providers_wait_pauses_other_calls() {
    let guard = courier().start().await.unwrap();
    attempts(guard.call("a"), Verdict::RateLimited(Some(30 * SECOND))).await;
    let Err(Error::<()>::Refused(paused)) = guard.call("b").run(|| ready(Ok(()))).await else {
        panic!("it was not refused")
    };
    assert_eq!((paused.reason(), paused.upstream()), (Reason::Paused, "courier"));
    assert!(paused.retry_after().unwrap() >= 30 * SECOND);
    sleep(40 * SECOND).await;
    assert_eq!(refusal(&guard, "b").await, None);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_key_is_held_alone_and_logged() {
    let mut log = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt().with_writer(Arc::clone(&log)).finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();
    let guard = Guard::builder("looping").attempts(1).start().await.unwrap();
    for _ in 0..5 {
        attempts(guard.call("track/1 é"), Verdict::Failure).await;
    }
    assert_eq!(refusal(&guard, "track/1 é").await, Some(Reason::Loop));
    assert_eq!(refusal(&guard, "track/2").await, None);
    let mut text = String::new();
    log.rewind().and_then(|()| log.read_to_string(&mut text)).unwrap();
    assert!(text.contains("looping: holding call track/1%20%C3%A9 for"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn an_outage_opens_the_breaker() {
    let guard = courier().start().await.unwrap();
    for key in 0..25 {
        let _ = guard.call(&key.to_string()).run(|| ready(Err::<(), _>(()))).await;
    }
    assert_eq!(refusal(&guard, "new").await, Some(Reason::Breaker));
}

#[tokio::test(start_paused = true)]
async fn a_hanging_call_ends_at_the_earlier_deadline() {
    let guard = courier().timeout(5 * SECOND).start().await.unwrap();
    for (own, expected) in [(2, 2), (9, 5)] {
        let (start, call) = (Instant::now(), guard.call("a").timeout(own * SECOND));
        assert!(matches!(call.run(pending::<Result<(), ()>>).await, Err(Error::TimedOut)));
        assert_eq!(start.elapsed().as_secs(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unsent_retry_does_not_hide_an_earlier_error() {
    let guard = courier().start().await.unwrap();
    let mut verdicts = [Verdict::Failure, Verdict::Unsent, Verdict::Unsent].into_iter();
    let fail = || ready(Err::<(), _>(verdicts.next().unwrap()));
    let result = guard.call("a").idempotent().run_with(fail, |&verdict| verdict).await;
    assert!(matches!(result, Err(Error::Failed(Verdict::Failure))));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_call_at_any_point_releases_its_slot_and_its_place() {
    // It queues until 500 ms, runs until 800 ms, backs off until 1300 ms, and runs again.
    for cut in (50..2000).step_by(100).map(Duration::from_millis) {
        let builder = courier().concurrency(1).set("retry", "{backoff: fixed}");
        let guard = builder.start().await.unwrap();
        let slow = async |millis| {
            sleep(Duration::from_millis(millis)).await;
            Err::<(), _>(())
        };
        let first = tokio::spawn(guard.call("first").run(move || slow(500)));
        tokio::task::yield_now().await;
        assert!(timeout(cut, guard.call("cut").idempotent().run(|| slow(300))).await.is_err());
        first.await.unwrap().unwrap_err();
        let start = Instant::now();
        assert_eq!(refusal(&guard, "next").await, None, "cut at {cut:?}");
        assert_eq!(start.elapsed(), Duration::ZERO, "cut at {cut:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_operation_on_a_route_spends_its_cost() {
    let routes = "- name: reserve\n  path: /v1/slots\n  cost: 5";
    let builder = courier().quota("6/month").in_memory().set("routes", routes);
    let guard = builder.start().await.unwrap();
    assert_eq!(refusal(&guard.route("reserve").unwrap(), "a").await, None);
    assert_eq!(refusal(&guard, "b").await, None);
    assert_eq!(refusal(&guard, "c").await, Some(Reason::Quota));
    assert!(guard.route("reserv").unwrap_err().to_string().ends_with("are [reserve]"));
}

#[tokio::test(start_paused = true)]
async fn after_a_shutdown_no_call_starts_and_no_retry_spends_a_returned_lease() {
    let builder = courier().quota("100000/month").in_memory().set("retry.backoff", "fixed");
    let guard = builder.start().await.unwrap();
    let retrying = tokio::spawn(attempts(guard.call("a").idempotent(), Verdict::Failure));
    sleep(SECOND / 10).await;
    guard.clone().shutdown().await;
    guard.shutdown().await;
    assert_eq!(refusal(&guard, "b").await, Some(Reason::Shutdown));
    assert_eq!(retrying.await.unwrap(), 1);
}

#[tokio::test]
async fn the_builder_finds_the_mistakes_that_the_yaml_does() {
    for (key, value) in [("rate", "60"), ("retry", "{attempts: 11}"), ("retyr", "{attempts: 2}")] {
        let yaml = format!("upstreams: {{courier: {{url: 'http://a.example', {key}: {value}}}}}");
        let in_yaml = Config::from_yaml(&yaml).unwrap_err().to_string();
        assert_eq!(in_yaml, format!("<yaml>:1: {}", mistake(courier().set(key, value)).await));
    }
    assert!(mistake(courier().rate("1/s").rate("2/s")).await.contains("limit"));
    assert!(mistake(courier().timeout(Duration::ZERO)).await.contains("total"));
    assert!(mistake(courier().timeout(Duration::MAX)).await.contains("total"));
    assert!(mistake(Guard::builder("a b")).await.contains("not a valid name"));
    assert!(!mistake(courier().store("redis://:hunter2@a:b")).await.contains("hunter2"));
    courier().set("wait", "1s\nrate: 1/s").start().await.unwrap_err();
}

#[tokio::test]
async fn a_quota_is_never_silently_kept_in_memory() {
    assert!(mistake(courier().quota("5/day")).await.contains("in_memory()"));
    let yaml = "upstreams: {a: {url: 'http://a.example', quota: 5/day}}";
    let config = Config::from_yaml(yaml).unwrap();
    config.clone().start().await.unwrap_err();
    let guards = config.in_memory().start().await.unwrap();
    assert!(guards.get("b").unwrap_err().to_string().ends_with("are [a]"));
}

#[cfg(not(any(feature = "redis", feature = "sqlite")))]
#[tokio::test]
async fn a_store_that_was_compiled_out_names_its_feature() {
    assert!(mistake(courier().store("data")).await.contains("`sqlite` feature"));
    let redis = mistake(courier().store("redis://:hunter2@127.0.0.1:1")).await;
    assert!(redis.contains("`redis` feature") && !redis.contains("hunter2"), "{redis}");
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn a_files_quota_outlasts_a_restart_and_loses_no_unit() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("herdguard.yaml");
    std::fs::write(&file, "upstreams: {a: {url: 'http://a.example', quota: 2000/month}}").unwrap();
    let mut passed = 0;
    for calls in [501, 1600] {
        let guards = Config::from_file(&file).unwrap().start().await.unwrap();
        for key in 0..calls {
            let refused = refusal(&guards.get("a").unwrap(), &key.to_string()).await;
            passed += u32::from(refused.is_none());
        }
        guards.shutdown().await;
    }
    assert_eq!(passed, 2000);
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn a_limit_over_all_upstreams_is_shared_by_their_guards_and_outlasts_them() {
    let folder = tempfile::tempdir().unwrap();
    let yaml = format!(
        "store: {:?}\nspend: $10/month\ndefaults: {{unit_price: $1}}\n\
         upstreams: {{a: 'https://a.example', b: 'https://b.example'}}",
        folder.path()
    );
    let mut served = Vec::new();
    for _ in 0..2 {
        let guards = herdguard::Config::from_yaml(&yaml).unwrap().start().await.unwrap();
        for name in ["a", "b"].repeat(3) {
            let call = guards.get(name).unwrap().call(&served.len().to_string());
            served.push(match call.run(|| async { Ok::<_, ()>(()) }).await {
                Err(Error::Refused(refusal)) => Err(refusal.reason()),
                result => result.map_err(|error| panic!("{error:?}")),
            });
        }
        guards.shutdown().await;
    }
    assert_eq!(served, [&[Ok(()); 10][..], &[Err(Reason::Spend); 2]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_labelled_handle_has_its_callers_priority() {
    let yaml = "callers: {checkout: {priority: high}}\n\
                upstreams: {courier: {url: 'https://api.courier.example', rate: 1/s, wait: 9s}}";
    let guard = Config::from_yaml(yaml).unwrap().start().await.unwrap().get("courier").unwrap();
    let checkout = guard.caller("checkout").unwrap();
    let start = Instant::now();
    let served_at = async |guard: Guard, key| {
        assert_eq!(refusal(&guard, key).await, None);
        start.elapsed().as_secs()
    };
    let lowered = guard.priority(herdguard::Priority::Low).caller("checkout").unwrap();
    let times = tokio::join!(
        biased;
        served_at(guard.clone(), "a"),
        served_at(lowered, "b"),
        served_at(guard.clone(), "c"),
        served_at(checkout.tenant("acme").unwrap(), "d"),
    );
    assert_eq!(times, (0, 3, 2, 1));
}

#[tokio::test(start_paused = true)]
async fn each_job_has_a_quota_and_a_bad_label_is_an_error() {
    let builder = courier().set("each.job", "{quota: 1, unlabelled: refuse}").in_memory();
    let guard = builder.start().await.unwrap();
    assert_eq!(refusal(&guard, "a").await, Some(Reason::Unlabelled));
    for (job, expected) in [("1", None), ("2", None), ("1", Some(Reason::Quota))] {
        assert_eq!(refusal(&guard.job(job).unwrap(), "a").await, expected);
    }
    let error = guard.tenant("a\nb").unwrap_err().to_string();
    assert_eq!(error, "the name of the tenant is not printable UTF-8 text");
}
