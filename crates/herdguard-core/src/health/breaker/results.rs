//! A route's results over the whole fleet, which each instance adds up for itself.
//!
//! Failures count together, so that twelve instances do not each need a run of their own. An
//! instance tells of its results only when one is a failure, or ends a run of them. So while the
//! API is well, the fleet says nothing.

use super::Signal;
use super::history::run_needed;
use crate::call::Trip;
use crate::policy::{BreakerPolicy, Percent};
use crate::sync::Results;

/// How many results the failure rate is a mean of, and how many the steady one is.
const RECENT_OVER: f64 = 32.0;
const STEADY_OVER: f64 = 256.0;

/// A run with failures from this many other instances is not down to any one's network.
const WITNESSES: usize = 8;

#[derive(Debug, Default)]
pub(super) struct FleetResults {
    /// Whether there are other instances, and the store is up.
    pub has_peers: bool,
    /// This instance's, since it last told of them.
    untold: Results,
    /// The failures in a row, and the first few other instances that had them.
    run: u32,
    witnesses: Vec<u64>,
    /// Moving means of the results before the run.
    failure_rate: f64,
    steady_rate: f64,
}

impl FleetResults {
    pub fn record(&mut self, signal: Signal) {
        let untold = &mut self.untold;
        match signal {
            _ if !self.has_peers => {}
            Signal::Success => {
                untold.successes = untold.successes.saturating_add(1);
                if self.run > 0 {
                    untold.new_run = Some(0);
                }
                self.add(Results { successes: 1, failures: 0, new_run: Some(0) });
            }
            Signal::Failure => {
                untold.failures = untold.failures.saturating_add(1);
                untold.new_run = untold.new_run.map(|run| run.saturating_add(1));
                self.add(Results { successes: 0, failures: 1, new_run: None });
            }
            _ => {}
        }
    }

    pub fn hear(&mut self, results: Results, author: u64) {
        self.add(results);
        let is_in_run = results.new_run.unwrap_or(results.failures) > 0;
        if is_in_run && self.witnesses.len() < WITNESSES && !self.witnesses.contains(&author) {
            self.witnesses.push(author);
        }
    }

    fn add(&mut self, Results { successes, failures, new_run }: Results) {
        let in_run = new_run.unwrap_or(failures).min(failures);
        if new_run.is_some() {
            self.blend(1.0, self.run);
            self.end_run();
        }
        self.run = self.run.saturating_add(in_run);
        // The order of the rest is not known, so each counts as their mean.
        let count = successes.saturating_add(failures - in_run);
        self.blend(f64::from(failures - in_run) / f64::from(count.max(1)), count);
    }

    fn blend(&mut self, value: f64, times: u32) {
        for (mean, over) in
            [(&mut self.failure_rate, RECENT_OVER), (&mut self.steady_rate, STEADY_OVER)]
        {
            *mean = value + (*mean - value) * power(1.0 - 1.0 / over, times);
        }
    }

    /// For a run that was an outage, and so is no part of the usual failure rate.
    pub fn end_run(&mut self) {
        self.run = 0;
        self.witnesses.clear();
    }

    pub fn has_news(&self) -> bool {
        self.untold.failures > 0 || self.untold.new_run.is_some()
    }

    pub fn take_news(&mut self) -> Option<Results> {
        self.has_news().then(|| std::mem::take(&mut self.untold))
    }

    pub fn is_widespread(&self) -> bool {
        self.witnesses.len() >= WITNESSES
    }

    /// Alone, an instance's own history knows better: it reads runs in the order of sending.
    pub fn trip(&self) -> Option<Trip> {
        let is_tripped = self.has_peers && self.run > 0 && self.run >= self.run_needed();
        is_tripped.then_some(Trip::Run { failures: self.run })
    }

    /// Each instance sees a small sample, so in a fleet one of them soon meets a bad one by chance.
    /// A failure rate is believed if the fleet's agrees, or if it is halfway from there to 100%.
    pub fn explain_away(&self, trip: Trip, policy: &BreakerPolicy) -> bool {
        let threshold = policy.failure_rate.millionths();
        match trip {
            _ if !self.has_peers => false,
            Trip::FailureRate { failures, calls } => {
                let beyond_chance = threshold.midpoint(Percent::whole(100).millionths());
                self.failure_rate * 1e6 < f64::from(threshold)
                    && !Percent::from_millionths(beyond_chance).reached_by(failures, calls)
            }
            Trip::Run { failures } => failures < self.run_needed(),
            _ => false,
        }
    }

    /// The fleet's rate swings widely, and a run that follows a lucky spell is still only chance.
    fn run_needed(&self) -> u32 {
        run_needed(self.steady_rate.max(self.failure_rate))
    }
}

/// By multiplication, since `powi` may round differently between platforms.
fn power(mut factor: f64, mut times: u32) -> f64 {
    let mut product = 1.0;
    while times > 0 {
        if times % 2 == 1 {
            product *= factor;
        }
        factor *= factor;
        times /= 2;
    }
    product
}
