//! Whole logs: every line is accounted for, and the report agrees with itself.

#![no_main]

use herdguard_fuzz::{log_options, read_log};
use herdguard_logs::report::Report;
use herdguard_logs::{Options, printable};

fn check(report: &Report) {
    let lines = &report.lines;
    assert_eq!(lines.total, lines.used + lines.filtered + lines.unused);
    assert!(report.calls <= lines.used && report.start.nanos <= report.end.nanos);
    assert_eq!(report.timeline.calls.iter().sum::<u64>(), report.calls);
    let results = report.results;
    assert_eq!(results.succeeded + results.failed + results.unknown, report.calls);
    assert!(report.timeline.calls.len() <= 1000);
    let mut shown: Vec<_> = lines.first_unused.iter().map(|sample| &sample.text).collect();
    shown.extend(&report.doubts);
    for finding in &report.findings {
        assert!(finding.failed <= finding.calls && finding.calls <= report.calls);
        assert!(report.start.nanos <= finding.start.nanos && finding.end.nanos <= report.end.nanos);
        assert!(finding.rate_per_second.is_finite() && finding.duration_seconds >= 0.0);
        shown.extend(finding.top_keys.iter().chain(&finding.top_sources).map(|top| &top.name));
        shown.push(&finding.message);
    }
    shown.into_iter().for_each(|text| assert_eq!(*text, printable(text)));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let key = bytes.len().is_multiple_of(8).then(|| "order_id".to_owned());
    let options = Options { key, ..log_options() };
    if let Ok(report) = read_log(bytes, &options) {
        check(&report);
        // A document counts its records, and a table leaves out its header.
        if let Ok(text) = str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}'))
            && !text.trim_ascii_start().starts_with(['{', '['])
            && !matches!(report.files[0].format, Some("csv" | "tsv" | "w3c"))
        {
            let lines = text.split(['\n', '\r']).filter(|line| !line.trim_ascii().is_empty());
            assert!(
                report.lines.total.abs_diff(lines.count() as u64)
                    <= u64::from(text.len() < bytes.len())
            );
        }
    }

    // A fuzzer would seldom write enough lines for a finding, so `$T` is a clock that runs.
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| text.contains("$T")) {
        let at = |nth| format!("09:00:{:02}.{}00", nth / 2, nth % 2 * 5);
        let log: String = (0..40).map(|nth| text.replace("$T", &at(nth)) + "\n").collect();
        read_log(log.as_bytes(), &options).iter().for_each(check);
    }
});
