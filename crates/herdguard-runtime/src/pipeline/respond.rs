//! The fifth phase: telling the caller what the guard did.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::grpc;

pub const ATTEMPTS: HeaderName = HeaderName::from_static("herdguard-attempts");

/// The usual counts, which need no allocation.
static NUMBERS: [HeaderValue; 4] = [
    HeaderValue::from_static("0"),
    HeaderValue::from_static("1"),
    HeaderValue::from_static("2"),
    HeaderValue::from_static("3"),
];

pub(super) fn respond(headers: &mut HeaderMap, attempts: u8, final_failure: bool, is_grpc: bool) {
    set_attempts(headers, attempts);
    if final_failure {
        forbid_retries(headers);
        if is_grpc {
            headers.insert(grpc::PUSHBACK, (-1).into());
        }
    }
}

pub fn set_attempts(headers: &mut HeaderMap, attempts: u8) {
    let number = NUMBERS.get(usize::from(attempts)).cloned();
    headers.insert(ATTEMPTS, number.unwrap_or_else(|| u16::from(attempts).into()));
}

/// Tells SDKs to leave the failure at that.
pub fn forbid_retries(headers: &mut HeaderMap) {
    const NO: HeaderValue = HeaderValue::from_static("false");
    headers.insert(const { HeaderName::from_static("x-should-retry") }, NO);
    headers.insert(const { HeaderName::from_static("stripe-should-retry") }, NO);
}
