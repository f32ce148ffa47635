//! Each kind of incident has its own finding.

#![allow(clippy::unwrap_used, reason = "a helper's failure is the test's")]

use herdguard_logs::report::Report;

use crate::{read, rules, time};

/// About every so many milliseconds, at uneven gaps.
fn report(count: u64, every: u64, lines: impl Fn(u64) -> String) -> Report {
    let stamped = |nth: u64| {
        let time = time(nth * every + nth * nth * 7919 % (every / 2));
        lines(nth).lines().map(|line| format!("{time} {line}\n")).collect::<String>()
    };
    read((0..count).map(stamped).collect::<String>().as_bytes()).unwrap()
}

/// 300 different requests, of which the middle third end as given.
fn amid_calm(every: u64, result: impl Fn(u64) -> &'static str) -> Report {
    report(300, every, |nth| {
        let result = if (100..200).contains(&nth) { result(nth) } else { "200 took=90ms" };
        format!("GET https://api.test/track/{nth} {result}")
    })
}

#[test]
fn an_outage_throttling_rejections_and_a_slowdown_are_told_apart_at_any_pace() {
    for every in [1000, 100_000] {
        for (result, rule, calls) in [
            ("503", "outage", 100),
            ("429", "throttling", 100),
            ("401", "sustained-failure", 100),
            ("200 took=4s", "slowdown", 90),
        ] {
            let report = amid_calm(every, |_| result);
            assert_eq!((rules(&report), report.findings[0].calls), (vec![rule], calls), "{every}");
        }
    }
}

#[test]
fn a_share_of_throttled_calls_is_a_finding_and_a_few_failures_are_not() {
    let throttled = amid_calm(1000, |nth| if nth % 5 == 0 { "429" } else { "200" });
    assert_eq!(rules(&throttled), ["throttling"]);
    assert_eq!(rules(&amid_calm(1000, |nth| if nth % 10 == 0 { "503" } else { "200" })), [""; 0]);
}

#[test]
fn one_hosts_outage_is_not_hidden_by_anothers_answers() {
    let report = report(600, 1000, |nth| match nth % 10 {
        0 => format!("GET https://down.test/{nth} 502"),
        _ => format!("GET https://up.test/{nth} 200"),
    });
    assert!(report.findings[0].message.starts_with("60 of 60 calls to down.test failed"));
}

#[test]
fn a_slow_retry_that_never_ends_is_found_amid_calm() {
    let report = report(2000, 1000, |nth| match nth % 10 {
        0 => "GET /stock/7 409".into(),
        _ => format!("GET /track/{nth} 200"),
    });
    assert_eq!((rules(&report), report.findings[0].failed), (vec!["endless-retry"], 200));
}

#[test]
fn retries_in_layers_are_told_from_one_bounded_layer() {
    let tried =
        |times: u64| report(times * 12, 400, move |nth| format!("GET /track/{} 503", nth / times));
    for times in [9, 27] {
        let found = rules(&tried(times));
        assert!(found.contains(&"stacked-retries"), "{found:?}");
        assert!(!found.contains(&"runaway-loop") && !found.contains(&"endless-retry"), "{found:?}");
    }
    assert!(!rules(&tried(5)).contains(&"stacked-retries"));
    let counted =
        report(108, 400, |nth| format!("GET /track/{} 503 attempt={}", nth / 9, nth % 9 + 1));
    assert!(!rules(&counted).contains(&"stacked-retries"));
}

#[test]
fn failures_with_no_url_or_id_are_counted_once_each() {
    let report = report(50, 4000, |nth| {
        format!(
            "ERROR Failed to fetch rates\nWARNING Sleep for {nth}.5 seconds and try again (tries = {nth})"
        )
    });
    assert_eq!(
        (rules(&report), report.calls, report.results.failed),
        (vec!["endless-retry"], 50, 50)
    );
}

#[test]
fn an_error_that_retells_a_status_is_the_same_call() {
    let report = report(20, 9000, |nth| {
        format!(
            "INFO POST https://api.test/chat 429\nERROR RateLimitError: request {nth} was turned down"
        )
    });
    assert_eq!((rules(&report), report.calls), (vec!["throttling"], 20));
}

#[test]
fn a_short_log_in_which_most_calls_failed_has_a_finding() {
    let report = report(7, 1000, |nth| format!("GET https://host{nth}.test/ 500"));
    assert_eq!(rules(&report), ["sustained-failure"]);
}
