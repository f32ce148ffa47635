//! Logs as they really arrive.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::support::{finding, report, run, run_on};
use crate::traffic::{Call, LOOPED, NINE, STUCK, log, repeated, stuck_orders};

fn plain() -> String {
    log(&stuck_orders(), Call::plain)
}

fn looped(report: &Value) -> [Value; 3] {
    ["start", "end", "top_keys"].map(|field| finding(report, "runaway-loop")[field].clone())
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap_or_default()
}

#[test]
fn encoding_compression_and_line_endings_change_nothing() {
    let (text, marked) = (plain(), format!("\u{feff}{}", plain()));
    let (first, second) = text.split_at(1000);
    for bytes in [
        marked.replace('\n', "\r\n").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        text.lines().flat_map(|line| [line.as_bytes(), b" caf\xe9\n"].concat()).collect(),
        text.replace("GET", "\x1b[1;32mGET\x1b[0m").replace('.', ",").into_bytes(),
        text.replace(' ', "\u{a0}").into_bytes(),
        [gzip(first), gzip(second)].concat(),
    ] {
        assert_eq!(report(bytes), report(&text));
    }
}

#[test]
fn lines_in_any_order_give_the_same_loop() {
    let reversed: String = plain().lines().rev().map(|line| format!("{line}\n")).collect();
    assert_eq!(looped(&report(reversed)), looped(&report(plain())));
}

#[test]
fn files_in_several_zones_or_with_no_dates_are_merged_by_time() {
    let part = |order: u64, hours: u64, date: &str, zone: &str| {
        log(&repeated(order, 503, 100, 30, 50), |call| {
            let clock = Call { at: call.at + hours * 3_600_000, ..*call }.clock();
            format!("{date}{clock}{zone} GET /track/{order} 503")
        })
    };
    let a = part(STUCK, 0, "", "");
    let (b, c) =
        (part(STUCK + 1, 3, "2026-04-11T", "+03:00"), part(STUCK + 2, 0, "2026-04-11T", "Z"));
    let files = [("a", a.as_bytes()), ("b", b.as_bytes()), ("c", c.as_bytes())];
    let merged = run_on(&files, &["a", "b", "c", "--json"]).json();
    assert_eq!(looped(&merged), looped(&report(plain())));
    assert_eq!(merged["findings"][0]["source_count"], 3);
    assert!(merged["warnings"][0].as_str().unwrap().contains("--zone"));
}

#[test]
fn times_with_no_date_cross_midnight() {
    let shift = |call: Call| Call { at: call.at - NINE + 86_360_000, ..call };
    let calls: Vec<_> = stuck_orders().into_iter().map(shift).collect();
    let text = log(&calls, |call| call.plain().replace("2026-04-11 ", ""));
    assert_eq!(looped(&report(&text))[..2], ["23:59:50.003", "00:00:09.905"]);
    let after = run(&text, &["--json", "--since", "00:00"]).json();
    assert_eq!(finding(&after, "runaway-loop")["calls"], LOOPED / 2);
}

#[test]
fn every_line_that_is_not_used_is_counted_with_its_reason() {
    let extra = [
        "Traceback (most recent call last):\n  File \"/app/worker.py\", line 9, in poll\n",
        "2026-04-11 09:00:01.000 INFO ready",
        &format!("2026-04-11 09:00:02.000 GET /{} 200", "x".repeat(3 << 20)),
        "2199-01-01 00:00:00.000 GET /track/1 200\n1980-01-01 00:00:00.000 GET /track/1 200\n",
    ];
    let report = report(extra.join("\n") + &plain());
    let why = serde_json::json!({"no_time": 2, "no_call": 1, "too_long": 1, "stray_time": 2});
    assert_eq!(report["lines"]["unused_because"], why);
    assert_eq!(report["lines"]["total"], stuck_orders().len() + 6);
    assert_eq!(finding(&report, "runaway-loop")["calls"], LOOPED);
}

#[test]
fn a_gap_of_a_century_is_crossed_at_once() {
    let report = report(plain() + &plain().replace("2026", "2126"));
    assert_eq!(report["findings"][1]["start"], "2126-04-11T09:00:30.003+00:00");
}

#[test]
fn a_gzip_file_that_is_cut_short_is_read_with_a_warning() {
    let bytes = gzip(&plain());
    let run = run(&bytes[..bytes.len() * 3 / 4], &[]);
    assert!(run.stderr.contains("app.log is cut short"), "{}", run.stderr);
    assert_eq!(run.code, 1);
}

#[test]
fn a_log_with_no_durations_says_that_slowdowns_were_not_looked_for() {
    let says_so = |line: &str| run(line, &[]).stdout.contains("slowdowns were not looked for");
    assert!(says_so("2026-04-10T09:00:00Z GET /a/1 200"));
    assert!(!says_so("2026-04-10T09:00:00Z GET /a/1 200 72ms"));
}
