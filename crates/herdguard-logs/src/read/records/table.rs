//! Tables whose header names their columns: CSV, TSV, and the `#Fields` logs of IIS, CloudFront
//! and Zeek.

use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};
use memchr::{memchr, memchr_iter, memmem};
use serde::de::IgnoredAny;

use super::{MAX_VALUE, Records, Summary, push_name, push_string};
use crate::Fields;
use crate::parse::stamp::{Dates, Stamp};
use crate::parse::{Names, Role};
use crate::read::batch::to_text;
use crate::read::blocks::MAX_LINE;

/// A header is looked for in this many lines, as a title may stand above it.
const HEADER_LINES: usize = 20;
const MAX_NAME: usize = 80;

#[derive(Clone, Copy)]
pub(in crate::read) struct Dialect {
    delimiter: u8,
    ending: u8,
    quoting: bool,
    /// Directives name the columns, and may change them.
    is_w3c: bool,
    title_bytes: usize,
    title_lines: u64,
}

fn has_time(cell: &str) -> bool {
    Dates::default().find(cell).is_some() || Stamp::from_epoch(cell).is_some()
}

fn cells(row: &ByteRecord) -> Vec<String> {
    row.iter().map(|cell| to_text(cell).trim().to_owned()).collect()
}

/// What follows `#name` or `#name:`.
fn directive<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (found, rest) = line.strip_prefix(b"#")?.split_at_checked(name.len())?;
    let is_whole = matches!(rest, [b':' | b'\t', ..]);
    (is_whole && found.eq_ignore_ascii_case(name.as_bytes())).then(|| &rest[1..])
}

impl Dialect {
    pub fn of(start: &[u8], fields: &Fields) -> Option<Self> {
        let ending = if memchr(b'\n', start).is_some() { b'\n' } else { b'\r' };
        let lines = || start.split(move |&byte| byte == ending);
        let mut dialect = Self {
            delimiter: b',',
            ending,
            quoting: true,
            is_w3c: false,
            title_bytes: 0,
            title_lines: 0,
        };
        if lines().take(HEADER_LINES).any(|line| directive(line, "fields").is_some()) {
            let is_row = |line: &&[u8]| !line.starts_with(b"#") && !line.trim_ascii().is_empty();
            let row = lines().find(is_row).unwrap_or_default();
            let delimiter = if row.contains(&b'\t') { b'\t' } else { b' ' };
            // IIS never quotes, so there a caller's stray quote must not join rows.
            let quoting = memmem::find(row, &[delimiter, b'"']).is_some();
            return Some(Self { delimiter, quoting, is_w3c: true, ..dialect });
        }
        let mut names = Names::new(None, fields);
        let mut timed_lines = 0;
        for line in lines().take(HEADER_LINES) {
            let tables = [b',', b'\t', b';', b'|'].into_iter().filter(|mark| line.contains(mark));
            let tables = tables.map(|delimiter| Self { delimiter, ..dialect });
            let widths = tables.filter_map(|table| Some((table.width(start, &mut names)?, table)));
            if let Some((_, table)) = widths.max_by_key(|(width, _)| *width) {
                return Some(table);
            }
            // A title may say when it was exported, but lines that each have a time are a log.
            timed_lines += usize::from(has_time(&to_text(line)));
            if timed_lines > 1 {
                break;
            }
            dialect.title_bytes += line.len() + 1;
            dialect.title_lines += 1;
        }
        None
    }

    fn reader<R: Read>(self, bytes: R) -> Reader<R> {
        ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .quoting(self.quoting)
            .terminator(Terminator::Any(self.ending))
            .from_reader(bytes)
    }

    /// The number of columns, if a header follows the title and the rows below it fit it.
    fn width(self, start: &[u8], names: &mut Names) -> Option<usize> {
        let mut reader = self.reader(start.get(self.title_bytes..)?);
        let mut rows = reader.byte_records().map_while(Result::ok).map(|row| cells(&row));
        let header = rows.next()?;
        let is_name = |cell: &String| {
            cell.len() <= MAX_NAME
                && !cell.starts_with(|c: char| c.is_ascii_digit())
                && !cell.contains(['{', '=', '"'])
                && !has_time(cell)
        };
        let named = header.iter().filter(|cell| !cell.is_empty()).count();
        if named < 2 || !header.iter().all(is_name) {
            return None;
        }
        let rows: Vec<_> = rows.filter(|row| row.iter().any(|it| !it.is_empty())).take(5).collect();
        let fitting = || rows.iter().filter(|row| row.len().abs_diff(header.len()) <= 1);
        let names_time = header.iter().any(|name| names.meaning(name).role == Role::Time);
        let is_timed =
            |row: &Vec<String>| row.len() == header.len() && row.iter().any(|cell| has_time(cell));
        let is_table = match names_time {
            true if rows.is_empty() => self.title_lines == 0,
            true => fitting().any(|row| row.len() > 1),
            false => {
                named > 2
                    && !rows.is_empty()
                    && fitting().filter(|it| is_timed(it)).count() == rows.len()
            }
        };
        is_table.then_some(header.len())
    }

