//! Trouble that is a small part of a log, or that hides behind a 200, is not taken for calm.

#![allow(clippy::unwrap_used, reason = "a helper's failure is the test's")]

use herdguard_logs::report::Report;

use crate::{read, rules, time};

/// Four lines a second, for ten minutes. `$T` is the time and `$N` is new each time.
fn report<'a>(header: &str, line: impl Fn(u64) -> &'a str) -> Report {
    let fill = |nth: u64| {
        line(nth).replace("$T", &time(nth * 250)).replace("$N", &(10_000 + nth).to_string()) + "\n"
    };
    read((header.to_owned() + &(0..2400).map(fill).collect::<String>()).as_bytes()).unwrap()
}

/// The second line takes the place of the first for 50 s.
fn with_spell(header: &str, usual: &str, odd: &str) -> Report {
    report(header, |nth| if (1000..1200).contains(&nth) { odd } else { usual })
}

#[track_caller]
fn assert_clean(report: &Report) {
    assert_eq!((rules(report), &report.doubts), (vec![], &vec![]));
}

#[test]
fn a_stretch_with_no_result_is_a_doubt_and_scattered_blanks_are_not() {
    let (header, usual, blank) = ("time,url,status\n", "$T,/a/$N,200", "$T,/a/$N,");
    let doubts = with_spell(header, usual, blank).doubts;
    assert!(doubts[0].contains("200 in all, the first at log:1002"), "{doubts:?}");
    assert_clean(&report(header, |nth| if nth % 12 == 0 { blank } else { usual }));
}

#[test]
fn one_route_that_keeps_failing_is_a_finding() {
    let usual = "$T GET https://a.test/v1/orders/$N 200";
    for (line, rule) in [
        ("$T GET https://a.test/v1/labels/$N?key=hunter2 500", "outage"),
        ("$T GET https://a.test/v1/labels/$N 403", "sustained-failure"),
    ] {
        let report = report("", |nth| if nth % 12 == 0 { line } else { usual });
        let message = &report.findings[0].message;
        assert_eq!(rules(&report), [rule]);
        assert!(message.starts_with("200 of 200 calls to GET a.test/v1/labels/{id} "), "{message}");
    }
}

#[test]
fn a_route_is_not_told_beside_its_hosts_outage_or_for_lookups_that_often_miss() {
    let usual = "$T GET https://a.test/orders/$N 200";
    assert_eq!(rules(&with_spell("", usual, "$T GET https://a.test/orders/$N 503")), ["outage"]);
    assert_clean(&report("", |nth| match nth % 30 {
        0 | 10 => "$T GET https://a.test/cache/$N 404",
        20 => "$T GET https://a.test/cache/$N 200",
        _ => usual,
    }));
}

#[test]
fn an_operations_id_does_not_hide_a_loop() {
    let report = report("timestamp,name,resultCode,operation_Id\n", |nth| match nth % 8 {
        0 if nth > 400 => "$T,GET /orders/777,500,a$N",
        _ => "$T,GET /orders/$N,200,a$N",
    });
    assert_eq!(rules(&report), ["endless-retry"]);
    assert_eq!(report.findings[0].top_keys[0].name, "GET /orders/777");
}

