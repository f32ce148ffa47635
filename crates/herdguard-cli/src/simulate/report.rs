//! The report of a run. It is the JSON, and the table and the page are drawn from it.

use std::time::Duration;

use herdguard_config::units::{format_duration, format_frequency};
use herdguard_sim::scenario::Scenario;
use herdguard_sim::{Counts, Policy, Results};
use serde::Serialize;

use super::file::NamedScenario;
use crate::output::{money, with_commas};

/// The most points in a series. Steps are merged to keep within it.
const MAX_POINTS: usize = 600;

#[derive(Serialize)]
pub struct Report {
    pub scenario: String,
    pub description: String,
    pub seed: u64,
    pub duration_ms: u64,
    pub trouble_ends_ms: u64,
    pub results: Vec<Row>,
    /// The run's main figures, in words.
    #[serde(skip)]
    pub summary: String,
}

#[derive(Serialize)]
pub struct Row {
    pub policy: &'static str,
    pub requests: u64,
    pub served: u64,
    pub failed: u64,
    pub unfinished: u64,
    pub calls: u64,
    pub wasted_calls: u64,
    /// `None` unless the API can crash.
    pub crashes: Option<u64>,
    pub amplification: f64,
    pub peak_per_second: f64,
    pub recovery_ms: Option<u64>,
    pub cost: Option<Cost>,
    pub alerts: Vec<Alert>,
    pub series: Series,
}

#[derive(Serialize)]
pub struct Cost {
    pub amount: String,
    pub currency: Option<String>,
}

#[derive(Serialize)]
pub struct Alert {
    pub rule: &'static str,
    pub at_ms: u64,
    pub request: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
}

/// Counts in each step.
#[derive(Serialize)]
pub struct Series {
    pub step_ms: u64,
    pub calls: Vec<u64>,
    pub served: Vec<u64>,
    pub failed: Vec<u64>,
}

pub fn millis(span: Duration) -> u64 {
    span.as_millis() as u64
}

pub fn time(millis: u64) -> String {
    format_duration(Duration::from_millis(millis))
}

impl Report {
    pub fn new(
        named: &NamedScenario,
        seed: u64,
        settings: String,
        runs: &[(Policy, Results)],
    ) -> Self {
        let scenario = &named.scenario;
        let summary = format!(
            "{} at {}; instances: {}; capacity: {}; seed: {seed}; guard: {settings}",
            format_duration(scenario.duration),
            format_frequency(scenario.traffic.rate),
            with_commas(scenario.instances.into()),
            format_frequency(scenario.api.capacity),
        );
        Self {
            scenario: named.name.clone(),
            description: named.description.clone(),
            seed,
            duration_ms: millis(scenario.duration),
            trouble_ends_ms: millis(scenario.trouble_ends()),
            results: runs.iter().map(|(policy, run)| Row::new(scenario, *policy, run)).collect(),
            summary,
        }
    }

    /// The headings of [`Row::cells`].
    pub fn headings(&self) -> Vec<&'static str> {
        let priced = self.results.iter().any(|row| row.cost.is_some());
        let always = ["Policy", "Calls", "Amplification", "Peak/s", "Recovery", "Failed"];
        let can_crash = self.results.iter().any(|row| row.crashes.is_some());
        always
            .into_iter()
            .chain(can_crash.then_some("Crashes"))
            .chain(priced.then_some("Cost"))
            .collect()
    }

    /// One of a row's series as rates. The last step may be shorter than the others.
    pub fn per_second(&self, series: &Series, counts: &[u64]) -> Vec<f64> {
        let rate = |(index, &count): (usize, &u64)| {
            let left = self.duration_ms.saturating_sub(index as u64 * series.step_ms);
            count as f64 * 1000.0 / series.step_ms.min(left).max(1) as f64
        };
        counts.iter().enumerate().map(rate).collect()
    }
}

impl Row {
    fn new(scenario: &Scenario, policy: Policy, run: &Results) -> Self {
        let Counts { calls, served, failed } = run.total;
        let busiest = run.steps.iter().map(|step| step.calls).max().unwrap_or(0);
        let merged = run.steps.len().div_ceil(MAX_POINTS).max(1);
        let series = |figure: fn(&Counts) -> u64| {
            run.steps.chunks(merged).map(|steps| steps.iter().map(figure).sum()).collect()
        };
        let alerts = run.alerts.iter().map(|alert| Alert {
            rule: alert.rule.name(),
            at_ms: millis(alert.at),
            request: alert.request.clone(),
            tool: alert.tool.clone(),
        });
        let ratio = |part: u64, whole: u64| (part * 1000 / whole.max(1)) as f64 / 1000.0;
        Self {
            policy: policy.name(),
            requests: run.requests,
            served,
            failed,
            unfinished: run.requests - served - failed,
            calls,
            wasted_calls: run.wasted,
            crashes: scenario.api.cold_start.and_then(|cold| cold.crash).map(|_| run.crashes),
            amplification: ratio(calls, run.requests),
            peak_per_second: ratio(busiest * 1000, millis(scenario.step)),
            recovery_ms: run.recovery.map(millis),
            cost: (run.cost.clone())
                .map(|cost| Cost { amount: cost.amount.to_string(), currency: cost.currency }),
            alerts: alerts.collect(),
            series: Series {
                step_ms: millis(scenario.step) * merged as u64,
                calls: series(|step| step.calls),
                served: series(|step| step.served),
                failed: series(|step| step.failed),
            },
        }
    }

    pub fn cells(&self) -> Vec<String> {
        let always = [
            self.policy.to_owned(),
            with_commas(self.calls),
            format!("{:.2}×", self.amplification),
            with_commas(self.peak_per_second.ceil() as u64),
            self.recovery_ms.map_or("not yet".to_owned(), time),
            with_commas(self.failed),
        ];
        let cost = self.cost.iter().map(|cost| money(&cost.amount, cost.currency.as_deref()));
        always.into_iter().chain(self.crashes.map(with_commas)).chain(cost).collect()
    }

    pub fn alerts_in_words(&self) -> String {
        let each = self.alerts.iter().map(|alert| {
            let tool = alert.tool.as_ref().map(|tool| format!(" ({tool})")).unwrap_or_default();
            format!("{} {}{tool}", alert.rule, time(alert.at_ms))
        });
        if self.alerts.is_empty() { "-".to_owned() } else { each.collect::<Vec<_>>().join(", ") }
    }
}
