//! Provider hints and classification rules. The input is headers, a blank line and a body.

#![no_main]

use std::time::{Duration, UNIX_EPOCH};

use herdguard_core::policy::{CallPolicy, MAX_PAUSE, Meaning, Preset, UpstreamPolicy};
use herdguard_core::{Answer, EventKind, Outcome, Reading, Request, Step, Time, Upstream};
use herdguard_core::{classify, classify_grpc, read_limits, reads_body};
use http::{HeaderMap, HeaderName, HeaderValue};

fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.parse().ok()?, value.parse().ok()?))
}

/// A retry waits for the hint and keeps to the deadline, and other callers' pause is bounded.
fn check_obeyed(answer: Answer) {
    let Some(hint) = answer.wait else { return };
    let (policy, now) = (UpstreamPolicy::default(), Time::from_nanos(1 << 60));
    let mut upstream = Upstream::new(&policy, 1);
    let mut call = upstream.begin(Request::default(), now);
    upstream.poll(&mut call, now);
    if let Step::Wait { until } = upstream.report(&mut call, Outcome::Answered(answer), now) {
        let total = policy.calls.timeout.total(Duration::ZERO);
        assert!(now + hint <= until && until <= now + total, "{hint:?}");
    }
    for event in upstream.take_events() {
        if let EventKind::ProviderPaused { until, .. } = event.kind {
            assert!(now < until && until <= now + MAX_PAUSE, "{hint:?}");
        }
    }
}

/// Whatever a run of successes says of its limits, a call never waits for longer than `wait`.
fn check_paced(readings: &[Reading], success: Answer) {
    let (policy, mut now) = (UpstreamPolicy::default(), Time::from_nanos(1 << 60));
    let mut upstream = Upstream::new(&policy, 1);
    for used in 0..8 {
        now += Duration::from_millis(100);
        let mut call = upstream.begin(Request::default(), now);
        match upstream.poll(&mut call, now) {
            Step::Send { .. } => {}
            Step::Wait { until } => {
                return assert!(until <= now + policy.calls.wait, "{readings:?}");
            }
            _ => return,
        }
        let counted =
            |it: &Reading| Reading { remaining: it.remaining.saturating_sub(used), ..*it };
        call.set_readings(readings.iter().map(counted).collect());
        upstream.report(&mut call, Outcome::Answered(success), now);
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (head, body) = text.split_once("\n\n").unwrap_or((text, ""));
    let headers: HeaderMap = head.lines().filter_map(header).collect();
    let rules: Vec<_> = Preset::ALL.iter().flat_map(|preset| preset.rules()).collect();
    let policy = CallPolicy { classify: rules.into(), ..CallPolicy::default() };
    let now = || UNIX_EPOCH + Duration::from_secs(1_775_865_600);
    let answer = |status, headers, body| classify(&policy, status, headers, body, now);

    for status in [200, 403, 429, 503] {
        let whole = answer(status, &headers, Some(body.as_bytes()));
        assert_ne!(whole.wait, Some(Duration::ZERO), "a hint of nothing would make a hot loop");
        if matches!(whole.meaning, Meaning::Success | Meaning::OutOfCredit) {
            assert_eq!(whole.wait, None);
        }
        if status == 429 {
            check_obeyed(whole);
        }
        if !reads_body(&policy.classify, status, &headers) {
            assert_eq!(whole.meaning, answer(status, &headers, None).meaning);
        }
    }

    check_paced(&read_limits(&headers, now), classify(&policy, 200, &HeaderMap::new(), None, now));

    // Whole seconds are obeyed exactly, whatever else a response says in a lesser place.
    let mut sure = headers.clone();
    sure.insert("retry-after", HeaderValue::from_static("7"));
    sure.remove("retry-after-ms");
    sure.remove("x-ms-retry-after-ms");
    assert_eq!(answer(503, &sure, Some(body.as_bytes())).wait, Some(Duration::from_secs(7)));

    // A negative value is no hint, however it goes on.
    if let Ok(value) = format!("-{}", head.split(['\n', ',']).next().unwrap_or_default()).parse() {
        let negative = HeaderMap::from_iter([(http::header::RETRY_AFTER, value)]);
        assert_eq!(answer(503, &negative, None).wait, None);
    }

    if let Some(grpc) = classify_grpc(&[14], &headers) {
        assert_ne!(grpc.wait, Some(Duration::ZERO));
        assert!(grpc.wait <= Some(Duration::from_millis(i32::MAX as u64)));
        assert!(grpc.should_retry != Some(true) || grpc.status == 503);
    }
});
