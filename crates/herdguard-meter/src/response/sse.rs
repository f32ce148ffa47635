//! The framing of server-sent events, as the HTML standard gives it.

use memchr::memchr2;

/// A longer event is not held, but passed on in pieces. One with only usage is far shorter.
const MAX_EVENT: usize = 16 * 1024;

/// Every byte of a stream is in exactly one part.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Event(&'a [u8]),
    /// Some of an event that is too long to hold.
    Piece {
        bytes: &'a [u8],
        is_last: bool,
    },
    /// The LF of a CRLF whose CR ended the last event.
    LineFeed,
}

/// Cuts a stream into events. Which of them are too long does not depend on how it was split.
#[derive(Default)]
pub(super) struct EventSplitter {
    held: Vec<u8>,
    is_long: bool,
    position: Position,
    is_after_cr: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    EventStart,
    LineStart,
    InLine,
    /// A comment before an event is a part of its own, so that a keep-alive is never held.
    InComment,
}

impl EventSplitter {
    #[inline]
    pub(super) fn split(&mut self, mut bytes: &[u8], mut take: impl FnMut(Part<'_>)) {
        while let Some((&first, rest)) = bytes.split_first() {
            if self.position == Position::EventStart && self.is_after_cr && first == b'\n' {
                self.is_after_cr = false;
                take(Part::LineFeed);
                bytes = rest;
                continue;
            }
            let end = self.find_end(bytes);
            let (part, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            self.add(part, end.is_some(), &mut take);
            bytes = rest;
        }
    }

    /// Gives up an event that the stream ended in.
    pub(super) fn finish(&mut self, mut take: impl FnMut(Part<'_>)) {
        if self.is_long || !self.held.is_empty() {
            self.add(&[], true, &mut take);
        }
    }

    /// How many of `bytes` complete the current event.
    #[inline]
    fn find_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            let byte = *bytes.get(at)?;
            let was_after_cr = std::mem::replace(&mut self.is_after_cr, byte == b'\r');
            at += 1;
            match (byte, self.position) {
                (b'\n', _) if was_after_cr => {}
                (b'\n' | b'\r', Position::InLine) => self.position = Position::LineStart,
                (b'\n' | b'\r', _) => {
                    self.position = Position::EventStart;
                    return Some(at);
                }
                (_, position) => {
                    self.position = match (byte, position) {
                        (b':', Position::EventStart) | (_, Position::InComment) => {
                            Position::InComment
                        }
                        _ => Position::InLine,
                    };
                    at += memchr2(b'\n', b'\r', &bytes[at..])?;
                }
            }
        }
    }

    #[inline]
    fn add(&mut self, bytes: &[u8], is_last: bool, take: &mut impl FnMut(Part<'_>)) {
        if self.is_long || self.held.len() + bytes.len() > MAX_EVENT {
            take(Part::Piece { bytes: &self.held, is_last: false });
            take(Part::Piece { bytes, is_last });
            self.held.clear();
            self.is_long = !is_last;
        } else if is_last && self.held.is_empty() {
            take(Part::Event(bytes));
        } else {
            self.held.extend_from_slice(bytes);
            if is_last {
                take(Part::Event(&self.held));
                self.held.clear();
            }
        }
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.held.capacity()
    }
}

/// Picks the values of the `data` fields out of an event.
#[derive(Clone, Copy)]
pub(super) enum DataLines {
    /// So many bytes of `data:` have matched at the start of a line.
    Name(usize),
    Data,
    Other,
}

impl DataLines {
    pub(super) const START: Self = Self::Name(0);

    /// Each value keeps its line ending, which to JSON is white space.
    pub(super) fn feed(&mut self, mut bytes: &[u8], mut take: impl FnMut(&[u8])) {
        const NAME: &[u8] = b"data:";
        const BOM: &[u8] = "\u{feff}".as_bytes();
        while let Some((&byte, rest)) = bytes.split_first() {
            if let Self::Name(matched) = *self {
                *self = match byte {
                    b'\n' | b'\r' => Self::START,
                    _ if matched == 0 && BOM.contains(&byte) => Self::START,
                    _ if NAME.get(matched) != Some(&byte) => Self::Other,
                    b':' => Self::Data,
                    _ => Self::Name(matched + 1),
                };
                bytes = rest;
                continue;
            }
            let end = memchr2(b'\n', b'\r', bytes);
            let (line, rest) = bytes.split_at(end.map_or(bytes.len(), |end| end + 1));
            if matches!(self, Self::Data) {
                take(line);
            }
            if end.is_some() {
                *self = Self::START;
            }
            bytes = rest;
        }
    }
}
