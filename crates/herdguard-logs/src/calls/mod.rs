//! Turns sorted records into calls. A program may log one call on several lines, and seldom says
//! that a call is a retry, so each record is set against the last of the same request.

mod retold;

use std::hint::black_box;
use std::io;

use memchr::memmem::Finder;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use self::retold::Failure;
use crate::parse::{Cause, Outcome};
use crate::read::Log;
use crate::spool::Record;
use crate::{MILLISECOND, SECOND};

/// The requests whose last call is remembered. A newer one takes the place of an older.
const REMEMBERED: usize = 1 << 15;

/// A line that announces a retry this soon after a failure is about that failure.
const SAME_CALL: i64 = 20 * MILLISECOND;

/// A call that comes later than this after a failure is a new one.
const MAX_DELAY: i64 = 120 * SECOND;

pub(crate) struct Call<'a> {
    pub record: Record<'a>,
    pub request: Option<u64>,
    /// The part of the request's name that comes from its loose pairs.
    pub loose: &'a [u8],
    pub identified: bool,
    /// The same request was made a short while ago.
    pub familiar: bool,
    pub failed: bool,
    pub repeat: bool,
    /// This is a further line about a call that has been counted.
    pub echo: bool,
    /// The failures of this request in a row, up to the call before.
    pub failed_before: u32,
    /// The time since that call, if it failed and this is not just the next poll.
    pub gap: Option<i64>,
}

impl Call<'_> {
    /// Empty unless the key has one. A key is the method, a space, and the URL without its scheme.
    pub fn host_name(&self) -> &[u8] {
        let target = self.record.key.split(|&byte| byte == b' ').nth(1).unwrap_or_default();
        let host = target.split(|byte| b"/?".contains(byte)).next().unwrap_or_default();
        let is_in_host = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(byte);
        if host.iter().all(is_in_host) { host } else { &[] }
    }

    /// A hash of that name, or zero.
    pub fn host(&self) -> u64 {
        match self.host_name() {
            [] => 0,
            name => xxh3_64(name),
        }
    }

    /// The request, or for a failure that names none, the wording of its line.
    pub fn subject(&self) -> u64 {
        self.request.unwrap_or(self.record.hash)
    }

    pub fn timed_out(&self) -> bool {
        self.record.facts.outcome == Outcome::Timeout
    }
}

/// Aligned so that it lies in one line of the cache.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Last {
    request: u64,
    at: i64,
    failed_in_a_row: u32,
    /// In milliseconds, from its last success to the call after.
    polled_every: u32,
    announced_retry: bool,
}

/// The records in a range, and how many of them told of no call.
#[derive(Clone, Copy, Default)]
pub(crate) struct Played {
    pub records: u64,
    pub chatter: u64,
    /// The chatter that tells of a failure, and the file and line of the first.
    pub calm_errors: u64,
    pub first_calm_error: Option<(u32, u64)>,
}

