//! What a 200 may hide: an error in a stream, a rejected RPC, or a ban on keeping it. The input is
//! read both as a body and as headers.

#![no_main]

use herdguard_core::cache::{Reuse, Verdict, is_stream};
use herdguard_core::{EventScanner, StreamError, rejects_call};
use herdguard_fuzz::{headers, replace};
use http::HeaderValue;
use serde_json::Value;

fn error_in(stream: &[u8], size: usize) -> Option<StreamError> {
    let mut scanner = EventScanner::default();
    stream.chunks(size).for_each(|part| scanner.see(part));
    scanner.error()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // `$L` makes an event longer than the scanner keeps.
    let stream = replace(input, b"$L", &[b'x'; 4096]);
    let error = error_in(&stream, usize::MAX);
    assert_eq!(error_in(&stream, input.len() % 7 + 1), error);
    if !stream.contains(&b'\r') {
        for ending in ["\r", "\r\n"] {
            assert_eq!(error_in(&replace(&stream, b"\n", ending.as_bytes()), 61), error);
        }
    }
    let last = b"\n\nevent: error\ndata: {\"error\":{\"type\":\"overloaded_error\"}}\n\n";
    assert_eq!(error_in(&[&stream, &last[..]].concat(), 61), Some(StreamError::Failure));

    for is_json_rpc in [false, true] {
        let is_rejected = rejects_call(input, is_json_rpc);
        // A batch is one level deeper, and a parser has a limit.
        let batch = [b"[", input, b",", input, b"]"].concat();
        if input.trim_ascii_start().starts_with(b"{")
            && serde_json::from_slice::<Vec<Value>>(&batch).is_ok_and(|it| it.len() == 2)
        {
            assert_eq!(rejects_call(&batch, is_json_rpc), is_rejected);
        }
    }

    let headers = headers(input);
    is_stream(&headers);
    assert!(!Reuse::of(Verdict::Outdated, &headers).keeps);
    for (name, value) in [("cache-control", "a=1, No-Store"), ("vary", "a , *")] {
        let mut headers = headers.clone();
        headers.append(name, HeaderValue::from_static(value));
        assert_eq!(Reuse::of(Verdict::Good, &headers), Reuse { shares: false, keeps: false });
    }
});
