//! Logs of many blocks, and lines too long to read.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use herdguard_logs::MAX_LINE;

use crate::read;

const BLOCK: usize = 4 * MAX_LINE;
const CALL: &str = "09:00:00.000 GET /track/1 200";

/// Gives a few bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(4093).read(buffer)
    }
}

#[test]
fn blocks_that_are_parsed_at_once_are_put_back_in_order() {
    // With no dates, a block out of its turn would land on the wrong day.
    let padding = " ".repeat(1000);
    let call =
        |nth: usize| format!("{:02}:{:02}:00 order_id={nth}{padding}\n", nth / 60 % 24, nth % 60);
    let stuck = |nth: usize| format!("00:00:{:02}.{} order_id=1 failed\n", nth / 10, nth % 10);
    let log: String = (0..7200).map(call).chain((0..100).map(stuck)).collect();
    assert!(log.len() > 25 * BLOCK);

    let report = read(Trickle((log + "no time\n").as_bytes())).unwrap();
    assert_eq!((report.calls, report.findings[0].line), (7300, 7201));
    assert_eq!((report.end.nanos - report.start.nanos) / 1_000_000, 5 * 86_400_000 + 9900);
    let sample = report.lines.first_unused.unwrap();
    assert_eq!((sample.line, &*sample.text), (7301, "no time"));
}

#[test]
fn a_line_ending_that_is_cut_by_a_blocks_edge_counts_once() {
    for ending in ["\n", "\r\n", "\r"] {
        for shift in 0..4 {
            let blanks =
                format!("{}{ending}", " ".repeat(1024 - ending.len())).repeat(BLOCK / 1024);
            let log = format!("{}{blanks}{CALL}{ending}no time", " ".repeat(shift));
            let lines = read(log.as_bytes()).unwrap().lines;
            assert_eq!(
                (lines.used, lines.first_unused.unwrap().line),
                (1, 258),
                "{ending:?} {shift}"
            );
        }
    }
}

#[test]
fn a_long_line_is_skipped_and_those_around_it_keep_their_numbers() {
    let stuck = |nth: usize| format!("09:00:{:02}.{} order_id=1 failed\r\n", nth / 10, nth % 10);
    let stuck: String = (0..100).map(stuck).collect();
    for length in
        (0..4).flat_map(|less| [MAX_LINE + 4 - less, BLOCK + 1 - less, 2 * BLOCK + 1 - less])
    {
        let long = "x".repeat(length);
        let report = read(format!("{CALL}\r\n{long}\r\n{stuck}{long}").as_bytes()).unwrap();
        let lines = report.lines;
        assert_eq!((lines.total, lines.unused_because.too_long), (103, 2), "{length}");
        assert_eq!((lines.first_unused.unwrap().line, report.findings[0].line), (2, 3), "{length}");
    }
    let longest = CALL.to_owned() + &" ".repeat(MAX_LINE - CALL.len());
    assert_eq!(read(longest.as_bytes()).unwrap().lines.used, 1);
}

#[test]
fn a_line_that_never_ends_is_refused() {
    let mut endless = CALL.as_bytes().chain(io::repeat(b'x')).take(u64::MAX);
    let error = read(&mut endless).unwrap_err().to_string();
    assert!(error.starts_with("cannot read log: a line runs on for 256 MiB"), "{error}");
    assert!(u64::MAX - endless.limit() < 257 << 20);
}

#[test]
fn a_gzip_bomb_is_refused_before_it_is_all_unpacked() {
    let mut member = GzEncoder::new(Vec::new(), Compression::default());
    member.write_all(&vec![0; 1 << 20]).unwrap();
    let bomb = member.finish().unwrap().repeat(4096);
    let mut unread = &bomb[..];
    assert!(read(&mut unread).unwrap_err().to_string().contains("a line runs on"));
    assert!(unread.len() > bomb.len() / 10 * 9);
}
