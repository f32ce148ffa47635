//! The meter. The input is a byte that picks the format and the split, a request, a tab and a
//! response.

#![no_main]

use std::time::UNIX_EPOCH;

use herdguard_meter::{BodyEnd, Kind, Meter, PointerReader, Prices, kind};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use serde_json::Value;

const SSE: &str = "text/event-stream";
const AWS: &str = "application/vnd.amazon.eventstream";
const CALLS: [(&str, &str); 8] = [
    ("/v1/chat/completions", "application/json"),
    ("/v1/chat/completions", SSE),
    ("/v1/responses", SSE),
    ("/v1/messages", SSE),
    ("/v1beta/models/m:streamGenerateContent", "application/json"),
    ("/v1beta/models/m:streamGenerateContent", SSE),
    ("/model/m/converse-stream", AWS),
    ("/model/m/invoke-with-response-stream", AWS),
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, input)) = input.split_first() else { return };
    let (path, content_type) = CALLS[usize::from(choice) % CALLS.len()];
    let (small, whole) = (usize::from(choice) / CALLS.len() + 1, usize::MAX);
    let (request, response) =
        input.split_at(input.iter().position(|&byte| byte == b'\t').unwrap_or(input.len()));
    let response = response.get(1..).unwrap_or_default();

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

    // How a response is split changes neither its bill nor what is passed on.
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
    let read = |size| {
        let (mut reader, mut out) = (quote.reader(&headers), Vec::new());
        let mut pointer = PointerReader::new("/usage/0");
        for part in response.chunks(size) {
            reader.see_and_strip(part, &mut out);
            pointer.see(part);
        }
        reader.flush(&mut out);
        (meter.bill(&quote, reader, BodyEnd::Cut, UNIX_EPOCH), out, pointer.units())
    };
    assert_eq!(read(small), read(whole));
});
