//! Sorts records by time in bounded memory: sorted runs in a temporary file, merged when played.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use smallvec::SmallVec;

use crate::SECOND;
use crate::charge::Refusal;
use crate::parse::{Cause, Facts, Handling, Outcome};

const RUN_BYTES: usize = 24 << 20;

/// Shared among the runs while they are merged.
const MERGE_BYTES: usize = 8 << 20;

/// The most records that are played at once.
const GROUP: usize = 32;
type Group<'a> = SmallVec<[Record<'a>; GROUP]>;

const HEAD: usize = 48;

/// Longer text is cut. The hash was taken of the whole.
const MAX_TEXT: usize = 400;
const MAX_RECORD: usize = HEAD + 3 * MAX_TEXT;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Record<'a> {
    pub at: i64,
    pub file: u32,
    pub line: u64,
    pub source: u16,
    pub upstream: u8,
    pub facts: Facts,
    /// The hash and the name of the request, as far as the line alone can tell.
    pub hash: u64,
    pub key: &'a [u8],
    /// Other pairs, one of which may turn out to be the key.
    pub loose: &'a [u8],
    /// Empty unless the guard metered the call. [`crate::charge::Charge`] unpacks it.
    pub charge: &'a [u8],
}

/// A line's number takes 40 bits, and its file the rest.
const LINE_BITS: u32 = 40;
const FLAGS: usize = 24;
const WHOLE_SECOND: u8 = 1;

/// The flags' byte has the refusal above this many bits.
const REFUSAL_SHIFT: u32 = 6;

