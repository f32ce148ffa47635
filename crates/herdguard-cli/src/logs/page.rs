//! The report, as one page that needs no other file and runs no script.

use askama::Template;
use herdguard_logs::report::{Finding, Report, Timeline};

use super::{facts, rates, spend};

const PLOT_WIDTH: f64 = 790.0;
const PLOT_HEIGHT: f64 = 160.0;
const BAND_HEIGHT: usize = 18;
const TIME_LABELS: usize = 6;

#[derive(Template)]
#[template(config = "src/logs/askama.toml", path = "page.html")]
pub struct Page<'a> {
    pub report: &'a Report,
}

#[derive(Template)]
#[template(config = "src/logs/askama.toml", path = "chart.svg")]
struct Chart {
    height: usize,
    unit: &'static str,
    calls: String,
    failed: String,
    rates: Vec<(f64, f64)>,
    times: Vec<(f64, String)>,
    bands: Vec<Band>,
}

/// When one rule's findings were under way.
struct Band {
    rule: &'static str,
    y: usize,
    /// The left edge and the width of each.
    spans: Vec<(f64, f64)>,
}

impl Chart {
    fn new(timeline: &Timeline, findings: &[Finding]) -> Self {
        let steps = timeline.calls.len().max(1);
        let peak = rates::peak(timeline, &timeline.calls).max(1.0 / timeline.step_seconds);
        let (unit_seconds, unit) = rates::unit(peak);
        let (peak, step_units) = (peak * unit_seconds, timeline.step_seconds / unit_seconds);
        let decade = 10f64.powf((peak / 4.0).log10().floor());
        let grid =
            [1.0, 2.0, 5.0].into_iter().find(|digit| digit * decade * 4.0 >= peak).unwrap_or(10.0)
                * decade;
        let lines = (peak / grid).ceil();
        let x = |step: f64| rounded(step / steps as f64 * PLOT_WIDTH, 10.0);
        let y = |rate: f64| rounded(PLOT_HEIGHT * (1.0 - rate / (lines * grid)), 10.0);
        let outline = |counts: &[u64]| {
            let bar = |(step, &count): (usize, &u64)| {
                format!("V{}H{}", y(count as f64 / step_units), x(step as f64 + 1.0))
            };
            let bars: String = counts.iter().enumerate().map(bar).collect();
            format!("M0 {PLOT_HEIGHT}{bars}V{PLOT_HEIGHT}z")
        };
        let span = |finding: &Finding| {
            let [from, to] =
                [&finding.start, &finding.end].map(|at| x(facts::steps_to(timeline, at)));
            (from, rounded(to - from, 10.0).max(2.0))
        };
        let band = |(row, findings): (usize, &[Finding])| Band {
            rule: findings[0].rule.name(),
            y: PLOT_HEIGHT as usize + 28 + row * BAND_HEIGHT,
            spans: findings.iter().map(span).collect(),
        };
        let bands: Vec<_> =
            findings.chunk_by(|a, b| a.rule == b.rule).enumerate().map(band).collect();
        let labels = timeline
            .starts
            .iter()
            .enumerate()
            .step_by(steps.div_ceil(TIME_LABELS).next_multiple_of(10));
        let rates = (0..=lines as u32).map(|line| f64::from(line) * grid);
        Self {
            height: PLOT_HEIGHT as usize + 64 + bands.len() * BAND_HEIGHT,
            unit,
            calls: outline(&timeline.calls),
            failed: outline(&timeline.failed),
            rates: rates.map(|rate| (y(rate), rounded(rate, 1e6))).collect(),
            times: labels
                .map(|(step, start)| (x(step as f64), rates::label(timeline, start)))
                .collect(),
            bands,
        }
    }

    fn plain(timeline: &Timeline) -> Self {
        Self::new(timeline, &[])
    }

    fn overview(report: &Report) -> Self {
        Self::new(&report.timeline, &report.findings)
    }
}

fn rounded(number: f64, parts: f64) -> f64 {
    (number * parts).round() / parts
}
