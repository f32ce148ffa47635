//! Reads every input into one sorted spool, and accounts for each line.

mod clock;
mod keys;
mod lines;

use std::borrow::Cow;
use std::io;

use foldhash::HashMap;
use memchr::memmem::Finder;

use self::clock::{Clock, Days};
use self::keys::Candidates;
pub use self::lines::LONGEST_LINE;
use self::lines::{Cut, Lines};
use crate::parse::stamp::Day;
use crate::parse::{Format, Outcome, Parser, Scratch};
use crate::report::{self, File, Sample};
use crate::spool::{Record, Spool};
use crate::when::Calendar;
use crate::{Error, Input, Options, redact};

const MOST_SOURCES: usize = 10_000;
const MOST_UPSTREAMS: usize = 64;

/// The undated files that may wait, open, for a dated one to say which day they are on.
const MOST_WAITING: usize = 64;

pub(crate) struct Log {
    pub spool: Spool,
    pub calendar: Calendar,
    /// The first and last times, strays apart.
    pub span: (i64, i64),
    pub lines: report::Lines,
    pub files: Vec<File>,
    pub sources: Vec<String>,
    pub upstreams: Vec<String>,
    pub warnings: Vec<String>,
    /// ` name=`, for the loose pair that names a request when nothing else does.
    pub loose_key: Option<String>,
    /// Calls are logged both as they start and as they end.
    pub starts_are_echoed: bool,
}

/// Numbers names, up to a limit past which they share the last number.
struct Register {
    numbers: HashMap<Box<str>, usize>,
    names: Vec<String>,
    most: usize,
}

impl Register {
    fn new(most: usize) -> Self {
        Self { numbers: HashMap::default(), names: vec![String::new()], most }
    }

    /// The empty name is zero.
    fn number(&mut self, name: &str, shown: fn(&str) -> String) -> usize {
        if name.is_empty() {
            return 0;
        }
        if let Some(&number) = self.numbers.get(name) {
            return number;
        }
        if self.names.len() < self.most {
            self.numbers.insert(name.into(), self.names.len());
            self.names.push(shown(name));
        } else if self.names.len() == self.most {
            self.names.push("(others)".to_owned());
        }
        self.names.len() - 1
    }
}

struct Reader<'a> {
    parser: Parser,
    scratch: Scratch,
    matches: Vec<Finder<'a>>,
    clock: Clock,
    days: Days,
    candidates: Candidates,
    sources: Register,
    upstreams: Register,
    spool: Spool,
    lines: report::Lines,
    files: Vec<File>,
    warnings: Vec<String>,
    outcomes: [u64; Outcome::ALL.len()],
    any_identified: bool,
}

pub(crate) fn read(inputs: Vec<Input<'_>>, options: &Options) -> Result<Log, Error> {
    let file = |input: &Input<'_>| File { name: redact::printable(&input.name), format: None };
    let mut reader = Reader {
        parser: Parser::new(options.key.as_deref()),
        scratch: Scratch::default(),
        matches: options.matches.iter().map(Finder::new).collect(),
        clock: Clock::new(options.zone.clone(), options.now),
        days: Days::default(),
        candidates: Candidates::default(),
        sources: Register::new(MOST_SOURCES),
        upstreams: Register::new(MOST_UPSTREAMS),
        spool: Spool::default(),
        lines: report::Lines::default(),
        files: inputs.iter().map(file).collect(),
        warnings: Vec::new(),
        outcomes: Default::default(),
        any_identified: false,
    };
    let mut waiting = Vec::new();
    for (file, input) in inputs.into_iter().enumerate() {
        let lines =
            (input.open)().and_then(Lines::new).map_err(|cause| reader.failed(file, cause))?;
        if waiting.len() < MOST_WAITING && reader.lacks_dates(&lines) {
            waiting.push((file, lines));
        } else {
            reader.read_file(file, lines)?;
        }
    }
    waiting.into_iter().try_for_each(|(file, lines)| reader.read_file(file, lines))?;
    reader.finish(options)
}

/// `app.log` for `app.log.2.gz`, as rotated files are one program's.
fn unrotated(name: &str) -> &str {
    name.find(".log").map_or(name, |place| &name[..place + ".log".len()])
}

