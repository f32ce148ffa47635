//! What the targets share.

use std::io::Read;

use herdguard_logs::report::Report;
use herdguard_logs::{Error, Input, Options, analyse};
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use memchr::memmem;

/// Stands for a credential. It is short and plain, so only its place can give it away.
pub const SECRET: &str = "hunter2";

/// The input as text, unless the fuzzer has learnt to spell the secret itself.
pub fn innocent(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok()?;
    let letters: String = text.chars().filter(char::is_ascii_alphanumeric).collect();
    (!letters.to_lowercase().contains("nter")).then_some(text)
}

/// The first lines of `text`, and then empty ones.
pub fn parts<const N: usize>(text: &str) -> [&str; N] {
    let mut lines = text.split('\n');
    [(); N].map(|()| lines.next().unwrap_or_default())
}

/// What stands before and after the first `mark`, or all of `bytes` and nothing.
pub fn cut<'a>(bytes: &'a [u8], mark: &[u8]) -> (&'a [u8], &'a [u8]) {
    memmem::find(bytes, mark).map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + mark.len()..]))
}

/// Replaces each `mark`, until 64 KiB have been put in.
pub fn replace(bytes: &[u8], mark: &[u8], with: &[u8]) -> Vec<u8> {
    let (mut out, mut done) = (Vec::new(), 0);
    for at in memmem::find_iter(bytes, mark).take((64 << 10) / with.len()) {
        out.extend_from_slice(&bytes[done..at]);
        out.extend_from_slice(with);
        done = at + mark.len();
    }
    out.extend_from_slice(&bytes[done..]);
    out
}

/// Each line of `head` that is a header.
pub fn headers(head: &[u8]) -> HeaderMap {
    let header = |line| {
        let (name, value) = cut(line, b":");
        Some((
            HeaderName::from_bytes(name).ok()?,
            HeaderValue::from_bytes(value.trim_ascii()).ok()?,
        ))
    };
    head.split(|&byte| byte == b'\n').filter_map(header).collect()
}

pub fn log_options() -> Options {
    Options {
        since: None,
        until: None,
        matches: Vec::new(),
        key: None,
        fields: Default::default(),
        zone: TimeZone::UTC,
        price: None,
        now: Timestamp::constant(1_775_865_600, 0),
    }
}

pub fn read_log(log: &[u8], options: &Options) -> Result<Report, Error> {
    let open = || Ok(Box::new(log) as Box<dyn Read>);
    analyse(vec![Input { name: "log".into(), open: Box::new(open) }], options)
}