    pub(super) fn read(
        self,
        mut bytes: impl Read,
        out: &mut Records<'_, '_>,
    ) -> io::Result<Summary> {
        io::copy(&mut bytes.by_ref().take(self.title_bytes as u64), &mut io::sink())?;
        let (mut reader, mut row) = (self.reader(bytes), ByteRecord::new());
        let (mut header, mut json) = (Header::default(), Vec::new());
        let (mut line, mut misfits, mut first_misfit) = (self.title_lines, 0, None);
        while reader.read_byte_record(&mut row)? {
            let inner = memchr_iter(b'\n', row.as_slice()).count() as u64;
            let last = self.title_lines + reader.position().line() - 1;
            line = last.saturating_sub(inner).max(line + 1);
            if row.as_slice().trim_ascii().is_empty() || header.take(&row, self) {
                continue;
            }
            if self.delimiter == b' ' && row.len() != header.names.len() {
                row = row.iter().filter(|cell| !cell.trim_ascii().is_empty()).collect();
            }
            // A quote that is never closed makes one cell of all the rows that follow.
            let is_short = row.len() < header.names.len() && (self.is_w3c || inner > 0);
            let is_long = row.iter().skip(header.names.len()).any(|it| !it.trim_ascii().is_empty());
            let runs_on = inner > 0
                && row.iter().next_back().is_some_and(|it| it.ends_with(b"\n"))
                && reader.is_done();
            if is_short || is_long || runs_on {
                misfits += 1;
                first_misfit.get_or_insert(line);
            }
            header.write(&row, self, &mut json);
            out.push(&json, line)?;
        }
        let damage = first_misfit.map(|line| {
            format!("has rows that do not fit its header: {misfits}, the first at line {line}")
        });
        let format = match self.delimiter {
            _ if self.is_w3c => "w3c",
            b'\t' => "tsv",
            _ => "csv",
        };
        Ok(Summary { format, damage })
    }
}

#[derive(Default)]
struct Header {
    names: Vec<String>,
    /// From `#Date`, for rows that have only a time.
    date: Option<String>,
}

impl Header {
    /// Returns whether the row is a header or a directive. Joined exports repeat their header.
    fn take(&mut self, row: &ByteRecord, dialect: Dialect) -> bool {
        if dialect.is_w3c && row.as_slice().starts_with(b"#") {
            let line = row.iter().collect::<Vec<_>>().join(&dialect.delimiter);
            let words =
                |text| to_text(text).split_whitespace().map(str::to_owned).collect::<Vec<_>>();
            if let Some(names) = directive(&line, "fields") {
                self.names = words(names);
            } else if let Some(date) = directive(&line, "date") {
                self.date = words(date).into_iter().next();
            }
            return true;
        }
        if self.names.is_empty() && !dialect.is_w3c {
            self.names = cells(row);
            return true;
        }
        let is_same = |(cell, name): (&[u8], &String)| cell.trim_ascii() == name.as_bytes();
        !self.names.is_empty() && row.iter().zip(&self.names).all(is_same)
    }

    fn write(&self, row: &ByteRecord, dialect: Dialect, json: &mut Vec<u8>) {
        json.clear();
        json.push(b'{');
        for (name, cell) in self.names.iter().zip(row) {
            let cell = to_text(cell);
            let cell = cell.trim();
            if matches!(cell, "" | "-") {
                continue;
            }
            if json.len() > MAX_LINE {
                break;
            }
            push_name(json, name);
            if dialect.is_w3c && name == "time" {
                // The format's times are in UTC.
                push_string(json, &format!("{cell}Z"));
            } else if dialect.delimiter == b';' && has_decimal_comma(cell) {
                push_string(json, &cell.replace(',', "."));
            } else if is_object(cell) {
                json.extend(cell.bytes().map(|byte| byte.max(b' ')));
            } else {
                push_string(json, cell);
            }
        }
        if let Some(date) = &self.date {
            push_name(json, "date");
            push_string(json, date);
        }
        json.push(b'}');
    }
}

/// Spreadsheets part columns with `;` where the comma is the decimal point.
fn has_decimal_comma(cell: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let number = cell.trim_end_matches([' ', 'm', 's']);
    number.split_once(',').is_some_and(|(whole, rest)| is_number(whole) && is_number(rest))
}

/// Log services export a structured line as JSON within a cell.
fn is_object(cell: &str) -> bool {
    cell.starts_with('{')
        && cell.len() <= 4 * MAX_VALUE
        && serde_json::from_str::<IgnoredAny>(cell).is_ok()
}
