//! What metering adds to a call. Run it with `cargo bench -p herdguard-meter`.

use std::hint::black_box;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use criterion::{Criterion, criterion_group, criterion_main};
use herdguard_meter::{BodyEnd, Kind, Meter, PriceTable, Prices, Quote, kind};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use serde_json::{Value, json};

const CHAT: &str = "/v1/chat/completions";
const USAGE: &str = r#"{"prompt_tokens":1000,"completion_tokens":900,"total_tokens":1900,"prompt_tokens_details":{"cached_tokens":0,"audio_tokens":0},"completion_tokens_details":{"reasoning_tokens":0,"audio_tokens":0,"accepted_prediction_tokens":0,"rejected_prediction_tokens":0}}"#;

fn now() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_793_400_000)
}

fn meter() -> Meter {
    let prices = Prices { table: Some(PriceTable::built_in()), models: Vec::new() };
    Meter::new("http://localhost", &prices)
}

fn quote(meter: &Meter, path: &str, body: &str) -> Option<Quote> {
    let Kind::Metered(format) = kind(&Method::POST, path, None) else { return None };
    Some(meter.quote(format, path, body.as_bytes(), Some(body.len() as u64), now()))
}

fn headers(content_type: &'static str) -> HeaderMap {
    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))])
}

fn prose(length: usize) -> String {
    let line = "The function returns \"none\" when the path C:\\data is not there, and logs why.\n";
    line.repeat(length / line.len())
}

fn chat(messages: impl IntoIterator<Item = Value>) -> String {
    let messages: Vec<_> = messages.into_iter().collect();
    json!({"model": "gpt-4o", "max_tokens": 1000, "messages": messages}).to_string()
}

fn user(length: usize) -> Value {
    json!({"role": "user", "content": prose(length)})
}

fn whole_call(c: &mut Criterion) {
    let (meter, headers, request) = (meter(), headers("application/json"), chat([user(4096)]));
    let text = json!(prose(4096));
    let answer = format!(
        r#"{{"id":"chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT","object":"chat.completion","created":1793400000,"model":"gpt-4o-2024-08-06","choices":[{{"index":0,"message":{{"role":"assistant","content":{text},"refusal":null}},"logprobs":null,"finish_reason":"stop"}}],"usage":{USAGE},"service_tier":"default"}}"#
    );
    c.bench_function("call/4 KiB each way", |b| {
        b.iter(|| {
            let quote = quote(&meter, CHAT, black_box(&request))?;
            let mut reader = quote.reader(&headers);
            reader.see(black_box(answer.as_bytes()));
            Some(meter.bill(&quote, reader, BodyEnd::Complete, now()))
        });
    });
}

fn large_prompts(c: &mut Criterion) {
    let meter = meter();
    let step = |index| {
        let function = json!({"name": "read", "arguments": r#"{"path": "src/main.rs"}"#});
        let id = format!("call_{index}");
        let call = json!({"id": id, "type": "function", "function": function});
        [
            json!({"role": "assistant", "content": null, "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": id, "content": prose(1800)}),
        ]
    };
    let records = r#"{"id":1,"name":"Ada"},"#.repeat(36_000);
    for (name, body) in [
        ("1 MB/one string of JSON", chat([json!({"role": "user", "content": records})])),
        ("1 MB/one string", chat([user(1_000_000)])),
        ("1 MB/1000 messages", chat((0..1000).map(|_| user(1000)))),
        ("1 MB/500 steps of a stuck agent", chat((0..500).flat_map(step))),
    ] {
        c.bench_function(name, |b| b.iter(|| quote(&meter, CHAT, black_box(&body))));
    }
}

fn stream_events(c: &mut Criterion) {
    let (meter, headers) = (meter(), headers("text/event-stream"));
    let events = [
        (
            "chat",
            CHAT,
            r#"data: {"id":"chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT","object":"chat.completion.chunk","created":1793400000,"model":"gpt-4o-2024-08-06","service_tier":"default","system_fingerprint":"fp_44709d6fcb","choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}],"usage":null}"#,
        ),
        (
            "responses",
            "/v1/responses",
            "event: response.output_text.delta\ndata: {\"type\":\"response.output_text.delta\",\"sequence_number\":12,\"item_id\":\"msg_67c9fdcf37fc8190ba82116e33fb28c5\",\"output_index\":0,\"content_index\":0,\"delta\":\" word\",\"logprobs\":[]}",
        ),
        (
            "anthropic",
            "/v1/messages",
            "event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"index\":0,\"delta\":{\"type\":\"text_delta\",\"text\":\" word\"}}",
        ),
        (
            "gemini",
            "/v1beta/models/gemini-2.5-flash:streamGenerateContent",
            r#"data: {"candidates": [{"content": {"parts": [{"text": " a few more words of the answer"}],"role": "model"},"index": 0}],"usageMetadata": {"promptTokenCount": 10,"candidatesTokenCount": 20,"totalTokenCount": 30},"modelVersion": "gemini-2.5-flash"}"#,
        ),
    ];
    for (name, path, event) in events {
        let Some(quote) = quote(&meter, path, "{}") else { continue };
        let (mut reader, event) = (quote.reader(&headers), format!("{event}\n\n"));
        c.bench_function(&format!("event/{name}"), |b| {
            b.iter(|| reader.see(black_box(event.as_bytes())));
        });
    }
}

/// The first call to a model in each five minutes probes the table.
fn price_lookup(c: &mut Criterion) {
    let (meter, mut now) = (meter(), now());
    let Kind::Metered(format) = kind(&Method::POST, CHAT, None) else { return };
    c.bench_function("probe/a model with tiers", |b| {
        b.iter(|| {
            now += Duration::from_secs(300);
            let body = br#"{"model":"gemini-2.5-pro"}"#;
            meter.quote(format, CHAT, body, Some(body.len() as u64), now)
        });
    });
}

criterion_group!(benches, whole_call, large_prompts, stream_events, price_lookup);
criterion_main!(benches);
