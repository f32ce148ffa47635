//! `spend`, `tokens`, meters and prices in the configuration.
#![cfg(test)]

use herdguard_config::{self as config, ConfigError, Loaded, Overrides, UpstreamConfig, WorstCase};
use herdguard_core::policy::{Currency, Meter, Per, Quota};

const UNIT: u64 = 1_000_000_000;

fn parse(top: &str, upstream: &str) -> Result<Loaded, ConfigError> {
    let text = format!("upstreams:\n  a: {{url: https://a.example/v1, {upstream}}}\n{top}");
    config::parse("test.yaml", &text, &Overrides::default(), &|_| None)
}

#[track_caller]
fn upstream(top: &str, settings: &str) -> UpstreamConfig {
    parse(top, settings).unwrap_or_else(|error| panic!("{error}")).config.upstreams.remove(0)
}

#[track_caller]
fn mistake(top: &str, settings: &str) -> String {
    parse(top, settings).unwrap_err().mistakes()[0].summary()
}

#[track_caller]
fn warnings(top: &str, settings: &str) -> Vec<&'static str> {
    parse(top, settings).unwrap().warnings.iter().map(|warning| warning.rule).collect()
}

#[test]
fn a_limit_reads_the_same_however_it_is_spelt() {
    for spend in [
        "50 USD/day",
        "$50/day",
        "50$ / Day",
        "usd 50 per day",
        "50.00USD/d",
        "[50/day]",
        "{limit: 50, per: day}",
        "{limit: $50, currency: usd, per: DAY}",
    ] {
        let limits = &upstream("", &format!("spend: {spend}")).policy.limits;
        assert_eq!(limits.spend, [Quota::of_money(50 * UNIT, Currency::USD, Per::Day)], "{spend}");
    }
    assert_eq!(upstream("defaults: {spend: $1/day}", "spend: off").policy.limits.spend, []);
}

#[test]
fn a_wrong_limit_or_price_is_named() {
    for (top, settings, part) in [
        ("", "spend: 50", "is not an amount with a period"),
        ("", "spend: 0 USD/day", "would let no paid call through"),
        ("", "spend: -5 USD/day", "is negative"),
        ("", "spend: '1,5 USD/day'", "is ambiguous"),
        ("", "spend: 50 dollars/day", "currency"),
        ("", "spend: $50 EUR/day", "has two currencies"),
        ("", "spend: 9000001 USD/day", "is too large"),
        ("", "spend: 5 USD/week", "period"),
        ("", "spend: [$5/day, $6/day]", "two spend limits per day"),
        ("", "spend: {limit: 5, per: day, reset_day: 3}", "only for `per: month`"),
        ("spend: $5/day", "unit_price: 1 EUR", "is in EUR"),
        ("", "spend: $5/day, routes: [{name: r, path: /r, spend: €1/day}]", "is in EUR"),
        ("", "spend: 5 EUR/day", "built-in prices are in USD"),
        ("", "unit_price: $1, quota: {limit: 5, overage: {price: 1}}", "would both price"),
        ("", "tokens: 100/min, meter: off", "counts no tokens"),
        ("", "meter: openia", "did you mean `openai`?"),
        ("", "meter: {header: X, pointer: /a}", "not both"),
        ("", "model_prices: {m: {output: 1}}", "`input` is missing"),
        ("", "model_prices: {m: {input: $1}}", "has a currency"),
        ("", "model_prices: {gpt-*: {input: 1, output: 1}}", "is a pattern"),
        ("", "max_budget: 50", "did you mean `spend`?"),
        ("price_table: https://a.example/data.json", "", "not a URL"),
        ("price_table: missing.json", "", "download the table from"),
    ] {
        let found = mistake(top, settings);
        assert!(found.contains(part), "{settings}: {found}");
    }
}

#[test]
fn a_price_that_would_undercount_draws_a_warning() {
    let for_price = |price| warnings("", &format!("model_prices: {{m: {price}}}"));
    assert_eq!(for_price("{input: 0.0000025, output: 0.00001}"), ["low-price"]);
    assert_eq!(for_price("{input: 2.5}"), ["free-output"]);
    assert_eq!(for_price("{input: 0, output: 0}"), [""; 0]);
}

#[test]
fn a_way_round_a_cap_draws_a_warning() {
    for (top, settings) in [
        ("", "spend: $5/day, meter: off"),
        ("", "spend: $5/day, routes: [{name: r, path: /r, meter: off}]"),
        ("spend: $5/day", "meter: {header: X-Credits}"),
        ("spend: $5/day", "profile: stripe"),
        ("spend: $5/day\nunknown_hosts: tunnel", ""),
        ("", "spend: $5/day, quota: {limit: 5, overage: {price: 1}}"),
        ("  b: https://a.example", "spend: $5/day"),
    ] {
        assert_eq!(warnings(top, settings), ["uncapped-calls"], "{top} {settings}");
    }
    for settings in ["meter: off, unit_price: 0", "meter: {header: X-Credits}, quota: 9/day"] {
        assert_eq!(warnings("spend: $5/day", settings), [""; 0], "{settings}");
    }
}

