//! Reads prose and `key=value` pairs, in one pass from left to right.

use memchr::memchr;

use super::line::has_digit;
use super::names::{CLIENT, Cue, HOST, Meaning, Role};
use super::stamp::Stamp;
use super::{Format, Parser};
use crate::charge::Refusal;

const fn table(members: &[u8]) -> [bool; 256] {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte <= b' ' as usize {
        table[byte] = true;
        byte += 1;
    }
    let mut place = 0;
    while place < members.len() {
        table[members[place] as usize] = true;
        place += 1;
    }
    table
}

/// Each set is ASCII and includes white space, so text can be cut at any member.
const ENDS_WORD: [bool; 256] = table(b"\"'`,;()[]{}<>|=:#\\");
const ENDS_VALUE: [bool; 256] = table(b"\"'`,;()[]{}<>|\\");
const ENDS_URL: [bool; 256] = table(b"\"'`<>|\\");

fn run_end(bytes: &[u8], from: usize, ends: &[bool; 256]) -> usize {
    let length = bytes[from..].iter().position(|&byte| ends[usize::from(byte)]);
    length.map_or(bytes.len(), |length| from + length)
}

fn without_full_stop(word: &str) -> &str {
    let stops = word.bytes().rev().take_while(|byte| matches!(byte, b'.' | b':' | b'!')).count();
    &word[..word.len() - stops]
}

/// The value that starts at `from`, and where it ends.
fn value_at(text: &str, from: usize, role: Role) -> (&str, usize) {
    let bytes = text.as_bytes();
    if let Some(&quote @ (b'"' | b'\'')) = bytes.get(from) {
        let mut end = from + 1;
        loop {
            match memchr(quote, &bytes[end..]) {
                Some(length) if bytes[end + length - 1] == b'\\' => end += length + 1,
                Some(length) => return (&text[from + 1..end + length], end + length + 1),
                // The quote was closed after the line's time, or the line is cut short.
                None => return ("", from + 1),
            }
        }
    }
    let end = run_end(bytes, from, if role == Role::Target { &ENDS_URL } else { &ENDS_VALUE });
    (without_full_stop(&text[from..end]), end)
}

fn status(word: &str) -> Option<u16> {
    // Those between are the numbers of system errors, such as 111 for a refused connection.
    word.parse().ok().filter(|status| matches!(status, 101 | 200..600))
}

/// Where the value starts, if the word from `start` to `end` is a quoted name as in `{'id': 7}`.
fn quoted_name(bytes: &[u8], start: usize, end: usize) -> Option<usize> {
    let [quote @ (b'\'' | b'"'), b':', rest @ ..] = &bytes[end..] else { return None };
    let value = rest.trim_ascii_start();
    let is_plain = !matches!(value.first()?, b'{' | b'[' | b'(' | b'<');
    (bytes[..start].last() == Some(quote) && is_plain).then(|| bytes.len() - value.len())
}

/// `0 failed`, `errors: 0` and `not retrying` tell of nothing that happened.
fn is_denied(before: &str, after: &str) -> bool {
    let zero = after.strip_prefix(": 0");
    [" 0 ", " no ", " not ", " without "].iter().any(|word| before.ends_with(word))
        || zero.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', ',']))
}

/// `2000ms`, `2.0s`, or a number whose unit is the next word or is given by the field's name.
fn delay_ms(value: &str, after: &str, unit_ms: Option<u16>) -> Option<u32> {
    let digits = value.bytes().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.')).count();
    let (number, unit) = (value[..digits].parse::<f64>().ok()?, &value[digits..]);
    let next = || after.trim_ascii_start().split(|c: char| !c.is_ascii_alphabetic()).next();
    let unit_ms = match if unit.is_empty() { next()? } else { unit } {
        "ms" | "millis" | "milliseconds" => 1,
        "s" | "sec" | "secs" | "second" | "seconds" => 1000,
        "m" | "min" | "minute" | "minutes" => 60_000,
        _ => unit_ms.filter(|_| unit.is_empty())?,
    };
    Some((number * f64::from(unit_ms)).round() as u32)
}

/// The word before the one being read.
#[derive(Clone, Copy, Default)]
struct Previous<'a> {
    word: &'a str,
    meaning: Meaning,
    /// It was followed by a colon, as the name of a field may be.
    named: bool,
}

impl Previous<'_> {
    fn with_cue(cue: Cue) -> Self {
        Self { meaning: Meaning { cue, ..Meaning::default() }, ..Self::default() }
    }
}

impl Parser {
    pub(super) fn scan(&mut self, text: &str) {
        self.scan_within(text, 0);
    }

