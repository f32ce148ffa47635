//! The report for people.

use std::io::{self, Write};

use herdguard_audit::Report;

use crate::output::with_commas;

/// A file's name can hold escape sequences, which a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", with_commas(count as u64), if count == 1 { "" } else { "s" })
}

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    for finding in &report.findings {
        let (file, rule) = (printable(&finding.file), finding.rule.name());
        writeln!(out, "{file}:{}: {rule}: {}", finding.line, finding.message)?;
        writeln!(out, "  code: {}", finding.code)?;
        writeln!(out, "  why:  {}", finding.reason)?;
        writeln!(out, "  fix:  {}\n", finding.fix.replace('\n', "\n        "))?;
    }
    let findings = counted(report.findings.len(), "finding");
    let (files, lines) = (counted(report.files, "file"), counted(report.lines, "line"));
    write!(out, "{findings} in {files} ({lines})")?;
    if report.ignored > 0 {
        write!(out, "; {} ignored by comments", report.ignored)?;
    }
    if !report.skipped.is_empty() {
        write!(out, "; {} skipped", counted(report.skipped.len(), "file"))?;
    }
    writeln!(out)
}
