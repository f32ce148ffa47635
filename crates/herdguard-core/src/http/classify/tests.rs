use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderName, HeaderValue};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::policy::{CallPolicy, Condition, Preset};

/// Sun, 06 Nov 2022 08:49:30 GMT.
const NOW: u64 = 1_667_724_570;

fn read_with(rules: &[Rule], status: u16, headers: &[(&str, &str)], body: &str) -> Answer {
    let pair = |&(name, value): &(&str, &str)| {
        (HeaderName::try_from(name).unwrap(), HeaderValue::try_from(value).unwrap())
    };
    let body = reads_body(rules, status).then_some(body.as_bytes());
    let now = || UNIX_EPOCH + Duration::from_secs(NOW);
    classify(rules, status, &headers.iter().map(pair).collect(), body, now)
}

fn read(status: u16, headers: &[(&str, &str)], body: &str) -> Answer {
    read_with(&CallPolicy::default().classify, status, headers, body)
}

fn millis(headers: &[(&str, &str)]) -> Option<u128> {
    read(429, headers, "").wait.map(|wait| wait.as_millis())
}

#[test]
fn retry_after_is_read_in_every_spelling() {
    for (value, expected) in [
        ("3", 3000),
        (" 3 ", 3000),
        ("0.503", 503),
        ("1m0s", 60_000),
        ("12ms", 12),
        ("Sun, 06 Nov 2022 08:49:37 GMT", 7000),
        ("Sunday, 06-Nov-22 08:49:37 GMT", 7000),
        ("Sun Nov  6 08:49:37 2022", 7000),
        ("Sun, 06 Nov 2022 08:49:60 GMT", 30_000),
        ("2022-11-06T08:49:37Z", 7000),
        ("9999999999", 9_999_999_999_000),
    ] {
        assert_eq!(millis(&[("retry-after", value)]), Some(expected), "{value}");
    }
    assert_eq!(read(429, &[("retry-after", &"9".repeat(400))], "").wait, Some(Duration::MAX));
}

#[test]
fn a_useless_retry_after_is_no_hint() {
    let past = "Sun, 06 Nov 1994 08:49:37 GMT";
    for value in ["soon", "-1", "0", "0.0", "", ".", "NaN", "inf", "-5s", past] {
        assert_eq!(millis(&[("retry-after", value)]), None, "{value}");
    }
}

#[test]
fn milliseconds_outrank_seconds_which_outrank_a_reset() {
    assert_eq!(millis(&[("retry-after", "2"), ("retry-after-ms", "1250.5")]), Some(1250));
    assert_eq!(millis(&[("retry-after", "2"), ("ratelimit", "\"api\";r=0;t=9")]), Some(2000));
}

#[test]
fn a_date_is_measured_on_the_providers_clock() {
    let date = ("date", "Sun, 06 Nov 2022 09:00:00 GMT");
    assert_eq!(millis(&[date, ("retry-after", "Sun, 06 Nov 2022 09:00:05 GMT")]), Some(5000));
}

#[test]
fn the_reset_of_a_spent_limit_is_the_wait() {
    let (epoch, epoch_ms) = ((NOW + 9).to_string(), format!("{}000", NOW + 9));
    let spent = ("x-ratelimit-remaining", "0");
    let cases: &[&[(&str, &str)]] = &[
        &[("ratelimit", "\"day\";r=5;t=900, \"api\";r=0;t=9")],
        &[("ratelimit", "\"day\";r=5;t=900"), ("ratelimit", "\"api\";r=0;t=9")],
        &[("ratelimit", "limit=200, remaining=0, reset=9")],
        &[("ratelimit-remaining", "0"), ("ratelimit-reset", "9")],
        &[spent, ("x-ratelimit-reset", &epoch)],
        &[spent, ("x-ratelimit-reset", &epoch_ms)],
        &[spent, ("x-ratelimit-reset", "2000000000"), ("x-ratelimit-reset-after", "9.0")],
        &[("x-rate-limit-reset", "9")],
        &[
            ("x-ratelimit-remaining-requests", "12"),
            ("x-ratelimit-reset-requests", "6m0s"),
            ("x-ratelimit-remaining-tokens", "0"),
            ("x-ratelimit-reset-tokens", "9s"),
        ],
        &[
            ("anthropic-ratelimit-input-tokens-remaining", "0"),
            ("anthropic-ratelimit-input-tokens-reset", "2022-11-06T08:49:39Z"),
        ],
    ];
    for headers in cases {
        assert_eq!(millis(headers), Some(9000), "{headers:?}");
    }
}

