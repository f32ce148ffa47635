//! The guard's own access log.

use serde_json::json;

use crate::support::{finding, rules, run};
use crate::traffic::{Call, STUCK, healthy, log, repeated};

const FAILED: &str = r#""event":"attempt","attempt":1,"result":"failure","status":503"#;

fn line(call: &Call, rest: &str) -> String {
    let (clock, order) = (call.clock(), call.order);
    format!(
        r#"{{"time":"2026-04-11T{clock}Z","upstream":"api","method":"GET","request":"GET /track/{order}","request_id":"{order:016x}",{rest}}}"#
    )
}

/// The first nine calls are sent and fail, and the rest are refused.
fn stopped(calls: &[Call], reason: &str) -> String {
    let refusal = format!(r#""event":"refusal","reason":"{reason}""#);
    log(&calls[..9], |call| line(call, FAILED)) + &log(&calls[9..], |call| line(call, &refusal))
}

#[test]
fn a_loop_is_told_as_what_was_offered_sent_and_refused() {
    let run = run(stopped(&repeated(STUCK, 503, 100, 0, 20), "loop"), &[]);
    for text in [
        "Guard, api: 200 offered, 9 sent (9 failed), 191 refused (191 for loop).",
        "was offered 200 times in 19.9 s; the guard refused 191 and sent 9, of which 9 failed",
        "1 finding",
    ] {
        assert!(run.stdout.contains(text), "no {text} in {}", run.stdout);
    }
}

#[test]
fn an_open_breaker_is_an_outage_and_the_guards_own_rate_limit_is_not() {
    let calls = healthy(2.0, 0, 60);
    let report = run(stopped(&calls, "breaker"), &["--json"]).json();
    let refused = json!([{"name": "breaker", "calls": calls.len() - 9}]);
    assert_eq!(finding(&report, "outage")["guard"]["refused_for"], refused);
    let limited = log(&calls, |call| line(call, r#""event":"refusal","reason":"rate""#));
    assert_eq!(rules(&run(limited, &["--json"]).json()), [""; 0]);
}

#[test]
fn retries_stale_answers_and_remarks_are_not_further_calls_offered() {
    let lines = [
        FAILED,
        r#""event":"would_refuse","result":"unsent","reason":"quota""#,
        r#""event":"attempt","attempt":2,"result":"unsent","fault":"connect""#,
        r#""event":"cache","result":"unsent","cache":"stale","in_place_of":"connect""#,
        r#""event":"cache","result":"unsent","status":200,"cache":"joined""#,
    ];
    let call = healthy(1.0, 0, 9)[0];
    let report = run(lines.map(|rest| line(&call, rest)).join("\n"), &["--json"]).json();
    let expected = json!([{
        "upstream": "api", "offered": 2, "sent": 1, "failed": 1, "retries": 1, "unconnected": 1,
        "from_cache": 2, "refused": 0, "refused_for": [],
        "would_refuse_for": [{"name": "quota", "calls": 1}],
    }]);
    assert_eq!((&report["guard"], &report["calls"]), (&expected, &json!(3)));
}
