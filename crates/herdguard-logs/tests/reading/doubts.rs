//! What is not understood is named, and is never taken for calm.

#![allow(clippy::unwrap_used, reason = "a helper's failure is the test's")]

use crate::{read, read_with, time};

/// A line each second. `$T` is the time, `$S` its clock, and `$N` is new each time.
fn lines(line: &str) -> String {
    let fill = |nth: u64| {
        let time = time(nth * 1000);
        line.replace("$T", &time).replace("$S", &time[11..19]).replace("$N", &nth.to_string())
            + "\n"
    };
    (0..30).map(fill).collect()
}

#[test]
fn each_doubt_names_its_cause() {
    let calm = lines("$T GET /a/$N 200");
    let table = "time,url,status\n".to_owned() + &lines("$T,/a/$N,200");
    for (log, cause) in [
        (
            "time,url,rc\n".to_owned() + &lines("$T,/a/$N,503"),
            "no status or result was understood for 30 of 30",
        ),
        (lines("$T 10.0.0.2 POST /a/$N - 443 - curl 503"), "no status or result"),
        (lines("api.log.2026-04-09_$S GET /a/$N 200"), "part of a file's name"),
        (lines("26/04/10 $S GET /a/$N 200"), "a date that could not be read"),
        (calm.replace("2026", "2062"), "in the future"),
        (lines("2026-04-10 09:00:00 GET /a/$N 200"), "all 30 calls have the time"),
        (calm.clone() + &lines("GET /a/$N 503"), "no time was understood on 30"),
        (
            calm.clone() + &lines("ERROR: request failed"),
            "30 of the lines tell of a failed call but",
        ),
        (calm.repeat(2) + &lines("$T INFO request failed code=x"), "below the level of a warning"),
        (lines("$T ERROR Failed to send the digest"), "no success was understood"),
        (lines(r#"$T 503 "GET /a/$N HTTP/1.1" 200"#), "no status or result"),
        (lines("$T,GET,/a/$N,503"), "a table needs a header"),
        (calm.clone() + &lines("$T ERROR Zeitüberschreitung"), "30 of the lines tell of an error"),
        (
            table.clone() + "2026-04-10T09:01:00Z,\"/a,200\n" + &lines("$T,/a,503"),
            "do not fit its header",
        ),
        (
            format!("[{}", lines(r#"{"time":"$T","url":"/a/$N","status":200},"#)),
            "as far as a fault",
        ),
    ] {
        let doubts = read(log.as_bytes()).unwrap().doubts.join("\n");
        assert!(doubts.contains(cause), "no {cause} in {doubts}");
    }
    for log in [calm, table] {
        assert_eq!(read(log.as_bytes()).unwrap().doubts, [""; 0]);
    }
}

#[test]
fn a_named_field_that_no_line_has_is_reported() {
    let log = lines("time=$T url=/a/$N status=200");
    let name = || Some("nowhere".to_owned());
    let report = read_with(log.as_bytes(), |options| options.fields.status = name()).unwrap();
    assert!(report.doubts[0].contains("`nowhere`; check --status-field"));
    let error = read_with(log.as_bytes(), |options| options.fields.url = name()).unwrap_err();
    assert!(error.to_string().contains("`nowhere`; check --url-field"));
}

#[test]
fn a_lines_own_time_wins_over_a_file_name_and_over_syslogs() {
    for lead in ["api.log.2026-04-09_13:00:00", "Apr 10 11:00:00 box app[7]:"] {
        let report =
            read(lines(&format!("{lead} 2024-04-10 $S GET /a/$N 200")).as_bytes()).unwrap();
        assert_eq!(report.end.exact, "2024-04-10T09:00:29.000+00:00", "{lead}");
        assert_eq!((report.doubts.len(), report.warnings.len()), (0, 0));
    }
    let report = read(lines("Apr 10 $S box app[7]: GET /a/$N 200").as_bytes()).unwrap();
    assert!(report.warnings[0].contains("no year"));
}

#[test]
fn an_echoed_setting_is_no_call() {
    for setting in [
        "Retry Count: 0",
        "Request Timeout: 30s",
        "READ_TIMEOUT = 5",
        "Retry policy: fixed",
        "Timeout set to 9 s",
    ] {
        let error = read(lines(&format!("$T INFO {setting}")).as_bytes()).unwrap_err().to_string();
        assert!(error.contains("no calls were found"), "{setting}: {error}");
    }
    let report = read(lines("$T INFO client ready retries=3 timeout=30").as_bytes()).unwrap();
    assert_eq!(report.results.failed, 0);
}

#[test]
fn a_list_of_calls_under_an_unknown_name_is_named() {
    let calls = lines(r#"{"time":"$T","url":"/a/$N","status":503}"#).trim().replace('\n', ",");
    let cause = "30 objects under `calls`";
    for gap in ["", "\n"] {
        let log = format!(r#"{{{gap}"time":"{}","status":"ok","calls":[{calls}]}}"#, time(0));
        assert!(read(log.as_bytes()).unwrap().doubts[0].contains(cause));
        let log = format!(r#"{{{gap}"calls":[{calls}]}}"#);
        assert!(read(log.as_bytes()).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_failure_is_not_hidden_by_its_level_its_body_or_its_size() {
    for line in [
        "$T INFO Failed to fetch rates: connection refused",
        r#"{"time":"$T","url":"/b/$N","status":503,"body":{"status":200}}"#,
        r#"$T 503 "GET /b/$N HTTP/1.1" 1200"#,
    ] {
        let report = read((lines("$T GET /a/$N 200").repeat(2) + &lines(line)).as_bytes()).unwrap();
        assert_eq!((report.results.succeeded, report.results.failed), (60, 30), "{line}");
    }
}

#[test]
fn a_stack_trace_under_a_counted_failure_raises_no_doubt() {
    let failures = lines("$T GET /b/$N 503\nConnectionError: reset\nHTTPError: gave up");
    assert_eq!(read((lines("$T GET /a/$N 200") + &failures).as_bytes()).unwrap().doubts, [""; 0]);
}

#[test]
fn remarks_beside_calls_that_succeed_raise_no_doubt() {
    let log = lines("$T GET /a/$N 200\n$T INFO saved order_id=$N\n$T INFO billed invoice_id=$N");
    let report = read(log.as_bytes()).unwrap();
    assert_eq!((report.results.succeeded, report.doubts.len()), (30, 0));
}

#[test]
fn pm_is_read_however_it_is_spelled() {
    for half in [" PM", " pm", "\u{202f}PM"] {
        let report = read(lines(&format!("2026-04-09 $S{half} GET /a/$N 200")).as_bytes()).unwrap();
        assert_eq!(report.end.exact, "2026-04-09T21:00:29.000+00:00", "{half}");
    }
}
