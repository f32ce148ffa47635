//! Says what was not understood. While there is a doubt, having no findings is not an all-clear.

use crate::blanks::Stretch;
use crate::detect::Survey;
use crate::read::Log;
use crate::report::{Results, Sample};
use crate::when::to_nanos;
use crate::{DAY, Options, SECOND};

/// 1 January 1990, before which no call was logged.
const EARLIEST: i64 = 7305 * DAY;

/// Fewer errors than this are passing ones, whatever they are about.
const MANY_ERRORS: u64 = 10;

/// Counts of the lines that may have been misread.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Gaps {
    /// They have a request and a status, but no time.
    pub untimed_calls: u64,
    /// They tell of a failed call, but have no time.
    pub untimed_failures: u64,
    /// They have a time and tell of a failure, but not of a call.
    pub other_errors: u64,
    pub odd_times: u64,
    /// A field gives their status as 0 or -1, in a format where that need not be a failure.
    pub zero_statuses: u64,
    /// They succeeded, though another field tells of a failure.
    pub hidden_failures: u64,
    /// They have the request id and the status of the call before.
    pub shared_ids: u64,
}

impl Gaps {
    pub fn add(&mut self, other: Self) {
        self.untimed_calls += other.untimed_calls;
        self.untimed_failures += other.untimed_failures;
        self.other_errors += other.other_errors;
        self.odd_times += other.odd_times;
        self.zero_statuses += other.zero_statuses;
        self.hidden_failures += other.hidden_failures;
        self.shared_ids += other.shared_ids;
    }
}

pub(crate) fn find(log: &Log, survey: &Survey, options: &Options) -> Vec<String> {
    let mut doubts = log.unread.clone();
    doubts.extend(of_results(log, survey, options).or_else(|| of_blank_stretch(log, survey)));
    doubts.extend(of_times(log, survey, options));
    doubts.extend(of_uncounted_failures(log, survey));
    let (Gaps { untimed_calls, other_errors, .. }, used) = (log.gaps, log.lines.used);
    if untimed_calls * 10 > used {
        doubts.push(format!(
            "no time was understood on {untimed_calls} of the lines that have a request and a status; name its field with --time-field"
        ));
    }
    let hidden = log.gaps.hidden_failures;
    if hidden >= MANY_ERRORS && hidden * 50 > used {
        doubts.push(format!(
            "{hidden} of the calls that succeeded have an error in another field, such as upstream_status or sc-win32-status; to judge by a field of statuses, name it with --status-field"
        ));
    }
    let too_long = log.lines.unused_because.too_long;
    if too_long * 10 > used {
        doubts.push(format!("{too_long} of the lines were too long to read"));
    }
    if let Some(Sample { file, line, text }) = &log.first_error
        && (other_errors >= MANY_ERRORS || other_errors > used)
    {
        doubts.push(format!(
            "{other_errors} of the lines tell of an error but not plainly of a call, so they were not counted; the first is {file}:{line}: {text}"
        ));
    }
    doubts
}

fn of_results(log: &Log, survey: &Survey, options: &Options) -> Option<String> {
    let (unknown, calls) = (survey.without_result, survey.calls);
    let has_status = log.files.iter().any(|file| !file.status_from.is_empty());
    if let Some(name) = options.fields.status.as_ref().filter(|_| !has_status) {
        let name = crate::printable(name);
        return Some(format!(
            "no line has a status in a field named `{name}`; check --status-field"
        ));
    }
    let Results { succeeded, failed_by_words, .. } = survey.results;
    if succeeded == 0 && failed_by_words * 2 > calls && log.named * 2 < failed_by_words {
        return Some(format!(
            "{failed_by_words} of the {calls} calls are error lines with no status, most with no URL or id, and no success was understood; some may not be calls, and the share that failed is not known"
        ));
    }
    let (file, line) = survey.first_without_result.filter(|_| unknown * 10 > calls)?;
    Some(format!(
        "no status or result was understood for {unknown} of {calls} calls, the first at {}:{line}; if a field holds it, name that with --status-field (a table needs a header)",
        log.files.get(file as usize)?.name
    ))
}

fn of_blank_stretch(log: &Log, survey: &Survey) -> Option<String> {
    let Stretch { calls, start, end, file, line } = survey.blank_stretch?;
    let [start, end] = [start, end].map(|at| log.calendar.moment(at));
    Some(format!(
        "most calls from {start} to {end} have no status or result, {calls} in all, the first at {}:{line}; if they got no answer, this was an outage",
        log.files.get(file as usize)?.name
    ))
}

/// Lines that were passed over as further lines about a failure, when too few calls failed for that.
fn of_uncounted_failures(log: &Log, survey: &Survey) -> Option<String> {
    let (calm, untimed) = (survey.played.calm_errors, log.gaps.untimed_failures);
    let outnumber =
        |lines: u64, each: u64| lines >= MANY_ERRORS && lines > survey.results.failed * each;
    if let Some((file, line)) = survey.played.first_calm_error.filter(|_| outnumber(calm, 2)) {
        return Some(format!(
            "{calm} of the lines tell of a failure below the level of a warning, with no status, URL or id, so they were not counted; the first is {}:{line}",
            log.files.get(file as usize)?.name
        ));
    }
    // One stack trace has several such lines.
    outnumber(untimed, 10).then(|| {
        format!("{untimed} of the lines tell of a failed call but have no time, so they were not counted")
    })
}

fn of_times(log: &Log, survey: &Survey, options: &Options) -> Option<String> {
    let (first, last) = survey.span;
    let shown = |at| log.calendar.moment(at);
    let fault = if log.gaps.odd_times * 10 > log.lines.used {
        format!(
            "on {} of the lines, the time is part of a file's name or follows a date that could not be read",
            log.gaps.odd_times
        )
    } else if log.calendar.dated && last > to_nanos(options.now).saturating_add(2 * DAY) {
        format!("the times run to {}, which is in the future", shown(last))
    } else if log.calendar.dated && first < EARLIEST {
        format!("the times start at {}, which is too long ago", shown(first))
    } else if survey.calls >= 20 && last - first < SECOND && first % SECOND == 0 {
        format!("all {} calls have the time {}", survey.calls, shown(first))
    } else {
        return None;
    };
    Some(format!("{fault}; if another field holds the time, name it with --time-field"))
}
