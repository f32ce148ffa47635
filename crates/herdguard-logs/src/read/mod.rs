//! Reads every input into one sorted spool, and accounts for each line.

mod batch;
mod blocks;
mod clock;
mod crew;
mod keys;
mod origins;
mod records;
mod register;

use std::collections::BTreeMap;
use std::{io, thread};

use herdguard_core::redact;

use self::batch::{Batch, BlockParser};
pub use self::blocks::MAX_LINE;
use self::blocks::{Blocks, Sink};
use self::clock::{Clock, Days};
use self::crew::Crew;
use self::keys::Candidates;
use self::origins::Origins;
use self::records::Layout;
pub(crate) use self::register::OTHERS;
use self::register::Register;
use crate::doubts::Gaps;
use crate::parse::stamp::Day;
use crate::parse::{Format, Outcome};
use crate::report::{self, File, Sample};
use crate::spool::{Record, Spool};
use crate::when::Calendar;
use crate::{Error, Input, Options};

const MAX_SOURCES: usize = 10_000;
const MAX_UPSTREAMS: usize = 64;
const MAX_REASONS: usize = 64;

/// The undated files that may wait, open, for a dated one to say which day they are on.
const MAX_WAITING: usize = 64;

pub(crate) struct Log {
    pub spool: Spool,
    pub calendar: Calendar,
    /// The first and last times, strays apart.
    pub span: (i64, i64),
    pub lines: report::Lines,
    pub files: Vec<File>,
    pub sources: Vec<String>,
    pub upstreams: Vec<String>,
    pub upstream_urls: BTreeMap<String, String>,
    pub warnings: Vec<String>,
    /// ` name=`, for the loose pair that names a request when nothing else does.
    pub loose_key: Option<String>,
    /// Calls are logged both as they start and as they end.
    pub starts_are_echoed: bool,
    /// The records that name a request by a URL or an id.
    pub named: u64,
    /// The records that have a status.
    pub with_status: u64,
    /// The codes of the guard's refusals.
    pub reasons: Vec<String>,
    pub gaps: Gaps,
    pub first_error: Option<Sample>,
    /// The files, or parts of them, that could not be read.
    pub unread: Vec<String>,
}

struct Reader<'a> {
    options: &'a Options,
    parser: BlockParser<'a>,
    clock: Clock,
    days: Days,
    candidates: Candidates,
    sources: Register,
    upstreams: Register,
    upstream_urls: BTreeMap<String, String>,
    spool: Spool,
    lines: report::Lines,
    files: Vec<File>,
    warnings: Vec<String>,
    outcomes: [u64; Outcome::ALL.len()],
    any_identified: bool,
    named: u64,
    with_status: u64,
    reasons: Register,
    gaps: Gaps,
    first_error: Option<Sample>,
    unread: Vec<String>,
    first_damage: Option<String>,
}

/// How far one file has been read.
#[derive(Default)]
struct Progress {
    file: usize,
    /// For the lines that name none.
    source: String,
    lines: u64,
    /// A line has had a time of its own, so a time within a sentence is not one.
    stamped: bool,
    formats: [u64; Format::NAMES.len()],
    time_fields: Origins,
    status_fields: Origins,
}

pub(crate) fn read(inputs: Vec<Input<'_>>, options: &Options) -> Result<Log, Error> {
    let file = |input: &Input<'_>| File { name: redact::printable(&input.name), ..File::default() };
    let mut reader = Reader {
        options,
        parser: BlockParser::new(options),
        clock: Clock::new(options.zone.clone(), options.now),
        days: Days::default(),
        candidates: Candidates::default(),
        sources: Register::new(MAX_SOURCES),
        upstreams: Register::new(MAX_UPSTREAMS),
        upstream_urls: BTreeMap::new(),
        spool: Spool::default(),
        lines: report::Lines::default(),
        files: inputs.iter().map(file).collect(),
        warnings: Vec::new(),
        outcomes: Default::default(),
        any_identified: false,
        named: 0,
        with_status: 0,
        reasons: Register::new(MAX_REASONS),
        gaps: Gaps::default(),
        first_error: None,
        unread: Vec::new(),
        first_damage: None,
    };
    let mut waiting = Vec::new();
    for (file, input) in inputs.into_iter().enumerate() {
        let blocks =
            (input.open)().and_then(Blocks::new).map_err(|cause| reader.failed(file, cause))?;
        if waiting.len() < MAX_WAITING && reader.lacks_dates(&blocks) {
            waiting.push((file, blocks));
        } else {
            reader.read_file(file, blocks)?;
        }
    }
    waiting.into_iter().try_for_each(|(file, blocks)| reader.read_file(file, blocks))?;
    reader.finish()
}

/// `app.log` for `app.log.2.gz`, as rotated files are one program's.
fn unrotated(name: &str) -> &str {
    name.find(".log").map_or(name, |place| &name[..place + ".log".len()])
}

