//! What a word means, in prose or as the name of a field.

use herdguard_core::redact::{is_secret_field, name_words};

use super::facts::Cause;
use super::prose::{Cue, cue, topic};
use crate::Fields;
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
    /// Such as `EdgeEndTimestamp`. It is used if the line has no other.
    SpareTime,
    Level,
    Message,
    /// The line within Docker's wrapper.
    Wrapped,
    Method,
    Target,
    /// The host that was called.
    Host,
    Query,
    Status,
    /// Such as `upstream_status`. It is used if the line has no other.
    SpareStatus,
    /// True or false.
    Success,
    /// Anything but zero is an error, whatever the status.
    SystemError,
    /// The request's `Upgrade` header.
    Upgrade,
    Duration {
        unit_ms: Option<u16>,
    },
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

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Meaning {
    pub role: Role,
    pub cue: Cue,
    pub topic: Option<Cause>,
}

#[derive(Debug)]
pub(crate) struct Names {
    known: WordMap<Meaning>,
    /// The fields that the user named.
    named: Vec<(String, Role)>,
}

impl Names {
    pub fn new(key: Option<&str>, fields: &Fields) -> Self {
        let named = [
            (fields.time.as_deref(), Role::Time),
            (fields.url.as_deref(), Role::Target),
            (fields.status.as_deref(), Role::Status),
            (key, Role::Key),
        ];
        let named = named.into_iter().filter_map(|(name, role)| Some((name?.to_owned(), role)));
        Self { known: WordMap::default(), named: named.collect() }
    }

    pub fn has_named(&self, role: Role) -> bool {
        self.named.iter().any(|(_, named)| *named == role)
    }

    /// The role of a field that the user named by a path which ends with `parent.name`.
    #[inline]
    pub fn by_path(&self, parent: &str, name: &str) -> Option<Role> {
        if self.named.is_empty() {
            return None;
        }
        let is_it = |path: &str| path.rsplit('.').take(2).eq([name, parent]);
        self.named.iter().find(|(path, _)| is_it(path)).map(|(_, role)| *role)
    }

    /// Whether a path that the user named goes through this object.
    pub fn leads_through(&self, name: &str) -> bool {
        self.named.iter().any(|(path, _)| path.split('.').any(|part| part == name))
    }

    /// A field that the user named takes the place of all that would have had its role.
    fn role(&self, word: &str) -> Role {
        if let Some((_, role)) = self.named.iter().find(|(name, _)| name.eq_ignore_ascii_case(word))
        {
            return *role;
        }
        let plain = word.replace(|c: char| !c.is_alphanumeric(), "").to_ascii_lowercase();
        match role(word, &plain) {
            // A column of dates still goes with a named column of times.
            Role::Time if plain == "date" => Role::Time,
            Role::SpareStatus if self.has_named(Role::Status) => Role::Noise,
            role if self.has_named(role) => Role::Noise,
            role => role,
        }
    }

    #[inline(always)]
    pub fn meaning(&mut self, word: &str) -> Meaning {
        self.known.get(word).unwrap_or_else(|| self.learn(word))
    }

