//! The counting. Its size follows the length of a run, and not the number of requests.

use std::time::Duration;

use herdguard_core::Time;
use herdguard_core::detect::Cost;

use crate::alerts::Fired;
use crate::fleet::{Arrival, Kind, START};
use crate::scenario::Scenario;

const SECOND: Duration = Duration::from_secs(1);

/// A second is one of full service if this share of its new requests are served in time.
const FULL_SERVICE_PERCENT: u64 = 95;

/// The seconds of full service that must end a run, so that a lull is not taken for recovery.
const PROOF: usize = 10;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Attempts sent to the API.
    pub calls: u64,
    /// Requests that ended well, and that were given up.
    pub served: u64,
    pub failed: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Results {
    /// Those that were neither served nor failed were still in progress at the end.
    pub requests: u64,
    pub total: Counts,
    /// Calls that the API worked on and answered after their caller had left.
    pub wasted: u64,
    /// How often the API went down again under load, while it was cold.
    pub crashes: u64,
    /// One for each of the scenario's steps.
    pub steps: Vec<Counts>,
    /// From the end of the trouble to lasting full service, if that came.
    pub recovery: Option<Duration>,
    pub cost: Option<Cost>,
    pub alerts: Vec<Fired>,
}

/// The steady requests that arrived in one second.
#[derive(Clone, Copy, Default)]
struct Cohort {
    arrived: u64,
    served_in_time: u64,
}

pub(crate) struct Record<'a> {
    scenario: &'a Scenario,
    pub results: Results,
    /// Leaves out the last seconds, whose requests have not had their time when the run ends.
    cohorts: Vec<Cohort>,
}

impl<'a> Record<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let steps = scenario.duration.as_nanos().div_ceil(scenario.step.as_nanos().max(1));
        let judged = scenario.duration.saturating_sub(scenario.client.timeout).as_secs();
        let steps = vec![Counts::default(); steps as usize];
        let results = Results { steps, ..Results::default() };
        Self { scenario, results, cohorts: vec![Cohort::default(); judged as usize] }
    }

    pub fn count(&mut self, now: Time, add: impl Fn(&mut Counts)) {
        add(&mut self.results.total);
        self.results.steps.get_mut(index(now, self.scenario.step)).map(add);
    }

    pub fn begin(&mut self, request: &Arrival) {
        self.results.requests += 1;
        if let Some(cohort) = self.cohort(request) {
            cohort.arrived += 1;
        }
    }

    pub fn end(&mut self, request: &Arrival, served: bool, now: Time) {
        self.count(now, |counts| {
            *if served { &mut counts.served } else { &mut counts.failed } += 1
        });
        let in_time = served && now.since(request.at) <= self.scenario.client.timeout;
        if let Some(cohort) = self.cohort(request) {
            cohort.served_in_time += u64::from(in_time);
        }
    }

    fn cohort(&mut self, request: &Arrival) -> Option<&mut Cohort> {
        self.cohorts.get_mut(index(request.at, SECOND)).filter(|_| request.kind == Kind::Steady)
    }

    pub fn finish(self) -> Results {
        let is_poor = |one: &Cohort| one.served_in_time * 100 < one.arrived * FULL_SERVICE_PERCENT;
        let well_from = self.cohorts.iter().rposition(is_poor).map_or(0, |last| last + 1);
        let proof = self.cohorts.iter().skip(well_from).filter(|one| one.arrived > 0).count();
        let recovery = (well_from == 0 || proof >= PROOF).then(|| {
            Duration::from_secs(well_from as u64).saturating_sub(self.scenario.trouble_ends())
        });
        Results { recovery, ..self.results }
    }
}

fn index(at: Time, step: Duration) -> usize {
    ((at.as_nanos() - START.as_nanos()) / (step.as_nanos() as u64).max(1)) as usize
}