#[test]
fn a_limit_that_is_not_spent_is_no_hint() {
    assert_eq!(millis(&[("x-ratelimit-remaining", "7"), ("x-ratelimit-reset", "60")]), None);
    assert_eq!(millis(&[("x-ratelimit-remaining", "-1"), ("x-ratelimit-reset", "60")]), None);
    assert_eq!(millis(&[("ratelimit", "\"api\";r=3;t=9")]), None);
    assert_eq!(read(503, &[("x-ratelimit-reset", "60")], "").wait, None);
    assert_eq!(read(202, &[("retry-after", "60")], "").wait, None);
}

#[test]
fn a_wait_in_the_body_is_read() {
    let wait = |body| read(429, &[], body).wait;
    assert_eq!(wait(r#"{"retry_after": 1.5}"#), Some(Duration::from_millis(1500)));
    assert_eq!(wait(r#"{"parameters": {"retry_after": 4}}"#), Some(Duration::from_secs(4)));
    assert_eq!(wait(r#"{"retry_after": -4}"#), None);
}

#[test]
fn a_403_is_a_rate_limit_only_when_it_says_so() {
    let reset = (NOW + 30).to_string();
    let limited = read(403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &reset)], "");
    assert_eq!(
        (limited.meaning, limited.wait),
        (Meaning::RateLimit, Some(Duration::from_secs(30)))
    );
    let google = r#"{"error": {"errors": [{"reason": "userRateLimitExceeded"}]}}"#;
    assert_eq!(read(403, &[], google).meaning, Meaning::RateLimit);
    assert_eq!(read(403, &[("x-ratelimit-remaining", "9")], "{}").meaning, Meaning::ClientError);
}

#[test]
fn billing_failures_are_told_from_rate_limits() {
    for body in [
        r#"{"error": {"type": "insufficient_quota"}}"#,
        r#"{"error": {"code": "insufficient_quota"}}"#,
        r#"{"error": {"code": "project_spend_limit_exceeded"}}"#,
        r#"{"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}"#,
    ] {
        assert_eq!(read(429, &[], body).meaning, Meaning::OutOfCredit, "{body}");
    }
    for body in [r#"{"error": {"type": "rate_limit_error"}}"#, "insufficient_quota", ""] {
        assert_eq!(read(429, &[], body).meaning, Meaning::RateLimit, "{body}");
    }
}

#[test]
fn a_throttled_200_needs_a_rule() {
    let body = r#"{"errors": [{"extensions": {"code": "THROTTLED"}}]}"#;
    assert_eq!(read(200, &[], body).meaning, Meaning::Success);
    assert_eq!(read_with(&Preset::Shopify.rules(), 200, &[], body).meaning, Meaning::RateLimit);

    let ok_is_false = Condition::Json { pointer: "/ok".into(), any_of: vec!["false".into()] };
    let rules = [Rule { statuses: vec![], conditions: vec![ok_is_false], means: Meaning::Failure }];
    assert_eq!(read_with(&rules, 200, &[], r#"{"ok": false}"#).meaning, Meaning::Failure);
    assert_eq!(read_with(&rules, 200, &[], r#"{"ok": true}"#).meaning, Meaning::Success);
}

#[test]
fn should_retry_headers_are_read() {
    assert_eq!(read(503, &[("x-should-retry", "false")], "").should_retry, Some(false));
    assert_eq!(read(409, &[("stripe-should-retry", "True")], "").should_retry, Some(true));
    assert_eq!(read(503, &[("x-should-retry", "maybe")], "").should_retry, None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_header_value_gives_a_zero_wait_or_a_panic(value in "[ -~]{0,40}|[0-9.hms:;=rt\" ,-]{0,24}") {
        for name in ["retry-after", "retry-after-ms", "ratelimit", "x-ratelimit-reset", "date"] {
            prop_assert_ne!(read(429, &[(name, &value)], &value).wait, Some(Duration::ZERO));
        }
    }
}