#[test]
fn a_denied_success_outweighs_a_2xx_but_not_a_redirect() {
    let usual = r#"{"ts":"$T","url":"/a/$N","status":200,"ok":true,"error":null}"#;
    let denied = r#"{"ts":"$T","url":"/a/$N","status":200,"ok":false,"error":"ratelimited"}"#;
    let report = with_spell("", usual, denied);
    assert_eq!((rules(&report), report.results.failed), (vec!["throttling"], 200));
    assert_clean(&with_spell("", usual, r#"{"ts":"$T","url":"/a/$N","status":304,"ok":false}"#));
}

#[test]
fn a_slowdown_is_found_however_its_durations_are_written() {
    let edge = r#"{"EdgeStartTimestamp":"$T","ClientRequestURI":"/a/$N","EdgeResponseStatus":200,"OriginResponseDurationMs":$D}"#;
    let span = r#"{"time":"$T","url":"/a/$N","status":200,"EdgeEndTimestamp":177581160$D000000,"EdgeStartTimestamp":1775811600000000000}"#;
    for (header, line, usual, slow) in [
        ("time,url,status,Response Time (ms)\n", "$T,/a/$N,200,$D", "100", "\"3,800\""),
        ("time;url;status;duration\n", "$T;/a/$N;200;$D", "0,100", "3,800"),
        ("time;url;status;duration_ms\n", "$T;/a/$N;200;$D", "100,000", "3800,0"),
        ("time,url,status,duration\n", "$T,/a/$N,200,$D", "100 ms", "3.8 s"),
        ("", edge, "100", "3800"),
        ("", span, "0100", "3800"),
        ("", r#"::1 - - [$T] "GET /a/$N HTTP/1.1" 200 1 "-" "a rt=9 b" rt=$D x="1""#, "0.1", "3.8"),
        ("", "$T GET /a/$N 200 $D ms - 12", "100.068", "3800.1"),
        ("", "$T INFO Fetched order $N in $D", "100 ms", "3.8 s"),
        ("", "$T INFO <-- 200 OK https://a.test/a/$N ($Dms)", "100", "3800"),
    ] {
        let report = with_spell(header, &line.replace("$D", usual), &line.replace("$D", slow));
        assert_eq!(rules(&report), ["slowdown"], "{header}{line}");
        assert!(report.findings[0].message.contains(" 38 times"), "{header}{line}");
    }
}

#[test]
fn a_status_of_zero_has_a_warning_unless_it_is_a_proxys() {
    let warnings = |odd| with_spell("", r#"{"ts":"$T","url":"/a/$N","status":200}"#, odd).warnings;
    let warned = warnings(r#"{"ts":"$T","url":"/a/$N","status":-1}"#);
    assert!(warned[0].contains("on 200 of the lines") && warned[0].contains("--match"));
    assert!(warnings(r#"{"ts":"$T","response_code":0,"response_flags":"DC"}"#).is_empty());
    assert!(warnings(r#"[$T] "GET /a/$N HTTP/1.1" 0 DC 0 0 5"#).is_empty());
}

#[test]
fn console_output_and_websockets_are_not_calls_that_got_no_answer() {
    let usual = r#"{"ts":"$T","url":"/a/$N","status":200,"durationMs":20}"#;
    let console = r#"{"ts":"$T","url":"/a/$N","status":-1,"durationMs":-1,"requestId":"r$N"}"#;
    let socket = r#"{"ts":"$T","url":"/a/$N","DownstreamStatus":0,"request_Upgrade":"websocket"}"#;
    for (odd, calls) in [(console, 2200), (socket, 2400)] {
        let report = with_spell("", usual, odd);
        assert_eq!((report.calls, report.results.failed), (calls, 0), "{odd}");
    }
}

#[test]
fn a_call_that_got_no_answer_is_a_failure_with_no_duration_or_as_a_websocket() {
    let usual = r#"{"ts":"$T","url":"/a/$N","status":200}"#;
    for field in [r#""durationMs":-1,"requestId":"r$N""#, r#""upgrade":"websocket""#] {
        let lost = format!(r#"{{"ts":"$T","url":"/a/$N","status":0,{field},"error":"refused"}}"#);
        assert_eq!(with_spell("", usual, &lost).results.failed, 200, "{field}");
    }
}

#[test]
fn rows_that_share_a_request_id_have_a_warning() {
    let row = r#"{"ts":"$T","url":"/a/$N","status":200,"requestId":"r-$N"}"#;
    assert_eq!(report("", |_| row).warnings, [""; 0]);
    let rows = [row; 2].join("\n");
    let warnings = report("", |_| &rows).warnings;
    assert!(warnings[0].contains("have the request id and the status"), "{warnings:?}");
}

#[test]
fn a_failure_that_is_told_again_as_an_error_is_one_call() {
    let usual = "$T INFO answer url=https://a.test/$N status=200";
    let twice = "$T INFO GET answer url=https://a.test/$N status=401\n\
                 $T ERROR HTTP error method=GET url=https://a.test/$N status=401";
    let report = with_spell("", usual, twice);
    assert_eq!((report.calls, report.results.failed), (2400, 200));
}

#[test]
fn a_200_that_iis_could_not_deliver_is_a_doubt() {
    let header = "time,cs-uri-stem,sc-status,sc-win32-status\n";
    let report = with_spell(header, "$T,/a/$N,200,0", "$T,/a/$N,200,64");
    assert!(report.doubts[0].starts_with("200 of the calls that succeeded"), "{:?}", report.doubts);
}

#[test]
fn a_200_after_a_failed_upstream_is_a_doubt() {
    let line = |tries| format!("$T GET /a/$N status=200 upstream_status={tries}");
    for tries in ["502, 200", r#""504, 200""#] {
        let doubts = with_spell("", &line("200"), &line(tries)).doubts;
        assert!(doubts[0].starts_with("200 of the calls that succeeded"), "{doubts:?}");
    }
}

#[test]
fn a_fetch_that_is_told_in_words_is_a_success() {
    let report = report("", |nth| match nth % 200 {
        0 => "$T ERROR Could not get order $N: 503 Service Unavailable",
        _ => "$T INFO Fetched order $N in 72 ms",
    });
    assert_clean(&report);
    assert_eq!((report.results.succeeded, report.results.failed), (2388, 12));
}

#[test]
fn okhttps_two_lines_are_one_call() {
    for end in ["200 OK", "200"] {
        let lines =
            format!("$T INFO --> GET https://a.test/$N\n$T INFO <-- {end} https://a.test/$N");
        let report = report("", |_| &lines);
        assert_clean(&report);
        assert_eq!((report.calls, report.results.succeeded), (2400, 2400));
    }
}

#[test]
fn a_table_with_no_rows_is_called_that() {
    let error = read(&b"time,url,status\n"[..]).unwrap_err().to_string();
    assert_eq!(error, "nothing understood: log has a header but no rows");
}
