//! Cuts a log into blocks of whole lines, whatever its compression and encoding.

use std::io::{self, Cursor, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::{memchr2, memrchr2};

/// In bytes. A longer line is skipped without being parsed.
pub const MAX_LINE: usize = 64 * 1024;

/// A line that runs on past this may never end, so the log is refused.
pub(super) const ENDLESS_MIB: usize = 256;

pub(super) const BLOCK: usize = 4 * MAX_LINE;
const GZIP: [u8; 2] = [0x1f, 0x8b];

#[derive(Default)]
pub(super) struct Block {
    pub bytes: Vec<u8>,
    /// A line that no block could hold came just before.
    pub after_long_line: bool,
    /// Where each line is in the file, if the lines were made from records.
    pub line_numbers: Vec<u64>,
}

/// Takes a block, and leaves a used one in its place.
pub(super) type Sink<'a> = &'a mut dyn FnMut(&mut Block) -> io::Result<()>;

pub(super) struct Blocks<'a> {
    reader: Box<dyn Read + 'a>,
    /// Read, and not yet given out.
    ahead: Vec<u8>,
    ended: bool,
    /// The last block ended with a CR, which may be half of a CRLF.
    after_return: bool,
    /// The compressed data stopped early, as that of a file still being written does.
    pub cut_short: bool,
}

impl<'a> Blocks<'a> {
    pub fn new(mut reader: Box<dyn Read + 'a>) -> io::Result<Self> {
        let mut magic = Vec::new();
        reader.by_ref().take(2).read_to_end(&mut magic)?;
        let compressed = magic == GZIP;
        let reader = Cursor::new(magic).chain(reader);
        let reader: Box<dyn Read> =
            if compressed { Box::new(MultiGzDecoder::new(reader)) } else { Box::new(reader) };
        let reader =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
        let mut blocks = Self {
            reader: Box::new(reader),
            ahead: Vec::new(),
            ended: false,
            after_return: false,
            cut_short: false,
        };
        blocks.fill()?;
        Ok(blocks)
    }

    /// Before the first block is taken, this is the start of the log.
    pub fn ahead(&self) -> &[u8] {
        &self.ahead
    }

    pub fn is_all_read(&self) -> bool {
        self.ended
    }

    fn fill(&mut self) -> io::Result<()> {
        if self.ended {
            return Ok(());
        }
        let room = BLOCK - self.ahead.len();
        match self.reader.by_ref().take(room as u64).read_to_end(&mut self.ahead) {
            Ok(count) => self.ended = count < room,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                (self.ended, self.cut_short) = (true, true);
            }
            Err(error) => return Err(error),
        }
        if std::mem::take(&mut self.after_return) && self.ahead.starts_with(b"\n") {
            self.ahead.remove(0);
        }
        Ok(())
    }

    /// The next bytes, wherever their lines end. There are none at the end.
    pub fn next_bytes(&mut self) -> io::Result<Vec<u8>> {
        self.fill()?;
        Ok(std::mem::take(&mut self.ahead))
    }

    pub fn read_lines(&mut self, sink: Sink<'_>) -> io::Result<()> {
        let mut block = Block::default();
        while self.next(&mut block)? {
            sink(&mut block)?;
        }
        Ok(())
    }

    /// Puts the next block in the place of a used one. Returns whether there was any.
    fn next(&mut self, block: &mut Block) -> io::Result<bool> {
        self.fill()?;
        let last_ending = memrchr2(b'\n', b'\r', &self.ahead);
        block.after_long_line = last_ending.is_none() && !self.ended;
        let length = match last_ending {
            _ if self.ended => self.ahead.len(),
            Some(place) => place + 1,
            None => self.skip_line()?,
        };
        std::mem::swap(&mut block.bytes, &mut self.ahead);
        self.ahead.clear();
        self.ahead.reserve_exact(BLOCK);
        self.ahead.extend_from_slice(&block.bytes[length..]);
        block.bytes.truncate(length);
        self.after_return |= block.bytes.ends_with(b"\r");
        Ok(length > 0 || block.after_long_line)
    }

    /// Drops the rest of a line, and returns the length of the whole lines that follow it.
    fn skip_line(&mut self) -> io::Result<usize> {
        for _ in 1..(ENDLESS_MIB << 20) / BLOCK {
            self.ahead.clear();
            self.fill()?;
            match memchr2(b'\n', b'\r', &self.ahead) {
                Some(place) => {
                    let ending = &self.ahead[place..];
                    self.after_return = ending == b"\r";
                    self.ahead.drain(..=place + usize::from(ending.starts_with(b"\r\n")));
                    return Ok(memrchr2(b'\n', b'\r', &self.ahead).map_or(0, |place| place + 1));
                }
                None if self.ended => {
                    self.ahead.clear();
                    return Ok(0);
                }
                None => {}
            }
        }
        Err(io::Error::other(format!("a line runs on for {ENDLESS_MIB} MiB, so this is not a log")))
    }
}
