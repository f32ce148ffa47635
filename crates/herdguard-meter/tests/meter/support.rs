//! What the tests share.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use herdguard_core::{Bill, Tokens};
use herdguard_meter::{BodyEnd, Kind, Meter, ModelPrice, PriceTable, Prices, Quote, kind};
use http::{HeaderMap, HeaderValue, Method};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

pub const CHAT: &str = "/v1/chat/completions";
pub const RESPONSES: &str = "/v1/responses";
pub const MESSAGES: &str = "/v1/messages";
pub const GEMINI: &str = "/v1beta/models/m:generateContent";
pub const CONVERSE: &str = "/model/m/converse";
pub const INVOKE: &str = "/model/m/invoke";

pub const JSON: &str = "application/json";
pub const SSE: &str = "text/event-stream; charset=utf-8";
pub const AWS: &str = "application/vnd.amazon.eventstream";

/// For each token: 10 billionths in, 1 cached, 20 written to the cache, and 100 out.
pub const PRICE: ModelPrice = ModelPrice {
    input: 10_000_000,
    cached_input: Some(1_000_000),
    cache_write: Some(20_000_000),
    output: 100_000_000,
    max_output: None,
};

/// Midnight UTC on 2026-11-01.
pub fn now() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_793_491_200)
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Config::default() }
}

/// A meter with no table, on which the model `m` has [`PRICE`].
pub fn meter() -> Meter {
    let prices = Prices { table: None, models: vec![("m".into(), PRICE)] };
    Meter::new("http://localhost", &prices)
}

pub fn meter_at(url: &str) -> Meter {
    Meter::new(url, &Prices { table: Some(PriceTable::built_in()), models: Vec::new() })
}

/// A table of one model, `m`, from the provider at `https://a`.
pub fn table_with_prices(prices: Value) -> PriceTable {
    let model = json!({"id": "m", "match": {"equals": "m"}, "prices": prices});
    let file = json!([{"id": "a", "name": "A", "api_pattern": "https://a", "models": [model]}]);
    PriceTable::from_json(file.to_string().as_bytes(), "2030-01-01".into()).unwrap()
}

pub fn meter_with_prices(prices: Value) -> Meter {
    Meter::new("https://a", &Prices { table: Some(table_with_prices(prices)), models: Vec::new() })
}

pub fn quote_bytes(meter: &Meter, path: &str, body: &[u8], is_whole: bool) -> Quote {
    let Kind::Metered(format) = kind(&Method::POST, path, None) else { panic!("{path}") };
    meter.quote(format, path, body, is_whole.then_some(body.len() as u64), now())
}

pub fn quote(meter: &Meter, path: &str, body: impl ToString) -> Quote {
    quote_bytes(meter, path, body.to_string().as_bytes(), true)
}

pub fn headers(content_type: &'static str) -> HeaderMap {
    HeaderMap::from_iter([(http::header::CONTENT_TYPE, HeaderValue::from_static(content_type))])
}

pub fn bill(
    meter: &Meter,
    quote: &Quote,
    content_type: &'static str,
    body: impl AsRef<[u8]>,
    ending: BodyEnd,
) -> Bill {
    let mut reader = quote.reader(&headers(content_type));
    reader.see(body.as_ref());
    meter.bill(quote, reader, ending, now())
}

/// The bill of a whole JSON answer to a request for `model`.
pub fn plain_bill(meter: &Meter, path: &str, model: &str, answer: Value) -> Bill {
    let quote = quote(meter, path, json!({"model": model}));
    bill(meter, &quote, JSON, answer.to_string(), BodyEnd::Complete)
}

pub fn tokens(input: u64, cached_input: u64, cache_write: u64, output: u64) -> Tokens {
    Tokens { input, cached_input, cache_write, output }
}

/// The bill for reported tokens at [`PRICE`].
pub fn exact(tokens: Tokens) -> Bill {
    let cost =
        10 * tokens.input + tokens.cached_input + 20 * tokens.cache_write + 100 * tokens.output;
    Bill { cost, tokens, ..Bill::default() }
}

pub fn sse(events: &[Value]) -> String {
    let event = |data: &Value| match data["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {data}\n\n"),
        None => format!("data: {data}\n\n"),
    };
    events.iter().map(event).collect()
}

/// An AWS event stream. The meter does not read the checksums.
pub fn frames(payloads: &[Value]) -> Vec<u8> {
    let frame = |payload: &Value| {
        let (head, payload) = (b"\x0d:message-type\x07\x00\x05event", payload.to_string());
        let lengths = [16 + head.len() + payload.len(), head.len(), 0];
        let prelude = lengths.map(|length| (length as u32).to_be_bytes()).concat();
        [&prelude[..], head, payload.as_bytes(), &[0; 4]].concat()
    };
    payloads.iter().flat_map(frame).collect()
}
