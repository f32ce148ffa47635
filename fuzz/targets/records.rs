//! Tables and JSON documents: the same records give the same calls in every format. The input is a
//! record a line, with tabs between its message, its URL and its status.

#![no_main]

use herdguard_fuzz::{log_options, read_log};
use serde_json::{Value, json};

const NAMES: [&str; 4] = ["time", "message", "url", "status"];

fn counts(log: &str) -> Option<[u64; 4]> {
    let report = read_log(log.as_bytes(), &log_options()).ok()?;
    Some([report.lines.total, report.calls, report.results.succeeded, report.results.failed])
}

fn row(nth: usize, line: &str) -> [String; 4] {
    // A table's cells are trimmed, `-` is an empty one, and one with an object is read as fields.
    let mut cells = line.split('\t').map(|cell| match cell.trim() {
        cell if cell == "-" || cell.starts_with('{') => String::new(),
        cell => cell.replace("\\n", " \n.").trim().to_owned(),
    });
    let mut next = || cells.next().unwrap_or_default();
    [format!("2026-04-11T09:00:{nth:02}Z"), next(), next(), next()]
}

fn table(rows: &[[String; 4]], delimiter: &str) -> String {
    let quoted = |cell: &String| format!("\"{}\"", cell.replace('"', "\"\""));
    let lines = rows.iter().map(|row| row.each_ref().map(quoted).join(delimiter) + "\r\n");
    format!("{}\r\n{}", NAMES.join(delimiter), lines.collect::<String>())
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let lines = ["ok\thttps://api.test/track/1\t200"].into_iter().chain(text.split('\n'));
    let rows: Vec<_> = lines.take(8).enumerate().map(|(nth, line)| row(nth, line)).collect();
    let records = rows.iter().map(|row| {
        let fields = NAMES.iter().zip(row).filter(|(_, cell)| !cell.is_empty());
        let fields = fields.map(|(name, cell)| format!("\"{name}\":{}", json!(cell)));
        format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
    });
    let records: Vec<_> = records.collect();

    let expected = counts(&records.join("\n"));
    for log in [
        format!("[{}]", records.join(",")),
        format!("{{\n\"events\": [\n{}\n]}}", records.join(",\n")),
        table(&rows, ","),
        table(&rows, "\t"),
    ] {
        assert_eq!(counts(&log), expected, "{log}");
    }

    // Nothing in an entry's body changes its result.
    let entries = rows.iter().map(|[time, message, url, _]| {
        json!({
            "startedDateTime": time,
            "request": {"method": "GET", "url": "https://api.test/a", "postData": {"text": url}},
            "response": {"status": 503, "content": {"text": message}},
        })
    });
    let har = json!({"log": {"entries": entries.collect::<Value>()}});
    let all = rows.len() as u64;
    assert_eq!(counts(&har.to_string()), Some([all, all, 0, all]), "{har}");
});
