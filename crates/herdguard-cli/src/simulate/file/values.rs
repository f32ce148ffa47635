//! The values of a scenario file, in the units of the configuration.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use herdguard_config::units::{
    Invalid, format_duration, parse_count, parse_duration, parse_percent, parse_rate,
};
use herdguard_config::{self as config, Overrides, nearest};
use herdguard_core::policy::{Frequency, MAX_ATTEMPTS, Percent, UpstreamPolicy};
use herdguard_sim::scenario::Failure;
use http::Method;
use serde_json::json;

pub type Parsed<T> = Result<T, Invalid>;

fn invalid<T>(problem: &str, help: impl Into<String>) -> Parsed<T> {
    Err(Invalid { problem: problem.to_owned(), help: Some(help.into()), tailored: None })
}

pub fn duration(range: RangeInclusive<Duration>) -> impl Fn(&str) -> Parsed<Duration> {
    move |text| match parse_duration(text)? {
        value if range.contains(&value) => Ok(value),
        _ => {
            let [min, max] = [range.start(), range.end()].map(|end| format_duration(*end));
            invalid("is out of range", format!("write a duration from `{min}` to `{max}`"))
        }
    }
}

pub fn count(range: RangeInclusive<u32>) -> impl Fn(&str) -> Parsed<u32> {
    move |text| parse_count(text, range.clone())
}

pub fn rate(text: &str) -> Parsed<Frequency> {
    // The parser's advice for a rate of zero is about limits, which can be switched off.
    if text.split(|c: char| !c.is_ascii_digit() && c != '.').next().map(str::parse) == Some(Ok(0.0))
    {
        return invalid("must be above zero", "write a rate such as `45/s`");
    }
    Ok(parse_rate(text)?.limit)
}

/// The settings of an upstream that has this `spend` and nothing else.
pub fn spend(text: &str) -> Parsed<(String, Arc<UpstreamPolicy>)> {
    let text = line(100)(text)?;
    // A limit that is not in USD must come with prices. The scenario's are used in their place.
    let prices = json!({"default": {"input": 1, "output": 1}});
    let upstream = json!({"url": "https://api.example", "spend": text, "model_prices": prices});
    let settings = json!({"upstreams": {"api": upstream}});
    let loaded = config::parse("spend", &settings.to_string(), &Overrides::default(), &|_| None);
    match loaded.ok().and_then(|mut loaded| loaded.config.upstreams.pop()) {
        Some(upstream) => Ok((text, upstream.policy)),
        None => invalid("is not a limit on spend", "write it like `50 USD/day`"),
    }
}

pub fn attempts(text: &str) -> Parsed<u8> {
    parse_count(text, 1..=MAX_ATTEMPTS).map_err(|invalid| Invalid {
        help: Some(format!("write 1 to {MAX_ATTEMPTS}; for a loop with no bound, use `loops`")),
        ..invalid
    })
}

pub fn speed(text: &str) -> Parsed<Percent> {
    match parse_percent(text)? {
        share if (Percent::whole(1)..=Percent::whole(100)).contains(&share) => Ok(share),
        _ => invalid("is out of range", "write a share from `1%` to `100%`"),
    }
}

pub fn switch(text: &str) -> Parsed<bool> {
    match text.to_lowercase().as_str() {
        "on" | "true" | "yes" => Ok(true),
        "off" | "false" | "no" => Ok(false),
        _ => invalid("is not a switch", "write `true` or `false`"),
    }
}

/// What an outage's `fault` can be. The last two take their figures from other keys.
#[derive(Clone, Copy)]
pub enum OutageFault {
    Down(Failure),
    Slow,
    Throttle,
}

impl OutageFault {
    pub fn name(self) -> &'static str {
        match self {
            Self::Down(_) => "down",
            Self::Slow => "slow",
            Self::Throttle => "throttle",
        }
    }
}

const STATUSES: &str = ", 408, 429 or a 5xx but 501 and 505";

pub fn outage_fault(text: &str) -> Parsed<OutageFault> {
    match text.to_lowercase().as_str() {
        "slow" => Ok(OutageFault::Slow),
        "throttle" => Ok(OutageFault::Throttle),
        _ => fault(text).map(OutageFault::Down).or_else(|_| {
            not_among(text, &["hang", "reset", "refuse", "slow", "throttle"], STATUSES)
        }),
    }
}

pub fn fault(text: &str) -> Parsed<Failure> {
    match text.to_lowercase().as_str() {
        "hang" => Ok(Failure::Hang),
        "reset" => Ok(Failure::Reset),
        "refuse" => Ok(Failure::Refuse),
        word => match word.parse() {
            Ok(status @ (408 | 429 | 500 | 502..=504 | 506..=599)) => Ok(Failure::Status(status)),
            _ => not_among(text, &["hang", "reset", "refuse"], STATUSES),
        },
    }
}

pub fn method(text: &str) -> Parsed<Method> {
    const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "PUT", "DELETE", "POST", "PATCH"];
    let known = METHODS.iter().find(|method| method.eq_ignore_ascii_case(text));
    known.and_then(|method| method.parse().ok()).map_or_else(|| not_among(text, &METHODS, ""), Ok)
}

fn not_among<T>(text: &str, words: &[&str], others: &str) -> Parsed<T> {
    let all = format!("the choices are {}{others}", words.join(", "));
    let near = nearest(text, words.iter().copied());
    let help = near.map_or(all.clone(), |word| format!("did you mean `{word}`? ({all})"));
    invalid("is not one of the choices", help)
}

pub fn path(text: &str) -> Parsed<String> {
    match line(200)(text)? {
        path if path.starts_with('/') && !path.contains(['?', '#', ' ']) => Ok(path),
        _ => invalid("is not a path", "write it like `/v1/orders`, with no query"),
    }
}

/// Text for a report, on one line and with nothing that a terminal would act on.
pub fn line(max_chars: usize) -> impl Fn(&str) -> Parsed<String> {
    move |text| {
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if line.chars().count() > max_chars {
            invalid("is too long", format!("keep it to {max_chars} characters"))
        } else if line.contains(char::is_control) {
            invalid("has a control character", "remove it")
        } else {
            Ok(line)
        }
    }
}
