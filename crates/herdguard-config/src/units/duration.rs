//! `500ms`, `1.5s`, `1m30s`, `2 minutes`.

use std::time::Duration;

use jiff::SpanRelativeTo;
use jiff::fmt::friendly::SpanParser;

use super::Invalid;
use super::number::Decimal;

const DAY: Duration = Duration::from_secs(86_400);

/// The units that are written, in milliseconds, largest first.
const UNITS: [(u64, &str); 5] =
    [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];

const HELP: &str = "write a number and a unit (ms, s, m, h or d), such as `500ms` or `1m30s`";

/// Any whole number of milliseconds.
///
/// jiff reads the units, and `Decimal` the numbers. jiff's own numbers would refuse `0.5d`, `.5s`
/// and `1_000ms`, and would take the ambiguous `1,500s` for a second and a half.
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
        let Some(unit) = unit_millis(word) else {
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

/// The length of a unit such as `min` or `hours`, if it is one of [`UNITS`].
fn unit_millis(word: &str) -> Option<u64> {
    let span = SpanParser::new().parse_span(format!("1{word}")).ok()?;
    let length = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    UNITS
        .into_iter()
        .map(|(millis, _)| millis)
        .find(|&millis| i128::from(millis) == length.as_millis())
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
    for (unit, word) in UNITS {
        let count = left / u128::from(unit);
        left %= u128::from(unit);
        if count > 0 {
            text += &format!("{count}{word}");
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}
