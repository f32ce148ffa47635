//! What has been learnt of one line, whatever its format.

use std::net::SocketAddr;

use memchr::{memchr, memchr2};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::facts::{Cause, Facts, Format, Handling, Outcome};
use super::names::{CLIENT, HOST};
use super::stamp::Stamp;
use crate::key::{INNER_SPACE, is_id};

/// Query parameters that change between repeats of one request.
const CACHE_BUSTERS: [&str; 9] =
    ["_", "t", "ts", "timestamp", "nonce", "cb", "signature", "request_id", "attempt"];
const MAX_VALUE: usize = 80;

/// With its name, this fits a record uncut. A cut could hide the mark of a password.
const MAX_CHOSEN: usize = 300;

#[derive(Debug, Default)]
pub(crate) struct Line {
    pub stamp: Option<Stamp>,
    /// The time has no date and is within a sentence, as in `down until 06:00:00`.
    pub stamp_in_prose: bool,
    /// The time is part of a file's name, or follows a date that could not be read.
    pub odd_time: bool,
    /// The fields that gave the time and the status. Each is empty if the text did.
    pub time_field: String,
    pub status_field: String,
    /// The code of the guard's refusal.
    pub reason: String,
    pub format: Format,
    pub facts: Facts,
    pub hash: u64,
    pub key: String,
    pub loose: String,
    pub source: String,
    /// Empty unless the line is the guard's.
    pub upstream: String,
    pub upstream_url: String,
    /// Likewise. It is packed by [`crate::charge::pack`].
    pub charge: String,
    pub(super) has_charge: bool,
    pub(super) wrapped: String,
    pub(super) status: Option<u16>,
    pub(super) timeout: bool,
    /// `timeout 30s`, which is a setting unless the call failed.
    pub(super) timeout_stated: bool,
    pub(super) failure: bool,
    pub(super) success: bool,
    /// `ok: false`, which outweighs a 2xx.
    pub(super) success_denied: bool,
    /// It has a field of Envoy's or a balancer's, whose status 0 is a call that got no answer.
    pub(super) from_proxy: bool,
    /// Cloudflare's start and end in nanoseconds, or zero.
    pub(super) edge_times: [u64; 2],
    /// A field says that the connection became a WebSocket.
    pub(super) is_upgraded: bool,
    /// Its duration is below zero, so it is not the line that a call ends with.
    pub(super) is_untimed: bool,
    pub(super) is_status_negative: bool,
    /// nginx's `upstream_status` or the like starts with a 5xx, or IIS gives an error code.
    pub(super) has_other_failure: bool,
    pub(super) starting: bool,
    pub(super) has_pairs: bool,
    pub(super) from_guard: bool,
    /// `retries=3`, which is a setting unless the line has a result.
    pub(super) retries_stated: bool,
    /// It has a word such as `fetch` or `connection`.
    pub speaks_of_call: bool,
    pub(super) status_is_final: bool,
    /// It is used if the line has no other.
    pub(super) status_before_method: Option<u16>,
    /// From a field that may be a time, for a line that has no surer one.
    pub(super) spare_stamp: Option<Stamp>,
    /// The parts of a time and of a URL that have fields of their own.
    pub(super) date: String,
    pub(super) clock: String,
    pub(super) host: String,
    pub(super) query: String,
    pub(super) request_id: Option<u64>,
    /// A hash of a request id in any form, or zero.
    pub request_tag: u64,
    /// The name that the user gave, and its value here.
    key_name: Option<String>,
    chosen: String,
    method: String,
    target: String,
    target_is_sure: bool,
    ids: String,
    source_rank: u8,
}

pub(super) fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

fn push_pair(list: &mut String, name: &str, value: &str) {
    if !value.is_empty() && value.len() <= MAX_VALUE && !value.bytes().any(|byte| byte == b' ') {
        list.push(' ');
        list.push_str(name);
        list.push('=');
        list.push_str(value);
    }
}

impl Line {
    pub(super) fn new(key: Option<&str>) -> Self {
        Self { key_name: key.map(str::to_owned), ..Self::default() }
    }

