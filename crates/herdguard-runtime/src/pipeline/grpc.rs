//! The few headers in which gRPC differs from any other POST.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const MAX_TIMEOUT: u128 = 99_999_999;

pub const PUSHBACK: &str = "grpc-retry-pushback-ms";

/// Where a response has its gRPC status, if it has one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// It is not gRPC.
    Plain,
    /// In its headers. No message follows.
    TrailersOnly,
    /// In the trailers, after its messages.
    Messages,
}

/// gRPC-Web is left out: its status is in the body.
pub fn is_content_type(kind: &HeaderValue) -> bool {
    matches!(kind.as_bytes().strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

/// A malformed one is left for the upstream to judge.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok().filter(|_| digits.len() <= 8)?)
}

/// Tells the upstream how many attempts came before, and how long the caller will still wait.
pub fn mark_attempt(headers: &mut HeaderMap, earlier: u8, left: Option<Duration>) {
    if earlier > 0 {
        let name = "grpc-previous-rpc-attempts";
        let callers = headers.get(name).and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
        headers.insert(name, callers.unwrap_or(0).saturating_add(earlier.into()).into());
    }
    let text = left.map(|left| match left.as_millis().max(1) {
        millis if millis <= MAX_TIMEOUT => format!("{millis}m"),
        millis => format!("{}S", (millis / 1000).min(MAX_TIMEOUT)),
    });
    if let Some(value) = text.and_then(|text| text.try_into().ok()) {
        headers.insert("grpc-timeout", value);
    }
}

/// The gRPC status for one of the guard's own answers.
pub fn set_status(fields: &mut HeaderMap, status: StatusCode, message: &str) {
    let code: u16 = match status.as_u16() {
        400 => 3,
        401 | 407 => 16,
        403 => 7,
        404 => 12,
        429 => 8,
        504 => 4,
        _ => 14,
    };
    fields.insert("grpc-status", code.into());
    if let Ok(message) = utf8_percent_encode(message, ESCAPED).to_string().try_into() {
        fields.insert("grpc-message", message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn a_timeout_is_eight_digits_and_a_unit() {
        let read = |text| timeout(&headers(&[("grpc-timeout", text)]));
        assert_eq!(read("1500m"), Some(Duration::from_millis(1500)));
        assert_eq!(read("99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
        for malformed in ["", "S", "5", "5s", "-5S", "123456789S"] {
            assert_eq!(read(malformed), None, "{malformed}");
        }
    }

    #[test]
    fn a_retry_adds_to_the_callers_own_count_and_shortens_the_timeout() {
        let mut sent = headers(&[("grpc-previous-rpc-attempts", "2"), ("grpc-timeout", "5S")]);
        mark_attempt(&mut sent, 1, Some(Duration::from_millis(4200)));
        assert_eq!(
            sent,
            headers(&[("grpc-previous-rpc-attempts", "3"), ("grpc-timeout", "4200m")])
        );
    }
}
