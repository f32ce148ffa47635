//! Which profile applies, and what it comes to beside the user's own keys.
#![cfg(test)]

use herdguard_config::{Overrides, UpstreamConfig, parse};
use herdguard_core::policy::{CallPolicy, NonIdempotent, Preset, RetryOn};

fn read(yaml: &str, flags: &[&str]) -> Result<UpstreamConfig, String> {
    let upstreams = flags.iter().map(|&flag| flag.to_owned()).collect();
    let overrides = Overrides { upstreams, ..Overrides::default() };
    match parse("herdguard.yaml", yaml, &overrides, &|_| None) {
        Ok(mut loaded) => Ok(loaded.config.upstreams.remove(0)),
        Err(error) => Err(error.mistakes().iter().map(|mistake| mistake.summary()).collect()),
    }
}

fn upstream(url: &str, defaults: &str, own: &str) -> Result<UpstreamConfig, String> {
    read(&format!("defaults: {{{defaults}}}\nupstreams: {{a: {{url: '{url}', {own}}}}}"), &[])
}

fn calls(url: &str, defaults: &str, own: &str) -> CallPolicy {
    CallPolicy::clone(&upstream(url, defaults, own).unwrap().policy.calls)
}

const STRIPE: &str = "https://api.stripe.com";

#[test]
fn the_host_chooses_the_profile() {
    for (url, name) in [
        ("https://API.OpenAI.com./v1", "openai"),
        ("https://eu.api.openai.com", "openai"),
        ("https://api.anthropic.com:443", "anthropic"),
        ("https://generativelanguage.googleapis.com", "gemini"),
        ("https://us-central1-aiplatform.googleapis.com", "gemini"),
        (STRIPE, "stripe"),
        ("https://api.github.com", "github"),
        ("https://slack.com/api", "slack"),
        ("https://api.telegram.org", "telegram"),
        ("https://shop.myshopify.com", "shopify"),
        ("https://notmyshopify.com", "none"),
        ("https://api.stripe.com.example", "none"),
        ("https://example.com/api.stripe.com", "none"),
    ] {
        assert_eq!(calls(url, "", "").profile.name, name, "{url}");
    }
}

#[test]
fn the_url_of_a_flag_chooses_it_too() {
    for yaml in ["", "upstreams: {a: 'https://api.openai.com'}"] {
        let upstream = read(yaml, &["a=https://api.stripe.com"]).unwrap();
        assert_eq!(upstream.policy.calls.retry.non_idempotent, NonIdempotent::Keyed);
    }
}

#[test]
fn a_written_profile_wins_at_any_level() {
    assert_eq!(calls(STRIPE, "profile: none", ""), CallPolicy::default());
    let routes =
        "profile: Stripe, routes: [{name: a, path: /a}, {name: b, path: /b, profile: anthropic}]";
    let policy = upstream("http://localhost:1", "profile: none", routes).unwrap().policy;
    assert_eq!(*policy.calls, calls(STRIPE, "", ""));
    assert_eq!(policy.routes[0].calls, policy.calls);
    assert_eq!(*policy.routes[1].calls, calls("https://api.anthropic.com", "", ""));
}

#[test]
fn a_written_key_wins_even_from_defaults() {
    assert!(calls(STRIPE, "", "").retry.when.contains(&RetryOn::Status(409)));
    let retry = calls(STRIPE, "retry: {when: [5xx], unprocessed: [503]}", "").retry;
    assert_eq!((retry.when, retry.unprocessed), (vec![RetryOn::ServerError], vec![503]));
    assert_eq!(retry.non_idempotent, NonIdempotent::Keyed);

    let shop = "https://shop.myshopify.com";
    assert!(calls(shop, "", "").classify.ends_with(&Preset::Shopify.rules()));
    assert_eq!(*calls(shop, "presets: [github]", "").classify, *Preset::Github.rules());
}

#[test]
fn unsent_stops_every_resend_that_was_not_asked_for_beside_or_below_it() {
    let seen = |defaults, own| {
        let retry = calls(STRIPE, defaults, own).retry;
        (retry.non_idempotent, retry.unprocessed)
    };
    let (unsent, listed) = ("retry: {non_idempotent: unsent}", "retry: {unprocessed: [503]}");
    assert_eq!(seen(unsent, ""), (NonIdempotent::Unsent, vec![]));
    assert_eq!(seen(listed, unsent), (NonIdempotent::Unsent, vec![]));
    assert_eq!(seen(unsent, listed), (NonIdempotent::Unsent, vec![503]));
    assert_eq!(seen(unsent, "retry: {non_idempotent: keyed}"), (NonIdempotent::Keyed, vec![429]));
}

#[test]
fn githubs_buckets_follow_the_path_of_the_url() {
    for (base, path, bucket) in [
        ("", "/search/issues", "search"),
        ("", "/search/code", "code_search"),
        ("", "/graphql", "graphql"),
        ("", "/repos/a/search", "core"),
        ("/search", "/code", "code_search"),
        ("/search/", "/issues", "search"),
        ("/graphql", "", "graphql"),
        ("/repos/a/b", "/search", "core"),
        ("/api/v3", "/search/issues", "search"),
    ] {
        let buckets = calls(&format!("https://api.github.com{base}"), "", "").buckets;
        let found = buckets.iter().find(|(pattern, _)| pattern.matches(path));
        assert_eq!(found.unwrap().1, bucket, "{base} {path}");
    }
}

#[test]
fn mistakes_in_a_profile_or_a_rule_are_explained() {
    for (own, expected) in [
        ("profile: antropic", "did you mean `anthropic`?"),
        ("profile: twilio", "the choices are openai, anthropic, gemini"),
        ("retry: {unprocessed: [200]}", "400"),
        ("classify: {pointer: /a, equals: a, contains: b, means: failure}", "not both"),
        ("classify: {status: 200, and: {}, means: failure}", "tests nothing"),
        ("classify: {status: 402, means: out-of-credit, default_wait: 1s}", "starts no wait"),
    ] {
        let error = upstream(STRIPE, "", own).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
