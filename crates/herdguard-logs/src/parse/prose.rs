//! What a word says in a sentence.

use super::facts::Cause;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Cue {
    Method,
    Protocol,
    /// A status may follow.
    Answer,
    Starting,
    Success,
    Failure,
    Timeout,
    Timed,
    Out,
    Retry,
    Again,
    /// A level below a warning.
    Calm,
    /// `rate limit`.
    Limit,
    /// `could not`.
    Not,
    /// A delay may follow.
    In,
    Wait,
    /// Celery's `INFO/ForkPoolWorker-2`.
    Worker,
    #[default]
    None,
}

pub(super) fn is_method(word: &str) -> bool {
    matches!(word, "GET" | "POST" | "PUT" | "PATCH" | "DELETE" | "HEAD" | "OPTIONS")
}

pub(super) fn cue(word: &str, plain: &str) -> Cue {
    if is_method(word) {
        return Cue::Method;
    }
    match plain {
        "http" | "http/10" | "http/11" | "http/2" | "http/20" | "http/3" => Cue::Protocol,
        "got" | "returned" | "response" | "responded" | "answered" => Cue::Answer,
        "calling" | "fetching" | "requesting" | "sending" | "polling" | "starting" | "started"
        | "checking" | "received" => Cue::Starting,
        "ok" | "success" | "succeeded" | "successful" | "successfully" | "fetched"
        | "retrieved" | "downloaded" | "uploaded" => Cue::Success,
        "failed" | "failure" | "fail" | "refused" | "unavailable" | "unreachable" | "raised"
        | "broken" | "critical" | "fatal" | "err" | "unable" | "severe" | "erro" => Cue::Failure,
        "timed" | "deadline" => Cue::Timed,
        "out" | "exceeded" => Cue::Out,
        "retry" | "retrying" | "retried" | "backing" | "reconnecting" => Cue::Retry,
        "info" | "debug" => Cue::Calm,
        "again" => Cue::Again,
        "limit" | "limited" => Cue::Limit,
        "not" => Cue::Not,
        "in" | "after" | "for" => Cue::In,
        "sleeping" | "waiting" => Cue::Wait,
        _ if word.contains("PoolWorker-") => Cue::Worker,
        "ut" if word == "UT" => Cue::Timeout,
        "etimedout" | "deadlineexceeded" => Cue::Timeout,
        // A logger's or a setting's name, such as `http.timeouts` or `timeout_ms`, is not an event.
        _ if ["timeout", "timeouterror", "timeoutexception"]
            .iter()
            .any(|end| plain.ends_with(end)) =>
        {
            Cue::Timeout
        }
        "error" | "exception" => Cue::Failure,
        _ if word.ends_with("Error")
            || word.ends_with("Exception")
            || word.starts_with("ECONN") =>
        {
            Cue::Failure
        }
        _ => Cue::None,
    }
}

/// The starts of the words by which a line with no URL is known to be about a call.
const CALL_STEMS: [&str; 27] = [
    "fetch",
    "request",
    "call",
    "send",
    "sent",
    "poll",
    "download",
    "upload",
    "reach",
    "contact",
    "http",
    "endpoint",
    "upstream",
    "webhook",
    "getting",
    "respon",
    "grpc",
    "remote",
    "sync",
    "scrap",
    "crawl",
    "retriev",
    "lookup",
    "publish",
    "deliver",
    "refresh",
    "authenticat",
];

/// What the name of an exception may hold, such as `TelegramNetworkError`.
const NETWORK_PARTS: [&str; 10] = [
    "connect",
    "network",
    "socket",
    "unreachable",
    "unavailable",
    "gateway",
    "econn",
    "enotfound",
    "unknownhost",
    "noroute",
];
const THROTTLE_PARTS: [&str; 5] =
    ["ratelimit", "throttl", "toomanyrequests", "resourceexhausted", "floodwait"];

/// Whether a word is about calls, and what it would say of a failure's cause.
pub(super) fn topic(word: &str, plain: &str) -> Option<Cause> {
    let has = |parts: &[&str]| parts.iter().any(|part| plain.contains(part));
    // A dotted name is a logger's, unless it is an exception's.
    let is_exception = word.ends_with("Error") || word.ends_with("Exception");
    if word.contains(['.', '_']) && !is_exception && word.contains(char::is_lowercase) {
        None
    } else if has(&THROTTLE_PARTS) {
        Some(Cause::Throttled)
    } else if has(&NETWORK_PARTS) {
        Some(Cause::Down)
    } else {
        let is_about_calls = CALL_STEMS.iter().any(|stem| plain.starts_with(stem))
            || matches!(plain, "api" | "rpc" | "server")
            || (is_exception && has(&["api", "http", "request", "client", "server", "ssl", "url"]));
        (is_about_calls && !plain.starts_with("callback")).then_some(Cause::Unknown)
    }
}

/// Whether the words after `timeout` or `retry` make it the name of a setting.
pub(super) fn names_setting(after: &str) -> bool {
    const NOUNS: [&str; 16] = [
        "count",
        "policy",
        "limit",
        "interval",
        "delay",
        "strategy",
        "config",
        "configuration",
        "configured",
        "settings",
        "enabled",
        "disabled",
        "set",
        "is",
        "value",
        "mode",
    ];
    let after = after.trim_ascii_start().as_bytes();
    NOUNS.iter().any(|noun| {
        after.split_at_checked(noun.len()).is_some_and(|(next, rest)| {
            next.eq_ignore_ascii_case(noun.as_bytes())
                && matches!(rest, [] | [b' ' | b':' | b'=', ..])
        })
    })
}
