//! How long a provider asks us to wait, in each of the spellings that providers use.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;
use http::header::{DATE, RETRY_AFTER};
use serde_json::Value;
use sfv::{BareItem, Dictionary, List, ListEntry, Parser};

/// `Date` has whole seconds, so a smaller difference from our clock says nothing about skew.
const SKEW: Duration = Duration::from_secs(2);

/// Seconds that can only be a point in time (from 2001 on), as nobody resets in 31 years.
const EPOCH_FROM: Duration = Duration::from_secs(1_000_000_000);

/// The least wait that a failed response asks for. Zero, past and malformed hints are no hint.
///
/// `throttled` says that the response is a rate limit, so a reset time counts even where no
/// header says how much remains.
pub(super) fn least_wait(
    headers: &HeaderMap,
    body: Option<&Value>,
    throttled: bool,
    now: SystemTime,
) -> Option<Duration> {
    let hints = Hints { headers, now: provider_clock(headers, now) };
    hints.retry_after().or_else(|| in_body(body?)).or_else(|| hints.rate_limit(throttled))
}

/// The provider's own word on whether to retry.
pub(super) fn should_retry(headers: &HeaderMap) -> Option<bool> {
    ["x-should-retry", "stripe-should-retry"]
        .into_iter()
        .find_map(|name| text(headers, name)?.to_ascii_lowercase().parse().ok())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// Points in time are on the provider's clock, which may not agree with ours.
fn provider_clock(headers: &HeaderMap, now: SystemTime) -> SystemTime {
    let theirs = text(headers, DATE.as_str()).and_then(instant);
    let apart = |theirs: &SystemTime| theirs.duration_since(now).unwrap_or_else(|e| e.duration());
    theirs.filter(|theirs| apart(theirs) > SKEW).unwrap_or(now)
}

struct Hints<'a> {
    headers: &'a HeaderMap,
    now: SystemTime,
}

impl Hints<'_> {
    fn retry_after(&self) -> Option<Duration> {
        let millis = ["retry-after-ms", "x-ms-retry-after-ms"]
            .into_iter()
            .find_map(|name| positive(seconds(text(self.headers, name)?)? / 1000));
        millis.or_else(|| {
            let values = self.headers.get_all(RETRY_AFTER).into_iter();
            values.filter_map(|value| self.wait(value.to_str().ok()?.trim())).max()
        })
    }

    /// The latest reset among the limits that are used up.
    fn rate_limit(&self, throttled: bool) -> Option<Duration> {
        let resets = self.headers.iter().filter_map(|(name, value)| {
            let (name, value) = (name.as_str(), value.to_str().ok()?.trim());
            if name == "ratelimit" {
                return structured(value);
            }
            let (family, rest) = name.split_once("-reset")?;
            if !family.contains("ratelimit") && !family.contains("rate-limit") {
                return None;
            }
            // Discord sends both, and the relative one needs no clock.
            if rest.is_empty() && self.headers.contains_key(format!("{name}-after")) {
                return None;
            }
            let remaining = format!("{family}-remaining{}", rest.trim_end_matches("-after"));
            let spent = match text(self.headers, &remaining) {
                Some(left) => seconds(left) == Some(Duration::ZERO),
                None => throttled,
            };
            spent.then(|| self.reset(value))?
        });
        resets.max()
    }

    /// Seconds, a duration such as `1m0s`, or a date.
    fn wait(&self, value: &str) -> Option<Duration> {
        let span = seconds(value)
            .or_else(|| value.parse::<jiff::SignedDuration>().ok()?.try_into().ok())
            .or_else(|| instant(value)?.duration_since(self.now).ok());
        positive(span?)
    }

    /// As `wait`, but a large number is a Unix time, in seconds or milliseconds.
    fn reset(&self, value: &str) -> Option<Duration> {
        let epoch = match seconds(value) {
            Some(number) if number >= EPOCH_FROM * 1000 => number / 1000,
            Some(number) if number >= EPOCH_FROM => number,
            _ => return self.wait(value),
        };
        positive(epoch.checked_sub(self.now.duration_since(UNIX_EPOCH).ok()?)?)
    }
}

/// The IETF `RateLimit` field: `"api";r=0;t=9`, or `limit=200, remaining=0, reset=9` in draft 7.
fn structured(value: &str) -> Option<Duration> {
    let number = |item: &BareItem| u64::try_from(i64::from(item.as_integer()?)).ok();
    let spent = |remaining: Option<u64>, reset: Option<u64>| {
        (remaining? == 0).then(|| positive(Duration::from_secs(reset?)))?
    };
    let item = |entry: &ListEntry| match entry {
        ListEntry::Item(item) => Some(item.clone()),
        ListEntry::InnerList(_) => None,
    };
    if let Ok(list) = Parser::new(value).parse::<List>() {
        let resets = list.iter().filter_map(item).filter_map(|policy| {
            let param = |key: &str| number(policy.params.get(key)?);
            spent(param("r"), param("t"))
        });
        return resets.max();
    }
    let fields: Dictionary = Parser::new(value).parse().ok()?;
    let field = |key: &str| number(&item(fields.get(key)?)?.bare_item);
    spent(field("remaining"), field("reset"))
}

/// Discord and Telegram put the wait in the body.
fn in_body(body: &Value) -> Option<Duration> {
    let wait = ["/retry_after", "/parameters/retry_after"]
        .into_iter()
        .find_map(|pointer| body.pointer(pointer)?.as_f64())?;
    positive(saturating_seconds(wait))
}

/// A plain decimal. `f64` alone would also take `inf`, `NaN` and a sign.
fn seconds(value: &str) -> Option<Duration> {
    let plain = value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    plain.then(|| value.parse().ok().map(saturating_seconds))?
}

fn saturating_seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

fn instant(value: &str) -> Option<SystemTime> {
    // HTTP allows a leap second, which `httpdate` does not.
    let leap = || {
        let before = httpdate::parse_http_date(&value.replacen(":60 ", ":59 ", 1)).ok()?;
        before.checked_add(Duration::from_secs(1))
    };
    let rfc3339 = || value.parse::<jiff::Timestamp>().ok()?.try_into().ok();
    httpdate::parse_http_date(value).ok().or_else(leap).or_else(rfc3339)
}

fn positive(span: Duration) -> Option<Duration> {
    (!span.is_zero()).then_some(span)
}
