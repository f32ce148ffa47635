//! The framing of `application/vnd.amazon.eventstream`.
//!
//! A frame is its length, the length of its headers and a checksum, each in four bytes; then the
//! headers, the payload and another checksum. The caller's SDK verifies the checksums.

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;

/// A longer frame is skipped. One that has usage holds at most one answer.
const MAX_FRAME: usize = 256 * 1024;

#[derive(Clone, Copy)]
pub(super) enum Frame<'a> {
    Payload(&'a [u8]),
    /// So many bytes of a frame that is too long to hold, or of a stream that is not framed.
    Skipped(usize),
}

#[derive(Default)]
pub(super) struct FrameSplitter {
    held: Vec<u8>,
    to_skip: usize,
}

impl FrameSplitter {
    pub(super) fn split(&mut self, mut bytes: &[u8], mut take: impl FnMut(Frame<'_>)) {
        while !bytes.is_empty() {
            if self.to_skip > 0 {
                let skipped = self.to_skip.min(bytes.len());
                self.to_skip -= skipped;
                take(Frame::Skipped(skipped));
                bytes = &bytes[skipped..];
                continue;
            }
            let wanted = word(&self.held, 0).filter(|_| self.held.len() >= PRELUDE);
            let missing = wanted.unwrap_or(PRELUDE).saturating_sub(self.held.len());
            let (part, rest) = bytes.split_at(missing.min(bytes.len()));
            self.held.extend_from_slice(part);
            bytes = rest;
            if part.len() == missing {
                self.on_filled(&mut take);
            }
        }
    }

    /// `held` is a whole prelude or a whole frame.
    fn on_filled(&mut self, take: &mut impl FnMut(Frame<'_>)) {
        let length = word(&self.held, 0).unwrap_or_default();
        if length < PRELUDE + CHECKSUM {
            // Nothing says where the next frame starts.
            self.to_skip = usize::MAX;
        } else if length > MAX_FRAME {
            self.to_skip = length - PRELUDE;
        } else if length > self.held.len() {
            return;
        } else {
            let start = word(&self.held, 4).unwrap_or_default().saturating_add(PRELUDE);
            take(Frame::Payload(self.held.get(start..length - CHECKSUM).unwrap_or_default()));
        }
        self.held.clear();
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.held.capacity()
    }
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    usize::try_from(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?)).ok()
}
