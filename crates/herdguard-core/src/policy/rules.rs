//! Rules for responses whose status alone misleads: a 403 or a 200 that means "slow down", or a
//! 429 that means "out of credit".

use http::{HeaderMap, HeaderName};
use serde_json::Value;

/// Gives `means` to a response that has one of the statuses and meets every condition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    /// Empty means any status.
    pub statuses: Vec<u16>,
    pub conditions: Vec<Condition>,
    pub means: Meaning,
}

/// Each holds if its value is one of `any_of`, whatever the letter case. An empty `any_of` asks
/// only that there is a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Condition {
    Header { name: HeaderName, any_of: Vec<String> },
    Json { pointer: String, any_of: Vec<String> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    /// Treated like a 2xx.
    Success,
    /// Treated like a 404: passed on, never retried, and no sign of an outage.
    ClientError,
    /// Treated like a 503.
    Failure,
    /// Treated like a 429.
    RateLimit,
    /// Never retried, as only a person can mend it.
    OutOfCredit,
}

impl Meaning {
    pub const ALL: [Self; 5] =
        [Self::RateLimit, Self::OutOfCredit, Self::Failure, Self::ClientError, Self::Success];

    /// The spelling in the configuration.
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::ClientError => "client-error",
            Self::Failure => "failure",
            Self::RateLimit => "rate-limit",
            Self::OutOfCredit => "out-of-credit",
        }
    }
}

impl Rule {
    pub(crate) fn covers(&self, status: u16) -> bool {
        match self.statuses[..] {
            [] => true,
            [only] => only == status,
            _ => self.statuses.contains(&status),
        }
    }

    pub(crate) fn reads_body(&self) -> bool {
        self.conditions.iter().any(|condition| matches!(condition, Condition::Json { .. }))
    }

    pub(crate) fn matches(&self, status: u16, headers: &HeaderMap, body: Option<&Value>) -> bool {
        self.covers(status) && self.conditions.iter().all(|each| each.holds(headers, body))
    }
}

impl Condition {
    fn holds(&self, headers: &HeaderMap, body: Option<&Value>) -> bool {
        let among = |any_of: &[String], value: &str| {
            any_of.is_empty() || any_of.iter().any(|wanted| wanted.eq_ignore_ascii_case(value))
        };
        match self {
            Self::Header { name, any_of } => headers
                .get_all(name)
                .iter()
                .any(|value| among(any_of, value.to_str().unwrap_or_default().trim())),
            Self::Json { pointer, any_of } => match body.and_then(|body| body.pointer(pointer)) {
                None | Some(Value::Null) => false,
                Some(Value::String(text)) => among(any_of, text),
                Some(other) => among(any_of, &other.to_string()),
            },
        }
    }
}

/// The rules for one provider's conventions, which other APIs often copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Preset {
    Anthropic,
    Github,
    Google,
    Openai,
    Shopify,
}

impl Preset {
    pub const ALL: [Self; 5] =
        [Self::Anthropic, Self::Github, Self::Google, Self::Openai, Self::Shopify];

    /// Shopify's is left out, as it has to read the body of every 200.
    pub const DEFAULT: [Self; 4] = [Self::Anthropic, Self::Github, Self::Google, Self::Openai];

    /// The spelling in the configuration.
    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::Github => "github",
            Self::Google => "google",
            Self::Openai => "openai",
            Self::Shopify => "shopify",
        }
    }

    pub fn rules(self) -> Vec<Rule> {
        use Meaning::{OutOfCredit, RateLimit};
        let owned = |values: &[&str]| values.iter().map(|&value| value.to_owned()).collect();
        let header = |name, values: &[&str]| Condition::Header {
            name: HeaderName::from_static(name),
            any_of: owned(values),
        };
        let json = |pointer: &str, values: &[&str]| Condition::Json {
            pointer: pointer.to_owned(),
            any_of: owned(values),
        };
        let rule = |status, condition, means| Rule {
            statuses: vec![status],
            conditions: vec![condition],
            means,
        };
        match self {
            Self::Anthropic => {
                let code = json("/error/details/error_code", &["enforced_spend_limit_reached"]);
                vec![rule(429, code, OutOfCredit)]
            }
            Self::Github => vec![
                rule(403, header("x-ratelimit-remaining", &["0"]), RateLimit),
                rule(403, header("retry-after", &[]), RateLimit),
            ],
            Self::Google => {
                let reasons = ["rateLimitExceeded", "userRateLimitExceeded"];
                vec![rule(403, json("/error/errors/0/reason", &reasons), RateLimit)]
            }
            Self::Openai => {
                let codes = [
                    "insufficient_quota",
                    "credit_balance_exhausted",
                    "organization_usage_limit_exceeded",
                    "organization_spend_limit_exceeded",
                    "project_spend_limit_exceeded",
                    "api_key_spend_limit_exceeded",
                ];
                vec![
                    rule(429, json("/error/type", &["insufficient_quota"]), OutOfCredit),
                    rule(429, json("/error/code", &codes), OutOfCredit),
                ]
            }
            Self::Shopify => {
                vec![rule(200, json("/errors/0/extensions/code", &["THROTTLED"]), RateLimit)]
            }
        }
    }
}
