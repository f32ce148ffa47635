//! What the library makes of a log's lines, whatever their form and size.

mod any_input;
mod doubts;
mod incidents;
mod lookalikes;
mod options;
mod programs;
mod quiet_failures;
mod sizes;
mod structures;

use std::io::Read;

use herdguard_logs::report::Report;
use herdguard_logs::{Error, Fields, Input, Options, analyse};
use jiff::Timestamp;
use jiff::tz::TimeZone;

fn read<'a>(log: impl Read + 'a) -> Result<Report, Error> {
    read_with(log, |_| {})
}

/// A time on 10 April 2026, so many milliseconds after nine.
fn time(millis: u64) -> String {
    let (hour, minute, second) = (9 + millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60);
    format!("2026-04-10T{hour:02}:{minute:02}:{second:02}.{:03}Z", millis % 1000)
}

fn rules(report: &Report) -> Vec<&'static str> {
    report.findings.iter().map(|finding| finding.rule.name()).collect()
}

fn read_with<'a>(log: impl Read + 'a, set: impl FnOnce(&mut Options)) -> Result<Report, Error> {
    let mut options = options();
    set(&mut options);
    let open = move || Ok(Box::new(log) as Box<dyn Read>);
    analyse(vec![Input { name: "log".into(), open: Box::new(open) }], &options)
}

fn options() -> Options {
    Options {
        since: None,
        until: None,
        matches: Vec::new(),
        key: None,
        fields: Fields::default(),
        zone: TimeZone::UTC,
        price: None,
        now: Timestamp::constant(1_775_865_600, 0),
    }
}
