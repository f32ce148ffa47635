//! What the library makes of a log's lines, whatever their form and size.

mod any_input;
mod lookalikes;
mod options;
mod programs;
mod sizes;

use std::io::Read;

use herdguard_logs::report::Report;
use herdguard_logs::{Error, Fields, Input, Options, analyse};
use jiff::Timestamp;
use jiff::tz::TimeZone;

fn read<'a>(log: impl Read + 'a) -> Result<Report, Error> {
    read_with(log, |_| {})
}

fn read_with<'a>(log: impl Read + 'a, set: impl FnOnce(&mut Options)) -> Result<Report, Error> {
    let mut options = Options {
        since: None,
        until: None,
        matches: Vec::new(),
        key: None,
        fields: Fields::default(),
        zone: TimeZone::UTC,
        price: None,
        now: Timestamp::constant(1_775_865_600, 0),
    };
    set(&mut options);
    let open = move || Ok(Box::new(log) as Box<dyn Read>);
    analyse(vec![Input { name: "log".into(), open: Box::new(open) }], &options)
}