/// Plays the calls from `since` to `until`.
pub(crate) fn play(
    log: &Log,
    (since, until): (i64, i64),
    mut each: impl FnMut(&Call<'_>),
) -> io::Result<Played> {
    let loose_key = log.loose_key.as_ref().map(Finder::new);
    let mut lasts = vec![Last::default(); REMEMBERED];
    let mut latest: Option<Failure> = None;
    let mut played = Played::default();
    // A field whose name says nothing may yet be the key, unless many calls have a better one.
    let loose_names_calls = log.named * 20 < log.lines.used;
    let statuses_are_usual = log.with_status * 2 > log.lines.used;
    let mut play_one = |record: Record<'_>, lasts: &mut [Last]| {
        let Record { at, facts, .. } = record;
        if at < since {
            return;
        }
        played.records += 1;
        if facts.outcome == Outcome::Starting && log.starts_are_echoed {
            return;
        }
        let loose = loose_key.as_ref().map_or(&[][..], |name| pair(record.loose, name));
        // `db saved rows=1` is no call in a log whose calls have names.
        if record.key.is_empty()
            && record.charge.is_empty()
            && !facts.retry
            && (matches!(facts.outcome, Outcome::Unstated | Outcome::Starting)
                || (facts.outcome == Outcome::Success && facts.status == 0))
            && log.named > 0
            && (loose.is_empty() || !loose_names_calls)
        {
            played.chatter += 1;
            return;
        }
        if statuses_are_usual && is_aside(&record) {
            played.chatter += 1;
            if facts.outcome.is_failure() {
                played.calm_errors += 1;
                played.first_calm_error.get_or_insert((record.file, record.line));
            }
            return;
        }
        let request = match loose {
            [] => (!record.key.is_empty()).then_some(record.hash),
            _ => Some(xxh3_64_with_seed(loose, record.hash)),
        };
        // A line with a result of its own is a call, even if it is also a retry.
        let succeeded = facts.outcome == Outcome::Success;
        let announces =
            facts.retry && !succeeded && (facts.outcome == Outcome::Unstated || facts.delay_ms > 0);
        let identified = facts.identified || !loose.is_empty();
        let mut call = Call {
            record,
            request,
            loose,
            identified,
            failed: facts.outcome.is_failure()
                || (facts.retry && facts.outcome == Outcome::Unstated),
            repeat: facts.retry,
            echo: facts.handling.is_remark(),
            familiar: false,
            failed_before: 0,
            gap: None,
        };
        if call.failed && !call.echo {
            match &mut latest {
                Some(failure) if failure.is_retold_by(&call, announces) => {
                    failure.is_answered |= announces;
                    call.echo = true;
                }
                _ if !announces => latest = Some(Failure::of(&call)),
                _ => {}
            }
        }
        if let Some(request) = request.filter(|_| !call.echo) {
            lasts[place(request)].follow(request, announces, &mut call);
        }
        // With no failure before it, a success did not wait: its delay is only a setting.
        if succeeded && call.failed_before == 0 {
            call.record.facts.delay_ms = 0;
        }
        each(&call);
    };
    log.spool.play(until, |group| {
        // The table is larger than the processor's cache. Read together, its misses overlap.
        black_box(group.iter().fold(0, |sum, record| sum ^ lasts[place(record.hash)].at));
        group.iter().for_each(|&record| play_one(record, &mut lasts));
    })?;
    Ok(played)
}

/// In a log whose calls have statuses, `INFO order 7 saved` and `INFO HTTP exception thrown` are
/// remarks. A line with a URL, a retry or a warning is not, nor is a call that got no answer.
pub(crate) fn is_aside(record: &Record<'_>) -> bool {
    let facts = record.facts;
    facts.status == 0
        && facts.is_calm
        && !facts.retry
        && !record.key.contains(&b'/')
        && (!facts.outcome.is_failure() || (record.key.is_empty() && facts.cause == Cause::Unknown))
}

fn place(request: u64) -> usize {
    request as usize % REMEMBERED
}

fn pair<'a>(pairs: &'a [u8], name: &Finder<'_>) -> &'a [u8] {
    let Some(start) = name.find(pairs) else { return &[] };
    let length = pairs[start + 1..].iter().take_while(|&&byte| byte != b' ').count();
    &pairs[start..=start + length]
}

impl Last {
    fn follow(&mut self, request: u64, announces: bool, call: &mut Call<'_>) {
        let Record { at, facts, .. } = call.record;
        let gap = at - self.at;
        call.familiar = self.request == request && gap <= MAX_DELAY;
        if !call.familiar {
            *self = Self { request, ..Self::default() };
        } else if self.failed_in_a_row == 0 {
            self.polled_every = (gap / MILLISECOND) as u32;
        } else {
            let soon = if facts.whole_second { SECOND } else { SAME_CALL };
            if announces && !self.announced_retry && gap <= soon {
                (call.echo, call.failed_before) = (true, self.failed_in_a_row - 1);
                self.announced_retry = true;
                return;
            }
            let usual = i64::from(self.polled_every) * MILLISECOND;
            let is_poll = (gap - usual).abs() < usual / 5;
            call.failed_before = self.failed_in_a_row;
            call.gap = (!is_poll).then_some(gap);
            call.repeat |= !is_poll;
        }
        self.failed_in_a_row = if call.failed { self.failed_in_a_row.saturating_add(1) } else { 0 };
        (self.at, self.announced_retry) = (at, announces);
    }
}
