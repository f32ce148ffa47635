//! What the terminal and the page both say.

use herdguard_logs::MAX_LINE;
use herdguard_logs::report::{Count, Finding, Guarded, Moment, Origin, Report, Timeline};

use super::{guard, rates, spend};
use crate::output::{money, with_commas};

const NAMED: usize = 5;

pub fn counted(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", with_commas(count), if count == 1 { "" } else { "s" })
}

fn span(start: &Moment, end: &Moment) -> String {
    if start.date == end.date {
        format!("{start} to {}", end.clock)
    } else {
        format!("{start} to {end}")
    }
}

pub fn verdict(report: &Report) -> String {
    match (report.findings.len() as u64, report.findings_omitted) {
        (0, _) if !report.doubts.is_empty() => {
            "No verdict: part of the log was not understood".to_owned()
        }
        (0, _) if report.results.failed > 0 => {
            let (failed, calls) =
                (with_commas(report.results.failed), counted(report.calls, "call"));
            format!("No findings, though {failed} of {calls} {}", failed_or_refused(report))
        }
        (0, _) => "No findings".to_owned(),
        (found, 0) => counted(found, "finding"),
        (found, omitted) => format!("{}, and {omitted} more left out", counted(found, "finding")),
    }
}

pub fn scope(report: &Report) -> String {
    let files = match &report.files[..] {
        [file] => file.name.clone(),
        files => counted(files.len() as u64, "file"),
    };
    let mut formats: Vec<_> = report.files.iter().filter_map(|file| file.format).collect();
    formats.sort_unstable();
    formats.dedup();
    let (calls, span) = (counted(report.calls, "call"), span(&report.start, &report.end));
    format!("{calls} in {files} ({}), {span}", formats.join(", "))
}

fn failed_or_refused(report: &Report) -> &'static str {
    if report.guard.iter().any(|it| it.refused > 0) { "failed or were refused" } else { "failed" }
}

fn origins<'a>(all: impl Iterator<Item = &'a Origin>, text: &str) -> Option<String> {
    let mut names = Vec::new();
    for origin in all {
        let name = origin.field.as_ref().map_or(text.to_owned(), |field| format!("`{field}`"));
        if !names.contains(&name) && names.len() < NAMED {
            names.push(name);
        }
    }
    (!names.is_empty()).then(|| names.join(" or "))
}

/// How the calls ended, what the guard did, and where the times and the statuses were read.
pub fn reading(report: &Report) -> Vec<String> {
    let upstream = |it: &Guarded| format!("Guard, {}: {}.", it.upstream, guard::summary(it));
    let mut lines: Vec<_> = report.guard.iter().map(upstream).collect();
    let results = report.results;
    if report.guard.is_empty() || report.files.iter().any(|file| file.format != Some("herdguard")) {
        let [succeeded, failed, by_words, unknown] =
            [results.succeeded, results.failed, results.failed_by_words, results.unknown]
                .map(with_commas);
        let mut text = format!("{succeeded} succeeded, {failed} {}", failed_or_refused(report));
        if results.failed_by_words > 0 {
            text += &format!(" ({by_words} with no status)");
        }
        if results.unknown > 0 {
            text += &format!(", {unknown} with no result understood");
        }
        lines.insert(0, text + ".");
    }
    let files = || report.files.iter();
    let time = origins(files().flat_map(|file| &file.time_from), "the line's own stamp");
    let status = origins(files().flat_map(|file| &file.status_from), "the line's text");
    let status = status.map_or(
        "No line has a status, so results are from words such as `failed`".to_owned(),
        |from| format!("The status is from {from}"),
    );
    lines.push(format!("The time is from {}. {status}.", time.unwrap_or_default()));
    if !report.has_durations {
        lines.push(
            "No duration of a success was read, so slowdowns were not looked for.".to_owned(),
        );
    }
    lines
}

/// What became of the lines.
pub fn lines(report: &Report) -> String {
    let (lines, why) = (&report.lines, report.lines.unused_because);
    let mut text =
        format!("{} read, {} used", counted(lines.total, "line"), with_commas(lines.used));
    if lines.filtered > 0 {
        text += &format!(", {} filtered out", with_commas(lines.filtered));
    }
    let too_long = format!("longer than {} KiB", MAX_LINE / 1024);
    let reasons = [
        (why.no_time, "with no time"),
        (why.no_call, "not about a call"),
        (why.too_long, &too_long),
        (why.stray_time, "with a stray time"),
    ];
    let reasons = reasons.iter().filter(|(count, _)| *count > 0);
    let reasons: Vec<_> =
        reasons.map(|(count, why)| format!("{} {why}", with_commas(*count))).collect();
    if !reasons.is_empty() {
        text +=
            &format!(", {} could not be used ({})", with_commas(lines.unused), reasons.join(", "));
    }
    text
}

fn listed(counts: &[Count]) -> impl Iterator<Item = String> {
    counts.iter().take(NAMED).map(|count| format!("{} ({})", count.name, with_commas(count.calls)))
}

/// Each fact's name, and its lines.
pub fn of(finding: &Finding) -> Vec<(&'static str, Vec<String>)> {
    let rate = rates::shown(finding.calls as f64 / finding.duration_seconds.max(1.0));
    let [calls, failed] = [finding.calls, finding.failed].map(with_commas);
    let calls = finding
        .guard
        .as_ref()
        .map_or(format!("{calls} at {rate}, {failed} failed"), guard::summary);
    let sources = listed(&finding.top_sources).collect::<Vec<_>>().join(", ");
    let sources = match finding.source_count {
        0 => "not named in the log".to_owned(),
        1 => format!("one: {sources}"),
        count @ ..=NAMED => format!("{count}: {sources}"),
        count => format!("{count}: {sources}, …"),
    };
    let cost = finding.cost.iter().map(|cost| money(&cost.amount, cost.currency.as_deref()));
    let mut facts = vec![
        ("upstream", finding.upstream.iter().cloned().collect()),
        ("when", vec![span(&finding.start, &finding.end)]),
        ("calls", vec![calls]),
        ("period", finding.period_seconds.iter().map(|period| format!("{period} s")).collect()),
        ("top keys", listed(&finding.top_keys).collect()),
        ("sources", vec![sources]),
        ("cost", cost.collect()),
        ("spent", spend::sum(&finding.spent).into_iter().collect()),
        ("first at", vec![format!("{}:{}", finding.file, finding.line)]),
        ("fix", vec![finding.fix.to_owned()]),
    ];
    facts.retain(|(_, lines)| !lines.is_empty());
    facts
}

/// Where a moment is on a timeline, in steps.
pub fn steps_to(timeline: &Timeline, moment: &Moment) -> f64 {
    (moment.nanos - timeline.start.nanos) as f64 / 1e9 / timeline.step_seconds
}
