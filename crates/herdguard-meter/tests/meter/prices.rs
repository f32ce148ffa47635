//! Which price a call is charged.

use herdguard_meter::{Meter, ModelPrice, PriceTable, Prices};
use serde_json::{Value, json};

use crate::support::*;

const OPENAI: &str = "https://api.openai.com";
const OPENROUTER: &str = "https://openrouter.ai/api/v1";

/// The cost of a thousand tokens each way, with `extra` in the usage.
fn cost(meter: &Meter, requested: &str, answered: &str, mut extra: Value) -> u64 {
    extra["prompt_tokens"] = 1000.into();
    extra["completion_tokens"] = 1000.into();
    plain_bill(meter, CHAT, requested, json!({"model": answered, "usage": extra})).cost
}

fn meter_with(url: &str, name: &str) -> Meter {
    let prices = Prices { table: Some(PriceTable::built_in()), models: vec![(name.into(), PRICE)] };
    Meter::new(url, &prices)
}

#[test]
fn users_price_wins_by_any_spelling_of_the_name() {
    let meter = meter_with(OPENROUTER, "GPT-4o");
    for name in ["gpt-4o", "gpt-4O-2024-08-06", "gpt-4o-20250929", "models/gpt-4o"] {
        assert_eq!(cost(&meter, name, "other", json!({"cost": 5})), 110_000, "{name}");
        assert_eq!(cost(&meter, "other", name, json!({"cost": 5})), 110_000, "{name}");
    }
    assert_eq!(cost(&meter_with(OPENAI, "gpt-4o"), "gpt-4o-mini", "", json!({})), 750_000);
    assert_eq!(cost(&meter_with(OPENAI, "new"), "new-20b-chat", "", json!({})), 90_000_000);
}

#[test]
fn table_prices_the_model_that_answered() {
    let meter = meter_at(OPENAI);
    assert_eq!(cost(&meter, "gpt-4o-mini", "gpt-4o-2024-08-06", json!({})), 12_500_000);
    assert_eq!(cost(&meter, "gpt-4o", "not-in-the-table", json!({})), 12_500_000);
}

#[test]
fn unknown_model_costs_the_stated_default() {
    let usage = json!({"usage": {"prompt_tokens": 1000, "completion_tokens": 1000}});
    for (meter, cost) in [(meter_at(OPENAI), 90_000_000), (meter_with(OPENAI, "default"), 110_000)]
    {
        let bill = plain_bill(&meter, CHAT, "new", usage.clone());
        assert_eq!((bill.cost, bill.unpriced.is_none()), (cost, false));
        assert!(!quote(&meter, CHAT, json!({"model": "new"})).is_priced());
    }
}

#[test]
fn free_model_needs_no_budget() {
    let models = vec![("m".into(), ModelPrice::default())];
    let quote = quote(&Meter::new("", &Prices { table: None, models }), CHAT, r#"{"model":"m"}"#);
    assert_eq!((quote.most, quote.least, quote.is_priced()), (0, 0, true));
}

#[test]
fn cost_is_rounded_up_once() {
    let models = vec![("m".into(), ModelPrice { input: 400, output: 700, ..Default::default() })];
    let meter = Meter::new("", &Prices { table: None, models });
    assert_eq!(cost(&meter, "m", "m", json!({})), 2);
    let usage = json!({"prompt_tokens": 500, "completion_tokens": 500});
    assert_eq!(plain_bill(&meter, CHAT, "m", json!({"usage": usage})).cost, 1);
}

#[test]
fn unknown_host_goes_by_the_name_and_then_the_format() {
    let meter = meter_at("http://127.0.0.1:8080");
    for (path, model) in [
        (CHAT, "claude-sonnet-4-5"),
        (CHAT, "anthropic/claude-sonnet-4-5"),
        (CHAT, "models/gemini-2.5-flash"),
        ("/v1/embeddings", "text-embedding-3-small"),
        ("/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0/converse", ""),
    ] {
        assert!(quote(&meter, path, json!({"model": model})).is_priced(), "{path} {model}");
    }
    assert!(!quote(&meter_at(OPENAI), CHAT, json!({"model": "claude-sonnet-4-5"})).is_priced());
}

#[test]
fn stated_cost_is_believed_unless_a_known_provider_has_a_price() {
    let stated = || json!({"cost": 0.000_123_4});
    assert_eq!(cost(&meter_at(OPENROUTER), "openai/gpt-4o", "", stated()), 123_400);
    assert_eq!(cost(&meter_at(OPENROUTER), "openai/gpt-4o", "", json!({"cost": 0})), 0);
    assert_eq!(cost(&meter_at(OPENROUTER), "openai/gpt-4o", "", json!({"cost": null})), 12_500_000);
    assert_eq!(cost(&meter_at("http://localhost"), "gpt-4o", "", stated()), 123_400);
    assert_eq!(cost(&meter_at(OPENAI), "gpt-4o", "", stated()), 12_500_000);
    let in_euros = Meter::new(OPENROUTER, &Prices::default());
    assert_eq!(cost(&in_euros, "openai/gpt-4o", "", stated()), 90_000_000);
}

#[test]
fn own_key_at_openrouter_adds_the_providers_charge() {
    let cost = |is_byok, upstream| {
        let details = json!({"upstream_inference_cost": upstream});
        let usage = json!({"cost": 0.001, "is_byok": is_byok, "cost_details": details});
        cost(&meter_at(OPENROUTER), "openai/gpt-4o", "", usage)
    };
    assert_eq!(cost(true, json!(0.02)), 21_000_000);
    assert_eq!(cost(true, json!(null)), 13_500_000);
    assert_eq!(cost(false, json!(0.02)), 1_000_000);
}

#[test]
fn priority_tier_is_reserved_and_the_served_tier_is_billed() {
    let meter = meter_at(OPENAI);
    let body = json!({"model": "gpt-4o", "max_tokens": 1000, "service_tier": "priority"});
    let quote = quote(&meter, CHAT, &body);
    assert_eq!(quote.most, body.to_string().len() as u64 * 4250 + 17_000_000);
    for (tier, cost) in [("priority", 17_000), ("default", 10_000)] {
        let usage = json!({"prompt_tokens": 0, "completion_tokens": 1});
        let answer = json!({"service_tier": tier, "usage": usage}).to_string();
        assert_eq!(
            bill(&meter, &quote, JSON, answer, herdguard_meter::BodyEnd::Complete).cost,
            cost
        );
    }
}

#[test]
fn searches_and_audio_are_priced_once() {
    let search = json!({"type": "web_search_call", "action": {"type": "search"}});
    let answer =
        json!({"output": [search, search], "usage": {"input_tokens": 0, "output_tokens": 0}});
    assert_eq!(plain_bill(&meter_at(OPENAI), RESPONSES, "gpt-4o", answer).cost, 20_000_000);

    let audio = |count| json!([{"modality": "TEXT", "tokenCount": 1}, {"modality": "AUDIO", "tokenCount": count}]);
    let answer = json!({
        "candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}],
        "usageMetadata": {
            "promptTokenCount": 1111, "promptTokensDetails": audio(1010),
            "cachedContentTokenCount": 11, "cacheTokensDetails": audio(10),
        },
    });
    let meter = meter_at("https://generativelanguage.googleapis.com");
    let bill = plain_bill(&meter, "/v1beta/models/gemini-2.5-flash:generateContent", "", answer);
    assert_eq!(bill.cost, 1000 * 1000 + 100 * 300 + 10 * 100 + 30 + 35_000_000);
}