#[test]
fn a_limit_at_any_level_turns_on_the_meter_and_the_stop_for_stuck_agents() {
    let on_route = |top, own: &str, route: &str| {
        let settings = format!("{own} routes: [{{name: r, path: /r, {route}}}]");
        let calls = upstream(top, &settings).policy.routes[0].calls.clone();
        (calls.metering.meter.clone(), calls.loops.as_ref().unwrap().agent_repeats)
    };
    let auto = Meter::Tokens(None);
    assert_eq!(on_route("", "", ""), (Meter::Off, None));
    assert_eq!(on_route("spend: $5/day", "", ""), (auto.clone(), Some(10)));
    assert_eq!(on_route("", "spend: $5/day,", ""), (auto.clone(), Some(10)));
    assert_eq!(on_route("", "", "spend: $5/day"), (auto.clone(), Some(10)));
    assert_eq!(on_route("", "tokens: 9/min,", ""), (auto.clone(), None));
    assert_eq!(on_route("", "profile: openai,", ""), (auto.clone(), None));
    assert_eq!(on_route("spend: $5/day", "loops: {agent_repeats: off},", ""), (auto, None));
}

#[test]
fn tokens_have_a_whole_period_as_their_burst() {
    let burst = |settings| upstream("", settings).policy.limits.tokens[0].burst;
    assert_eq!(burst("tokens: 200_000/min"), 200_000);
    assert_eq!(burst("tokens: {limit: 200000 tokens per minute, burst: 5000}"), 5000);
}

#[test]
fn a_models_price_replaces_only_the_inherited_one_of_its_name() {
    let defaults = "defaults: {model_prices: {a: {input: 1, output: 1}, b: {input: 2, output: 2}}}";
    let models = upstream(defaults, "model_prices: {B: {input: 3, output: 3}}").prices.models;
    let inputs: Vec<_> = models.iter().map(|(name, it)| (name.as_str(), it.input / UNIT)).collect();
    assert_eq!(inputs, [("a", 1), ("B", 3)]);
}

#[test]
fn the_worst_day_is_the_tightest_bound_on_money_or_none() {
    let worst = |top, settings| {
        let config = parse(top, settings).unwrap().config;
        let worst = WorstCase::of_upstream(&config.upstreams[0].policy, &config.spend);
        worst.cost_per_day[0].amount.map(|amount| amount.to_string())
    };
    for (top, settings, most) in [
        ("", "profile: openai, rate: 1/min", None),
        ("", "spend: [$1/hour, $50/day]", Some("24")),
        ("spend: $7/month", "spend: $50/day", Some("7")),
        ("", "unit_price: $0.5, quota: 100/day", Some("50")),
        ("", "unit_price: $0.5, quota: 100/day, spend: $9/day", Some("9")),
        ("", "unit_price: $0.5", None),
        ("", "unit_price: $0.5, quota: 100/day, meter: {header: X-Credits}", None),
        ("", "profile: openai, routes: [{name: r, path: /r, spend: $5/day}]", None),
        ("", "routes: [{name: r, path: /r, spend: $5/day}]", Some("5")),
        ("", "spend: $5/day, routes: [{name: r, path: /r, meter: off}]", None),
    ] {
        assert_eq!(worst(top, settings).as_deref(), most, "{top} {settings}");
    }
}

#[test]
fn a_cap_on_one_run_adds_the_known_hosts_that_have_no_upstream() {
    let upstreams = vec!["mine=https://api.openai.com/v1".into(), "groq=http://localhost:1".into()];
    let overrides = Overrides { upstreams, max_spend: Some("$2.5".into()), ..Overrides::default() };
    let env = |name: &str| match name {
        "ANTHROPIC_BASE_URL" => Some("https://user:key@gateway.example/anthropic".to_owned()),
        "AWS_REGION" => Some("me-central-1".to_owned()),
        "OPENAI_API_BASE" | "CLOUD_ML_REGION" => Some("not / valid".to_owned()),
        _ => None,
    };
    let config = config::load(None, &overrides, &env).unwrap().config;
    assert_eq!(config.run_spend, Some(Quota::of_money(5 * UNIT / 2, Currency::USD, Per::Run)));
    let at = |host| {
        let there = config.upstreams.iter().filter(|it| it.url.host_str() == Some(host));
        there.map(|it| it.name.as_str()).collect::<Vec<_>>()
    };
    assert_eq!(at("api.openai.com"), ["mine"]);
    assert_eq!(at("api.groq.com"), ["groq-direct"]);
    assert_eq!(at("gateway.example"), ["anthropic-base-url"]);
    assert_eq!(at("bedrock-runtime.me-central-1.amazonaws.com"), ["bedrock-me-central-1"]);
    assert!(config.upstreams.iter().all(|it| it.policy.calls.metering.is_under_spend));
    assert!(!config.has_quota());
}
