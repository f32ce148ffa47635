//! Redaction: a credential stays hidden, whatever text surrounds it. The input is the text before
//! it and the text after it, a line each.

#![no_main]

use herdguard_core::label;
use herdguard_fuzz::{SECRET, innocent, log_options, parts, read_log};
use http::Method;

/// Each has `$` for the credential. Some make the text before them the name of a field.
const CARRIERS: [&str; 9] = [
    " https://me:$@api.test/track/1",
    "=https://me:$@api.test/track/1",
    "=redis://:$@cache:6379",
    "=/track/1?api_key=$",
    " GET /track/1?api_key=$",
    " GET /track/1?next=https%3A%2F%2Fme%3A$%40api.test",
    " password=$",
    " Authorization: Bearer $",
    r#" {"access_token":"$"}"#,
];

fn check_label(path: &str, before: &str, after: &str) {
    for pair in [format!("api_key={SECRET}"), format!("to=redis://me:{SECRET}@cache")] {
        let shown = label(&Method::GET, path, &format!("{before}&{pair}&{after}"));
        assert!(!shown.contains(SECRET), "{shown}");
        assert!(shown.chars().count() <= 201 && !shown.contains(char::is_control), "{shown:?}");
    }
}

/// With no time the line is quoted as a sample, and in a loop it gives a key and a source.
fn check_log(line: &str) {
    let call = |nth| format!("09:00:{:02}.{}00 status=503 {line}\n", nth / 2, nth % 2 * 5);
    for log in [line.to_owned(), (0..30).map(call).collect()] {
        let shown = match read_log(log.as_bytes(), &log_options()) {
            Ok(report) => serde_json::to_string(&report).unwrap(),
            Err(error) => error.to_string(),
        };
        assert!(!shown.contains(SECRET), "{line:?} is shown in {shown}");
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(text) = innocent(bytes) else { return };
    let [before, after, path] = parts(text);
    check_label(path, before, after);
    let carrier = CARRIERS[path.len() % CARRIERS.len()].replace('$', SECRET);
    check_log(&format!("{before}{carrier} {after}"));
});
