//! What the cache may do with a request, and with the way that its call ended.

use std::time::Duration;

use http::header::{CACHE_CONTROL, CONTENT_TYPE, PRAGMA, SET_COOKIE, TRANSFER_ENCODING, VARY};
use http::{HeaderMap, HeaderName};

use super::key::TRACING_HEADERS;
use crate::call::{Outcome, Reason};
use crate::fallback::{LegEnd, is_for_outage};
use crate::policy::Meaning;

/// Parts of the names of cookies that a client cannot do without.
const SESSION_WORDS: [&str; 8] = ["sess", "sid", "auth", "token", "jwt", "login", "csrf", "xsrf"];

/// Media types whose bodies are read as they come, and may never end.
const STREAM_TYPES: [&str; 5] = ["event-stream", "ndjson", "json-seq", "stream+json", "x-mixed-"];

/// The name of each member of a list such as `no-cache, max-age=0`, in lower case.
fn members(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(member_name)
}

fn member_name(member: &[u8]) -> String {
    let name = member.split(|&byte| byte == b'=').next().unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii()).to_ascii_lowercase()
}

/// Whether a request will take an answer that was not fetched for it (RFC 9111, 5.2.1).
pub fn allows_cache(request: &HeaderMap) -> bool {
    let mut directives = members(request, CACHE_CONTROL).chain(members(request, PRAGMA));
    !directives.any(|name| name == "no-store" || name == "no-cache")
}

pub fn is_stream(response: &HeaderMap) -> bool {
    let kind = response.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let kind = kind.unwrap_or_default().to_ascii_lowercase();
    STREAM_TYPES.iter().any(|stream| kind.contains(stream))
}

/// Whether a call that joined another for so long is given the timeout that ended it. One that came
/// late has had little of its own time, and might yet be served.
pub fn shares_timeout(waited: Duration, timeout: Duration) -> bool {
    waited >= timeout / 2
}

/// What the end of a call means for the answer that is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// This answer takes its place.
    Good,
    /// It is no longer what the API would say, as after a 401, a 403 or a 404.
    Outdated,
    /// It is served in place of this result. The text is `failure`, or a fault's or a refusal's code.
    Outage(&'static str),
    /// It stays, and is not served.
    Inconclusive,
}

impl Verdict {
    pub fn of(end: LegEnd) -> Self {
        let answer = match end {
            LegEnd::Attempted(Outcome::Answered(answer)) => answer,
            LegEnd::Attempted(Outcome::Failed(fault)) => return Self::Outage(fault.code()),
            LegEnd::Refused(refusal) => {
                // A rejection drops the kept answer. So if there is one, the request is held for
                // failures that the cache has hidden, and its caller is in no retry loop.
                let is_held = matches!(refusal.reason, Reason::Loop { .. });
                let is_outage = is_held || is_for_outage(refusal.reason);
                return if is_outage {
                    Self::Outage(refusal.reason.code())
                } else {
                    Self::Inconclusive
                };
            }
        };
        match (answer.meaning, answer.status) {
            (_, 401 | 404) => Self::Outdated,
            (Meaning::Success, _) if answer.is_rpc_error => Self::Outdated,
            (Meaning::Success, 200..=299 | 301 | 304 | 308) => Self::Good,
            (Meaning::Success, _) => Self::Outdated,
            (Meaning::Failure, _) | (_, 500..) => Self::Outage("failure"),
            // GitHub's rate limit is a 403, which a rule tells from a denial.
            (Meaning::RateLimit, _) | (_, 408) => Self::Inconclusive,
            (Meaning::ClientError | Meaning::OutOfCredit, _) => Self::Outdated,
        }
    }
}

/// Who else may be given a response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reuse {
    /// The calls that have joined its own.
    pub shares: bool,
    /// Later calls, in an outage.
    pub keeps: bool,
}

impl Reuse {
    /// The key has every header but the tracing ones, so `Vary` matters only if it names one of
    /// those, or `*`.
    pub fn of(verdict: Verdict, response: &HeaderMap) -> Self {
        let varies = members(response, VARY)
            .any(|name| name == "*" || TRACING_HEADERS.contains(&name.as_str()));
        let is_own = varies
            || members(response, CACHE_CONTROL).any(|name| name == "no-store")
            || response.contains_key(TRANSFER_ENCODING);
        // A copy has no `Set-Cookie`, so a caller that needs a session must get its own.
        let starts_session = response.get_all(SET_COOKIE).iter().any(|cookie| {
            let name = member_name(cookie.as_bytes());
            SESSION_WORDS.iter().any(|word| name.contains(word))
        });
        // To send every call that joined a failed one would stampede the API.
        let is_failure = matches!(verdict, Verdict::Outage(_) | Verdict::Inconclusive);
        Self {
            shares: is_failure || !(is_own || starts_session),
            keeps: verdict == Verdict::Good && !is_own,
        }
    }
}
