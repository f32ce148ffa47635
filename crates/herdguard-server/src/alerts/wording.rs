//! The parts that the rules' words are made of.

use std::time::Duration;

use herdguard_config::units::format_duration;
use herdguard_core::detect::Cost;
use jiff::Timestamp;

pub struct Words {
    pub summary: String,
    pub action: String,
    pub advice: String,
}

pub fn words(summary: String, action: impl Into<String>, advice: impl Into<String>) -> Words {
    Words { summary, action: action.into(), advice: advice.into() }
}

pub fn minute(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

pub fn span(span: Duration) -> String {
    format_duration(Duration::from_secs(span.as_secs().max(1)))
}

pub fn money(Cost { amount, currency }: &Cost) -> String {
    currency.as_ref().map_or_else(|| amount.to_string(), |currency| format!("{amount} {currency}"))
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
