//! What a word means, in prose or as the name of a field.

use herdguard_core::redact::{is_secret_field, name_words};

use crate::word_map::WordMap;

const MAX_REMEMBERED: usize = 4096;
const MAX_NAME: usize = 64;

/// Two ranks among sources. A `host` is last, as it may be the one that was called.
pub(super) const HOST: u8 = 1;
pub(super) const CLIENT: u8 = 2;

/// What a field holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Role {
    Time,
    Level,
    Message,
    /// The line within Docker's wrapper.
    Wrapped,
    Method,
    Target,
    Status,
    Error,
    Attempt,
    Retries,
    Delay {
        unit_ms: Option<u16>,
    },
    Timeout,
    Upstream,
    UpstreamUrl,
    RequestId,
    /// On a line of the guard's, it says that there is a charge to read.
    Charge,
    /// Who wrote the line or made the call. The highest rank on a line wins.
    Source(u8),
    /// What the call is about, such as an order.
    Id,
    /// The field that the user named.
    Key,
    /// New on every line, a measurement, or a secret.
    Noise,
    #[default]
    Other,
}

/// What a word says in prose.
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
    /// A delay may follow.
    In,
    Wait,
    /// Celery's `INFO/ForkPoolWorker-2`.
    Worker,
    #[default]
    None,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Meaning {
    pub role: Role,
    pub cue: Cue,
}

#[derive(Debug)]
pub(super) struct Names {
    known: WordMap<Meaning>,
    key: Option<String>,
}

impl Names {
    pub fn new(key: Option<&str>) -> Self {
        Self { known: WordMap::default(), key: key.map(str::to_owned) }
    }

    #[inline(always)]
    pub fn meaning(&mut self, word: &str) -> Meaning {
        self.known.get(word).unwrap_or_else(|| self.learn(word))
    }

    #[cold]
    fn learn(&mut self, word: &str) -> Meaning {
        if word.len() > MAX_NAME {
            return Meaning { role: Role::Noise, cue: Cue::None };
        }
        let plain = word.replace(['_', '-', '.', '@'], "").to_ascii_lowercase();
        let role = match &self.key {
            Some(key) if key.eq_ignore_ascii_case(word) => Role::Key,
            _ => role(word, &plain),
        };
        let meaning = Meaning { role, cue: cue(word, &plain) };
        if self.known.len() >= MAX_REMEMBERED {
            self.known = WordMap::default();
        }
        self.known.insert(word, meaning);
        meaning
    }
}

fn role(word: &str, plain: &str) -> Role {
    match plain {
        "time" | "timestamp" | "ts" | "t" | "asctime" | "datetime" | "date" | "timelocal"
        | "timeiso8601" | "starttime" | "created" | "eventtime" | "msec" => Role::Time,
        "level" | "levelname" | "lvl" | "severity" | "loglevel" => Role::Level,
        "msg" | "message" | "event" | "text" | "request" | "textpayload" => Role::Message,
        "log" => Role::Wrapped,
        "method" | "httpmethod" | "requestmethod" | "httprequestmethod" | "verb" => Role::Method,
        "url" | "uri" | "path" | "endpoint" | "requesturi" | "requesturl" | "requestpath"
        | "httpurl" | "httptarget" | "urlfull" | "urlpath" | "target" => Role::Target,
        "status"
        | "statuscode"
        | "httpstatus"
        | "httpstatuscode"
        | "responsecode"
        | "code"
        | "responsestatus"
        | "downstreamstatus"
        | "httpresponsestatuscode"
        | "result"
        | "outcome"
        | "responseflags" => Role::Status,
        "error" | "err" | "exception" | "exc" | "excinfo" | "fault" | "errortype"
        | "errormessage" => Role::Error,
        "reason" | "cause" => Role::Message,
        "attempt" | "attempts" | "try" | "attemptnumber" | "attemptno" => Role::Attempt,
        "retry" | "retries" | "retrycount" | "retryattempt" | "retryattempts" | "retrynumber" => {
            Role::Retries
        }
        "timeout" | "timedout" => Role::Timeout,
        "upstream" => Role::Upstream,
        "upstreamurl" => Role::UpstreamUrl,
        "metered" | "agentloop" => Role::Charge,
        "requestid" => Role::RequestId,
        "instance" | "instanceid" | "pod" | "podname" | "replica" | "dyno" => Role::Source(5),
        "hostname" | "container" | "containername" | "containerid" | "node" | "nodeid"
        | "machinename" => Role::Source(4),
        "worker" | "workerid" => Role::Source(3),
        "client"
        | "clientip"
        | "remoteaddr"
        | "remoteip"
        | "ip"
        | "source"
        | "clienthost"
        | "downstreamremoteaddress" => Role::Source(CLIENT),
        "host" | "pid" => Role::Source(HOST),
        "id" | "order" | "tracking" | "shipment" | "parcel" | "invoice" | "payment" | "job"
        | "task" | "item" | "sku" | "trackingcode" | "barcode" => Role::Id,
        _ => delay(plain).unwrap_or_else(|| by_parts(word, plain)),
    }
}

