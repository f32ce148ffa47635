//! Turns a line into facts. The format is told line by line, as one log often holds several.
//!
//! This is the path that every line takes, so it reuses its buffers and allocates nothing.

mod balancers;
mod facts;
mod fields;
mod json;
mod line;
mod names;
mod prose;
pub(crate) mod stamp;
mod text;
mod times;
mod values;

use std::net::IpAddr;

use memchr::{memchr_iter, memchr2};

pub(crate) use self::facts::{Cause, Facts, Format, Handling, Outcome};
pub(crate) use self::line::Line;
use self::names::CLIENT;
pub(crate) use self::names::{Names, Role};
use self::stamp::{Dates, Day, Stamp};
use crate::Fields;

#[derive(Debug)]
pub(crate) struct Parser {
    pub line: Line,
    names: Names,
    dates: Dates,
}

/// Buffers for a line without its colours, and for the line within Docker's wrapper.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    plain: String,
    inner: String,
}

impl Scratch {
    pub fn without_colours<'a>(&'a mut self, text: &'a str) -> &'a str {
        without_colours(text, &mut self.plain)
    }
}

impl Parser {
    pub fn new(key: Option<&str>, fields: &Fields) -> Self {
        Self { line: Line::new(key), names: Names::new(key, fields), dates: Dates::default() }
    }

    pub fn parse(&mut self, text: &str, scratch: &mut Scratch) {
        self.line.clear();
        self.parse_layer(without_colours(text, &mut scratch.plain));
        if !self.line.wrapped.is_empty() {
            std::mem::swap(&mut self.line.wrapped, &mut scratch.inner);
            self.parse_layer(without_colours(scratch.inner.trim_end(), &mut scratch.plain));
        }
        self.line.finish(text);
    }

    fn parse_layer(&mut self, text: &str) {
        let text = self.take_prefix(text.trim_ascii_start());
        // An array of calls amid other lines must not pass for a single calm call.
        if text.starts_with("[{") {
            return;
        }
        let (text, object) = text.split_at(object_start(text).unwrap_or(text.len()));
        let outer = self.line.stamp;
        let mut last_resort = None;
        match self.time_in_text(text) {
            Some(found) if found.start > 0 && self.is_in_other_field(&text[..found.start]) => {
                last_resort = Some(found.stamp);
                self.scan(text);
            }
            Some(found) => {
                self.line.stamp = outer.or(Some(found.stamp));
                let (before, after) = (&text[..found.start], &text[found.end..]);
                self.line.stamp_in_prose =
                    found.stamp.day == Day::Unknown && outer.is_none() && is_sentence(before);
                // Docker's or syslog's own time may come before that of the program.
                let after = self.inner_stamp(before, after).unwrap_or(after);
                if !(self.access_line(before, after)
                    || self.haproxy_line(before, after)
                    || self.aws_line(before, after))
                {
                    self.scan(before);
                    self.scan(after);
                }
            }
            None => {
                let first = text.trim_start_matches('[').split([' ', ']', '\t']).next();
                self.line.stamp = outer.or_else(|| Stamp::from_epoch(first?));
                self.scan(text);
            }
        }
        if !object.is_empty() {
            // After a status, the object is a body, and what it says is not the call's result.
            self.line.status_is_final = self.line.status.is_some();
            self.object(object);
        }
        if self.line.stamp.is_none() && !self.names.has_named(Role::Time) {
            let spare = self.line.spare_stamp.or(last_resort);
            self.line.stamp = spare.or_else(|| self.time_in_any_field(object));
        }
    }

    /// Whether what follows is in the value of a field that is not the line's time, as with `eta=`
    /// or `msg="down until `.
    fn is_in_other_field(&mut self, before: &str) -> bool {
        if matches!(before.as_bytes(), [.., b'['] | b"time=" | b"time=\"" | b"ts=") {
            return false;
        }
        let open_quote = || before.rsplit_once('"').map(|(pair, _)| pair);
        let Some(pairs) = before.strip_suffix('=').or_else(|| open_quote()?.strip_suffix('='))
        else {
            return false;
        };
        let name = pairs.rsplit([' ', '\t', ',', '[', '(', '{', '|']).next().unwrap_or(pairs);
        self.names.meaning(name).role != Role::Time
    }

