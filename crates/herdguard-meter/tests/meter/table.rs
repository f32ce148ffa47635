//! The price table, and the meter's integer sums against the table's own.

use std::time::Duration;

use genai_prices::{Calculator, PriceRequest, Usage, UsageKey as Key};
use herdguard_meter::{BodyEnd, Kind, Meter, PriceTable, Prices, kind};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;

use crate::support::*;

#[test]
fn built_in_date_is_that_of_the_locked_version() {
    let lock = concat!(env!("CARGO_MANIFEST_DIR"), "/../../Cargo.lock");
    let lock = std::fs::read_to_string(lock).unwrap();
    let (_, rest) = lock.split_once("name = \"genai-prices\"\nversion = \"").unwrap();
    assert_eq!(
        (rest.split('"').next().unwrap(), PriceTable::built_in().date()),
        ("0.2.1", "2026-10-30"),
        "set BUILT_IN_DATE to the day on which this version was published"
    );
}

#[test]
fn newer_table_is_used_with_its_time_of_day_prices() {
    let night = json!({"start_time": "00:30:00Z", "end_time": "06:00:00Z"});
    let prices =
        json!([{"prices": {"input_mtok": 2}}, {"constraint": night, "prices": {"input_mtok": 1}}]);
    let model = json!({"id": "m", "match": {"equals": "m"}, "prices": prices});
    let file = json!([{"id": "a", "name": "A", "api_pattern": "https://a", "models": [model]}]);
    let load = |file: &str| PriceTable::from_json(file.as_bytes(), "2030-01-01".into());
    let table = load(&file.to_string()).unwrap();
    assert_eq!(table.date(), "2030-01-01");
    assert_eq!(table, load(&file.to_string()).unwrap());
    assert_ne!(table, PriceTable::built_in());
    assert!(load("<html>").is_err() && load("[]").is_err());

    let meter = Meter::new("https://a.example", &Prices { table: Some(table), models: vec![] });
    let Kind::Metered(format) = kind(&http::Method::POST, CHAT, None) else { panic!() };
    let most = |seconds| {
        meter
            .quote(
                format,
                CHAT,
                br#"{"model":"m"}"#,
                Some(13),
                now() + Duration::from_secs(seconds),
            )
            .most
    };
    assert_eq!([most(1799), most(1800), most(6 * 3600)], [26_000, 13_000, 26_000]);
}

#[test]
fn tables_of_one_date_differ_by_their_prices() {
    let table = |price| table_with_prices(json!({"input_mtok": price}));
    assert_ne!(table(1), table(2));
}

#[test]
fn context_window_is_that_of_the_same_model_at_the_same_provider() {
    let model = |id, window| {
        let prices = json!({"input_mtok": 1});
        json!({"id": id, "match": {"equals": id}, "context_window": window, "prices": prices})
    };
    let file = json!([
        {"id": "b", "name": "B", "api_pattern": "https://b", "models": [model("m", 1000)]},
        {"id": "a", "name": "A", "api_pattern": "https://a",
         "models": [model("other", 2000), model("m", 3000)]},
    ]);
    let table = PriceTable::from_json(file.to_string().as_bytes(), String::new()).unwrap();
    let meter = Meter::new("https://a", &Prices { table: Some(table), models: vec![] });
    let unbounded = json!({"model": "m", "previous_response_id": "r"});
    assert_eq!(quote(&meter, RESPONSES, unbounded).most, 3_000_000);
}