    pub(super) fn clear(&mut self) {
        let Self { key, loose, source, upstream, wrapped, chosen, method, target, ids, .. } = self;
        for text in [key, loose, source, upstream, wrapped, chosen, method, target, ids] {
            text.clear();
        }
        (self.stamp, self.status, self.request_id, self.format, self.facts) = Default::default();
        (self.timeout, self.timeout_stated, self.failure, self.success, self.starting) =
            Default::default();
        self.status_before_method = None;
        self.request_tag = 0;
        self.is_status_negative = false;
        (self.success_denied, self.from_proxy, self.edge_times) = Default::default();
        (self.is_upgraded, self.is_untimed, self.has_other_failure) = Default::default();
        self.charge.clear();
        self.upstream_url.clear();
        let Self { time_field, status_field, reason, date, clock, host, query, .. } = self;
        for text in [time_field, status_field, reason, date, clock, host, query] {
            text.clear();
        }
        (self.stamp_in_prose, self.has_charge, self.odd_time, self.spare_stamp) =
            Default::default();
        (self.retries_stated, self.speaks_of_call, self.status_is_final) = Default::default();
        (self.has_pairs, self.from_guard, self.target_is_sure, self.source_rank) =
            Default::default();
    }

    pub(super) fn set_source(&mut self, name: &str, rank: u8) {
        if rank > self.source_rank && !name.is_empty() && name.len() <= MAX_VALUE {
            self.source_rank = rank;
            name.clone_into(&mut self.source);
        }
    }

    /// Takes an address without its port, which is new on every connection.
    pub(super) fn set_named_source(&mut self, name: &str, rank: u8) {
        let address = (rank == CLIENT).then(|| name.parse::<SocketAddr>().ok()).flatten();
        match address.and_then(|_| name.rsplit_once(':')) {
            Some((host, _)) => self.set_source(host.trim_matches(['[', ']']), rank),
            None => self.set_source(name, rank),
        }
    }

    pub(super) fn set_status(&mut self, status: u16, field: &str) {
        if !self.status_is_final {
            self.status = Some(status);
            field.clone_into(&mut self.status_field);
        }
    }

    /// The first on a line wins. A call that took no time is kept apart from one with none stated.
    pub(super) fn set_duration(&mut self, millis: Option<f64>) {
        if let Some(millis) = millis.filter(|&it| it >= 0.0 && self.facts.duration_ms == 0) {
            self.facts.duration_ms = (millis as u32).max(1);
        }
    }

    pub(super) fn set_method(&mut self, method: &str) {
        if self.method.is_empty()
            && method.len() < 8
            && method.bytes().all(|b| b.is_ascii_uppercase())
        {
            self.method.push_str(method);
        }
    }

