//! The evidence on which a breaker opens.
//!
//! "Half of the last 20" alone is a trap: on a busy API that fails 30% of its calls, chance
//! meets it every few moments. So the rate is taken over five seconds when those hold more calls,
//! and a sudden outage is caught instead by a run of failures that chance cannot explain.

use std::collections::VecDeque;
use std::time::Duration;

use crate::call::Trip;
use crate::collections::SlidingCounter;
use crate::policy::BreakerPolicy;
use crate::time::Time;

const SPAN: Duration = Duration::from_secs(5);
const SHORTEST_RUN: u32 = 8;
const MAX_RUN: u32 = 200;

/// A run is unexplained if the recent failure rate gives it less than this chance.
const CHANCE: f64 = 1e-6;

/// How many attempts are kept in the order that they were sent.
const TRAIL: usize = 1024;

/// How many results just before a run show what was normal, besides the five seconds.
const LEAD_IN: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    Pending,
    /// In flight, but its request has failed before, so another failure would not count.
    PendingRepeat,
    Success,
    Failure,
    Neutral,
}

pub(super) enum Finding {
    Well,
    /// Half of a run has failed, and the attempts in flight are enough to settle it.
    Suspect,
    Tripped(Trip),
}

#[derive(Debug)]
pub(super) struct History {
    recent: SlidingCounter,
    last: VecDeque<bool>,
    /// Runs are read in the order of sending. In the order of arrival, quick failures overtake
    /// slow successes and look like a run.
    trail: VecDeque<Mark>,
    /// The serial number of the next attempt.
    next: u64,
    /// One past the latest attempt that succeeded. No run can begin before it.
    run_from: u64,
}

impl History {
    pub fn new() -> Self {
        let (last, trail) = Default::default();
        Self { recent: SlidingCounter::new(SPAN), last, trail, next: 0, run_from: 0 }
    }

    pub fn on_send(&mut self, failed_before: bool) -> u64 {
        if self.trail.len() == TRAIL {
            self.trail.pop_front();
        }
        self.trail.push_back(if failed_before { Mark::PendingRepeat } else { Mark::Pending });
        self.next += 1;
        self.next - 1
    }

    fn place(&self, serial: u64) -> Option<usize> {
        self.trail.len().checked_sub(usize::try_from(self.next.checked_sub(serial)?).ok()?)
    }

    pub fn record(
        &mut self,
        serial: u64,
        mark: Mark,
        now: Time,
        policy: &BreakerPolicy,
    ) -> Finding {
        let place = self.place(serial);
        if let Some(slot) = place.and_then(|place| self.trail.get_mut(place)) {
            *slot = mark;
        }
        if mark == Mark::Neutral {
            return Finding::Well;
        }
        self.recent.add(now, mark == Mark::Failure);
        self.last.push_back(mark == Mark::Failure);
        while self.last.len() > policy.window as usize {
            self.last.pop_front();
        }
        if mark == Mark::Success {
            self.run_from = self.run_from.max(serial + 1);
            return Finding::Well;
        }
        let (failures, calls) = self.sample(now);
        if calls >= policy.window.into() && policy.failure_rate.reached_by(failures, calls) {
            return Finding::Tripped(Trip::FailureRate { failures, calls });
        }
        match place {
            Some(place) if serial >= self.run_from => self.judge_run(place, failures, calls),
            _ => Finding::Well,
        }
    }

    /// Failures and calls, over the last `window` calls or five seconds, whichever holds more.
    fn sample(&self, now: Time) -> (u64, u64) {
        let [successes, failures] = self.recent.counts(now);
        if successes + failures >= self.last.len() as u64 {
            (failures, successes + failures)
        } else {
            (self.last.iter().filter(|&&failed| failed).count() as u64, self.last.len() as u64)
        }
    }

    fn judge_run(&self, place: usize, failures: u64, calls: u64) -> Finding {
        let breaks =
            |mark: &Mark| matches!(mark, Mark::Pending | Mark::PendingRepeat | Mark::Success);
        let start = self.trail.range(..place).rposition(breaks).map_or(0, |before| before + 1);
        let end =
            self.trail.range(place..).position(breaks).map_or(self.trail.len(), |n| place + n);
        let count = |marks: &mut dyn Iterator<Item = &Mark>, kind| {
            marks.filter(|&&mark| mark == kind).count() as u32
        };
        let run = count(&mut self.trail.range(start..end), Mark::Failure);
        if run < SHORTEST_RUN / 2 {
            return Finding::Well;
        }

        // The five seconds are slow to show an API that has only just turned flaky.
        let lead_in = || self.trail.range(start.saturating_sub(LEAD_IN)..start);
        let lead_failures = count(&mut lead_in(), Mark::Failure);
        let lead_calls = lead_failures + count(&mut lead_in(), Mark::Success);
        let before = |total: u64| total.saturating_sub(run.into());
        let rate = share(before(failures), before(calls))
            .max(share(lead_failures.into(), lead_calls.into()));

        let needed = run_needed(rate);
        let in_flight = count(&mut self.trail.range(end..), Mark::Pending);
        if run >= needed {
            Finding::Tripped(Trip::Run { failures: run })
        } else if run >= needed / 2 && run + in_flight >= needed {
            Finding::Suspect
        } else {
            Finding::Well
        }
    }
}

/// The extra call keeps one failure in a tiny sample from passing for a rate of 100%.
fn share(failures: u64, calls: u64) -> f64 {
    failures as f64 / (calls + 1) as f64
}

/// By multiplication, since logarithms differ between platforms.
pub(super) fn run_needed(failure_rate: f64) -> u32 {
    let mut chance = 1.0;
    let unexplained = (1..=MAX_RUN).find(|_| {
        chance *= failure_rate;
        chance < CHANCE
    });
    unexplained.unwrap_or(MAX_RUN).max(SHORTEST_RUN)
}
