//! Memory stays bounded whatever comes, and the usage is still found afterwards.

use http::HeaderValue;

use super::*;
use crate::price::{Counts, Unit};

const JSON: &str = "application/json";
const SSE: &str = "text/event-stream";
const AWS: &str = "application/vnd.amazon.eventstream";
const USAGE: &str = r#""usage":{"input_tokens":7,"output_tokens":3}"#;

/// Feeds 2 MB of `filler` between `start` and `end`. Returns the input tokens that were found.
fn read(content_type: &'static str, start: &[u8], filler: &str, end: &[u8]) -> u64 {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
    let mut reader = UsageReader::new(Api::Responses, &headers);
    let filler = filler.repeat(1_000_000 / filler.len());
    let (mut out, mut sent) = (Vec::new(), 0);
    for part in [start, filler.as_bytes()].into_iter().chain(filler.as_bytes().chunks(999)) {
        reader.see_and_strip(part, &mut out);
        sent += part.len();
        let held = match &reader.framing {
            Framing::Json => 0,
            Framing::Sse(splitter) => splitter.capacity(),
            Framing::Aws(splitter) => splitter.capacity(),
        };
        assert!(held + reader.events.capacity() <= 128 * 1024);
        assert!(sent - out.len() <= 16 * 1024);
    }
    reader.see(end);
    let mut counts = Counts::default();
    reader.finish().usage.count_input(&mut counts);
    counts[Unit::Input]
}

#[test]
fn usage_is_found_after_a_huge_value() {
    for (start, filler, end) in [
        (r#"{"data":[["#, "0.125,", "0]],"),
        (r#"{"output":[{"text":""#, r#"a\"\\"#, r#""}],"#),
        (r#"{"output":["#, "{},", "{}],"),
        (r#"{"model":""#, "m", r#"","#),
        (r#"{""#, "k", r#"":1,"#),
        (r#"{"usage":{"input_tokens":"#, "9", "},"),
    ] {
        let end = format!("{end}{USAGE}}}");
        assert_eq!(read(JSON, start.as_bytes(), filler, end.as_bytes()), 7, "{start}");
        let (start, end) = (format!("data: {{\"response\":{start}"), format!("{end}}}\n\n"));
        assert_eq!(read(SSE, start.as_bytes(), filler, end.as_bytes()), 7, "{start}");
    }
}

#[test]
fn usage_is_found_after_an_endless_event() {
    let end = format!("\n\ndata: {{{USAGE}}}\n\n");
    for (start, filler) in [("", "x"), (":", "x"), ("data: ", "["), ("", "data: {\"response\":\n")]
    {
        assert_eq!(read(SSE, start.as_bytes(), filler, end.as_bytes()), 7, "{filler}");
    }
}

#[test]
fn deep_nesting_needs_no_stack() {
    for filler in ["[", r#"{"response":"#, r#"{"usage":"#, r#"{"choices":["#] {
        assert_eq!(read(JSON, b"", filler, b""), 0);
    }
}

#[test]
fn usage_is_found_after_a_huge_frame() {
    let prelude = |payload: usize| [(payload as u32 + 16).to_be_bytes(), [0; 4], [0; 4]].concat();
    let payload = format!("{{{USAGE}}}");
    let end = [&[0; 4], &prelude(payload.len())[..], payload.as_bytes(), &[0; 4]].concat();
    assert_eq!(read(AWS, &prelude(2_000_000), "x", &end), 7);
    assert_eq!(read(AWS, &[0; 12], "x", &end), 0);
}
