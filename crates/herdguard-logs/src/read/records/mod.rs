//! Logs whose records are not lines that stand alone: tables and JSON documents. Each record is
//! written again as one line of JSON, so a field means the same in every format.

mod document;
mod table;

use std::cell::Cell;
use std::io::{self, Cursor, Read};

use memchr::memchr_iter;

use super::blocks::{BLOCK, Block, Blocks, ENDLESS_MIB, Sink};
use crate::Fields;

/// In bytes. The rest of a longer value is a body or a stack trace.
const MAX_VALUE: usize = 4096;

/// Each cell of a row takes a word of memory, so a row must end sooner than other records.
const ENDLESS_ROW_MIB: usize = 16;

pub(super) enum Layout {
    Table(table::Dialect),
    Document,
}

pub(super) struct Summary {
    pub format: &'static str,
    /// What could not be read, to follow the file's name.
    pub damage: Option<String>,
}

impl Layout {
    /// `None` for a log of lines. `first_has_time` is said of the first line, read as one.
    pub fn of(start: &[u8], first_has_time: bool, fields: &Fields) -> Option<Self> {
        if document::is_one(start, first_has_time) {
            return Some(Self::Document);
        }
        table::Dialect::of(start, fields).map(Self::Table)
    }

    pub fn read(self, blocks: &mut Blocks<'_>, sink: Sink<'_>) -> io::Result<Summary> {
        let place = Place::default();
        let most_mib = if matches!(self, Self::Table(_)) { ENDLESS_ROW_MIB } else { ENDLESS_MIB };
        let bytes = Bytes { blocks, chunk: Cursor::default(), place: &place, most_mib };
        let mut out = Records { block: Block::default(), sink, place: &place };
        let summary = match self {
            Self::Table(dialect) => dialect.read(bytes, &mut out)?,
            Self::Document => document::read(bytes, &mut out)?,
        };
        out.flush()?;
        Ok(summary)
    }
}

/// How far a format's library has read.
#[derive(Default)]
struct Place {
    newlines: Cell<u64>,
    bytes_since_record: Cell<usize>,
}

struct Bytes<'a, 'b> {
    blocks: &'a mut Blocks<'b>,
    chunk: Cursor<Vec<u8>>,
    most_mib: usize,
    place: &'a Place,
}

impl Read for Bytes<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Place { newlines, bytes_since_record } = self.place;
        let mut count = self.chunk.read(buffer)?;
        if count == 0 {
            if bytes_since_record.get() >= self.most_mib << 20 {
                let cause = format!(
                    "a record runs on for {} MiB, so a quote is not closed or this is not a log",
                    self.most_mib
                );
                return Err(io::Error::other(cause));
            }
            self.chunk = Cursor::new(self.blocks.next_bytes()?);
            bytes_since_record.set(bytes_since_record.get() + self.chunk.get_ref().len());
            count = self.chunk.read(buffer)?;
        }
        let more = match &buffer[..count] {
            [byte] => usize::from(*byte == b'\n'),
            bytes => memchr_iter(b'\n', bytes).count(),
        };
        newlines.set(newlines.get() + more as u64);
        Ok(count)
    }
}

/// Gathers records into blocks.
struct Records<'a, 'b> {
    block: Block,
    sink: Sink<'b>,
    place: &'a Place,
}

impl Records<'_, '_> {
    /// `line` is where the record starts in the file.
    fn push(&mut self, json: &[u8], line: u64) -> io::Result<()> {
        self.place.bytes_since_record.set(0);
        self.block.bytes.extend_from_slice(json);
        self.block.bytes.push(b'\n');
        self.block.line_numbers.push(line);
        if self.block.bytes.len() >= BLOCK { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        (self.sink)(&mut self.block)?;
        self.block.bytes.clear();
        self.block.line_numbers.clear();
        Ok(())
    }
}

fn push_string(json: &mut Vec<u8>, text: &str) {
    // Writing to memory cannot fail.
    let _ = serde_json::to_writer(json, &text[..text.floor_char_boundary(MAX_VALUE)]);
}

/// Starts a field of the object that is being written.
fn push_name(json: &mut Vec<u8>, name: &str) {
    if json.last() != Some(&b'{') {
        json.push(b',');
    }
    push_string(json, name);
    json.push(b':');
}
