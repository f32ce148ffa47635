//! What the targets share.

use std::io::Read;

use herdguard_logs::report::Report;
use herdguard_logs::{Error, Input, Options, analyse};
use jiff::Timestamp;
use jiff::tz::TimeZone;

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
