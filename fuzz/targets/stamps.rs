//! Timestamps: any instant, written by a date library in any zone and format, reads back exactly.

#![no_main]

use herdguard_fuzz::{log_options, read_log};
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

/// Each with the milliseconds that it resolves.
const FORMATS: [(&str, i64); 11] = [
    ("%FT%T%.3f%:z", 1),
    ("%FT%T%.9f%z", 1),
    ("%F %T,%3f %z", 1),
    ("%Y/%m/%d %T%.6f %:z", 1),
    ("[%d/%b/%Y:%T %z]", 1000),
    ("%d-%b-%Y %T%.3f GMT%:z", 1),
    ("%a, %d %b %Y %T %z", 1000),
    ("%F %I:%M:%S%.3f %p %z", 1),
    ("%b %-d, %Y %-I:%M:%S %p %z", 1000),
    ("time=\"%FT%T%.3f%:z\"", 1),
    ("{\"@timestamp\":\"%FT%T%.3f%:z\",\"status\":200}", 1),
];

/// From 1972 to 2199, in milliseconds.
const FIRST: i64 = 63_072_000_000;
const SPAN: u64 = 7_163_000_000_000;

libfuzzer_sys::fuzz_target!(|input: (u64, u8, u8)| {
    let (instant, zone, format) = input;
    let (format, step) = FORMATS[usize::from(format) % FORMATS.len()];
    let millis = (FIRST + (instant % SPAN) as i64) / step * step;
    let offset = Offset::from_seconds((i32::from(zone) % 105 - 48) * 900).unwrap();
    let time = Timestamp::from_millisecond(millis).unwrap();
    let stamp = time.to_zoned_datetime(TimeZone::fixed(offset)).strftime(format).to_string();
    let line = if stamp.starts_with('{') { stamp } else { format!("{stamp} GET /track/1 200") };
    let report = read_log(line.as_bytes(), &log_options()).unwrap();
    assert_eq!(report.start.nanos, millis * 1_000_000, "{line}");
});