impl Reader<'_> {
    fn failed(&self, file: usize, cause: io::Error) -> Error {
        Error::Read { file: self.files[file].name.clone(), cause }
    }

    fn lacks_dates(&mut self, blocks: &Blocks<'_>) -> bool {
        let mut lines = blocks.ahead().split(|&byte| byte == b'\n').take(100);
        let first = lines.find_map(|line| self.parser.stamp_of(line));
        first.is_some_and(|stamp| !matches!(stamp.day, Day::Known(_) | Day::Either(_)))
    }

    fn layout(&mut self, blocks: &Blocks<'_>) -> Option<Layout> {
        let start = blocks.ahead();
        let first = start.trim_ascii_start().split(|&byte| byte == b'\n').next()?;
        Layout::of(start, self.parser.stamp_of(first).is_some(), &self.options.fields)
    }

    fn read_file(&mut self, file: usize, mut blocks: Blocks<'_>) -> Result<(), Error> {
        self.clock.start_file();
        let name = self.files[file].name.clone();
        let source = if self.files.len() > 1 { unrotated(&name) } else { "" }.to_owned();
        let mut progress = Progress { file, source, ..Progress::default() };
        let (layout, is_small) = (self.layout(&blocks), blocks.is_all_read());
        let is_table = matches!(layout, Some(Layout::Table(_)));
        let summary = self.parse(&mut progress, is_small, |sink| match layout {
            Some(layout) => layout.read(&mut blocks, sink).map(Some),
            None => blocks.read_lines(sink).map(|()| None),
        })?;
        let commonest =
            progress.formats.iter().zip(Format::NAMES).max().filter(|(count, _)| **count > 0);
        let file = &mut self.files[file];
        file.format = commonest.map(|(_, name)| summary.as_ref().map_or(name, |it| it.format));
        file.time_from = progress.time_fields.finish();
        file.status_from = progress.status_fields.finish();
        if blocks.cut_short {
            self.warnings.push(format!("{name} is cut short; it was read as far as it goes"));
        }
        if let Some(damage) = summary.and_then(|summary| summary.damage) {
            let damage = format!("{name} {damage}");
            self.first_damage.get_or_insert_with(|| damage.clone());
            self.unread.push(damage);
        }
        if is_table && progress.lines == 0 {
            let warning = format!("{name} has a header but no rows");
            if self.files.len() == 1 {
                self.first_damage.get_or_insert_with(|| warning.clone());
            }
            self.warnings.push(warning);
        } else if commonest.is_none() && self.options.matches.is_empty() {
            let warning = format!("nothing in {name} was understood");
            if progress.lines > 0 {
                self.unread.push(warning.clone());
            }
            self.warnings.push(warning);
        }
        Ok(())
    }

    /// Parses and takes the blocks that `read` gives to its sink.
    fn parse<T>(
        &mut self,
        progress: &mut Progress,
        is_small: bool,
        read: impl FnOnce(Sink<'_>) -> io::Result<T>,
    ) -> Result<T, Error> {
        let (options, file) = (self.options, progress.file);
        thread::scope(|scope| {
            let mut crew = if is_small { None } else { Crew::start(scope, options) };
            let (mut batch, mut spool_failed) = (Batch::default(), false);
            let result = read(&mut |block| {
                std::mem::swap(block, &mut batch.block);
                match &mut crew {
                    None => self.parser.parse(&mut batch),
                    Some(crew) => {
                        crew.give(std::mem::take(&mut batch));
                        let Some(oldest) = crew.is_full().then(|| crew.take()).flatten() else {
                            return Ok(());
                        };
                        batch = oldest;
                    }
                }
                self.take(&batch, progress).inspect_err(|_| spool_failed = true)
            });
            let value = result.map_err(|cause| match spool_failed {
                true => Error::Spool(cause),
                false => self.failed(file, cause),
            })?;
            while let Some(batch) = crew.as_mut().and_then(Crew::take) {
                self.take(&batch, progress)?;
            }
            Ok(value)
        })
    }

    /// All that depends on the lines before is done here, in their order.
    fn take(&mut self, batch: &Batch, progress: &mut Progress) -> io::Result<()> {
        let mut first_stray = None;
        for (entry, [key, loose, source, upstream, charge, reason]) in batch.entries() {
            if entry.stamp_in_prose && progress.stamped {
                self.lines.unused_because.no_time += 1;
                first_stray.get_or_insert(entry.place());
                continue;
            }
            progress.stamped |= !entry.stamp_in_prose;
            let Some(at) = self.clock.place(entry.stamp) else {
                self.lines.unused_because.stray_time += 1;
                first_stray.get_or_insert(entry.place());
                continue;
            };
            let mut facts = entry.facts;
            if !reason.is_empty() {
                facts.reason = self.reasons.number(reason, redact::log_value) as u8;
            }
            progress.formats[entry.format as usize] += 1;
            self.days.add(at, facts.whole_second);
            self.outcomes[facts.outcome as usize] += 1;
            self.any_identified |= facts.identified;
            self.with_status += u64::from(facts.status > 0);
            self.named += u64::from(!key.is_empty());
            if !loose.is_empty() {
                self.candidates.add(loose, facts.retry || facts.outcome.is_failure());
            }
            let source = match source {
                "" => self.sources.number(&progress.source, str::to_owned),
                named => self.sources.number(named, redact::log_value),
            };
            self.spool.push(&Record {
                at,
                file: progress.file as u32,
                line: batch.line_in_file(entry.line, progress.lines),
                source: source as u16,
                upstream: self.upstreams.number(upstream, redact::log_value) as u8,
                facts,
                hash: entry.hash,
                key: key.as_bytes(),
                loose: loose.as_bytes(),
                charge: charge.as_bytes(),
            })?;
        }
        let sample = |(line, start)| Sample {
            file: self.files[progress.file].name.clone(),
            line: batch.line_in_file(line, progress.lines),
            text: batch.sample(start),
        };
        if self.first_error.is_none() {
            self.first_error = batch.first_error.map(sample);
        }
        if self.lines.first_unused.is_none() {
            let first = batch.first_unused.into_iter().chain(first_stray).min();
            self.lines.first_unused = first.map(sample);
        }
        let is_known = |(name, _): &(&String, &String)| self.upstreams.numbers.get(name).is_some();
        self.upstream_urls.extend(
            batch
                .upstream_urls
                .iter()
                .filter(is_known)
                .map(|(name, url)| (name.clone(), url.clone())),
        );
        progress.time_fields.merge(&batch.time_fields);
        progress.status_fields.merge(&batch.status_fields);
        self.gaps.add(batch.gaps);
        self.lines.filtered += batch.filtered;
        self.lines.unused_because.no_time += batch.unused.no_time;
        self.lines.unused_because.no_call += batch.unused.no_call;
        self.lines.unused_because.too_long += batch.unused.too_long;
        progress.lines += batch.lines;
        Ok(())
    }

    fn finish(mut self) -> Result<Log, Error> {
        let (options, mut lines) = (self.options, self.lines);
        let Some((span, strays)) = self.days.span() else {
            if let Some(damage) = self.first_damage {
                return Err(Error::Unread(damage));
            }
            return Err(match lines.first_unused {
                Some(sample) if lines.unused_because.no_call == 0 => Error::NoTime(sample),
                Some(sample) => Error::NoCalls(self.first_error.unwrap_or(sample)),
                None if lines.filtered > 0 => Error::NoMatch,
                None => self.unread.into_iter().next().map_or(Error::Empty, Error::Unread),
            });
        };
        if let Some(key) = options.key.as_ref().filter(|_| !self.any_identified) {
            return Err(Error::NoSuchKey(redact::printable(key)));
        }
        if let Some(name) = options.fields.url.as_ref().filter(|_| self.named == 0) {
            return Err(Error::NoSuchUrl(redact::printable(name)));
        }
        let report::Unused { no_time, no_call, too_long, stray_time } = lines.unused_because;
        lines.used = self.outcomes.iter().sum::<u64>() - strays;
        lines.unused = no_time + no_call + too_long + stray_time + strays;
        lines.unused_because.stray_time += strays;
        lines.total = lines.used + lines.filtered + lines.unused;
        if self.clock.zoned > 0 && self.clock.unzoned > 0 {
            self.warnings.push(format!(
                "some times state their zone and {} do not; those were read in {}, which --zone changes",
                self.clock.unzoned,
                options.zone.iana_name().unwrap_or("the zone given"),
            ));
        }
        if let doubtful @ 1.. = self.clock.doubtful_dates() {
            self.warnings.push(format!(
                "{doubtful} dates could have their month or their day first, as 04/11/2026 could; the report's dates may be wrong"
            ));
        }
        if self.clock.guessed_year {
            self.warnings.push("some dates have no year; it was taken from the other lines or from today's date, and may be wrong".to_owned());
        }
        if let zeros @ 1.. = self.gaps.zero_statuses {
            self.warnings.push(format!(
                "the status is 0 or -1 on {zeros} of the lines, which were taken for calls that got no answer; if they are something else, such as console output or WebSockets, leave them out by giving --match a text that only the others have"
            ));
        }
        if self.gaps.shared_ids * 10 > lines.used {
            self.warnings.push(format!(
                "{} of the lines have the request id and the status of the line before; each was counted as a call, so if they are one call's console output, the counts are too high",
                self.gaps.shared_ids
            ));
        }
        if lines.unused / 10 > lines.used {
            self.warnings.push("over nine lines in ten could not be used".to_owned());
        }
        self.spool.finish()?;
        let [_, starts, ends @ ..] = self.outcomes;
        Ok(Log {
            spool: self.spool,
            calendar: Calendar { zone: options.zone.clone(), dated: self.clock.dated },
            span,
            lines,
            files: self.files,
            sources: self.sources.names,
            upstreams: self.upstreams.names,
            upstream_urls: self.upstream_urls,
            warnings: self.warnings,
            loose_key: self.candidates.best(),
            starts_are_echoed: ends.iter().sum::<u64>() * 10 >= starts * 9,
            named: self.named,
            with_status: self.with_status,
            reasons: self.reasons.names,
            gaps: self.gaps,
            first_error: self.first_error,
            unread: self.unread,
        })
    }
}
