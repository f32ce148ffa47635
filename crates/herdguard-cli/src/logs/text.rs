//! The report, for a terminal.

use std::io::{self, Write};

use herdguard_logs::report::Report;

use super::{facts, spend};
use crate::table::columns;

const COLUMNS: usize = 64;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    writeln!(out, "{}\n", facts::scope(report))?;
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
    let peak = |rates: &[f64]| rates.iter().copied().fold(0.0, f64::max);
    let (calls, failed) = (rates(&timeline.calls), rates(&timeline.failed));
    for (name, rates) in [("calls", &calls), ("failed", &failed)] {
        let bar = |rate: &f64| BARS[((rate / peak(&calls) * 8.0).ceil() as usize).min(8)];
        let bars: String = rates.iter().map(bar).collect();
        writeln!(out, "{name:<13}{bars}  peak {:.1}/s", peak(rates))?;
    }
    for findings in report.findings.chunk_by(|a, b| a.rule == b.rule) {
        let column = |moment| facts::steps_to(timeline, moment) as usize / steps;
        let mark = |place| {
            let mut spans =
                findings.iter().map(|finding| column(&finding.start)..=column(&finding.end));
            if spans.any(|span| span.contains(&place)) { '━' } else { ' ' }
        };
        let marks: String = (0..calls.len()).map(mark).collect();
        writeln!(out, "{:<13}{}", findings[0].rule.name(), marks.trim_end())?;
    }
    let width = calls.len().saturating_sub(timeline.start.clock.len() + 1);
    writeln!(out, "{:<13}{} {:>width$}", "", timeline.start.clock, report.end.clock)
}
