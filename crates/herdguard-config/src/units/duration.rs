//! `500ms`, `1.5s`, `1m30s`, `2 minutes`.

use std::time::Duration;

use super::Invalid;
use super::number::Decimal;

const DAY: Duration = Duration::from_secs(86_400);

/// Milliseconds and spellings, largest first. The first spelling is the one that is written.
const UNITS: [(u64, &[&str]); 5] = [
    (86_400_000, &["d", "day", "days"]),
    (3_600_000, &["h", "hr", "hrs", "hour", "hours"]),
    (60_000, &["m", "min", "mins", "minute", "minutes"]),
    (1000, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms", "msec", "msecs", "millis", "millisecond", "milliseconds"]),
];

const HELP: &str = "write a number and a unit (ms, s, m, h or d), such as `500ms` or `1m30s`";

/// Any whole number of milliseconds.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    let lower = text.trim().to_lowercase();
    let mut rest = lower.as_str();
    let mut total = 0;
    let mut previous = None;
    loop {
        let (number, after) = Decimal::split(rest).map_err(|invalid| invalid.or_help(HELP))?;
        let end = after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len());
        let (word, after) = after.split_at(end);
        if word.is_empty() && after.is_empty() {
            let no_unit = Invalid::new("is ambiguous: it has no unit").help(HELP);
            return match previous {
                None if number.digits == 0 => Ok(Duration::ZERO),
                None => Err(no_unit.tailored(format!("write `{lower}s` or `{lower}ms`"))),
                Some(_) => Err(no_unit),
            };
        }
        let Some(&(unit, _)) = UNITS.iter().find(|(_, words)| words.contains(&word)) else {
            return Err(Invalid::new("does not have a known unit of time").help(HELP));
        };
        if previous.replace(unit).is_some_and(|previous| previous <= unit) {
            return Err(Invalid::new("does not go from larger units to smaller").help(HELP));
        }
        total += number.times(unit).ok_or_else(|| Invalid::new("is finer than a millisecond"))?;
        rest = after.trim_start();
        if rest.is_empty() {
            let millis = u64::try_from(total).map_err(|_| Invalid::new("is too long"))?;
            return Ok(Duration::from_millis(millis));
        }
    }
}

/// A setting that may be zero. Its upper bound keeps every sum of deadlines far from overflow.
pub(crate) fn duration_or_zero(text: &str) -> Result<Duration, Invalid> {
    match parse_duration(text)? {
        duration if duration > DAY => Err(Invalid::new("is above the maximum of 24h")),
        duration => Ok(duration),
    }
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, Invalid> {
    match duration_or_zero(text)? {
        Duration::ZERO => {
            Err(Invalid::new("must be above zero").help("write a duration from `1ms` to `24h`"))
        }
        duration => Ok(duration),
    }
}

pub fn format_duration(duration: Duration) -> String {
    let mut left = duration.as_millis();
    if (1000..60_000).contains(&left) {
        return format!("{}s", left as f64 / 1000.0);
    }
    let mut text = String::new();
    for (unit, words) in UNITS {
        let count = left / u128::from(unit);
        left %= u128::from(unit);
        if let (1.., [word, ..]) = (count, words) {
            text += &format!("{count}{word}");
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}
