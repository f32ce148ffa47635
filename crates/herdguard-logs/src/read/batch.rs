//! Parses one block. The result depends on no other block, so several can be parsed at once.

use std::borrow::Cow;
use std::collections::BTreeMap;

use herdguard_core::redact;
use memchr::memchr2_iter;
use memchr::memmem::Finder;

use super::blocks::{Block, MAX_LINE};
use super::origins::Origins;
use crate::Options;
use crate::doubts::Gaps;
use crate::parse::stamp::Stamp;
use crate::parse::{Facts, Format, Parser, Scratch};
use crate::report::Unused;

/// A line that tells of a call.
pub(super) struct Entry {
    /// Counted from 1, within the block.
    pub line: u64,
    pub stamp: Stamp,
    pub stamp_in_prose: bool,
    pub format: Format,
    pub facts: Facts,
    pub hash: u64,
    /// Where it starts in the block's text.
    start: u32,
    lengths: [u32; 6],
}

/// A block, and what was found in it. Its buffers are used again for a later block.
#[derive(Default)]
pub(super) struct Batch {
    pub block: Block,
    pub lines: u64,
    pub filtered: u64,
    pub unused: Unused,
    /// The number of the first line that gave no entry, and where it starts if it was kept.
    pub first_unused: Option<(u64, Option<u32>)>,
    /// By upstream, as the guard's own lines give them.
    pub upstream_urls: BTreeMap<String, String>,
    pub time_fields: Origins,
    pub status_fields: Origins,
    pub gaps: Gaps,
    /// The first of the lines that `gaps` counts as errors.
    pub first_error: Option<(u64, Option<u32>)>,
    entries: Vec<Entry>,
    texts: String,
}

/// Whole lines, with any invalid bytes replaced.
pub(super) fn to_text(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is several times faster.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

impl Entry {
    pub fn place(&self) -> (u64, Option<u32>) {
        (self.line, Some(self.start))
    }
}

impl Batch {
    /// Each with its key, loose pairs, source, upstream, charge and reason.
    pub fn entries(&self) -> impl Iterator<Item = (&Entry, [&str; 6])> {
        let mut rest = self.texts.as_str();
        self.entries.iter().map(move |entry| {
            let take = |length: u32| {
                let text;
                (text, rest) = rest.split_at(length as usize);
                text
            };
            (entry, entry.lengths.map(take))
        })
    }

    /// The number in the file of one of the block's lines, given how many came before the block.
    pub fn line_in_file(&self, line: u64, before: u64) -> u64 {
        let given = self.block.line_numbers.get((line as usize).wrapping_sub(1));
        given.copied().unwrap_or(before + line)
    }

    /// The line that starts at a place, fit to show.
    pub fn sample(&self, start: Option<u32>) -> String {
        let Some(rest) = start.and_then(|start| self.block.bytes.get(start as usize..)) else {
            return format!("(a line of over {MAX_LINE} bytes)");
        };
        let line = rest.split(|byte| matches!(byte, b'\n' | b'\r')).next().unwrap_or_default();
        redact::log_line(&to_text(line))
    }
}

pub(super) struct BlockParser<'a> {
    parser: Parser,
    scratch: Scratch,
    matches: Vec<Finder<'a>>,
    /// The request id and the status of the block's last call.
    previous: (u64, u16),
}

