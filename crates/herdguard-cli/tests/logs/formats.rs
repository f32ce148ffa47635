//! One incident, written in every format, gives one answer.

use crate::support::{finding, report};
use crate::traffic::{Call, LOOPED, log, stuck_orders};

/// Fills in the time with milliseconds and without, the epoch, the order, the status, a word for
/// it, and a value that is new on every line.
fn fill(pattern: &str, call: &Call) -> String {
    let clock = call.clock();
    pattern
        .replace("$T", &clock)
        .replace("$C", &clock.replace('.', ","))
        .replace("$S", &clock[..8])
        .replace("$E", &(1_775_865_600_000 + call.at).to_string())
        .replace("$O", &call.order.to_string())
        .replace("$R", &call.status.to_string())
        .replace("$W", if call.status == 200 { "succeeded" } else { "failed" })
        .replace("$U", &format!("u{}{}", call.at, call.order))
}

#[track_caller]
fn check(pattern: &str, format: &str, key: &str, source: Option<&str>) {
    let report = report(log(&stuck_orders(), |call| fill(pattern, call)));
    let found = finding(&report, "runaway-loop");
    assert_eq!(report["files"][0]["format"], format, "{pattern}");
    assert_eq!(report["lines"]["unused"], 0, "{pattern}");
    assert_eq!([&found["calls"], &found["failed"]], [LOOPED; 2], "{pattern}");
    assert_eq!(found["top_keys"][0]["name"], key, "{pattern}");
    assert_eq!(found["top_sources"][0]["name"].as_str(), source, "{pattern}");
    assert!(found["start"].as_str().is_some_and(|start| start.contains("09:00:30")), "{found}");
}

const PATH: &str = "GET /track/5512";
const ORDER: &str = "order_id=5512";

#[test]
fn json_lines_are_read_at_any_depth() {
    let flat = r#"{"ts":$E,"request_id":"$U","order_id":$O,"status":$R,"pod":"w-1"}"#;
    check(flat, "json", ORDER, Some("w-1"));
    let nested = r#"{"@timestamp": "2026-04-11T$TZ", "req": {"id": "$U", "method": "GET", "url": "\/track\/$O"}, "res": {"statusCode": $R}}"#;
    check(nested, "json", PATH, None);
    check(r#"{"time":"2026-04-11 $C","message":"call $W order_id=$O"}"#, "json", ORDER, None);
}

#[test]
fn logfmt_is_read() {
    let line = r#"time="2026-04-11T$TZ" level=info msg="call \"x\" $W" order_id=$O trace_id=$U instance=w-1"#;
    check(line, "logfmt", ORDER, Some("w-1"));
    check("method=GET path=/track/$O?ts=$E status=$R ts=$E", "logfmt", PATH, None);
}

#[test]
fn access_logs_are_read_without_their_user_agents() {
    let line = r#"2001:db8::10:20:30 - - [11/Apr/2026:$S +0000] "GET /track/$O HTTP/1.1" $R 12 "-" "retry timeout id=$U""#;
    check(line, "nginx-apache", PATH, Some("2001:db8::10:20:30"));
    let line = r#"[2026-04-11T$TZ] "GET /track/$O HTTP/1.1" $R - 0 12 3 2 "-" "curl" "$U" "api" "10.0.0.2:443""#;
    check(line, "envoy", PATH, None);
}

#[test]
fn container_prefixes_and_wrappers_are_taken_off() {
    check("\x1b[36mworker-1  |\x1b[0m [$T] call $W order_id=$O", "text", ORDER, Some("worker-1"));
    let line = r#"worker-1  | 2026-04-11T$T000000Z {"order_id":$O,"status":$R}"#;
    check(line, "json", ORDER, Some("worker-1"));
    let line = r#"{"log":"{\"order_id\":$O,\"status\":$R}\n","stream":"stdout","time":"2026-04-11T$T000000Z"}"#;
    check(line, "json", ORDER, None);
    let line =
        r#"2026-04-11T$T000000Z 10.0.0.1 - - [11/Apr/2026:$S +0000] "GET /track/$O HTTP/1.1" $R 1"#;
    check(line, "nginx-apache", PATH, Some("10.0.0.1"));
    check("[pod/w-1/app] 2026-04-11T$TZ order_id=$O status=$R", "text", ORDER, Some("w-1/app"));
}

#[test]
fn application_lines_are_read() {
    let line =
        r#"2026-04-11 $C INFO httpx HTTP Request: GET https://api.test/track/$O "HTTP/1.1 $R X""#;
    check(line, "text", "GET api.test/track/5512", None);
    let line = "[2026-04-11 $C: INFO/ForkPoolWorker-1] Task shop.track[ab-$O] $W in 0.1s";
    check(line, "text", "Task=ab-5512", Some("ForkPoolWorker-1"));
    check("Apr 11 $S box app[7]: tracking of order #$O $W", "text", "order=5512", None);
    check("$E GET /track/$O -> $R", "text", PATH, None);
}

#[test]
fn a_key_with_an_unknown_name_is_found_by_its_repeats() {
    check("[$T] $W stamp=$U waybill=$O region=eu1 took=12ms", "text", "waybill=5512", None);
}
