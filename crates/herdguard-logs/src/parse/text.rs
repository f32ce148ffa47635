//! Reads prose and `key=value` pairs, in one pass from left to right.

use memchr::memchr;

use super::facts::Cause;
use super::line::has_digit;
use super::names::{CLIENT, HOST, Meaning, Role};
use super::prose::{Cue, is_method, names_setting};
use super::values::{delay_ms, duration_ms, known_status, last_status, marked_status, status};
use super::{Format, Parser};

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

/// The word before the one being read.
#[derive(Clone, Copy, Default)]
struct Previous<'a> {
    word: &'a str,
    meaning: Meaning,
    /// It was followed by a colon, as the name of a field may be.
    named: bool,
}

impl Previous<'_> {
    fn is_wait(&self) -> bool {
        self.meaning.cue == Cue::Wait || matches!(self.meaning.role, Role::Delay { .. })
    }

    fn is(&self, words: &[&str]) -> bool {
        words.iter().any(|word| word.eq_ignore_ascii_case(self.word))
    }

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
                if word.len() == 3 && self.line.status.is_none() {
                    self.line.status = marked_status(&text[..start], word, &text[place..]);
                }
            } else if bytes[start].is_ascii_alphabetic() {
                let word = without_full_stop(word);
                let named = matches!(rest, [b':', ..] | [b'\'' | b'"', b':', ..]);
                previous = Previous { word, meaning: self.names.meaning(word), named };
                if previous.meaning.cue == Cue::Method {
                    self.line.status_before_method = last_status(&text[..start]);
                }
                if let Some(cause) = previous.meaning.topic {
                    self.topic(cause);
                }
                if previous.meaning.cue == Cue::In && before.is_wait() {
                    // `Sleep for 2 seconds`.
                    previous = Previous::with_cue(Cue::Wait);
                } else if previous.meaning.cue != Cue::None
                    && !is_denied(&text[..start], &text[place..])
                {
                    self.cue(previous, before, &text[place..]);
                }
            } else if word == "-" {
                previous = before;
            } else if matches!(word, "--" | "---") {
                previous = self.arrow(&text[..start], &text[place..]);
            }
        }
    }

    /// OkHttp and Feign write `--> GET url` as a call starts, and `<-- 200 url` as it ends.
    fn arrow(&mut self, before: &str, after: &str) -> Previous<'static> {
        let next = after.strip_prefix("> ").and_then(|rest| rest.split(' ').next());
        self.line.starting |= next.is_some_and(is_method);
        Previous::with_cue(if before.ends_with('<') { Cue::Answer } else { Cue::None })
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
        let Meaning { role, cue, .. } = before.meaning;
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
            Role::Duration { .. } => {
                self.line.set_duration(delay_ms(word, after, None).map(f64::from));
            }
            _ if cue == Cue::Wait || (cue == Cue::In && self.line.facts.retry) => {
                self.set_delay(delay_ms(word, after, None));
            }
            _ if role == Role::Status
                || matches!(cue, Cue::Protocol | Cue::Answer | Cue::Failure) =>
            {
                // `/track/1 250 ms` has no status.
                let millis = delay_ms(word, after, None);
                let has_unit = millis.is_some() || after.starts_with(" byte");
                if cue == Cue::Answer && self.line.status.is_some() {
                    self.line.set_duration(millis.map(f64::from));
                }
                let fits = |&status: &u16| !has_unit && (cue != Cue::Failure || status >= 400);
                let status = if role == Role::Status { status(word) } else { known_status(word) };
                self.line.status = self.line.status.or(status.filter(fits));
            }
            _ if self.line.status.is_some() && word.ends_with("ms") => {
                self.line.set_duration(duration_ms(word, None));
            }
            _ if (self.line.status.is_some() && after.starts_with(" ms"))
                || (cue == Cue::In
                    && (self.line.status.is_some() || self.line.success)
                    && before.is(&["in"])) =>
            {
                self.line.set_duration(delay_ms(word, after, None).map(f64::from));
            }
            _ => {}
        }
        true
    }

    pub(super) fn set_delay(&mut self, delay_ms: Option<u32>) {
        self.line.facts.delay_ms = delay_ms.unwrap_or(self.line.facts.delay_ms);
    }

    /// Throttling is the more telling cause, so it wins.
    fn topic(&mut self, cause: Cause) {
        self.line.speaks_of_call = true;
        if cause != Cause::Unknown && self.line.facts.cause != Cause::Throttled {
            self.line.facts.cause = cause;
        }
    }

    fn cue(&mut self, this: Previous<'_>, before: Previous<'_>, after: &str) {
        let line = &mut self.line;
        let has_number = || after.trim_start_matches([':', ' ', '=']).starts_with(char::is_numeric);
        // `ReadTimeout: 30` is an exception, and `Timeout: 30` or `readTimeout: 30` a setting.
        let is_exception = || {
            this.word.rsplit('.').next().is_some_and(|name| {
                let mut letters = name.chars();
                letters.next().is_some_and(char::is_uppercase)
                    && letters.as_str().contains('T')
                    && name.contains(char::is_lowercase)
            })
        };
        match this.meaning.cue {
            Cue::Method => line.set_method(this.word),
            Cue::Calm => line.facts.is_calm = true,
            Cue::Starting => line.starting = true,
            Cue::Success => line.success = true,
            Cue::Failure => line.failure = true,
            Cue::Timeout
                if (has_number()
                    || names_setting(after)
                    || before.is(&["with", "default", "max", "using", "setting"]))
                    && !is_exception() =>
            {
                line.timeout_stated = true;
            }
            Cue::Timeout => line.timeout = true,
            Cue::Out if line.timeout_stated && this.word == "exceeded" => line.timeout = true,
            Cue::Out if before.meaning.cue == Cue::Timed => line.timeout = true,
            Cue::Worker => {
                line.set_source(this.word.rsplit('/').next().unwrap_or_default(), CLIENT)
            }
            Cue::Retry
                if this.is(&["retry"])
                    && (names_setting(after) || before.is(&["max", "maximum", "with"])) =>
            {
                line.retries_stated = true;
            }
            Cue::Retry => line.facts.retry = true,
            Cue::Again if before.is(&["try", "trying"]) => line.facts.retry = true,
            Cue::Not if before.is(&["could"]) => line.failure = true,
            Cue::Limit if before.is(&["rate"]) => {
                let was_met = ["exceeded", "reached", "hit"]
                    .iter()
                    .any(|it| after.trim_start().starts_with(it));
                line.failure |= was_met || this.is(&["limited"]);
                self.topic(Cause::Throttled);
            }
            _ => {}
        }
    }

    /// The depth is bounded, as `msg=msg=msg=` would otherwise exhaust the stack.
    pub(super) fn scan_value(&mut self, value: &str, depth: u8) {
        if depth < 2 {
            self.scan_within(value, depth + 1);
        }
    }
}