fn bytes_at<const N: usize>(bytes: &[u8], place: usize) -> [u8; N] {
    bytes.get(place..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}

fn text_lengths(bytes: &[u8]) -> [usize; 3] {
    [36, 38, 34].map(|place| u16::from_le_bytes(bytes_at(bytes, place)).into())
}

fn length(bytes: &[u8]) -> usize {
    HEAD + text_lengths(bytes).iter().sum::<usize>()
}

impl<'a> Record<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        let [key, loose, charge] =
            [self.key, self.loose, self.charge].map(|text| &text[..text.len().min(MAX_TEXT)]);
        let Facts {
            whole_second,
            retry,
            identified,
            bodied,
            unsent,
            is_plain_http,
            outcome,
            attempt,
            delay_ms,
            ..
        } = self.facts;
        let flags = [whole_second, retry, identified, bodied, unsent, is_plain_http];
        let flags = flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u8::from(flag));
        let flags = flags | self.facts.refusal.map_or(0, |it| it as u8 + 1) << REFUSAL_SHIFT;
        let mut head = [0; HEAD];
        head[..8].copy_from_slice(&self.at.to_le_bytes());
        head[8..16].copy_from_slice(&(u64::from(self.file) << LINE_BITS | self.line).to_le_bytes());
        head[16..24].copy_from_slice(&self.hash.to_le_bytes());
        head[FLAGS..28].copy_from_slice(&[flags, outcome as u8, attempt, self.upstream]);
        head[28..32].copy_from_slice(&delay_ms.to_le_bytes());
        head[32..34].copy_from_slice(&self.source.to_le_bytes());
        head[34..36].copy_from_slice(&(charge.len() as u16).to_le_bytes());
        head[36..38].copy_from_slice(&(key.len() as u16).to_le_bytes());
        head[38..40].copy_from_slice(&(loose.len() as u16).to_le_bytes());
        let Facts { status, duration_ms, cause, handling, reason, is_calm, is_entry, .. } =
            self.facts;
        let kinds =
            u8::from(is_entry) << 6 | u8::from(is_calm) << 5 | (handling as u8) << 2 | cause as u8;
        head[40..44].copy_from_slice(&duration_ms.to_le_bytes());
        head[44..46].copy_from_slice(&status.to_le_bytes());
        head[46..].copy_from_slice(&[kinds, reason]);
        out.extend_from_slice(&head);
        out.extend_from_slice(key);
        out.extend_from_slice(loose);
        out.extend_from_slice(charge);
    }

    #[inline(always)]
    fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (head, text) = bytes.split_first_chunk::<HEAD>()?;
        let [key, loose, charge] = text_lengths(head);
        let [flags, outcome, attempt, upstream] = bytes_at(head, FLAGS);
        let flag = |bit: u8| flags >> bit & 1 == 1;
        let place = u64::from_le_bytes(bytes_at(head, 8));
        Some(Self {
            at: i64::from_le_bytes(bytes_at(head, 0)),
            file: (place >> LINE_BITS) as u32,
            line: place & ((1 << LINE_BITS) - 1),
            source: u16::from_le_bytes(bytes_at(head, 32)),
            upstream,
            facts: Facts {
                whole_second: flag(0),
                retry: flag(1),
                identified: flag(2),
                bodied: flag(3),
                unsent: flag(4),
                is_plain_http: flag(5),
                refusal: Refusal::ALL
                    .get(usize::from(flags >> REFUSAL_SHIFT).wrapping_sub(1))
                    .copied(),
                outcome: *Outcome::ALL.get(usize::from(outcome))?,
                attempt,
                delay_ms: u32::from_le_bytes(bytes_at(head, 28)),
                duration_ms: u32::from_le_bytes(bytes_at(head, 40)),
                status: u16::from_le_bytes(bytes_at(head, 44)),
                cause: Cause::ALL[usize::from(head[46] & 3)],
                handling: *Handling::ALL.get(usize::from(head[46] >> 2 & 7))?,
                is_calm: head[46] >> 5 & 1 == 1,
                is_entry: head[46] >> 6 & 1 == 1,
                reason: head[47],
            },
            hash: u64::from_le_bytes(bytes_at(head, 16)),
            key: text.get(..key)?,
            loose: text.get(key..key + loose)?,
            charge: text.get(key + loose..key + loose + charge)?,
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Spool {
    bytes: Vec<u8>,
    /// The time and the place in `bytes` of each record there.
    index: Vec<(i64, usize)>,
    /// It has no name, so it goes when the process does. A small log never needs it.
    file: Option<File>,
    /// Where each run in it ends.
    ends: Vec<u64>,
}

impl Spool {
    pub fn push(&mut self, record: &Record<'_>) -> io::Result<()> {
        if self.bytes.len() >= RUN_BYTES {
            self.spill()?;
        }
        self.index.push((record.at, self.bytes.len()));
        record.encode(&mut self.bytes);
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        if self.file.is_some() {
            self.spill()?;
            (self.bytes, self.index) = Default::default();
        }
        self.sort();
        Ok(())
    }

    /// Calls that share a whole-second stamp are spread over that second. Left together, any busy
    /// log would be a train of waves one second apart.
    fn sort(&mut self) {
        self.index.sort_by_key(|&(at, _)| at);
        let bytes = &self.bytes;
        for same in self.index.chunk_by_mut(|a, b| a.0 == b.0).filter(|same| same.len() > 1) {
            let step = SECOND / same.len() as i64;
            for (nth, (at, place)) in same.iter_mut().enumerate() {
                if bytes[*place + FLAGS] & WHOLE_SECOND != 0 {
                    *at += step * nth as i64;
                }
            }
        }
        self.index.sort_by_key(|&(at, _)| at);
    }

    fn spill(&mut self) -> io::Result<()> {
        self.sort();
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(private_file()?),
        };
        let mut out = BufWriter::with_capacity(1 << 18, file);
        for (at, place) in self.index.drain(..) {
            let record = &mut self.bytes[place..];
            record[..8].copy_from_slice(&at.to_le_bytes());
            out.write_all(&record[..length(record)])?;
        }
        self.ends.push(out.stream_position()?);
        self.bytes.clear();
        Ok(())
    }

    /// Plays the records in order of time, a few at once, as far as `until`.
    pub fn play(&self, until: i64, mut each: impl FnMut(&[Record<'_>])) -> io::Result<()> {
        let Some(file) = &self.file else {
            let due = self.index.partition_point(|&(at, _)| at <= until);
            for places in self.index[..due].chunks(GROUP) {
                let decode =
                    |&(at, place)| Some(Record { at, ..Record::decode(&self.bytes[place..])? });
                each(
                    &places
                        .iter()
                        .map(decode)
                        .collect::<Option<Group<'_>>>()
                        .ok_or_else(damaged)?,
                );
            }
            return Ok(());
        };
        let size = (MERGE_BYTES / self.ends.len().max(1)).clamp(4 * MAX_RECORD, 1 << 17);
        let starts = std::iter::once(0).chain(self.ends.iter().copied());
        let run = |(next, &end)| Run { next, end, size, buffer: Vec::new(), place: 0 };
        let mut runs: Vec<_> = starts.zip(&self.ends).map(run).collect();
        let mut heads = BinaryHeap::new();
        for (nth, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next_time(file)?.map(|at| Reverse((at, nth))));
        }
        while let Some(Reverse((_, nth))) = heads.pop().filter(|head| head.0.0 <= until) {
            // This run plays until another's turn comes, or its buffer ends.
            let limit =
                heads.peek().map_or((until, usize::MAX), |head| head.0.min((until, usize::MAX)));
            let run = &mut runs[nth];
            let mut group = Group::new();
            while group.len() < GROUP
                && let Some(record) = Record::decode(&run.buffer[run.place..])
                && (record.at, nth) <= limit
            {
                run.place += HEAD + record.key.len() + record.loose.len() + record.charge.len();
                group.push(record);
            }
            if group.is_empty() {
                return Err(damaged());
            }
            each(&group);
            drop(group);
            heads.extend(run.next_time(file)?.map(|at| Reverse((at, nth))));
        }
        Ok(())
    }
}

/// Keys are written as they were logged, so nobody else may read them.
fn private_file() -> io::Result<File> {
    let file = tempfile::tempfile()?;
    // Linux gives a nameless file the umask's permissions. A file system that has none may refuse.
    #[cfg(unix)]
    let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600));
    Ok(file)
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it was damaged")
}

