//! The settings that a finding offers as its fix, in the file's own format.

use super::{Dialect, Format};
use crate::finding::Rule;
use crate::text::words;

type Settings = &'static [(&'static str, &'static str)];

pub fn separator(format: Format) -> &'static str {
    match format {
        Format::Yaml | Format::Json => ": ",
        Format::Toml => " = ",
        Format::Env | Format::Properties => "=",
    }
}

/// `beside` is the key at fault, whose prefix a variable must share to reach the same client.
pub fn fix(dialect: Dialect, rule: Rule, format: Format, beside: &str) -> String {
    let beside = words(beside).join(".") + ".";
    let prefix = super::generic::client_of(&beside).unwrap_or_default();
    let separator = separator(format);
    let line = |&(key, value): &(&str, &str)| {
        let bare = value.parse::<f64>().is_ok() || value == "true" || value.starts_with('[');
        let quoted = if bare { value.to_owned() } else { format!("\"{value}\"") };
        match format {
            Format::Json => format!("\"{key}\": {quoted}"),
            Format::Toml => format!("{key}{separator}{quoted}"),
            Format::Env => {
                format!("{}={value}", words(&format!("{prefix}{key}")).join("_").to_uppercase())
            }
            _ => format!("{key}{separator}{value}"),
        }
    };
    let lines: Vec<_> = settings(dialect, rule).iter().map(line).collect();
    lines.join(if format == Format::Json { ",\n" } else { "\n" })
}

fn settings(dialect: Dialect, rule: Rule) -> Settings {
    match (dialect, rule) {
        (Dialect::Resilience4j, Rule::UnboundedRetry) => &[("maxAttempts", "3")],
        (Dialect::Resilience4j, Rule::RetriesClientErrors) => {
            &[("ignoreExceptions", "org.springframework.web.client.HttpClientErrorException")]
        }
        (Dialect::Resilience4j, _) => &[
            ("waitDuration", "500ms"),
            ("enableExponentialBackoff", "true"),
            ("exponentialBackoffMultiplier", "2"),
            ("exponentialMaxWaitDuration", "8s"),
            ("enableRandomizedWait", "true"),
            ("randomizedWaitFactor", "0.5"),
        ],
        (Dialect::Envoy, Rule::UnboundedRetry) => &[("num_retries", "2")],
        (Dialect::Envoy, Rule::NoTimeout) => &[("per_try_timeout", "3s")],
        (Dialect::Envoy, Rule::UnsafeRetry) => &[("retry_on", "connect-failure,refused-stream")],
        (Dialect::Envoy, Rule::RetriesClientErrors) => &[("retriable_status_codes", "[503]")],
        // The 429 goes back to the caller, with its Retry-After.
        (Dialect::Envoy, _) => &[("retry_on", "connect-failure,refused-stream,gateway-error")],
        (Dialect::Istio, Rule::UnboundedRetry) => &[("attempts", "2")],
        (Dialect::Istio, Rule::NoTimeout) => &[("perTryTimeout", "3s")],
        (Dialect::Istio, _) => &[("retryOn", "connect-failure,refused-stream")],
        (Dialect::Rabbit, _) if rule.is_about_delay() => {
            &[("multiplier", "2"), ("max-interval", "8s")]
        }
        (Dialect::Spring | Dialect::Rabbit, Rule::UnboundedRetry) => &[("max-attempts", "3")],
        (Dialect::Spring, _) if rule.is_about_delay() => &[("multiplier", "2"), ("random", "true")],
        (_, Rule::NoBackoff | Rule::UncappedBackoff) => {
            &[("retry_backoff", "exponential"), ("retry_max_delay_ms", "8000")]
        }
        (_, Rule::NoJitter) => &[("retry_jitter", "full")],
        (_, Rule::RetriesClientErrors) => &[("retry_on", "408,429,502,503,504")],
        (_, Rule::IgnoresRetryAfter) => &[("respect_retry_after", "true")],
        (_, Rule::UnsafeRetry) => &[("retry_methods", "GET,PUT,DELETE")],
        (_, Rule::NoTimeout) => &[("timeout_ms", "3000")],
        (_, Rule::NoConcurrencyLimit) => &[("max_concurrency", "20")],
        _ => &[("retries", "3")],
    }
}
