//! The report, for a terminal.

use std::io::{self, Write};

use herdguard_logs::report::Report;

use super::{facts, rates, spend};
use crate::table::columns;

const COLUMNS: usize = 64;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    writeln!(out, "{}", facts::scope(report))?;
    writeln!(out, "{}\n", facts::reading(report).join("\n"))?;
    timeline(out, report)?;
    if let Some(spent) = &report.spend {
        writeln!(out, "\n{}.", spend::headline(spent))?;
        if !spent.models.is_empty() {
            columns(out, &spend::HEADINGS, spend::rows(spent))?;
        }
        spend::notes(spent).iter().try_for_each(|note| writeln!(out, "{note}"))?;
    }
    for finding in &report.findings {
        writeln!(out, "\n{}: {}", finding.rule.name(), finding.message)?;
        for (name, lines) in facts::of(finding) {
            for (nth, line) in lines.iter().enumerate() {
                writeln!(out, "  {:<10}{line}", if nth == 0 { name } else { "" })?;
            }
        }
    }
    writeln!(out, "\n{}. {}.", facts::verdict(report), facts::lines(report))?;
    report.doubts.iter().try_for_each(|doubt| writeln!(out, "Not understood: {doubt}"))?;
    let Some(sample) = &report.lines.first_unused else { return Ok(()) };
    writeln!(out, "First unused line, {}:{}: {}", sample.file, sample.line, sample.text)
}

fn timeline(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let timeline = &report.timeline;
    let steps = timeline.calls.len().div_ceil(COLUMNS).max(1);
    let rates = |counts: &[u64]| -> Vec<f64> {
        let rate = |counts: &[u64]| {
            counts.iter().sum::<u64>() as f64 / counts.len() as f64 / timeline.step_seconds
        };
        counts.chunks(steps).map(rate).collect()
    };
    let margin = report.findings.iter().map(|it| it.rule.name().len() + 1).fold(13, usize::max);
    let peak = |rates: &[f64]| rates.iter().copied().fold(0.0, f64::max);
    let (calls, failed) = (rates(&timeline.calls), rates(&timeline.failed));
    for (name, rates, counts) in
        [("calls", &calls, &timeline.calls), ("failed", &failed, &timeline.failed)]
    {
        let bar = |rate: &f64| BARS[((rate / peak(&calls) * 8.0).ceil() as usize).min(8)];
        let bars: String = rates.iter().map(bar).collect();
        writeln!(
            out,
            "{name:<margin$}{bars}  peak {}",
            rates::shown(rates::peak(timeline, counts))
        )?;
    }
    for findings in report.findings.chunk_by(|a, b| a.rule == b.rule) {
        let column = |moment| facts::steps_to(timeline, moment) as usize / steps;
        let mark = |place| {
            let mut spans =
                findings.iter().map(|finding| column(&finding.start)..=column(&finding.end));
            if spans.any(|span| span.contains(&place)) { '━' } else { ' ' }
        };
        let marks: String = (0..calls.len()).map(mark).collect();
        writeln!(out, "{:<margin$}{}", findings[0].rule.name(), marks.trim_end())?;
    }
    let [start, end] = [&timeline.start, &report.end].map(|at| rates::label(timeline, at));
    let width = calls.len().saturating_sub(start.len() + 1);
    writeln!(out, "{:<margin$}{start} {end:>width$}", "")?;
    writeln!(out, "{:<margin$}{}.", "", rates::legend(report))
}