struct Run {
    /// The part of the file that is still to be read.
    next: u64,
    end: u64,
    size: usize,
    buffer: Vec<u8>,
    place: usize,
}

impl Run {
    /// Makes sure that the whole of the next record is in the buffer.
    fn next_time(&mut self, mut file: &File) -> io::Result<Option<i64>> {
        if self.buffer.len() - self.place < MAX_RECORD && self.next < self.end {
            self.buffer.drain(..std::mem::take(&mut self.place));
            let (kept, more) = (self.buffer.len(), (self.end - self.next).min(self.size as u64));
            self.buffer.resize(kept + more as usize, 0);
            file.seek(SeekFrom::Start(self.next))?;
            file.read_exact(&mut self.buffer[kept..])?;
            self.next += more;
        }
        Ok(self.buffer[self.place..].first_chunk().map(|time| i64::from_le_bytes(*time)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(unix)]
    #[test]
    fn the_temporary_file_has_no_name_and_no_other_reader() {
        use std::os::unix::fs::MetadataExt;

        let mut spool = Spool::default();
        spool.spill().unwrap();
        let file = spool.file.unwrap().metadata().unwrap();
        assert_eq!((file.nlink(), file.mode() & 0o777), (0, 0o600));
    }

    #[test]
    fn records_come_back_whole_and_in_order_from_several_runs() {
        const COUNT: u64 = 70_000;
        let (mut spool, long) = (Spool::default(), [b'x'; 2 * MAX_TEXT]);
        for line in 0..COUNT {
            let (at, facts) = ((line * 7919 % COUNT) as i64, Facts::default());
            let (key, loose) = (&long[..], &long[..300 + line as usize % 100]);
            let charge = &long[..line as usize % 7];
            let record = Record {
                at,
                file: 3,
                line,
                source: 0,
                upstream: 0,
                facts,
                hash: line,
                key,
                loose,
                charge,
            };
            spool.push(&record).unwrap();
        }
        spool.finish().unwrap();
        assert!(spool.ends.len() > 2);
        let mut next = 0;
        let mut check = |record: &Record<'_>| {
            assert_eq!((record.at, record.file, record.hash), (next, 3, record.line));
            assert_eq!(record.loose.len() as u64, 300 + record.line % 100);
            assert_eq!(record.charge.len() as u64, record.line % 7);
            next += 1;
        };
        spool.play(i64::MAX, |group| group.iter().for_each(&mut check)).unwrap();
        assert_eq!(next, COUNT as i64);
    }
}
