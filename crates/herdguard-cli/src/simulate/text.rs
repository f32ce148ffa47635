//! The report, for a terminal.

use std::io::{self, Write};

use super::report::{Report, Row, time};
use crate::table::columns;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SPARK_WIDTH: usize = 24;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    match report.description.as_str() {
        "" => writeln!(out, "{}", report.scenario)?,
        description => writeln!(out, "{}: {description}", report.scenario)?,
    }
    writeln!(out, "{}\n", report.summary)?;

    let rates = |row: &Row| report.per_second(&row.series, &row.series.calls);
    let top = report.results.iter().flat_map(rates).fold(f64::MIN_POSITIVE, f64::max);
    let rows =
        report.results.iter().map(|row| [row.cells(), vec![spark(&rates(row), top)]].concat());
    columns(out, &[report.headings(), vec!["Calls over time"]].concat(), rows.collect())?;

    writeln!(
        out,
        "\nRecovery counts from {}, when the trouble ends.",
        time(report.trouble_ends_ms)
    )?;
    if report.results.iter().all(|row| row.alerts.is_empty()) {
        return writeln!(out, "No alert fired.");
    }
    writeln!(out, "\nFirst alerts (the guard's detectors watch every policy):")?;
    let width = report.results.iter().map(|row| row.policy.len()).max().unwrap_or(0);
    (report.results.iter())
        .try_for_each(|row| writeln!(out, "{:width$}  {}", row.policy, row.alerts_in_words()))
}

/// Each bar is the highest of its span, so that a short burst is not averaged away.
fn spark(rates: &[f64], top: f64) -> String {
    let bar = |span: &[f64]| {
        let share = span.iter().copied().fold(0.0, f64::max) / top;
        BARS[((share * BARS.len() as f64) as usize).min(BARS.len() - 1)]
    };
    rates.chunks(rates.len().div_ceil(SPARK_WIDTH).max(1)).map(bar).collect()
}