/// An address for each provider in the table.
fn url(provider: &str) -> String {
    if let Some(name) = provider.strip_prefix("huggingface_") {
        return format!("https://router.huggingface.co/{name}");
    }
    let host = match provider {
        "aws" => "bedrock-runtime.us-east-1.amazonaws.com",
        "azure" => "a.openai.azure.com",
        "baseten" => "inference.baseten.co",
        "cloudflare" => "api.cloudflare.com/client/v4/accounts/a/ai",
        "databricks" => "a.cloud.databricks.com/serving-endpoints",
        "github-copilot" => "api.githubcopilot.com",
        "google" => "generativelanguage.googleapis.com",
        "modal" => "a.modal.run",
        "moonshotai" => "api.moonshot.ai",
        "openai-decisions" => "api.openai.com",
        "openrouter" => "openrouter.ai",
        "ovhcloud" => "oai.endpoints.kepler.ai.cloud.ovh.net",
        "together" => "api.together.xyz",
        "x-ai" => "api.x.ai",
        "zai" => "api.z.ai",
        "zhipuai" => "open.bigmodel.cn",
        "anthropic" | "cursor" | "deepseek" | "groq" | "openai" | "voyageai" => {
            return format!("https://api.{provider}.com");
        }
        "avian" | "elevenlabs" | "minimax" | "quicksilverpro" => {
            return format!("https://api.{provider}.io");
        }
        _ => return format!("https://api.{provider}.ai"),
    };
    format!("https://{host}")
}

#[test]
fn sums_match_the_tables_own_for_every_model() {
    let calculator = Calculator::bundled();
    let near_a_tier = (select(&[32_000, 100_000, 128_000, 200_000, 272_000][..]), 0..3_u64);
    let prompt = prop_oneof![5_000..2_000_000_u64, near_a_tier.prop_map(|(at, by)| at + by - 1)];
    let tier = select(&["default", "flex", "priority", "fast"][..]);
    let calls = (prompt, any::<[u8; 9]>(), tier, 0..400 * 86_400_u64);
    let mut runner = TestRunner::new(seeded(1));
    let mut compared = 0;

    for provider in calculator.providers() {
        let url = url(provider.id());
        assert!(calculator.find_provider(None, Some(&url)).unwrap().is_some(), "{url}");
        let meter = meter_at(&url);
        for model in provider.models() {
            let (prompt, parts, tier, seconds) = calls.new_tree(&mut runner).unwrap().current();
            let [read, short, long, audio, text, thought, spoken, drawn, searches] =
                parts.map(u64::from);
            let output = text + thought + spoken + drawn;
            let time = now() - Duration::from_secs(200 * 86_400) + Duration::from_secs(seconds);
            let counts = [
                (Key::INPUT_TOKENS, prompt),
                (Key::CACHE_READ_TOKENS, read),
                (Key::CACHE_WRITE_TOKENS, short + long),
                (Key::CACHE_WRITE_1H_TOKENS, long),
                (Key::INPUT_AUDIO_TOKENS, audio),
                (Key::CACHE_AUDIO_READ_TOKENS, 0),
                (Key::OUTPUT_TOKENS, output),
                (Key::OUTPUT_REASONING_TOKENS, thought),
                (Key::OUTPUT_AUDIO_TOKENS, spoken),
                (Key::OUTPUT_IMAGE_TOKENS, drawn),
                (Key::WEB_SEARCHES, searches),
            ];
            let usage: Usage = counts.into_iter().map(|(key, count)| (key, count as f64)).collect();
            let request = PriceRequest::new(model.id(), &usage)
                .with_provider_api_url(&url)
                .with_price_context("service_tier", tier)
                .with_timestamp(time);
            // A few ids are not names that their own rule matches.
            let Ok(theirs) = calculator.calculate(&request) else { continue };

            let answer = json!({"model": model.id(), "service_tier": tier, "usage": {
                "prompt_tokens": prompt, "completion_tokens": output,
                "prompt_tokens_details":
                    {"cached_tokens": read, "cache_write_tokens": short + long, "audio_tokens": audio},
                "cache_creation": {"ephemeral_1h_input_tokens": long},
                "completion_tokens_details":
                    {"reasoning_tokens": thought, "audio_tokens": spoken, "image_tokens": drawn},
                "server_tool_use": {"web_search_requests": searches},
            }});
            let quote = quote(&meter, CHAT, "{}");
            let mut reader = quote.reader(&headers(JSON));
            reader.see(answer.to_string().as_bytes());
            let ours = meter.bill(&quote, reader, BodyEnd::Complete, time);
            let error = (ours.cost as f64 - theirs.total_price * 1e9).abs();
            assert!(ours.unpriced.is_none() && error <= 2.0, "{url} {answer}: {ours:?} {theirs:?}");
            compared += 1;
        }
    }
    assert!(compared > 2000, "{compared}");
}
