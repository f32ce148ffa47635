//! What a response means, as far as the policies care.

mod grpc;
mod hints;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

use http::HeaderMap;
use serde_json::Value;

pub use self::grpc::{GRPC_CODES, classify_grpc};
use crate::call::Answer;
use crate::policy::{Meaning, Rule};

/// Whether [`classify`] could use the JSON body of a response with this status.
pub fn reads_body(rules: &[Rule], status: u16) -> bool {
    status == 429 || rules.iter().any(|rule| rule.covers(status) && rule.reads_body())
}

/// Reads a response. `body` is its decoded body, where [`reads_body`] asked for it and it was
/// small enough to keep. `wall_clock` is called only if a hint may name a point in time.
pub fn classify(
    rules: &[Rule],
    status: u16,
    headers: &HeaderMap,
    body: Option<&[u8]>,
    wall_clock: impl FnOnce() -> SystemTime,
) -> Answer {
    let body: Option<Value> = body.and_then(|bytes| serde_json::from_slice(bytes).ok());
    let rule = rules.iter().find(|rule| rule.matches(status, headers, body.as_ref()));
    let mut answer = Answer::plain(status);
    if let Some(rule) = rule {
        answer.meaning = rule.means;
    }
    if answer.meaning != Meaning::Success {
        answer.should_retry = hints::should_retry(headers);
    }
    if answer.meaning != Meaning::Success && answer.meaning != Meaning::OutOfCredit {
        let throttled = answer.meaning == Meaning::RateLimit;
        answer.wait = hints::least_wait(headers, body.as_ref(), throttled, wall_clock());
    }
    answer
}
