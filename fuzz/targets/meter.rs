//! The meter. The input is a byte that picks the format and the split, a request, a tab and a
//! response. With no tab, the request is also the response.

#![no_main]

use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_STANDARD, Engine};
use herdguard_fuzz::cut;
use herdguard_meter::{BodyEnd, Kind, Meter, PointerReader, Prices, kind, rename_model};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use serde_json::Value;

const JSON: &str = "application/json";
const SSE: &str = "text/event-stream";
const AWS: &str = "application/vnd.amazon.eventstream";
const CALLS: [(&str, &str); 16] = [
    ("/v1/chat/completions", JSON),
    ("/v1/completions", SSE),
    ("/v1/embeddings", JSON),
    ("/v1/responses", JSON),
    ("/v1/messages", JSON),
    ("/v1beta/models/m:batchEmbedContents", JSON),
    ("/v1beta/models/m:generateContent", JSON),
    ("/model/m/converse", JSON),
    ("/model/m/invoke", JSON),
    ("/v1/chat/completions", SSE),
    ("/v1/responses", SSE),
    ("/v1/messages", SSE),
    ("/v1beta/models/m:streamGenerateContent", JSON),
    ("/v1beta/models/m:streamGenerateContent", SSE),
    ("/model/m/converse-stream", AWS),
    ("/model/m/invoke-with-response-stream", AWS),
];

/// Each line as an event, since a fuzzer would seldom get lengths and base64 right.
fn framed(path: &str, content_type: &str, lines: &[u8]) -> Vec<u8> {
    let event = |line: &[u8]| {
        if content_type == SSE {
            return [b"data: ", line, b"\n\n"].concat();
        }
        let wrapped = format!(r#"{{"bytes":"{}"}}"#, BASE64_STANDARD.encode(line));
        let payload = if path.contains("invoke") { wrapped.as_bytes() } else { line };
        [&(payload.len() as u32 + 16).to_be_bytes(), &[0; 8][..], payload, &[0; 4]].concat()
    };
    lines.split(|&byte| byte == b'\n').flat_map(event).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, input)) = input.split_first() else { return };
    let (path, content_type) = CALLS[usize::from(choice) % CALLS.len()];
    let (small, whole) = (usize::from(choice) / CALLS.len() + 1, usize::MAX);
    let (request, response) =
        if input.contains(&b'\t') { cut(input, b"\t") } else { (input, input) };

    let meter = Meter::new("http://localhost", &Prices::default());
    let text = String::from_utf8_lossy(request);
    kind(&Method::GET, &text, None);
    kind(&Method::POST, &text, None);
    let Kind::Metered(format) = kind(&Method::POST, path, None) else { panic!("{path}") };
    meter.quote(format, &text, b"", None, UNIX_EPOCH);
    let quote = meter.quote(format, path, request, Some(request.len() as u64), UNIX_EPOCH);
    assert!(0 < quote.least && quote.least <= quote.most && quote.if_lost.cost <= quote.most);
    assert!(quote.model.len() <= 128);

    // Asking for usage changes that option and nothing else.
    if let Some(asked) = quote.ask_for_usage(request)
        && let Ok(mut sent) = serde_json::from_slice::<Value>(request)
    {
        sent["stream_options"]["include_usage"] = true.into();
        assert_eq!(serde_json::from_slice::<Value>(&asked).ok(), Some(sent));
    }

    // So does renaming the model.
    let renamed = rename_model(request, |_| Some("a\"b"));
    if let Ok(mut sent) = serde_json::from_slice::<Value>(request)
        && sent["model"].is_string()
    {
        sent["model"] = "a\"b".into();
        assert_eq!(serde_json::from_slice::<Value>(&renamed.unwrap()).ok(), Some(sent));
    }

    // How a response is split changes neither its bill nor what is passed on.
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
    let read = |response: &[u8], size| {
        let (mut reader, mut out) = (quote.reader(&headers), Vec::new());
        let mut pointer = PointerReader::new("/usage/0");
        for part in response.chunks(size) {
            reader.see_and_strip(part, &mut out);
            pointer.see(part);
        }
        reader.flush(&mut out);
        (meter.bill(&quote, reader, BodyEnd::Cut, UNIX_EPOCH), out, pointer.units())
    };
    assert_eq!(read(response, small), read(response, whole));
    if content_type != JSON {
        let events = framed(path, content_type, response);
        assert_eq!(read(&events, small), read(&events, whole));
    }
});