    /// Takes `worker-1  | ` from Compose, or `[pod/name/container] ` from kubectl.
    fn take_prefix<'a>(&mut self, text: &'a str) -> &'a str {
        if let Some((pod, rest)) = text.strip_prefix("[pod/").and_then(|rest| rest.split_once("] "))
        {
            self.line.set_source(pod, u8::MAX);
            return rest;
        }
        if !text.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return text;
        }
        let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(byte);
        let (name, rest) = text.split_at(text.bytes().take_while(in_name).count());
        let is_level = || {
            matches!(name, "debug" | "info" | "warn" | "warning" | "error")
                || name.bytes().all(|byte| byte.is_ascii_uppercase())
        };
        match rest.trim_ascii_start().strip_prefix("| ") {
            Some(rest) if !is_level() => {
                self.line.set_source(name, u8::MAX);
                rest
            }
            _ => text,
        }
    }

    /// What follows the time of an access line that itself follows another time.
    fn inner_stamp<'a>(&mut self, before: &str, after: &'a str) -> Option<&'a str> {
        const STAMP_AND_MORE: usize = 30;
        let is_wrapped = self.dates.places == 9 || after.ends_with('"');
        if !before.is_empty() || after.len() < STAMP_AND_MORE || !is_wrapped {
            return None;
        }
        let found = self.dates.find(after)?;
        let rest = &after[found.end..];
        rest.starts_with("] \"").then(|| {
            self.take_client(&after[..found.start]);
            // Syslog's has no year and no zone.
            let outer = self.line.stamp.filter(|stamp| stamp.offset.is_some());
            self.line.stamp = outer.or(Some(found.stamp));
            rest
        })
    }

    fn take_client(&mut self, before: &str) -> bool {
        let mut gaps = before.bytes().enumerate().rev().filter(|(_, byte)| *byte == b' ');
        let Some((end, _)) = gaps.nth(2) else { return false };
        let start = gaps.next().map_or(0, |(gap, _)| gap + 1);
        self.line.set_source(&before[start..end], CLIENT);
        true
    }

    /// `client - - [time] "GET /path HTTP/1.1" 200 ...`, which Envoy writes with no client. What
    /// follows the status is the caller's text, and says nothing of the result.
    fn access_line(&mut self, before: &str, after: &str) -> bool {
        let Some(rest) = after.strip_prefix("] \"") else { return false };
        let is_escaped = |&quote: &usize| rest[..quote].ends_with('\\');
        let Some(quote) = memchr_iter(b'"', rest.as_bytes()).find(|it| !is_escaped(it)) else {
            return false;
        };
        let mut request = rest[..quote].split_ascii_whitespace();
        let tail = &rest[quote + 1..];
        let mut rest = tail.split_ascii_whitespace();
        let Some(status) = rest.next().and_then(|status| status.parse().ok()) else { return false };
        // A request that could not be parsed is logged as `-`, and still has a status.
        if let (Some(method), Some(target)) = (request.next(), request.next()) {
            self.line.set_method(method);
            self.line.set_target(target, true);
        }
        self.line.status = Some(status);
        let from_envoy =
            !self.take_client(before) && self.line.stamp.is_some_and(|at| !at.whole_second);
        let flags = rest.next().unwrap_or_default();
        self.line.timeout = flags.split(',').any(|flag| flag == "UT");
        let has_flags = flags.starts_with(|c: char| c == '-' || c.is_ascii_uppercase());
        self.line.format = if from_envoy && has_flags { Format::Envoy } else { Format::Access };
        if self.line.format == Format::Envoy {
            self.line.set_source(forwarded_for(tail).unwrap_or_default(), CLIENT);
            self.line.set_duration(rest.nth(2).and_then(|millis| millis.parse().ok()));
        } else {
            self.line.set_duration(request_time(tail));
        }
        true
    }
}

/// nginx's `rt=0.072` in milliseconds, unless it is within the caller's quoted text.
fn request_time(tail: &str) -> Option<f64> {
    let is_named = |&sign: &usize| {
        let before = &tail[..sign];
        before.ends_with(" rt") || before.ends_with(" request_time")
    };
    let sign = memchr_iter(b'=', tail.as_bytes()).rfind(is_named)?;
    let is_quoted = memchr_iter(b'"', &tail.as_bytes()[..sign]).count() % 2 == 1;
    let seconds = tail[sign + 1..].split(' ').next()?.trim_matches('"');
    values::duration_ms(seconds, Some(1000)).filter(|_| !is_quoted)
}

/// The first quoted field after Envoy's status, or the second in Istio's format.
fn forwarded_for(tail: &str) -> Option<&str> {
    let fields = tail.split('"').skip(1).step_by(2).take(2);
    fields.filter_map(|list| list.split(',').next()).find(|first| first.parse::<IpAddr>().is_ok())
}

fn is_sentence(before: &str) -> bool {
    matches!(before.as_bytes(), [.., b'a'..=b'z', b' ']) && before.trim_ascii().contains(' ')
}

/// Where a JSON object starts that runs to the end of the line.
fn object_start(text: &str) -> Option<usize> {
    let opens = |&place: &usize| text[place + 1..].trim_ascii_start().starts_with('"');
    if !text.starts_with('{') && !text.ends_with('}') {
        return None;
    }
    memchr_iter(b'{', text.as_bytes()).find(opens)
}

/// No-break spaces, which come with a log pasted from a page, become plain ones too.
fn without_colours<'a>(text: &'a str, plain: &'a mut String) -> &'a str {
    if memchr2(0x1b, 0xa0, text.as_bytes()).is_none() {
        return text;
    }
    plain.clear();
    let mut parts = text.split('\x1b');
    plain.extend(parts.next());
    for part in parts {
        let code =
            part.strip_prefix('[').and_then(|code| code.split_once(|c| matches!(c, '@'..='~')));
        plain.push_str(code.map_or(part, |(_, rest)| rest));
    }
    if plain.contains('\u{a0}') {
        *plain = plain.replace('\u{a0}', " ");
    }
    plain
}
