//! gRPC's statuses and pushback, in the terms that the policies use for HTTP.

use std::time::Duration;

use http::HeaderMap;

use crate::call::Answer;

/// By code: its name in the configuration, and the HTTP status that stands for it in logs,
/// metrics and the policies.
pub const GRPC_CODES: [(&str, u16); 17] = [
    ("ok", 200),
    ("cancelled", 499),
    ("unknown", 500),
    ("invalid-argument", 400),
    ("deadline-exceeded", 504),
    ("not-found", 404),
    ("already-exists", 409),
    ("permission-denied", 403),
    ("resource-exhausted", 429),
    ("failed-precondition", 400),
    ("aborted", 409),
    ("out-of-range", 400),
    ("unimplemented", 501),
    ("internal", 500),
    ("unavailable", 503),
    ("data-loss", 500),
    ("unauthenticated", 401),
];

const UNKNOWN: u8 = 2;

/// Reads trailers, or the headers of a response that has nothing else. `None` if there is no
/// status in them. Only `retried` codes are retried, whatever `retry.when` says.
pub fn classify_grpc(retried: &[u8], fields: &HeaderMap) -> Option<Answer> {
    let text = |name| fields.get(name).map(|value| value.to_str().unwrap_or_default().trim());
    let code = text("grpc-status")?.parse().unwrap_or(UNKNOWN);
    let status = GRPC_CODES.get(usize::from(code)).map_or(500, |&(_, status)| status);
    let mut answer = Answer::plain(status);
    if code != 0 {
        // A pushback that is negative or unreadable means "do not retry".
        let pushback = text("grpc-retry-pushback-ms")
            .map(|millis| millis.parse::<i32>().ok().and_then(|n| u64::try_from(n).ok()));
        answer.should_retry = Some(retried.contains(&code) && pushback != Some(None));
        answer.wait = pushback.flatten().filter(|&millis| millis > 0).map(Duration::from_millis);
    }
    Some(answer)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::Outcome;
    use crate::policy::{Meaning, RetryPolicy};

    fn read(code: &str, pushback: Option<&str>) -> (Answer, bool) {
        let mut fields = HeaderMap::new();
        fields.insert("grpc-status", code.parse().unwrap());
        fields.extend(pushback.map(|ms| {
            (http::HeaderName::from_static("grpc-retry-pushback-ms"), ms.parse().unwrap())
        }));
        let policy = RetryPolicy::default();
        let answer = classify_grpc(&policy.grpc_codes, &fields).unwrap();
        (answer, Outcome::Answered(answer).asks_for_retry(&policy.when))
    }

    #[test]
    fn only_unavailable_is_retried_by_default() {
        let retried: Vec<_> = (0..20).filter(|code| read(&code.to_string(), None).1).collect();
        assert_eq!(retried, [14]);
        assert_eq!(read("7", None).0.meaning, Meaning::ClientError);
        assert_eq!(read("what", None).0.meaning, Meaning::Failure);
    }

    #[test]
    fn pushback_sets_the_wait_or_forbids_the_retry() {
        let (answer, retried) = read("14", Some("250"));
        assert_eq!((answer.wait, retried), (Some(Duration::from_millis(250)), true));
        for refusal in ["-1", "soon", "99999999999"] {
            assert!(!read("14", Some(refusal)).1, "{refusal}");
        }
        assert!(!read("7", Some("250")).1);
    }
}
