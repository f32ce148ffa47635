//! `60/s`, `60 per second`, `100/10s`, `0.5/s`.

use std::time::Duration;

use herdguard_core::policy::{Frequency, RateLimit};

use super::number::Decimal;
use super::{Invalid, format_duration, parse_duration};

const MAX_COUNT: u128 = 1_000_000_000;
const MAX_PERIOD: Duration = Duration::from_secs(31 * 86_400);
const MAX_PER_MILLISECOND: u128 = 1000;

const HELP: &str = "write a count and a period, such as `60/s`, `5000/hour` or `100/10s`";

/// A rate, with its default burst.
pub fn parse_rate(text: &str) -> Result<RateLimit, Invalid> {
    let lower = text.trim().to_lowercase();
    let (number, rest) = Decimal::split_count(&lower).map_err(|invalid| invalid.or_help(HELP))?;
    if number.digits == 0 {
        return Err(Invalid::new("would let no call through").help("for no limit, write `off`"));
    }
    if rest.is_empty() {
        return Err(Invalid::new("is ambiguous: it has no period")
            .help(HELP)
            .tailored(format!("write `{lower}/s`, `{lower}/min` or `{lower}/hour`")));
    }
    let period = period(rest)?;

    // A fraction becomes a whole count in a longer period: 2.5/s is 5/2s.
    let common = greatest_common_divisor(number.digits, number.scale);
    let (count, stretch) = (number.digits / common, number.scale / common);
    let per = u32::try_from(stretch).ok().and_then(|stretch| period.checked_mul(stretch));
    let Some(per) = per.filter(|per| *per <= MAX_PERIOD) else {
        return Err(Invalid::new("is not a whole number of calls in a period of at most 31d"));
    };
    if count > MAX_COUNT || count > per.as_millis() * MAX_PER_MILLISECOND {
        return Err(Invalid::new("is too high")
            .help("the limits are 1_000_000/s, and a count of 1_000_000_000"));
    }
    // The burst follows the count as typed, or 33.33/s would get a tenth of 3333.
    let typed = Frequency { count: (number.digits / number.scale) as u64, per: period };
    Ok(RateLimit { limit: Frequency { count: count as u64, per }, ..RateLimit::new(typed) })
}

/// What follows the count.
fn period(text: &str) -> Result<Duration, Invalid> {
    let nouns = ["tokens", "requests", "request", "reqs", "req", "calls", "call", "r"];
    let text = nouns.iter().find_map(|noun| text.strip_prefix(noun)).unwrap_or(text).trim_start();
    let period = match text {
        "ps" | "qps" => "s",
        "pm" => "min",
        _ => ["/", "per "]
            .iter()
            .find_map(|word| text.strip_prefix(word))
            .ok_or_else(|| Invalid::new("is not a rate").help(HELP))?
            .trim_start(),
    };
    let period = match period {
        "month" | "mo" => {
            return Err(Invalid::new("is ambiguous: months differ in length")
                .help("give the period in days, as in `100000/30d`"));
        }
        "week" => parse_duration("7d"),
        unit if unit.starts_with(char::is_alphabetic) => parse_duration(&format!("1{unit}")),
        duration => parse_duration(duration),
    };
    match period.map_err(|invalid| Invalid::new(invalid.problem).help(HELP))? {
        Duration::ZERO => Err(Invalid::new("has a period of zero").help(HELP)),
        period => Ok(period),
    }
}

fn greatest_common_divisor(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

pub fn format_frequency(frequency: Frequency) -> String {
    let period = format_duration(frequency.per);
    let period = match period.as_str() {
        "1s" => "s",
        "1m" => "min",
        "1h" => "hour",
        "1d" => "day",
        other => other,
    };
    format!("{}/{period}", frequency.count)
}
