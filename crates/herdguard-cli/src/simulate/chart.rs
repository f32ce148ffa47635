//! One small chart for each policy, all on the same scales, as a single SVG image.

use std::time::Duration;

use askama::Template;
use herdguard_sim::scenario::{Scenario, per_second};

use super::report::{Report, Row, millis, time};
use crate::output::{money, with_commas};

/// The area that a panel's data is drawn in.
const PLOT_WIDTH: f64 = 400.0;
const PLOT_HEIGHT: f64 = 110.0;

/// From one panel to the next, with their labels.
const COLUMN: usize = 475;
const ROW: usize = 180;
const LEGEND: usize = 44;

#[derive(Template)]
#[template(config = "src/simulate/askama.toml", path = "chart.svg")]
pub struct Chart {
    title: String,
    width: usize,
    height: usize,
    panels: Vec<Panel>,
    /// The left edge and the width of each span of trouble.
    troubles: Vec<(f64, f64)>,
    /// `None` if it is far above all the lines.
    capacity: Option<f64>,
    times: Vec<(f64, String)>,
    rates: Vec<(f64, String)>,
}

struct Panel {
    x: usize,
    y: usize,
    policy: &'static str,
    verdict: String,
    calls: String,
    served: String,
}

impl Chart {
    pub fn new(scenario: &Scenario, report: &Report) -> Self {
        let highest = report.results.iter().flat_map(|Row { series, .. }| {
            [&series.calls, &series.served].map(|counts| report.per_second(series, counts)).concat()
        });
        let highest = highest.fold(1.0, f64::max);
        let rate_step = round_step(highest / 4.0, (0..12).flat_map(decade));
        let top = (highest / rate_step as f64).ceil() * rate_step as f64;
        let x = |at: u64| {
            tenths(at.min(report.duration_ms) as f64 / report.duration_ms as f64 * PLOT_WIDTH)
        };
        let y = |rate: f64| tenths(PLOT_HEIGHT * (1.0 - rate / top));

        let panel = |(index, row): (usize, &Row)| {
            let points = |counts| {
                let rates = report.per_second(&row.series, counts);
                let middle = |index: usize| (2 * index as u64 + 1) * row.series.step_ms / 2;
                let point = |(index, &rate)| format!("{},{} ", x(middle(index)), y(rate));
                rates.iter().enumerate().map(point).collect()
            };
            Panel {
                x: index % 2 * COLUMN,
                y: LEGEND + index / 2 * ROW,
                policy: row.policy,
                verdict: verdict(scenario, row),
                calls: points(&row.series.calls),
                served: points(&row.series.served),
            }
        };
        let trouble = |(from, to): (Duration, Duration)| {
            (x(millis(from)), tenths(x(millis(to)) - x(millis(from))).max(2.0))
        };
        let clock_steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400];
        let time_step = 1000 * round_step(report.duration_ms as f64 / 6000.0, clock_steps);
        let capacity = per_second(scenario.api.capacity);
        Self {
            title: report.scenario.clone(),
            width: 2 * COLUMN + 10,
            height: LEGEND + report.results.len().div_ceil(2) * ROW,
            panels: report.results.iter().enumerate().map(panel).collect(),
            troubles: scenario.troubles().map(trouble).collect(),
            capacity: (capacity <= top).then(|| y(capacity)),
            times: ticks(report.duration_ms, time_step).map(|at| (x(at), time(at))).collect(),
            rates: (ticks(top as u64, rate_step).map(|rate| (y(rate as f64), with_commas(rate))))
                .collect(),
        }
    }
}

fn verdict(scenario: &Scenario, row: &Row) -> String {
    // Tokens make some calls far dearer than others, which the lines cannot show.
    if let Some(cost) = row.cost.as_ref().filter(|_| scenario.llm.is_some()) {
        let cost = money(&cost.amount, cost.currency.as_deref());
        return format!("{} calls, {cost}", with_commas(row.calls));
    }
    let recovery = match row.recovery_ms {
        Some(0) => "no delay in recovery".to_owned(),
        Some(after) => format!("recovers in {}", time(after)),
        None => "does not recover".to_owned(),
    };
    format!("{} calls, {recovery}", with_commas(row.calls))
}

fn decade(power: u32) -> [u64; 3] {
    [1, 2, 5].map(|digit| digit * 10u64.pow(power))
}

fn round_step(least: f64, steps: impl IntoIterator<Item = u64>) -> u64 {
    steps.into_iter().find(|&step| step as f64 >= least).unwrap_or(least.ceil() as u64)
}

fn ticks(last: u64, step: u64) -> impl Iterator<Item = u64> {
    (0..=last / step).map(move |index| index * step)
}

fn tenths(length: f64) -> f64 {
    (length * 10.0).round() / 10.0
}