fn delay(plain: &str) -> Option<Role> {
    let plain = plain.strip_prefix("next").unwrap_or(plain);
    let names = ["delay", "backoff", "sleep", "wait", "retrydelay", "retryin", "countdown"];
    let unit_ms = match names.iter().find_map(|name| plain.strip_prefix(name))? {
        "" => None,
        "ms" | "millis" => Some(1),
        "s" | "sec" | "secs" | "seconds" => Some(1000),
        _ => return None,
    };
    Some(Role::Delay { unit_ms })
}

fn by_parts(word: &str, plain: &str) -> Role {
    const PER_LINE: [&str; 18] = [
        "trace",
        "span",
        "correlation",
        "request",
        "req",
        "attempt",
        "call",
        "event",
        "log",
        "msg",
        "thread",
        "process",
        "conn",
        "connection",
        "logging",
        "traceparent",
        "nonce",
        "insert",
    ];
    const MEASURES: [&str; 22] = [
        "ms", "secs", "seconds", "time", "duration", "latency", "elapsed", "took", "bytes", "size",
        "length", "count", "total", "port", "line", "lineno", "version", "limit", "amount", "sent",
        "seq", "agent",
    ];
    let is_id = ["_id", "-id", ".id", "Id", "ID", "_no", "_ref", "uuid"]
        .iter()
        .any(|end| word.ends_with(end))
        || plain.ends_with("number");
    // An id's first word must match whole: `log_id` is new on every line, and `login_id` is not.
    let first = name_words(word).into_iter().find(|word| word != "x").unwrap_or_default();
    let stem = if is_id { &first } else { plain }.trim_start_matches('x');
    let is_whole = |rest: &str| !is_id || matches!(rest, "" | "id" | "uuid" | "number");
    let is_noise = PER_LINE.iter().filter_map(|name| stem.strip_prefix(name)).any(is_whole)
        || ["traceid", "requestid", "correlationid"].iter().any(|name| plain.ends_with(name))
        || MEASURES.iter().any(|name| plain.ends_with(name))
        || matches!(plain, "" | "rid" | "cid" | "tid" | "cb" | "rand" | "sid" | "cookie" | "pin")
        || plain.ends_with("headers");
    if is_noise || is_secret_field(word) {
        Role::Noise
    } else if is_id {
        Role::Id
    } else {
        Role::Other
    }
}

fn cue(word: &str, plain: &str) -> Cue {
    if matches!(word, "GET" | "POST" | "PUT" | "PATCH" | "DELETE" | "HEAD" | "OPTIONS") {
        return Cue::Method;
    }
    match plain {
        "http" | "http/10" | "http/11" | "http/2" | "http/20" | "http/3" => Cue::Protocol,
        "got" | "returned" | "response" | "responded" | "answered" => Cue::Answer,
        "calling" | "fetching" | "requesting" | "sending" | "polling" | "starting" | "started"
        | "checking" | "received" => Cue::Starting,
        "ok" | "success" | "succeeded" | "successful" | "successfully" => Cue::Success,
        "failed" | "failure" | "fail" | "refused" | "unavailable" | "unreachable" | "raised"
        | "broken" | "critical" | "fatal" | "err" => Cue::Failure,
        "timed" | "deadline" => Cue::Timed,
        "out" | "exceeded" => Cue::Out,
        "retry" | "retrying" | "retried" | "backing" => Cue::Retry,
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
