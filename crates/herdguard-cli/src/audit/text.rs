//! The report for people.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use herdguard_audit::{Finding, Report, Severity};

use crate::output::with_commas;

/// With nothing more severe to show, this much advice is shown in full.
const LITTLE_ADVICE: usize = 3;

/// A file's name can hold escape sequences, which a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", with_commas(count as u64), if count == 1 { "" } else { "s" })
}

/// Says which source files were not read, if there are any.
pub fn unread(report: &Report) -> Option<String> {
    let total: usize = report.unread.iter().map(|unread| unread.files).sum();
    let counts =
        report.unread.iter().map(|it| format!("{} {}", with_commas(it.files as u64), it.language));
    let counts = counts.collect::<Vec<_>>().join(", ");
    (total > 0).then(|| {
        format!("Not read: {} in other languages ({counts})", counted(total, "source file"))
    })
}

/// The findings of one severity, by decision.
fn decisions(report: &Report, severity: Severity) -> Vec<Vec<&Finding>> {
    let mut decisions: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for finding in report.findings.iter().filter(|finding| finding.severity == severity) {
        decisions.entry(finding.decision).or_default().push(finding);
    }
    decisions.into_values().collect()
}

fn write_decision(out: &mut dyn Write, findings: &[&Finding]) -> io::Result<()> {
    let Some(first) = findings.first() else { return Ok(()) };
    let (shown, copies): (Vec<&Finding>, Vec<_>) =
        findings.iter().partition(|it| it.head == first.head);
    for finding in &shown {
        let (file, rule) = (printable(&finding.file), finding.rule.name());
        writeln!(out, "{file}:{}: {rule}: {}", finding.line, finding.message)?;
    }
    let heads: BTreeSet<_> = copies.iter().map(|copy| copy.head).collect();
    if !heads.is_empty() {
        let lines: Vec<_> = heads.iter().map(usize::to_string).collect();
        writeln!(
            out,
            "  also: {} {}",
            if lines.len() == 1 { "line" } else { "lines" },
            lines.join(", ")
        )?;
    }
    let mut write_once = |label: &str, part: fn(&Finding) -> &str| {
        let mut seen = BTreeSet::new();
        let mut texts = shown.iter().map(|finding| part(finding)).filter(|text| seen.insert(*text));
        texts.try_for_each(|text| writeln!(out, "  {label:5} {}", text.replace('\n', "\n        ")))
    };
    write_once("code:", |finding| &finding.code)?;
    write_once("why:", |finding| finding.reason)?;
    write_once("fix:", |finding| &finding.fix)?;
    writeln!(out)
}

fn write_sum(out: &mut dyn Write, title: &str, decisions: &[Vec<&Finding>]) -> io::Result<()> {
    let mut rules = BTreeMap::new();
    for finding in decisions.iter().flatten() {
        *rules.entry(finding.rule).or_insert(0) += 1;
    }
    let rules: Vec<_> = rules
        .iter()
        .map(|(rule, count)| format!("{} {}", with_commas(*count), rule.name()))
        .collect();
    let count = counted(decisions.len(), "decision");
    writeln!(out, "{title}: {count} ({}); see them with --all", rules.join(", "))
}

pub fn write(out: &mut dyn Write, report: &Report, all: bool) -> io::Result<()> {
    let [high, advice, tests] = [Severity::High, Severity::Medium, Severity::Low]
        .map(|severity| decisions(report, severity));
    let shows_advice = all || high.is_empty() && advice.len() <= LITTLE_ADVICE;
    for decision in &high {
        write_decision(out, decision)?;
    }
    for (title, decisions, in_full) in
        [("Advice", advice, shows_advice), ("In test code", tests, all)]
    {
        match in_full {
            _ if decisions.is_empty() => {}
            true => {
                writeln!(out, "{title}:\n")?;
                decisions.iter().try_for_each(|decision| write_decision(out, decision))?;
            }
            false => write_sum(out, title, &decisions)?,
        }
    }
    if let Some(unread) = unread(report) {
        writeln!(out, "{unread}")?;
    }
    let findings = counted(report.findings.len(), "finding");
    let (files, lines) = (counted(report.files, "file"), counted(report.lines, "line"));
    write!(out, "{findings} in {files} ({lines})")?;
    if report.ignored > 0 {
        write!(out, "; {} ignored by comments", report.ignored)?;
    }
    if !report.partial.is_empty() {
        write!(out, "; {} read in part", counted(report.partial.len(), "file"))?;
    }
    if !report.skipped.is_empty() {
        write!(out, "; {} skipped", counted(report.skipped.len(), "file"))?;
    }
    writeln!(out)
}