    fn scan_within(&mut self, text: &str, depth: u8) {
        let (bytes, mut place, mut previous) = (text.as_bytes(), 0, Previous::default());
        while let Some(gap) = bytes[place..].iter().position(|&byte| !ENDS_WORD[usize::from(byte)])
        {
            let start = place + gap;
            place = run_end(bytes, start, &ENDS_WORD);
            let (word, rest) = (&text[start..place], &bytes[place..]);
            let before = std::mem::take(&mut previous);
            if bytes[start] == b'/' || rest.starts_with(b"://") {
                place = run_end(bytes, start, &ENDS_URL);
                self.url(&text[start..place], before);
                previous = Previous::with_cue(Cue::Answer);
            } else if rest.first() == Some(&b'=') {
                let role = match self.names.meaning(word).role {
                    // Errors name the host that was called, as in urllib3's `Pool(host='x')`.
                    Role::Source(HOST) if depth > 0 || bytes[..start].ends_with(b"(") => {
                        Role::Noise
                    }
                    role => role,
                };
                let value;
                (value, place) = value_at(text, place + 1, role);
                if depth == 0
                    && matches!(role, Role::Time | Role::Level)
                    && self.line.format == Format::Text
                {
                    self.line.format = Format::Logfmt;
                }
                self.field(word, role, value, depth);
            } else if let Some(from) = quoted_name(bytes, start, place) {
                let role = self.names.meaning(word).role;
                let value;
                (value, place) = value_at(text, from, role);
                self.field(word, role, value, depth);
            } else if before.meaning.role == Role::Id
                && before.word.eq_ignore_ascii_case("task")
                && rest.first() == Some(&b'[')
            {
                // Celery writes `Task name[id]`.
                previous = before;
            } else if self.is_value(word, &text[place..], before) {
                continue;
            } else if bytes[start].is_ascii_alphabetic() {
                let word = without_full_stop(word);
                let named = matches!(rest, [b':', ..] | [b'\'' | b'"', b':', ..]);
                previous = Previous { word, meaning: self.names.meaning(word), named };
                if previous.meaning.cue != Cue::None && !is_denied(&text[..start], &text[place..]) {
                    self.cue(previous, before, &text[place..]);
                }
            } else if word == "-" {
                previous = before;
            }
        }
    }

    fn url(&mut self, url: &str, before: Previous<'_>) {
        let url = url.trim_end_matches([')', ']', '}', ',', ';', ':', '.']);
        let led = before.meaning.cue == Cue::Method || before.meaning.role == Role::Target;
        let has_path = || url.splitn(4, '/').nth(3).is_some();
        if led || url.starts_with("http") {
            // A bare origin may come before the request itself, as it does from urllib3.
            self.line.set_target(url, led || has_path());
        } else if url.starts_with('/') && url.len() > 1 {
            self.line.set_target(url, false);
        }
    }

    /// Takes `word` as the value of the one before, as in `order 5512` and `attempt 2/3`.
    fn is_value(&mut self, word: &str, after: &str, before: Previous<'_>) -> bool {
        let Meaning { role, cue } = before.meaning;
        let word = without_full_stop(word);
        match role {
            Role::Id | Role::Key if has_digit(word) || (before.named && role == Role::Key) => {
                self.field(before.word, role, word, 0);
                return true;
            }
            // After a logger called `worker:` comes a message, and not a worker's name.
            Role::Source(rank)
                if before.named
                    && rank > HOST
                    && has_digit(word)
                    && word.parse::<u64>().is_err() =>
            {
                self.line.set_source(word, rank);
                return true;
            }
            _ if !word.starts_with(|c: char| c.is_ascii_digit()) => {
                if cue == Cue::None && word.starts_with("celery@") {
                    self.line.set_source(word, 3);
                }
                return false;
            }
            Role::Attempt | Role::Retries => self.field(before.word, role, word, 0),
            Role::Delay { unit_ms } => self.set_delay(delay_ms(word, after, unit_ms)),
            _ if cue == Cue::Wait || (cue == Cue::In && self.line.facts.retry) => {
                self.set_delay(delay_ms(word, after, None));
            }
            _ if role == Role::Status
                || matches!(cue, Cue::Protocol | Cue::Answer | Cue::Failure) =>
            {
                // `/track/1 250 ms` has no status.
                let has_unit = delay_ms(word, after, None).is_some() || after.starts_with(" byte");
                let fits = |&status: &u16| !has_unit && (cue != Cue::Failure || status >= 400);
                self.line.status = self.line.status.or(status(word).filter(fits));
            }
            _ => {}
        }
        true
    }

    fn set_delay(&mut self, delay_ms: Option<u32>) {
        self.line.facts.delay_ms = delay_ms.unwrap_or(self.line.facts.delay_ms);
    }

