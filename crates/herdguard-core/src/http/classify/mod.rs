//! What a response means, as far as the policies care.

mod body;
mod grpc;
mod hints;
mod readings;
mod resets;
mod rpc;
mod stream;
#[cfg(test)]
mod tests;
mod time;

use std::time::SystemTime;

use http::HeaderMap;

use self::body::Body;
pub use self::grpc::{GRPC_CODES, classify_grpc};
pub use self::readings::read_limits;
pub use self::rpc::rejects_call;
pub use self::stream::EventScanner;
use self::time::Clock;
use crate::call::Answer;
use crate::policy::{CallPolicy, Condition, Meaning, Part, Rule};

/// Whether [`classify`] could use the body of a response with this head. A rule needs it only once
/// its conditions on headers hold.
pub fn reads_body(rules: &[Rule], status: u16, headers: &HeaderMap) -> bool {
    let needs_body = |rule: &Rule| {
        rule.conditions.iter().all(|each| each.reads_body() || holds(each, headers, None))
            && rule.reads_body()
    };
    matches!(status, 429 | 503) || rules.iter().any(|rule| rule.covers(status) && needs_body(rule))
}

/// Reads a response. `body` is its decoded body, where [`reads_body`] asked for it and it was
/// small enough to keep. `wall_clock` is called only if a hint may name a point in time.
pub fn classify(
    policy: &CallPolicy,
    status: u16,
    headers: &HeaderMap,
    body: Option<&[u8]>,
    wall_clock: impl FnOnce() -> SystemTime,
) -> Answer {
    let body = body.map(|bytes| Body::new(status, bytes));
    let is_match = |rule: &&Rule| {
        rule.covers(status)
            && (body.is_some() || !rule.reads_body())
            && rule.conditions.iter().all(|it| holds(it, headers, body.as_ref()))
    };
    let rule = policy.classify.iter().find(is_match);
    let mut answer = Answer { bucket: hints::bucket(headers), ..Answer::plain(status) };
    if let Some(rule) = rule {
        answer.meaning = rule.means;
    }
    if answer.meaning == Meaning::Success {
        return answer;
    }
    answer.should_retry = hints::should_retry(headers);
    if answer.meaning == Meaning::OutOfCredit {
        return answer;
    }

    let (body, clock) = (body.unwrap_or_default(), Clock::of_provider(headers, wall_clock()));
    let is_throttled = answer.meaning == Meaning::RateLimit;
    answer.wait = hints::retry_after(headers, clock)
        .or_else(|| hints::in_fields(&body))
        .or_else(|| is_throttled.then(|| hints::in_message(&body))?)
        .or_else(|| resets::of_spent_limits(headers, clock))
        .or_else(|| rule?.default_wait)
        .or_else(|| is_throttled.then(|| resets::of_unknown_limits(headers, clock))?);
    answer.is_account_wide = rule.is_some_and(|rule| rule.account_wide)
        || (is_throttled && hints::is_account_wide(headers, &body));

    let listed = |status| policy.retry.unprocessed.contains(&status);
    // GraphQL can throttle one field after it has run the others.
    let has_run = status < 300 && !body.at("/data").is_empty();
    answer.is_unprocessed = (listed(status) || (is_throttled && listed(429))) && !has_run;
    answer
}

fn holds(condition: &Condition, headers: &HeaderMap, body: Option<&Body<'_>>) -> bool {
    match (&condition.part, body) {
        (Part::Header(name), _) => headers
            .get_all(name)
            .iter()
            .any(|value| condition.accepts(value.to_str().unwrap_or_default().trim())),
        (Part::Pointer(pointer), Some(body)) => {
            body.texts_at(pointer).any(|text| condition.accepts(&text))
        }
        (Part::Body, Some(body)) => condition.accepts(&body.text),
        (Part::Pointer(_) | Part::Body, None) => false,
    }
}