impl<'a> BlockParser<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            parser: Parser::new(options.key.as_deref(), &options.fields),
            scratch: Scratch::default(),
            matches: options.matches.iter().map(Finder::new).collect(),
            previous: (0, 0),
        }
    }

    pub fn stamp_of(&mut self, line: &[u8]) -> Option<Stamp> {
        self.parser.parse(&to_text(line), &mut self.scratch);
        self.parser.line.stamp
    }

    pub fn parse(&mut self, batch: &mut Batch) {
        let block = std::mem::take(&mut batch.block);
        (batch.lines, batch.filtered, batch.unused, batch.first_unused) = Default::default();
        (batch.time_fields, batch.status_fields, batch.gaps, batch.first_error) =
            Default::default();
        self.previous = (0, 0);
        batch.entries.clear();
        batch.upstream_urls.clear();
        batch.texts.clear();
        if block.after_long_line {
            (batch.lines, batch.unused.too_long, batch.first_unused) = (1, 1, Some((1, None)));
        }
        // One check of a whole block is much faster than one of each line.
        let (bytes, valid) = (&block.bytes[..], str::from_utf8(&block.bytes).unwrap_or_default());
        let unended = bytes.last().filter(|byte| !matches!(byte, b'\n' | b'\r'));
        let mut next = 0;
        for end in memchr2_iter(b'\n', b'\r', bytes).chain(unended.map(|_| bytes.len())) {
            let start = std::mem::replace(&mut next, end + 1);
            if start == end && bytes[..next].ends_with(b"\r\n") {
                continue;
            }
            batch.lines += 1;
            if end - start > MAX_LINE {
                batch.unused.too_long += 1;
                batch.first_unused.get_or_insert((batch.lines, None));
            } else {
                let text = valid.get(start..end).map(Cow::Borrowed);
                let text = text.unwrap_or_else(|| to_text(&bytes[start..end]));
                self.take(text.trim_ascii_end(), start as u32, batch);
            }
        }
        batch.block = block;
    }

    /// The user saw the line in a terminal, where its colour codes did not show.
    fn is_wanted(&mut self, text: &str) -> bool {
        let is_in = |text: &str| self.matches.iter().any(|it| it.find(text.as_bytes()).is_some());
        is_in(text) || {
            let plain = self.scratch.without_colours(text);
            plain.len() < text.len() && is_in(plain)
        }
    }

    fn take(&mut self, text: &str, start: u32, batch: &mut Batch) {
        if text.is_empty() {
            return;
        }
        if !self.matches.is_empty() && !self.is_wanted(text) {
            batch.filtered += 1;
            return;
        }
        self.parser.parse(text, &mut self.scratch);
        let line = &self.parser.line;
        let Some(stamp) = line.stamp.filter(|_| line.is_call()) else {
            let Unused { no_time, no_call, .. } = &mut batch.unused;
            *if line.stamp.is_some() { no_call } else { no_time } += 1;
            batch.first_unused.get_or_insert((batch.lines, Some(start)));
            if line.stamp.is_none() {
                batch.gaps.untimed_calls += u64::from(line.is_surely_call());
                batch.gaps.untimed_failures +=
                    u64::from(line.facts.outcome.is_failure() && line.speaks_of_call);
            } else if line.facts.outcome.is_failure() {
                batch.gaps.other_errors += 1;
                batch.first_error.get_or_insert((batch.lines, Some(start)));
            }
            return;
        };
        batch.gaps.odd_times += u64::from(line.odd_time);
        batch.gaps.zero_statuses += u64::from(line.has_doubtful_zero());
        let this = (line.request_tag, line.facts.status);
        let is_same = std::mem::replace(&mut self.previous, this) == this;
        let may_retell = line.request_tag != 0 && line.format != Format::Herdguard;
        batch.gaps.shared_ids += u64::from(is_same && may_retell && !line.facts.retry);
        batch.gaps.hidden_failures += u64::from(line.hides_a_failure());
        batch.time_fields.add(&line.time_field, 1);
        if line.has_status() || !line.status_field.is_empty() {
            batch.status_fields.add(&line.status_field, 1);
        }
        if !line.upstream_url.is_empty() && !batch.upstream_urls.contains_key(&line.upstream) {
            batch.upstream_urls.insert(line.upstream.clone(), line.upstream_url.clone());
        }
        let texts =
            [&line.key, &line.loose, &line.source, &line.upstream, &line.charge, &line.reason];
        texts.iter().filter(|text| !text.is_empty()).for_each(|text| batch.texts.push_str(text));
        batch.entries.push(Entry {
            line: batch.lines,
            stamp,
            stamp_in_prose: line.stamp_in_prose,
            format: line.format,
            facts: line.facts,
            hash: line.hash,
            start,
            lengths: texts.map(|text| text.len() as u32),
        });
    }
}