    fn cue(&mut self, this: Previous<'_>, before: Previous<'_>, after: &str) {
        let line = &mut self.line;
        let has_number = || after.trim_start_matches([':', ' ']).starts_with(char::is_numeric);
        match this.meaning.cue {
            Cue::Method => line.set_method(this.word),
            Cue::Starting => line.starting = true,
            Cue::Success => line.success = true,
            Cue::Failure => line.failure = true,
            Cue::Timeout if has_number() && !this.word.contains(char::is_uppercase) => {
                line.timeout_stated = true;
            }
            Cue::Timeout => line.timeout = true,
            Cue::Out if line.timeout_stated && this.word == "exceeded" => line.timeout = true,
            Cue::Out if before.meaning.cue == Cue::Timed => line.timeout = true,
            Cue::Worker => {
                line.set_source(this.word.rsplit('/').next().unwrap_or_default(), CLIENT)
            }
            Cue::Retry => line.facts.retry = true,
            _ => {}
        }
    }

    /// Takes a named value, from a pair or from JSON.
    pub(super) fn field(&mut self, name: &str, role: Role, value: &str, depth: u8) {
        let is_nothing = || {
            matches!(
                value,
                "" | "-" | "0" | "null" | "nil" | "<nil>" | "None" | "none" | "false" | "False"
            )
        };
        let count = || value.split('/').next()?.parse::<u64>().ok().map(|n| n.min(255) as u8);
        let line = &mut self.line;
        // In other logs, `caller` is often a line of source code, and `host` who wrote the line.
        let role = match name {
            _ if !line.from_guard || role == Role::Key => role,
            "caller" | "peer" => Role::Source(CLIENT),
            "host" => Role::Id,
            _ => role,
        };
        match role {
            Role::Time => {
                if line.stamp.is_none() {
                    let found = self.dates.find(value).map(|found| found.stamp);
                    line.stamp = found.or_else(|| Stamp::from_epoch(value));
                }
                return;
            }
            Role::Level => {
                // The numbers are pino's and bunyan's.
                line.failure |= ["error", "fatal", "critical", "50", "60"]
                    .iter()
                    .any(|level| level.eq_ignore_ascii_case(value));
                return;
            }
            Role::Message | Role::Wrapped => {
                if name == "event" && matches!(value, "attempt" | "refusal" | "cache") {
                    line.from_guard = true;
                    line.facts.unsent |= value != "attempt";
                    line.failure |= value == "refusal";
                } else if name == "event" && value == "would_refuse" {
                    line.is_remark = true;
                } else if name == "reason" {
                    line.facts.refusal = Refusal::of(value);
                }
                return self.scan_value(value, depth);
            }
            Role::Source(rank) => return line.set_named_source(value, rank),
            Role::Method => line.set_method(value),
            Role::Target if value.starts_with('/') || value.starts_with("http") => {
                line.set_target(value.split(' ').next().unwrap_or(value), true);
            }
            Role::Status => match status(value) {
                None if value == "0" && name != "code" => line.status = Some(0),
                None => {
                    line.facts.unsent |= value == "unsent";
                    line.status =
                        line.status.or_else(|| status(value.get(..4)?.strip_suffix(' ')?));
                    self.scan_value(value, depth);
                }
                // A logged body may have a `code` of its own.
                status if name == "code" => line.status = line.status.or(status),
                status => line.status = status,
            },
            Role::Error if !is_nothing() => {
                line.failure = true;
                self.scan_value(value, depth);
            }
            Role::Attempt => {
                line.facts.attempt = count().unwrap_or(0);
                line.facts.retry |= line.facts.attempt > 1;
            }
            Role::Retries => {
                line.facts.attempt = count().unwrap_or(line.facts.attempt);
                line.facts.retry |= count().map_or(value == "true", |count| count > 0);
            }
            Role::Delay { unit_ms } => {
                // Nobody waits a hundred seconds, or only a few milliseconds, to retry a call.
                let guess = if value.find('.').unwrap_or(value.len()) > 2 { 1 } else { 1000 };
                self.set_delay(delay_ms(value, "", unit_ms.or(Some(guess))));
            }
            Role::Timeout => line.timeout |= value.eq_ignore_ascii_case("true"),
            Role::Upstream => value.clone_into(&mut line.upstream),
            Role::UpstreamUrl => value.clone_into(&mut line.upstream_url),
            Role::RequestId if line.format == Format::Json => {
                line.request_id = u64::from_str_radix(value, 16).ok()
            }
            Role::Id if !is_nothing() || value == "0" => line.add_id(name, value),
            Role::Key => line.choose(name, value),
            Role::Other => line.add_loose(name, value),
            Role::Charge => {
                line.has_charge = true;
                line.add_loose(name, value);
            }
            _ => {}
        }
        self.line.has_pairs = true;
    }

    /// The depth is bounded, as `msg=msg=msg=` would otherwise exhaust the stack.
    fn scan_value(&mut self, value: &str, depth: u8) {
        if depth < 2 {
            self.scan_within(value, depth + 1);
        }
    }
}
