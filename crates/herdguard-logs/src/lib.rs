//! Reads logs, and explains the retry storms and runaway loops in them.
//!
//! Each line is parsed once, into a record, on as many threads as help. Records are sorted by time
//! in runs, which spill to a temporary file, so any order of lines and any number of keys take the
//! same memory. They are then played twice: to the detectors, which say when there was trouble,
//! and again to count what happened in those spans.
//!
//! This crate is an internal part of herdguard, and its API may change in any release.

mod agent_loop;
mod blanks;
mod calls;
mod charge;
mod detect;
mod doubts;
mod episodes;
mod explain;
mod fixed_delay;
mod guard;
mod hosts;
mod key;
mod parse;
mod read;
pub mod report;
mod routes;
mod slowdown;
mod spend;
mod spool;
mod streaks;
mod traffic;
mod when;
mod word_map;

use std::io::{self, Read};

use herdguard_core::policy::Overage;
pub use herdguard_core::redact::printable;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub use self::read::MAX_LINE;
use self::report::Report;
pub use self::traffic::{Api, Survey};
pub use self::when::Bound;

#[derive(Debug, Clone)]
pub struct Options {
    pub since: Option<Bound>,
    pub until: Option<Bound>,
    /// If there are any, a line must contain one of them.
    pub matches: Vec<String>,
    /// The field or query parameter that names a request, in place of the ones found.
    pub key: Option<String>,
    pub fields: Fields,
    /// For times that state no zone, and for the report.
    pub zone: TimeZone,
    pub price: Option<Overage>,
    /// Gives the year to dates that have none.
    pub now: Timestamp,
}

/// The fields that the user named, in place of the ones found.
#[derive(Debug, Clone, Default)]
pub struct Fields {
    pub time: Option<String>,
    pub url: Option<String>,
    pub status: Option<String>,
}

/// A log that is not open yet, as there may be more of them than a process can hold open.
pub struct Input<'a> {
    pub name: String,
    pub open: Box<dyn FnOnce() -> io::Result<Box<dyn Read + 'a>> + 'a>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {file}: {cause}")]
    Read { file: String, cause: io::Error },
    #[error("cannot use a temporary file: {0}; set TMPDIR to a folder with free space")]
    Spool(#[from] io::Error),
    #[error("nothing understood: the input is empty")]
    Empty,
    #[error("nothing understood: {0}")]
    Unread(String),
    #[error(
        "nothing understood: no line has a time in a form that is known, with its seconds; if a \
         field holds one, name it with --time-field\n  {}:{}: {}", .0.file, .0.line, .0.text
    )]
    NoTime(report::Sample),
    #[error(
        "nothing understood: no calls were found, as no line with a time has a URL, a status, an \
         id, a retry or a failed call\n  {}:{}: {}", .0.file, .0.line, .0.text
    )]
    NoCalls(report::Sample),
    #[error(
        "too little understood: only {used} of {lines} lines tell of a call\n  {}:{}: {}",
        .sample.file, .sample.line, .sample.text
    )]
    TooLittleUnderstood { used: u64, lines: u64, sample: report::Sample },
    #[error("no line has a URL in a field named `{0}`; check --url-field")]
    NoSuchUrl(String),
    #[error("no line contains the text given with --match")]
    NoMatch,
    #[error("no line has a field or query parameter named `{0}`; check --key")]
    NoSuchKey(String),
    #[error("no call is within --since and --until; the log runs from {first} to {last}")]
    OutOfRange { first: String, last: String },
}

pub fn analyse(inputs: Vec<Input<'_>>, options: &Options) -> Result<Report, Error> {
    let log = read::read(inputs, options)?;
    let survey = detect::survey(&log, options)?;
    let report = explain::report(&log, survey, options)?;
    // A few chance lines among hundreds that were not understood do not show that all was well.
    let report::Lines { used, unused, first_unused, .. } = log.lines;
    match first_unused {
        Some(sample) if report.findings.is_empty() && used < 25 && unused > used * 100 => {
            Err(Error::TooLittleUnderstood { used, lines: used + unused, sample })
        }
        _ => Ok(report),
    }
}

pub fn survey_traffic(inputs: Vec<Input<'_>>, options: &Options) -> Result<Survey, Error> {
    let log = read::read(inputs, options)?;
    Ok(traffic::survey(&log, detect::range(&log, options)?)?)
}

/// Times are nanoseconds since 1970.
const SECOND: i64 = 1_000_000_000;
const MILLISECOND: i64 = SECOND / 1000;
const DAY: i64 = 86_400 * SECOND;

fn seconds(nanos: i64) -> f64 {
    nanos as f64 / SECOND as f64
}
