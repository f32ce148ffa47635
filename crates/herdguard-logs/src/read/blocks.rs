//! Cuts a log into lines, whatever its compression and encoding.

use std::io::{self, Cursor, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::memchr2;

/// In bytes. A longer line is skipped without being held or parsed.
pub const LONGEST_LINE: usize = 64 * 1024;

const GZIP: [u8; 2] = [0x1f, 0x8b];

pub(super) struct Lines<'a> {
    reader: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// The part of the buffer that is still to be cut.
    start: usize,
    end: usize,
    ended: bool,
    after_return: bool,
    /// The compressed data stopped early, as that of a file still being written does.
    pub cut_short: bool,
}

pub(super) enum Cut<'a> {
    Line(&'a [u8]),
    TooLong,
}

impl<'a> Lines<'a> {
    pub fn new(mut reader: Box<dyn Read + 'a>) -> io::Result<Self> {
        let mut magic = Vec::new();
        reader.by_ref().take(2).read_to_end(&mut magic)?;
        let compressed = magic == GZIP;
        let reader = Cursor::new(magic).chain(reader);
        let reader: Box<dyn Read> =
            if compressed { Box::new(MultiGzDecoder::new(reader)) } else { Box::new(reader) };
        let reader =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
        let mut lines = Self {
            reader: Box::new(reader),
            buffer: vec![0; 4 * LONGEST_LINE],
            start: 0,
            end: 0,
            ended: false,
            after_return: false,
            cut_short: false,
        };
        while !lines.ended && lines.end < LONGEST_LINE {
            lines.fill()?;
        }
        Ok(lines)
    }

    /// The text that is next to be cut.
    pub fn ahead(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn fill(&mut self) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        match self.reader.read(&mut self.buffer[self.end..]) {
            Ok(0) => self.ended = true,
            Ok(count) => self.end += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                (self.ended, self.cut_short) = (true, true);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn next(&mut self) -> io::Result<Option<Cut<'_>>> {
        let mut too_long = false;
        let (length, ending) = loop {
            if self.start < self.end && std::mem::take(&mut self.after_return) {
                self.start += usize::from(self.buffer[self.start] == b'\n');
            }
            match memchr2(b'\n', b'\r', self.ahead()) {
                Some(length) => {
                    self.after_return = self.buffer[self.start + length] == b'\r';
                    break (length, 1);
                }
                None if !self.ended => {}
                None if self.start < self.end || too_long => break (self.end - self.start, 0),
                None => return Ok(None),
            }
            if self.end - self.start > LONGEST_LINE {
                (too_long, self.start) = (true, self.end);
            }
            self.fill()?;
        };
        let line = &self.buffer[self.start..self.start + length];
        self.start += length + ending;
        Ok(Some(if too_long || length > LONGEST_LINE { Cut::TooLong } else { Cut::Line(line) }))
    }
}
