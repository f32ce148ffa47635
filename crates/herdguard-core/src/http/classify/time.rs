//! Spans and points in time, in each of the spellings that providers use.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;
use http::header::DATE;

/// `Date` has whole seconds, so a smaller difference from our clock says nothing about skew.
const SKEW: Duration = Duration::from_secs(2);

/// Seconds that can only be a point in time (from 2001 on), as nobody resets in 31 years.
const EPOCH_FROM: Duration = Duration::from_secs(1_000_000_000);

/// A `Retry-After` that is this near to the present Unix time is one.
const NEAR: Duration = Duration::from_secs(32 * 24 * 3600);

/// The present, from which a wait until a point in time is measured.
#[derive(Clone, Copy)]
pub(super) struct Clock(SystemTime);

impl Clock {
    /// Points in time are on the provider's clock, which may not agree with ours.
    pub fn of_provider(headers: &HeaderMap, now: SystemTime) -> Self {
        let theirs = headers.get(DATE).and_then(|date| instant(date.to_str().ok()?.trim()));
        let apart = |then: &SystemTime| then.duration_since(now).unwrap_or_else(|e| e.duration());
        Self(theirs.filter(|theirs| apart(theirs) > SKEW).unwrap_or(now))
    }

    /// A span, a date, or a Unix time that is near.
    pub fn wait(self, value: &str) -> Option<Duration> {
        match (span(value), self.0.duration_since(UNIX_EPOCH)) {
            (Some(unix), Ok(now)) if unix >= EPOCH_FROM && unix.abs_diff(now) < NEAR => {
                positive(unix.checked_sub(now)?)
            }
            (Some(span), _) => Some(span),
            (None, _) => positive(instant(value)?.duration_since(self.0).ok()?),
        }
    }

    /// As `wait`, but any large number is a Unix time, in seconds or a thousandth part of them, or
    /// a thousandth of that, and so on.
    pub fn reset(self, value: &str) -> Option<Duration> {
        let Some(mut unix) = seconds(value).filter(|&number| number >= EPOCH_FROM) else {
            return self.wait(value);
        };
        while unix >= EPOCH_FROM * 1000 {
            unix /= 1000;
        }
        positive(unix.checked_sub(self.0.duration_since(UNIX_EPOCH).ok()?)?)
    }
}

/// Whether [`Clock::reset`] takes it for a point in time.
pub(super) fn is_point_in_time(value: &str) -> bool {
    seconds(value).map_or_else(|| instant(value).is_some(), |number| number >= EPOCH_FROM)
}

/// Seconds, or a duration such as `1m0s`.
pub(super) fn span(value: &str) -> Option<Duration> {
    let with_units = || value.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    positive(seconds(value).or_else(with_units)?)
}

/// A plain decimal. `f64` alone would also take `inf`, `NaN` and a sign.
pub(super) fn seconds(value: &str) -> Option<Duration> {
    let plain = value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let number = plain.then(|| value.parse().ok())??;
    Some(Duration::try_from_secs_f64(number).unwrap_or(Duration::MAX))
}

pub(super) fn millis(value: &str) -> Option<Duration> {
    positive(seconds(value)? / 1000)
}

pub(super) fn positive(span: Duration) -> Option<Duration> {
    (!span.is_zero()).then_some(span)
}

fn instant(value: &str) -> Option<SystemTime> {
    // HTTP allows a leap second, which `httpdate` does not.
    let leap = || {
        let before = httpdate::parse_http_date(&value.replacen(":60 ", ":59 ", 1)).ok()?;
        before.checked_add(Duration::from_secs(1))
    };
    let rfc3339 = || value.parse::<jiff::Timestamp>().ok()?.try_into().ok();
    // As mail writes it, with a zone such as `+0000` or `UTC`.
    let rfc2822 = || {
        let parser = jiff::fmt::rfc2822::DateTimeParser::new();
        parser.parse_timestamp(value.replacen(" UTC", " GMT", 1)).ok()?.try_into().ok()
    };
    httpdate::parse_http_date(value).ok().or_else(leap).or_else(rfc3339).or_else(rfc2822)
}
