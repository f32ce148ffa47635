//! The built-in rules. `docs/internals/decisions.md` lists them.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::HeaderName;

use super::rules::Meaning::{Failure, OutOfCredit, RateLimit};
use super::rules::{Part, Rule};

/// The rules for one provider's conventions, which other APIs often copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Preset {
    Anthropic,
    Github,
    Google,
    Openai,
    Shopify,
    Slack,
}

impl Preset {
    pub const ALL: [Self; 6] =
        [Self::Anthropic, Self::Github, Self::Google, Self::Openai, Self::Shopify, Self::Slack];

    /// Shopify's and Slack's are left to their profiles, as they read the body of every 200.
    pub const DEFAULT: [Self; 4] = [Self::Anthropic, Self::Github, Self::Google, Self::Openai];

    /// The spelling in the configuration.
    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::Github => "github",
            Self::Google => "google",
            Self::Openai => "openai",
            Self::Shopify => "shopify",
            Self::Slack => "slack",
        }
    }

    /// The rules of [`Self::DEFAULT`]. Every response is checked against them, so all routes share
    /// one copy, which stays in the CPU's caches.
    pub fn default_rules() -> Arc<[Rule]> {
        static RULES: LazyLock<Arc<[Rule]>> =
            LazyLock::new(|| Preset::DEFAULT.into_iter().flat_map(Preset::rules).collect());
        Arc::clone(&RULES)
    }

    pub fn rules(self) -> Vec<Rule> {
        match self {
            Self::Anthropic => anthropic(),
            Self::Github => github(),
            Self::Google => google(),
            Self::Openai => openai(),
            Self::Shopify => shopify(),
            Self::Slack => slack(),
        }
    }
}

fn header(name: &'static str) -> Part {
    Part::Header(HeaderName::from_static(name))
}

fn json(pointer: &str) -> Part {
    Part::Pointer(pointer.to_owned())
}

fn anthropic() -> Vec<Rule> {
    let spend_limit = json("/error/details/error_code").equals(&["enforced_spend_limit_reached"]);
    // These come as `invalid_request_error`, so only the message tells them from a bad request.
    let messages = ["credit balance is too low", "reached your specified API usage limits"];
    vec![
        Rule::new(&[429], [spend_limit], OutOfCredit),
        Rule::new(&[400, 402], [json("/error/type").equals(&["billing_error"])], OutOfCredit),
        Rule::new(&[400, 402], [json("/error/message").contains(&messages)], OutOfCredit),
    ]
}

fn github() -> Vec<Rule> {
    let spent = || header("x-ratelimit-remaining").equals(&["0"]);
    let retry_after = || header("retry-after").equals(&[]);
    let secondary = |pointer| json(pointer).contains(&["secondary rate limit", "abuse detection"]);
    // GitHub asks for a minute's wait where it names none.
    let minute = |rule| Rule { default_wait: Some(Duration::from_secs(60)), ..rule };
    let wide = |rule| Rule { account_wide: true, ..minute(rule) };
    // GraphQL answers 200. The last call that fits has nothing remaining too, but no such error.
    let graphql = json("/errors/*").contains(&["RATE_LIMIT", "rate limit"]);
    vec![
        // This waits for one bucket's reset, which can be an hour off, so it is not for them all.
        minute(Rule::new(&[403, 429], [spent(), secondary("/message")], RateLimit)),
        wide(Rule::new(&[403, 429], [secondary("/message")], RateLimit)),
        Rule::new(&[403], [spent()], RateLimit),
        Rule::new(&[403], [retry_after()], RateLimit),
        Rule::new(&[403], [json("/message").contains(&["API rate limit exceeded"])], RateLimit),
        Rule::new(&[200], [spent(), graphql], RateLimit),
        wide(Rule::new(&[200], [retry_after(), secondary("/errors/*/message")], RateLimit)),
    ]
}

fn google() -> Vec<Rule> {
    let reasons = ["rateLimitExceeded", "userRateLimitExceeded"];
    let no_billing = json("/error/details/*/reason").equals(&["BILLING_DISABLED"]);
    let messages = ["prepayment credits are depleted", "spending cap"];
    vec![
        Rule::new(&[403], [json("/error/errors/*/reason").equals(&reasons)], RateLimit),
        Rule::new(&[403], [no_billing], OutOfCredit),
        Rule::new(&[402, 429], [json("/error/message").contains(&messages)], OutOfCredit),
    ]
}

fn openai() -> Vec<Rule> {
    let codes = [
        "insufficient_quota",
        "billing_not_active",
        "billing_hard_limit_reached",
        "credit_balance_exhausted",
        "organization_usage_limit_exceeded",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "api_key_spend_limit_exceeded",
    ];
    // From compatible servers. A 402 alone is not enough: to Stripe it is a declined card.
    let messages = ["insufficient credits", "insufficient balance"];
    vec![
        Rule::new(&[400, 429], [json("/error/type").equals(&codes)], OutOfCredit),
        Rule::new(&[400, 429], [json("/error/code").equals(&codes)], OutOfCredit),
        Rule::new(&[402], [json("/error/message").contains(&messages)], OutOfCredit),
    ]
}

fn shopify() -> Vec<Rule> {
    vec![Rule::new(&[200], [json("/errors/*/extensions/code").equals(&["THROTTLED"])], RateLimit)]
}

fn slack() -> Vec<Rule> {
    let failures = ["fatal_error", "internal_error", "service_unavailable"];
    vec![
        Rule::new(&[200], [json("/error").equals(&["ratelimited", "rate_limited"])], RateLimit),
        Rule::new(&[200], [json("/error").equals(&failures)], Failure),
    ]
}
