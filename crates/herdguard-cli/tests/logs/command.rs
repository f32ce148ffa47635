//! Flags, exit codes and the three forms of the report.

use crate::support::{finding, run, run_on};
use crate::traffic::{Call, healthy, log, stuck_orders};

fn plain() -> String {
    log(&stuck_orders(), Call::plain)
}

#[test]
fn the_terminal_report_of_standard_input_has_a_timeline_and_the_facts() {
    let run = run_on(&[("in", plain().as_bytes())], &[]);
    assert_eq!((run.code, &*run.stderr), (1, ""));
    for text in ["█", "runaway-loop   ", "━━━", "GET /track/5512 (200)", "first at  stdin:"]
    {
        assert!(run.stdout.contains(text), "no {text} in {}", run.stdout);
    }
}

#[test]
fn each_filter_narrows_the_loop() {
    let text = log(&stuck_orders(), |call| format!("{} shop=a", call.plain()));
    for (args, calls, key) in [
        (&["--since", "09:00:40"][..], 300, "GET /track/5512"),
        (&["--until", "2026-04-11T12:00:35+03:00"], 150, "GET /track/5512"),
        (&["--zone", "-05:00", "--since", "2026-04-11T14:00:45Z"], 150, "GET /track/5512"),
        (&["--match", "/5513", "--match", "/5514"], 400, "GET /track/5513"),
        (&["--match", " 503", "--key", "shop"], 600, "shop=a"),
    ] {
        let report = run(&text, &[args, &["--json"]].concat()).json();
        let found = finding(&report, "runaway-loop");
        assert_eq!(found["calls"], calls, "{args:?}");
        assert_eq!(found["top_keys"][0]["name"], key, "{args:?}");
    }
}

#[test]
fn what_cannot_be_judged_is_exit_2_with_the_cause() {
    let text = plain();
    for (log, args, cause) in [
        ("\nhello \x07there\n", &[][..], "app.log:2: hello there"),
        ("2026-04-11 09:00:00 ready\n", &[], "nothing understood"),
        ("when,url,status\nnoon,/track/1,200\n", &[], "--time-field"),
        ("", &[], "the input is empty"),
        (&text, &["missing.log"], "cannot read missing.log"),
        (&text, &["--match", "nowhere"], "--match"),
        (&text, &["--key", "nowhere"], "named `nowhere`"),
        (&text, &["--since", "10:00"], "the log runs from 2026-04-11T09:00:0"),
        (&text, &["--since", "noon"], "write a time such as"),
        (&text, &["--price", "cheap"], "write a plain amount"),
        (&text, &["--html", "no/page.html"], "cannot write no/page.html"),
        (&text, &["--html", "./app.log"], "would be overwritten"),
    ] {
        let run = run(log, args);
        assert_eq!((run.code, &*run.stdout), (2, ""), "{args:?}");
        assert!(run.stderr.contains(cause), "{}", run.stderr);
    }
}

#[test]
fn a_log_with_no_status_understood_has_no_verdict_until_its_field_is_named() {
    let row =
        |call: &Call| format!("2026-04-11 {},/track/{},{}", call.clock(), call.order, call.status);
    let table = format!("time,url,rc\n{}", log(&healthy(1.0, 0, 60), row));
    let unsure = run(&table, &[]);
    assert_eq!(unsure.code, 2);
    assert!(unsure.stdout.contains("No verdict") && !unsure.stdout.contains("No findings"));
    assert!(unsure.stderr.contains("--status-field"), "{}", unsure.stderr);
    let named = run(&table, &["--status-field", "rc"]);
    assert_eq!(named.code, 0);
    assert!(named.stdout.contains("The time is from `time`. The status is from `rc`."));
}

#[test]
fn a_slow_log_of_days_has_dates_and_the_same_peak_in_the_terminal_and_on_the_page() {
    let line =
        |nth| format!("2026-04-{} {:02}:00:00 GET /track/{nth} 200\n", 11 + nth / 24, nth % 24);
    let run =
        run((0..72).map(line).collect::<String>(), &["--html", "page.html", "--zone", "+03:00"]);
    let page = std::fs::read_to_string(run.folder.path().join("page.html")).unwrap();
    for report in [page, run.stdout] {
        for text in ["eak 2.0/h", "steps of 30 min", "times are in +03:00", "2026-04-11 00:00:00"] {
            assert!(report.contains(text), "no {text} in {report}");
        }
    }
}

#[test]
fn secrets_control_characters_and_markup_reach_no_report() {
    let line = |call: &Call| {
        let url =
            format!("https://me:hunter2@api.test/<b>\\u0007\\u202e/{}?api_key=hunter2", call.order);
        let rest = r#""session_id":"hunter2","pod":"<script>\u009b""#;
        format!(r#"{{"time":"{}","url":"{url}","status":{},{rest}}}"#, call.clock(), call.status)
    };
    let text = "<script> Authorization: Bearer hunter2\n".to_owned() + &log(&stuck_orders(), line);
    let (terminal, json) = (run(&text, &["--html", "page.html"]), run(&text, &["--json"]));
    let page = std::fs::read_to_string(terminal.folder.path().join("page.html")).unwrap();
    assert!(!page.contains("<script") && !page.contains("<b>"));
    for report in [page, terminal.stdout, json.stdout] {
        assert!(report.contains("/5512?api_key=***"), "{report}");
        for banned in ["hunter2", "\u{7}", "\\u0007", "\u{9b}", "\u{202e}"] {
            assert!(!report.contains(banned), "{banned:?} in {report}");
        }
    }
}
