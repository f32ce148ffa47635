//! Asking a stream for its usage, where the caller did not.
//!
//! But for a fallback's `models`, this is the only change that the guard makes to a request's body.
//! It is undone for a server that does not know the option.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use http::header::{AUTHORIZATION, CONTENT_ENCODING};
use http::{HeaderMap, StatusCode};

const UNTRIED: u8 = 0;
const ACCEPTED: u8 = 1;
const REJECTED: u8 = 2;

/// What an upstream has made of `stream_options.include_usage`.
#[derive(Default)]
pub(super) struct UsageOption(AtomicU8);

/// Whether other bytes can be sent under these headers.
pub fn can_edit_body(headers: &HeaderMap) -> bool {
    let covers_body = |name: &str| {
        ["signature", "digest", "md5", "sha256", "hmac"].iter().any(|part| name.contains(part))
    };
    let is_bare_key = |value: &[u8]| {
        let scheme = value.split(|&byte| byte == b' ').next().unwrap_or_default();
        scheme.eq_ignore_ascii_case(b"bearer")
            || !value.contains(&b'=')
            || scheme.eq_ignore_ascii_case(b"basic")
    };
    !headers.contains_key(CONTENT_ENCODING)
        && !headers.keys().any(|name| covers_body(name.as_str()))
        && headers.get_all(AUTHORIZATION).iter().all(|value| is_bare_key(value.as_bytes()))
}

/// Whether a server might give this status for a field that it does not know.
pub(super) fn may_reject(status: StatusCode) -> bool {
    matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY)
}

impl UsageOption {
    pub fn can_ask(&self, headers: &HeaderMap) -> bool {
        self.0.load(Relaxed) != REJECTED && can_edit_body(headers)
    }

    pub fn on_accepted(&self) {
        self.0.store(ACCEPTED, Relaxed);
    }

    /// A call has failed with it and worked without. A gateway that has accepted it for other models
    /// is still asked.
    pub fn on_rejected(&self) {
        let _ = self.0.compare_exchange(UNTRIED, REJECTED, Relaxed, Relaxed);
    }
}