fn to_text(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is several times faster.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

impl Reader<'_> {
    fn failed(&self, file: usize, cause: io::Error) -> Error {
        Error::Read { file: self.files[file].name.clone(), cause }
    }

    fn lacks_dates(&mut self, lines: &Lines<'_>) -> bool {
        let first = lines.ahead().split(|&byte| byte == b'\n').take(100).find_map(|line| {
            self.parser.parse(&to_text(line), &mut self.scratch);
            self.parser.line.stamp
        });
        first.is_some_and(|stamp| !matches!(stamp.day, Day::Known(_)))
    }

    fn read_file(&mut self, file: usize, mut lines: Lines<'_>) -> Result<(), Error> {
        self.clock.start_file();
        let name = self.files[file].name.clone();
        let source = if self.files.len() > 1 { unrotated(&name) } else { "" };
        let mut formats = [0u64; Format::NAMES.len()];
        let mut number = 0;
        while let Some(cut) = lines.next().map_err(|cause| self.failed(file, cause))? {
            number += 1;
            let text = match cut {
                Cut::Line(bytes) if bytes.trim_ascii().is_empty() => continue,
                Cut::Line(bytes) if !self.is_wanted(bytes) => {
                    self.lines.filtered += 1;
                    continue;
                }
                Cut::Line(bytes) => to_text(bytes.trim_ascii_end()),
                Cut::TooLong => {
                    self.lines.unused_because.too_long += 1;
                    Cow::Borrowed("")
                }
            };
            if !text.is_empty() && self.take(&text, (file as u32, number), source)? {
                formats[self.parser.line.format as usize] += 1;
            } else if self.lines.first_unused.is_none() {
                let text = match redact::line(&text) {
                    _ if text.is_empty() => format!("(a line of over {LONGEST_LINE} bytes)"),
                    text => text,
                };
                self.lines.first_unused = Some(Sample { file: name.clone(), line: number, text });
            }
        }
        let commonest = formats.iter().zip(Format::NAMES).max().filter(|(count, _)| **count > 0);
        self.files[file].format = commonest.map(|(_, name)| name);
        if lines.cut_short {
            self.warnings.push(format!("{name} is cut short; it was read as far as it goes"));
        }
        if commonest.is_none() && self.matches.is_empty() {
            self.warnings.push(format!("nothing in {name} was understood"));
        }
        Ok(())
    }

    fn is_wanted(&self, line: &[u8]) -> bool {
        self.matches.is_empty() || self.matches.iter().any(|text| text.find(line).is_some())
    }

    /// Returns whether the line was used.
    fn take(&mut self, text: &str, (file, number): (u32, u64), source: &str) -> io::Result<bool> {
        self.parser.parse(text, &mut self.scratch);
        let line = &self.parser.line;
        let Some(stamp) = line.stamp else {
            self.lines.unused_because.no_time += 1;
            return Ok(false);
        };
        if !line.is_call() {
            self.lines.unused_because.no_call += 1;
            return Ok(false);
        }
        let Some(at) = self.clock.place(stamp) else {
            self.lines.unused_because.stray_time += 1;
            return Ok(false);
        };
        let facts = line.facts;
        self.days.add(at, facts.whole_second);
        self.outcomes[facts.outcome as usize] += 1;
        self.any_identified |= facts.identified;
        if !line.loose.is_empty() {
            self.candidates.add(&line.loose, facts.retry || facts.outcome.is_failure());
        }
        let source = match line.source.as_str() {
            "" => self.sources.number(source, str::to_owned),
            named => self.sources.number(named, redact::value),
        };
        self.spool.push(&Record {
            at,
            file,
            line: number,
            source: source as u16,
            upstream: self.upstreams.number(&line.upstream, redact::value) as u8,
            facts,
            hash: line.hash,
            key: line.key.as_bytes(),
            loose: line.loose.as_bytes(),
        })?;
        Ok(true)
    }

    fn finish(mut self, options: &Options) -> Result<Log, Error> {
        let mut lines = self.lines;
        let Some((span, strays)) = self.days.span() else {
            return Err(match lines.first_unused {
                Some(sample) => Error::NothingUnderstood(sample),
                None if lines.filtered > 0 => Error::NoMatch,
                None => Error::Empty,
            });
        };
        if let Some(key) = options.key.as_ref().filter(|_| !self.any_identified) {
            return Err(Error::NoSuchKey(redact::printable(key)));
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
            warnings: self.warnings,
            loose_key: self.candidates.best(),
            starts_are_echoed: ends.iter().sum::<u64>() * 10 >= starts * 9,
        })
    }
}
