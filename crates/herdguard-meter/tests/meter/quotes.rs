//! The bounds that a request is given.

use herdguard_meter::{Meter, ModelPrice, Prices};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::support::*;

/// The output bound in tokens, for a request to `m` with these members.
fn output_bound(path: &str, members: &str) -> u64 {
    let body = format!(r#"{{"model":"m",{members}}}"#);
    let prices = Prices {
        table: None,
        models: vec![("m".into(), ModelPrice { output: 1_000_000, ..Default::default() })],
    };
    quote(&Meter::new("", &prices), path, body).most
}

/// The input bound in tokens, if it is not the body's length.
fn input_bound(path: &str, mut body: Value) -> Option<u64> {
    body["model"] = "m".into();
    let prices = Prices {
        table: None,
        models: vec![("m".into(), ModelPrice { input: 1_000_000, ..Default::default() })],
    };
    let most = quote(&Meter::new("", &prices), path, &body).most;
    (most != body.to_string().len() as u64).then_some(most)
}

#[test]
fn capped_request_reserves_its_bytes_and_its_cap() {
    let quote = quote(&meter(), MESSAGES, format!("{:<300}", r#"{"model":"m","max_tokens":50}"#));
    assert_eq!((quote.most, quote.least), (300 * 10 + 50 * 100, 100 * 10 + 50 * 100));
    assert_eq!(quote.expected_tokens, 75 + 50);
}

#[test]
fn output_bound_is_the_largest_cap_times_the_answers() {
    for (path, members, bound) in [
        (CHAT, r#""max_tokens":5,"max_completion_tokens":9"#, 9),
        (CHAT, r#""max_tokens":9,"max_tokens":5,"n":3"#, 27),
        (CHAT, r#""max_tokens":null,"max_completion_tokens":1e2"#, 100),
        (CHAT, r#""max_tokens":5,"max_t\u006fkens":"70""#, 70),
        (CHAT, r#""max_tokens":5,"max_tokens":null"#, 16_384),
        (CHAT, r#""max_tokens":-1"#, 16_384),
        (CHAT, r#""metadata":{"max_tokens":1},"max_output_tokens":1"#, 16_384),
        ("/v1/completions", r#""max_tokens":5,"prompt":["a","b"],"n":2,"best_of":3"#, 30),
        ("/v1/completions", r#""max_tokens":5,"prompt":[1,2,3]"#, 5),
        (RESPONSES, r#""max_output_tokens":16"#, 16),
        ("/v1/embeddings", r#""input":["a","b"]"#, 0),
        (GEMINI, r#""generationConfig":{"maxOutputTokens":5,"candidateCount":2}"#, 10),
        (GEMINI, r#""generation_config":{"max_output_tokens":5,"candidate_count":2}"#, 10),
        (CONVERSE, r#""inferenceConfig":{"maxTokens":5}"#, 5),
        (INVOKE, r#""max_gen_len":5"#, 5),
    ] {
        assert_eq!(output_bound(path, members), bound, "{members}");
    }
}

#[test]
fn uncapped_request_reserves_a_bound_that_learns_and_needs_only_its_input() {
    let (meter, body) = (meter(), format!("{:<300}", r#"{"model":"m"}"#));
    let first = quote(&meter, MESSAGES, &body);
    assert_eq!(
        (first.most, first.least, first.expected_tokens),
        (3000 + 1_638_400, 1000, 75 + 1024)
    );

    let usage = json!({"input_tokens": 1, "output_tokens": 40_000});
    plain_bill(&meter, MESSAGES, "m", json!({"usage": usage}));
    let later = quote(&meter, MESSAGES, &body);
    assert_eq!(later.most, 3000 + 4_000_000);
    assert!(later.expected_tokens > 1000);

    let models = vec![("m".into(), ModelPrice { max_output: Some(7), ..PRICE })];
    let meter = Meter::new("", &Prices { table: None, models });
    assert_eq!(quote(&meter, MESSAGES, &body).most, 3000 + 700);
}

#[test]
fn input_that_its_size_does_not_bound_reserves_a_context_window() {
    let user = |block| json!([{"role": "user", "content": [block]}]);
    let image = json!({"type": "image", "source": {"type": "url", "url": "https://a.example"}});
    for (path, body) in [
        (RESPONSES, json!({"previous_response_id": "r"})),
        (RESPONSES, json!({"conversation": {"id": "c"}})),
        (RESPONSES, json!({"prompt": {"id": "p"}})),
        (RESPONSES, json!({"input": [{"type": "item_reference", "id": "i"}]})),
        (RESPONSES, json!({"input": user(json!({"type": "input_file", "file_id": "f"}))})),
        (RESPONSES, json!({"tools": [{"type": "web_search"}]})),
        (CHAT, json!({"messages": user(json!({"image_url": {"url": "https://a.example"}}))})),
        (CHAT, json!({"web_search_options": {}})),
        (MESSAGES, json!({"messages": user(json!({"type": "tool_result", "content": [image]}))})),
        (MESSAGES, json!({"tools": [{"type": "web_fetch_20250910"}]})),
        (GEMINI, json!({"cached_content": "c"})),
        (GEMINI, json!({"contents": {"parts": {"fileData": {"fileUri": "gs://a"}}}})),
        (GEMINI, json!({"tools": [{"googleSearch": {}}]})),
        (CONVERSE, json!({"messages": user(json!({"video": {"source": {"s3Location": {}}}}))})),
    ] {
        assert_eq!(input_bound(path, body.clone()), Some(128_000), "{body}");
    }
    // gpt-4o takes 128,000 tokens, at 2.50 a million.
    let body = json!({"model": "gpt-4o", "max_output_tokens": 1, "input": "x".repeat(200_000)});
    assert_eq!(quote(&meter_at("https://api.openai.com"), RESPONSES, body).most, 320_010_000);
}

#[test]
fn text_and_the_callers_own_tools_are_bounded_by_size() {
    let call = json!({"type": "tool_use", "input": {"image_url": "x", "file": "y"}});
    let messages = json!([{"role": "assistant", "content": [call], "audio": null}]);
    assert_eq!(input_bound(MESSAGES, json!({"messages": messages, "tools": []})), None);
    assert_eq!(input_bound(RESPONSES, json!({"previous_response_id": null, "input": "a"})), None);
    for (path, tool) in [
        (CHAT, json!({"type": "function", "function": {"parameters": {"type": "object"}}})),
        (MESSAGES, json!({"name": "a", "input_schema": {"type": "object"}})),
        (GEMINI, json!({"functionDeclarations": []})),
    ] {
        assert!((1000..1200).contains(&input_bound(path, json!({"tools": [tool]})).unwrap()));
    }
}

#[test]
fn images_reserve_a_bound_each_and_other_media_a_context_window() {
    let bound = |path, blocks: &[&Value]| {
        input_bound(path, json!({"messages": [{"role": "user", "content": blocks}]})).unwrap()
    };
    let blocks = |media_type: &str| {
        let url = format!("data:{media_type};base64,AA");
        let format = media_type.rsplit('/').next();
        [
            (CHAT, json!({"image_url": {"url": url, "detail": "high"}})),
            (RESPONSES, json!({"type": "input_image", "image_url": url})),
            (MESSAGES, json!({"source": {"media_type": media_type, "data": "AA"}})),
            (GEMINI, json!({"inlineData": {"mimeType": media_type, "data": "AA"}})),
            (CONVERSE, json!({"image": {"format": format, "source": {"bytes": "AA"}}})),
        ]
    };
    for ((path, image), (_, pdf)) in blocks("image/png").iter().zip(&blocks("application/pdf")) {
        assert!((100_000..100_400).contains(&bound(path, &[image; 2])), "{image}");
        assert_eq!(bound(path, &[image; 3]), 128_000, "{image}");
        assert_eq!(bound(path, &[pdf]), 128_000, "{pdf}");
    }
    let unclear = json!({"image_url": {"url": "https://a.example", "format": "png"}});
    assert_eq!(bound(CHAT, &[&unclear]), 128_000);
}

#[test]
fn inline_image_counts_as_one_medium_and_not_as_its_bytes() {
    let url = format!("data:image/png;base64,{}", "iVBO".repeat(100_000));
    let messages = json!([{"role": "user", "content": [{"image_url": {"url": url}}]}]);
    let quote = quote(&meter(), CHAT, json!({"model": "m", "messages": messages}));
    assert!((2000..2100).contains(&quote.if_lost.tokens.input), "{quote:?}");
}

#[test]
fn cache_writes_are_reserved_at_their_own_rate() {
    let meter = meter_at("https://api.anthropic.com");
    let quoted = |mark| {
        let system = json!([{"type": "text", "text": "a", "cache_control": mark}]);
        let body = json!({"model": "claude-sonnet-4-5", "max_tokens": 1, "system": system});
        let quote = quote(&meter, MESSAGES, format!("{:<300}", body.to_string()));
        ((quote.most - 15_000) / 300, (quote.least - 15_000) / 100)
    };
    assert_eq!(quoted(json!(null)), (3000, 3000));
    assert_eq!(quoted(json!({"type": "ephemeral"})), (3750, 3750));
    assert_eq!(quoted(json!({"type": "ephemeral", "ttl": "1h"})), (6000, 3750));
}

#[test]
fn body_that_cannot_be_read_whole_gets_a_cautious_quote() {
    let meter = meter();
    let start = quote_bytes(&meter, CHAT, br#"{"model":"m","stream":true,"max_tokens":1"#, false);
    assert_eq!(start.most, 3 * 128_000 * 20 + 16_384 * 100);
    let deep = |open: &str| format!(r#"{{"messages":{}"#, open.repeat(200_000));
    for body in [String::new(), "[]".into(), "{} x".into(), deep("["), deep(r#"{"content":"#)] {
        let quote = quote(&meter, CHAT, &body);
        assert!(!quote.is_priced() && quote.most >= 128_000 * 15_000);
    }
}

#[test]
fn body_that_was_read_in_part_may_ask_for_a_cache_write() {
    let start = quote_bytes(&meter(), MESSAGES, br#"{"model":"m","#, false);
    assert_eq!(start.most, 3 * 128_000 * 20 + 16_384 * 100);
}

#[test]
fn prompt_is_reserved_at_the_dearest_rate_that_it_could_meet() {
    let most = |prices, length| {
        let body = format!("{:<length$}", r#"{"model":"m"}"#);
        quote(&meter_with_prices(prices), CHAT, body).most
    };
    let tiered = json!({"input_mtok": {"base": 1, "tiers": [{"start": 200, "price": 2}]}});
    assert_eq!([most(tiered.clone(), 100), most(tiered, 300)], [100_000, 600_000]);
    assert_eq!(most(json!({"input_mtok": 1, "input_audio_mtok": 9}), 100), 100_000);
}

#[test]
fn cache_write_at_the_price_of_input_is_estimated_as_input() {
    let models = vec![("m".into(), ModelPrice { cache_write: None, ..PRICE })];
    let meter = Meter::new("", &Prices { table: None, models });
    let system = json!([{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}]);
    let lost = quote(&meter, MESSAGES, json!({"model": "m", "system": system})).if_lost.tokens;
    assert!(lost.input > 0 && lost.cache_write == 0, "{lost:?}");
}

#[test]
fn only_chat_and_completions_are_for_a_model_without_naming_one() {
    let is_for_model = |path, body| quote(&meter(), path, body).is_for_model();
    assert!(is_for_model(CHAT, "{}") && is_for_model(MESSAGES, r#"{"model":"m"}"#));
    assert!(!is_for_model(MESSAGES, "{}"));
}

#[test]
fn long_model_name_is_cut_between_characters() {
    assert_eq!(*quote(&meter(), CHAT, json!({"model": "€".repeat(999)})).model, "€".repeat(42));
}

#[test]
fn asking_for_usage_changes_nothing_else() {
    let ask = |meter: &Meter, path, options: &str| {
        let body = format!("{{ \"stream\": true,\"n\":1.0{options} }}\n");
        let asked = quote(meter, path, &body).ask_for_usage(body.as_bytes())?;
        let asked = String::from_utf8(asked).unwrap();
        Some(asked.strip_prefix("{ \"stream\": true,\"n\":1.0").unwrap().replace([' ', '\n'], ""))
    };
    let (meter, set) = (meter(), r#","stream_options":{"include_usage":true}}"#);
    assert_eq!(ask(&meter, CHAT, "").unwrap(), set);
    for options in ["null", "{ }", r#"{"include_usage": false}"#, r#"{"include_usage":null}"#] {
        assert_eq!(ask(&meter, CHAT, &format!(r#","stream_options": {options}"#)).unwrap(), set);
    }
    assert_eq!(
        ask(&meter, "/v1/completions", r#","stream_options":{"a":1}"#).unwrap(),
        r#","stream_options":{"include_usage":true,"a":1}}"#
    );
    assert_eq!(ask(&meter, CHAT, r#","stream_options":{"include_usage":true}"#), None);
    assert_eq!(ask(&meter, CHAT, r#","stream":false"#), None);
    assert_eq!(ask(&meter, RESPONSES, ""), None);
    assert_eq!(ask(&meter_at("https://openrouter.ai/api"), CHAT, ""), None);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn damaged_request_gets_a_quote_and_valid_json_stays_valid(
        damage in prop::collection::vec((any::<Index>(), select(&b"\"\\{}[],:\xff9n- "[..])), 0..4),
        is_whole: bool,
    ) {
        let step = r#"{"tool_calls":[{"id":"a","function":{"name":"f","arguments":"{\"a\":[1]}"}}]},{"role":"tool","content":[{"text":"x","image_url":{}}]}"#;
        let body = format!(r#"{{"model":"m","stream":true,"stream_options":{{"a":1}},"max_tokens":5,"messages":[{step},{step}]}}"#);
        let mut body = body.into_bytes();
        for (at, byte) in damage {
            *at.get_mut(&mut body) = byte;
        }
        let quote = quote_bytes(&meter(), CHAT, &body, is_whole);
        prop_assert!(0 < quote.least && quote.least <= quote.most && quote.if_lost.cost <= quote.most);
        if let (Some(asked), Ok(mut sent)) = (quote.ask_for_usage(&body), serde_json::from_slice::<Value>(&body)) {
            sent["stream_options"]["include_usage"] = true.into();
            prop_assert_eq!(serde_json::from_slice::<Value>(&asked).unwrap(), sent);
        }
    }
}