    /// A path that nothing marks as a request's may be a file's, so it is not `sure`.
    pub(super) fn set_target(&mut self, target: &str, sure: bool) {
        if self.target_is_sure || (!sure && !self.target.is_empty()) {
            return;
        }
        self.target_is_sure = sure;
        self.target.clear();
        let mut rest = target;
        self.facts.is_plain_http = target.starts_with("http://");
        if !target.starts_with('/')
            && let Some((_, address)) = target.split_once("://")
        {
            // Credentials are dropped up to the last `@`, as a careless password may hold a `/`.
            let before_query = memchr(b'?', address.as_bytes()).unwrap_or(address.len());
            rest = address[..before_query].rfind('@').map_or(address, |at| &address[at + 1..]);
        }
        let end = memchr2(b'?', b'#', rest.as_bytes()).unwrap_or(rest.len());
        let (path, query) = rest.split_at(end);
        self.target.push_str(path);
        let query = query.strip_prefix('?').and_then(|query| query.split('#').next());
        for pair in query.iter().flat_map(|query| query.split('&')) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if self.key_name.as_deref().is_some_and(|key| key.eq_ignore_ascii_case(name)) {
                self.choose(name, value);
            }
            if !CACHE_BUSTERS.contains(&name) {
                self.target.push(if self.target.len() == end { '?' } else { '&' });
                self.target.push_str(pair);
            }
        }
    }

    pub(super) fn choose(&mut self, name: &str, value: &str) {
        if self.chosen.is_empty() && !value.is_empty() && value.len() <= MAX_CHOSEN {
            self.chosen.extend([name, "="]);
            self.chosen.extend(value.chars().map(|c| if c == ' ' { INNER_SPACE } else { c }));
        }
    }

    pub(super) fn add_id(&mut self, name: &str, value: &str) {
        let is_known = |pair: &str| pair.split_once('=').is_some_and(|pair| pair == (name, value));
        if self.ids.is_empty() || !self.ids.split(' ').any(is_known) {
            push_pair(&mut self.ids, name, value);
        }
    }

    /// Keeps a pair that could be an id. Small numbers are shards and counters, and a decimal
    /// point or a unit marks a measurement.
    pub(super) fn add_loose(&mut self, name: &str, value: &str) {
        let in_id = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let unit = value.trim_start_matches(|c: char| c.is_ascii_digit());
        if value.len() >= 3
            && has_digit(value)
            && value.bytes().all(in_id)
            && !matches!(unit, "ms" | "s")
        {
            push_pair(&mut self.loose, name, value);
        }
    }

    /// Whether the line tells of a call at all.
    pub fn is_call(&self) -> bool {
        // Vercel gives each line of console output its request's fields, with -1 for the numbers.
        if self.is_untimed && self.is_status_negative && self.request_tag != 0 {
            return false;
        }
        self.has_pairs
            || self.target_is_sure
            || self.facts.identified
            || self.status.is_some()
            || self.facts.retry
            || self.timeout
            || (self.speaks_of_call && (self.failure || self.success))
    }

    /// Whether it has both a request and a status, so that nothing but a call would give it.
    pub fn is_surely_call(&self) -> bool {
        self.target_is_sure && self.status.is_some()
    }

    pub fn has_status(&self) -> bool {
        self.status.is_some()
    }

    /// Whether a field gives 0 or -1, which some programs write on lines that are not failed calls.
    pub fn has_doubtful_zero(&self) -> bool {
        self.status == Some(0)
            && !self.status_field.is_empty()
            && !self.from_proxy
            && matches!(self.format, Format::Text | Format::Logfmt | Format::Json)
    }

    /// Whether the call succeeded, though another field tells of a failure.
    pub fn hides_a_failure(&self) -> bool {
        self.has_other_failure && self.facts.outcome == Outcome::Success
    }

    pub(super) fn finish(&mut self, text: &str) {
        // Traefik writes no status for a connection that it has handed over.
        let went_wrong = self.failure || self.timeout || self.from_proxy;
        if self.is_upgraded && self.status == Some(0) && !went_wrong {
            self.status = Some(101);
        }
        if let [start @ (1..), end @ (1..)] = self.edge_times {
            self.set_duration(end.checked_sub(start).map(|nanos| nanos as f64 / 1e6));
        }
        // A method anywhere on the line marks its path as a request's.
        if !self.method.is_empty() && !self.target.is_empty() {
            self.target_is_sure = true;
            if let Some(before) = self.status_before_method {
                self.weigh_status_before_method(before);
            }
        }
        self.facts.whole_second = self.stamp.is_some_and(|stamp| stamp.whole_second);
        // Beside a success, `attempt=1 backoff=2s` is only a setting.
        let succeeded = || {
            self.status.map_or(self.success && !self.failure, |status| status < 400 && status > 0)
                && !self.success_denied
        };
        self.facts.retry |= self.facts.attempt > 0 && self.facts.delay_ms > 0 && !succeeded();
        self.facts.retry |= self.retries_stated && (self.failure || self.status.is_some());
        self.timeout |= self.timeout_stated && self.failure;
        self.failure |= self.facts.cause == Cause::Throttled && self.facts.retry;
        self.facts.outcome = match self.status {
            Some(408 | 504) => Outcome::Timeout,
            Some(200..300) if self.success_denied => Outcome::Failure,
            // The guard may know better, by a `classify` rule or an error in a stream.
            Some(100..400) if !(self.from_guard && self.failure) => Outcome::Success,
            _ if self.timeout => Outcome::Timeout,
            Some(_) => Outcome::Failure,
            None if self.failure => Outcome::Failure,
            None if self.success => Outcome::Success,
            None if self.starting && !self.facts.retry => Outcome::Starting,
            None => Outcome::Unstated,
        };
        self.facts.is_entry = self.status.is_some() && self.format != Format::Text;
        self.facts.status = self.status.unwrap_or(0);
        self.facts.cause = match self.status {
            Some(429) => Cause::Throttled,
            _ if self.facts.cause == Cause::Throttled => Cause::Throttled,
            _ if self.facts.outcome == Outcome::Timeout => Cause::Down,
            Some(0 | 500..) => Cause::Down,
            Some(400..500) => Cause::Rejected,
            _ => self.facts.cause,
        };
        if self.from_guard && !self.upstream.is_empty() {
            self.format = Format::Herdguard;
        } else {
            self.upstream.clear();
            self.charge.clear();
            (self.request_id, self.facts.unsent, self.facts.refusal) = (None, false, None);
            self.facts.handling = Handling::NotGuarded;
            self.reason.clear();
        }
        self.join_url();
        self.name_request();
        if self.key.is_empty() && self.facts.outcome.is_failure() {
            self.hash = wording(text);
        }
    }

    /// With a number on each side of the request, either may be a size. If they would give
    /// different results, neither is believed.
    fn weigh_status_before_method(&mut self, before: u16) {
        match self.status {
            None => self.status = Some(before),
            Some(after) if self.status_field.is_empty() && (after < 400) != (before < 400) => {
                self.status = None;
            }
            Some(_) => {}
        }
    }

    /// Gives a path the host and the query that have fields of their own.
    fn join_url(&mut self) {
        if !self.query.is_empty() && !self.target.is_empty() && !self.target.contains('?') {
            let (url, is_plain_http) =
                (format!("/?{}", self.query.trim_start_matches('?')), self.facts.is_plain_http);
            let path = std::mem::take(&mut self.target);
            let is_sure = std::mem::take(&mut self.target_is_sure);
            self.set_target(&url, is_sure);
            self.target.replace_range(..1, &path);
            self.facts.is_plain_http = is_plain_http;
        }
        if !self.host.is_empty() && self.target.starts_with('/') {
            self.target.insert_str(0, &self.host);
            if self.source_rank == HOST && self.source == self.host {
                self.source.clear();
            }
        }
    }

    fn name_request(&mut self) {
        if self.key_name.is_some() {
            self.key.push_str(&self.chosen);
            self.facts.identified = !self.key.is_empty();
            self.hash = xxh3_64(self.key.as_bytes());
            return self.loose.clear();
        }
        let troubled = self.facts.retry || self.facts.outcome.is_failure();
        if !self.target.is_empty() && (self.target_is_sure || troubled || self.status.is_some()) {
            self.key.push_str(&self.method);
            self.key.push(' ');
            self.key.push_str(&self.target);
            self.facts.identified = names_one_thing(&self.target);
            self.facts.bodied = matches!(self.method.as_str(), "POST" | "PUT" | "PATCH");
        }
        self.key.push_str(&self.ids);
        self.facts.identified |= !self.ids.is_empty() || self.request_id.is_some();
        let upstream = || xxh3_64(self.upstream.as_bytes());
        self.hash = match self.request_id {
            Some(id) => xxh3_64_with_seed(&id.to_le_bytes(), upstream()),
            None => xxh3_64(self.key.as_bytes()),
        };
        if self.facts.identified {
            self.loose.clear();
        }
    }
}

/// A hash of a line's words, which is the same each time that one error is logged.
fn wording(text: &str) -> u64 {
    let words = text.split_ascii_whitespace().filter(|word| !has_digit(word));
    words.fold(0, |hash, word| xxh3_64_with_seed(word.as_bytes(), hash))
}

/// Whether a target has an id in its path or its query.
fn names_one_thing(target: &str) -> bool {
    let ends_part = |byte: &u8| matches!(byte, b'/' | b'?');
    let Some(host) = target.as_bytes().iter().position(ends_part) else { return false };
    // An id is most often last.
    target.as_bytes()[host..].rsplit(ends_part).any(is_id)
}
