//! The usage that each API reports.

use herdguard_meter::BodyEnd;
use http::HeaderValue;
use serde_json::json;

use crate::samples;
use crate::support::*;

#[test]
fn each_format_is_billed_its_reported_tokens_once() {
    let meter = meter();
    for sample in samples::all() {
        let quote = quote(&meter, sample.path, json!({"model": "m"}));
        // A caller that leaves after the final usage changes nothing.
        for ending in [BodyEnd::Complete, BodyEnd::Cut, BodyEnd::Failed] {
            let bill = bill(&meter, &quote, sample.content_type, &sample.body, ending);
            assert_eq!(bill, exact(sample.tokens), "{} {ending:?}", sample.name);
        }
    }
}

#[test]
fn explicit_zero_is_zero() {
    let answer = json!({
        "choices": [{"message": {"content": "Hello there"}}],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    });
    assert_eq!(plain_bill(&meter(), CHAT, "m", answer), exact(tokens(0, 0, 0, 0)));
}

#[test]
fn cached_tokens_cannot_outnumber_the_prompt() {
    let usage = json!({"prompt_tokens": 5, "cached_tokens": 9, "completion_tokens": 1});
    let bill = plain_bill(&meter(), CHAT, "m", json!({"usage": usage}));
    assert_eq!(bill, exact(tokens(0, 5, 0, 1)));
}

#[test]
fn absurd_counts_saturate() {
    let usage =
        json!({"input_tokens": u64::MAX, "cache_read_input_tokens": 5, "output_tokens": u64::MAX});
    let meter = meter();
    assert_eq!(plain_bill(&meter, MESSAGES, "m", json!({"usage": usage})).cost, u64::MAX);
    assert_eq!(quote(&meter, CHAT, json!({"model": "m", "n": u64::MAX})).most, u64::MAX);
}

#[test]
fn compaction_is_added_to_anthropics_totals() {
    let usage = json!({"input_tokens": 10, "output_tokens": 2, "iterations": [
        {"type": "compaction", "input_tokens": 900, "cache_read_input_tokens": 5, "output_tokens": 30},
        {"type": "message", "input_tokens": 10, "output_tokens": 2},
    ]});
    let bill = plain_bill(&meter(), MESSAGES, "m", json!({"usage": usage}));
    assert_eq!(bill, exact(tokens(910, 5, 0, 32)));
}

#[test]
fn invoke_model_is_billed_by_its_headers() {
    let meter = meter();
    let quote = quote(&meter, INVOKE, json!({"prompt": "Hi"}));
    let mut headers = headers(JSON);
    headers.insert("x-amzn-bedrock-input-token-count", HeaderValue::from(7));
    headers.insert("x-amzn-bedrock-output-token-count", HeaderValue::from(3));
    headers.insert("x-amzn-bedrock-cache-read-input-token-count", HeaderValue::from(2));
    let mut reader = quote.reader(&headers);
    reader.see(br#"{"generation": "Hel"#);
    assert_eq!(meter.bill(&quote, reader, BodyEnd::Cut, now()), exact(tokens(7, 2, 0, 3)));
}

#[test]
fn nothing_that_is_printed_holds_a_prompt_or_an_answer() {
    let meter = meter();
    let messages = json!([{"role": "user", "content": "hunter2"}]);
    let quote = quote(&meter, CHAT, json!({"model": "m", "stream": true, "messages": messages}));
    let mut reader = quote.reader(&headers(SSE));
    reader.see(b"data: {\"choices\":[{\"delta\":{\"content\":\"hunter2");
    let printed = format!("{meter:?} {quote:?} {reader:?}");
    assert!(!printed.contains("hunter2") && !printed.contains("104, 117, 110"), "{printed}");
}

#[test]
fn threads_can_share_a_meter_and_pass_on_a_call() {
    fn is_shared<T: Send + Sync>() {}
    is_shared::<(herdguard_meter::Meter, herdguard_meter::Quote, herdguard_meter::UsageReader)>();
}