    #[cold]
    fn learn(&mut self, word: &str) -> Meaning {
        if word.len() > MAX_NAME {
            return Meaning { role: Role::Noise, ..Meaning::default() };
        }
        let plain = word.replace(['_', '-', '.', '@'], "").to_ascii_lowercase();
        let meaning =
            Meaning { role: self.role(word), cue: cue(word, &plain), topic: topic(word, &plain) };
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
        | "timeiso8601" | "starttime" | "created" | "eventtime" | "msec" | "starteddatetime"
        | "edgestarttimestamp" | "timegenerated" | "timeutc" | "timestamputc" | "dateutc"
        | "datelocal" | "datetimeutc" => Role::Time,
        "createdat" | "startedat" | "epoch" | "unixtime" | "timemillis" | "timeunixnano" => {
            Role::SpareTime
        }
        "cshost" | "xhostheader" | "clientrequesthost" | "requesthost" | "httphost"
        | "authority" | "urldomain" | "urlhost" | "serveraddress" | "targethost" | "apihost" => {
            Role::Host
        }
        "csuriquery" | "uriquery" | "urlquery" | "querystring" => Role::Query,
        "success" | "succeeded" | "ok" | "issuccess" => Role::Success,
        "scwin32status" => Role::SystemError,
        "upgrade" | "httpupgrade" | "requestupgrade" => Role::Upgrade,
        "rayid" | "parentrayid" | "lineid" | "rowid" | "uid" | "operationid"
        | "operationparentid" => Role::Noise,
        "level" | "levelname" | "lvl" | "severity" | "loglevel" => Role::Level,
        "msg" | "message" | "event" | "text" | "request" | "textpayload" | "content" | "raw"
        | "logmessage" => Role::Message,
        "log" => Role::Wrapped,
        "method"
        | "httpmethod"
        | "requestmethod"
        | "httprequestmethod"
        | "verb"
        | "csmethod"
        | "clientrequestmethod" => Role::Method,
        "url"
        | "uri"
        | "path"
        | "endpoint"
        | "requesturi"
        | "requesturl"
        | "requestpath"
        | "httpurl"
        | "httptarget"
        | "urlfull"
        | "urlpath"
        | "target"
        | "csuristem"
        | "csuri"
        | "clientrequesturi"
        | "httppath"
        | "httprequesturl"
        | "httprequestrequesturl"
        | "urloriginal"
        | "uripath"
        | "apiendpoint"
        | "fullurl" => Role::Target,
        "status"
        | "statuscode"
        | "httpstatus"
        | "httpstatuscode"
        | "responsecode"
        | "code"
        | "responsestatus"
        | "downstreamstatus"
        | "httpresponsestatuscode"
        | "scstatus"
        | "cstatus"
        | "edgeresponsestatus"
        | "elbstatuscode"
        | "httpcode"
        | "resultcode"
        | "responsestatuscode"
        | "result"
        | "outcome"
        | "responseflags" => Role::Status,
        "error" | "err" | "exception" | "exc" | "excinfo" | "fault" | "errortype"
        | "errormessage" => Role::Error,
        "reason" | "cause" => Role::Message,
        "attempt" | "attempts" | "try" | "attemptnumber" | "attemptno" => Role::Attempt,
        "retry" | "retries" | "retrycount" | "retryattempt" | "retryattempts" | "retrynumber"
        | "tryings" | "tries" => Role::Retries,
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
        | "cip"
        | "remoteaddr"
        | "remoteip"
        | "ip"
        | "source"
        | "clienthost"
        | "downstreamremoteaddress" => Role::Source(CLIENT),
        "host" | "pid" => Role::Source(HOST),
        "id" | "order" | "tracking" | "shipment" | "parcel" | "invoice" | "payment" | "job"
        | "task" | "item" | "sku" | "trackingcode" | "barcode" => Role::Id,
        _ if plain.ends_with("timestamp") => Role::SpareTime,
        _ if ["status", "statuscode", "responsecode", "errorcode"]
            .iter()
            .any(|end| plain.ends_with(end)) =>
        {
            Role::SpareStatus
        }
        _ => delay(plain).or_else(|| duration(plain)).unwrap_or_else(|| by_parts(word, plain)),
    }
}

fn delay(plain: &str) -> Option<Role> {
    let plain = plain.strip_prefix("next").unwrap_or(plain);
    let names = ["delay", "backoff", "sleep", "wait", "retrydelay", "retryin", "countdown"];
    unit_after(&names, plain).map(|unit_ms| Role::Delay { unit_ms })
}

fn duration(plain: &str) -> Option<Role> {
    let names = [
        "duration",
        "latency",
        "elapsed",
        "took",
        "timetaken",
        "responsetime",
        "requesttime",
        "upstreamresponsetime",
        "originresponseduration",
        "edgetimetofirstbyte",
    ];
    unit_after(&names, plain).map(|unit_ms| Role::Duration { unit_ms })
}

/// If the word is one of the names, the milliseconds in the unit that it may end with.
fn unit_after(names: &[&str], plain: &str) -> Option<Option<u16>> {
    match names.iter().find_map(|name| plain.strip_prefix(name))? {
        "" => Some(None),
        "ms" | "millis" => Some(Some(1)),
        "s" | "sec" | "secs" | "seconds" => Some(Some(1000)),
        _ => None,
    }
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
