//! The bills of calls whose usage did not all come.

use herdguard_core::{Bill, Tokens};
use herdguard_meter::{BodyEnd, Kind, kind};
use http::Method;
use serde_json::{Value, json};

use crate::samples::{anthropic_events, chat_chunk, gemini_events};
use crate::support::*;

/// A request of 300 bytes, so that its careful input is 100 tokens.
fn request(mut body: Value) -> String {
    body["model"] = "m".into();
    format!("{:<300}", body.to_string())
}

fn estimate(tokens: Tokens) -> Bill {
    Bill { is_estimate: true, ..exact(tokens) }
}

fn billed(
    path: &str,
    body: Value,
    content_type: &'static str,
    answer: &str,
    ending: BodyEnd,
) -> Bill {
    let meter = meter();
    bill(&meter, &quote(&meter, path, request(body)), content_type, answer, ending)
}

fn ten_chunks() -> String {
    sse(&vec![chat_chunk("abcdef"); 10])
}

#[test]
fn lost_answer_costs_its_input_and_some_output() {
    let lost = |body| quote(&meter(), CHAT, request(body)).if_lost;
    assert_eq!(lost(json!({})), estimate(tokens(100, 0, 0, 1024)));
    assert_eq!(lost(json!({"max_tokens": 8})), estimate(tokens(100, 0, 0, 8)));
}

#[test]
fn dropped_stream_is_not_free() {
    let cut = |body| billed(CHAT, body, SSE, &ten_chunks(), BodyEnd::Cut);
    assert_eq!(cut(json!({})), estimate(tokens(100, 0, 0, 20 + 1024)));
    assert_eq!(cut(json!({"max_tokens": 500})), estimate(tokens(100, 0, 0, 500)));
}

#[test]
fn cut_stream_keeps_the_input_that_it_reported() {
    let bill = billed(MESSAGES, json!({}), SSE, &sse(&anthropic_events()[..1]), BodyEnd::Cut);
    assert_eq!(bill, estimate(tokens(60, 30, 10, 1 + 1024)));
    let bill = billed(GEMINI, json!({}), SSE, &sse(&gemini_events()[..1]), BodyEnd::Cut);
    assert_eq!(bill, estimate(tokens(60, 30, 0, 21 + 1024)));
}

#[test]
fn running_total_is_not_final() {
    let chunk = |count| {
        let mut chunk = chat_chunk("a");
        chunk["usage"] = json!({"prompt_tokens": 7, "completion_tokens": count});
        chunk
    };
    let billed =
        |ending| billed(CHAT, json!({}), SSE, &sse(&[chunk(1), chunk(2), chunk(3)]), ending);
    assert_eq!(billed(BodyEnd::Cut), estimate(tokens(7, 0, 0, 3 + 1024)));
    assert_eq!(billed(BodyEnd::Complete), exact(tokens(7, 0, 0, 3)));
}

#[test]
fn whole_answer_with_no_usage_costs_what_was_seen() {
    let bill = billed(CHAT, json!({}), SSE, &ten_chunks(), BodyEnd::Complete);
    assert_eq!(bill, estimate(tokens(100, 0, 0, 20)));
    for usage in ["null", "{}", r#"{"prompt_tokens":-1,"completion_tokens":"x"}"#] {
        let answer = format!("{:<90}", format!(r#"{{"usage":{usage}}}"#));
        let bill = billed(CHAT, json!({}), JSON, &answer, BodyEnd::Complete);
        assert_eq!(bill, estimate(tokens(100, 0, 0, 30)));
    }
    let path = "/v1beta/models/m:embedContent";
    let bill = billed(path, json!({}), JSON, r#"{"embedding":{}}"#, BodyEnd::Complete);
    assert_eq!(bill, estimate(tokens(100, 0, 0, 0)));
}

#[test]
fn failed_stream_costs_nothing_unless_the_model_had_begun() {
    let error = r#"{"error":{"message":"The server had an error"}}"#;
    assert_eq!(billed(CHAT, json!({}), JSON, error, BodyEnd::Failed).cost, 0);
    let event = format!("data: {error}\n\n");
    for path in [CHAT, RESPONSES, MESSAGES, GEMINI] {
        assert_eq!(billed(path, json!({}), SSE, &event, BodyEnd::Failed).cost, 0);
    }
    let bill = billed(CHAT, json!({}), SSE, &(ten_chunks() + &event), BodyEnd::Failed);
    assert_eq!(bill, estimate(tokens(100, 0, 0, 20)));
    let bill = billed(MESSAGES, json!({}), SSE, &sse(&anthropic_events()[..1]), BodyEnd::Failed);
    assert_eq!(bill, estimate(tokens(60, 30, 10, 1)));
}

#[test]
fn background_response_is_charged_before_it_is_written() {
    for usage in [json!(null), json!({"input_tokens": 0, "output_tokens": 0})] {
        let queued = json!({"status": "queued", "output": [], "usage": usage}).to_string();
        let billed = |body| billed(RESPONSES, body, JSON, &queued, BodyEnd::Complete);
        assert_eq!(billed(json!({"background": true})), estimate(tokens(100, 0, 0, 1024)));
        let capped = json!({"background": true, "max_output_tokens": 9000});
        assert_eq!(billed(capped), estimate(tokens(100, 0, 0, 9000)));
    }
}

#[test]
fn whole_cap_is_charged_only_while_the_provider_is_still_writing() {
    let queued = json!({"status": "queued", "output": []});
    let event = sse(&[json!({"type": "response.queued", "response": queued})]);
    for (background, content_type, answer, ending, output) in [
        (false, JSON, queued.to_string(), BodyEnd::Complete, 9000),
        (false, SSE, event.clone(), BodyEnd::Cut, 1024),
        (true, SSE, event.clone(), BodyEnd::Complete, 9000),
        (true, SSE, String::new(), BodyEnd::Cut, 9000),
        (true, SSE, String::new(), BodyEnd::Complete, 0),
    ] {
        let body = json!({"background": background, "max_output_tokens": 9000});
        let bill = billed(RESPONSES, body, content_type, &answer, ending);
        assert_eq!(bill.tokens.output, output, "{background} {answer} {ending:?}");
    }
    let uncapped = billed(RESPONSES, json!({"background": true}), SSE, &event, BodyEnd::Complete);
    assert_eq!(uncapped.tokens.output, 1024);
}

#[test]
fn fee_for_a_request_is_charged_unless_it_failed_before_any_work() {
    let meter = meter_with_prices(json!({"requests_kcount": 1}));
    let quote = quote(&meter, CHAT, request(json!({})));
    let cost = |answer: &str, ending| bill(&meter, &quote, SSE, answer, ending).cost;
    let unused = sse(&[json!({"usage": {"prompt_tokens": 0, "completion_tokens": 0}})]);
    assert_eq!(cost("", BodyEnd::Failed), 0);
    assert_eq!(cost(&ten_chunks(), BodyEnd::Failed), 1_000_000);
    assert_eq!(cost(&unused, BodyEnd::Complete), 1_000_000);
}

#[test]
fn a_request_that_was_read_in_part_is_estimated_from_its_whole_length() {
    let Kind::Metered(format) = kind(&Method::POST, CHAT, None) else { panic!() };
    let input = |length| {
        meter().quote(format, CHAT, br#"{"model":"m","#, length, now()).if_lost.tokens.input
    };
    assert_eq!((input(Some(90_000)), input(None)), (30_000, 128_000));
}
