//! The production detectors, one set to an instance, and when each rule first fired.

use std::collections::BTreeMap;
use std::time::Duration;

use herdguard_core::detect::{Change, Detectors, Rule, Thresholds};
use herdguard_core::policy::UpstreamPolicy;
use herdguard_core::{Event, Fingerprint, LimitId, Time, Usage};

use crate::fleet::{Arrival, START};
use crate::scenario::{Agent, Scenario, Traffic};

/// The first alert of one rule, on any instance.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fired {
    pub rule: Rule,
    pub at: Duration,
    pub request: Option<String>,
    /// For `agent-loop`.
    pub tool: Option<String>,
}

/// Events are read in batches, as going from one instance's detectors to another's is what costs.
const BATCH: usize = 32;

pub(crate) struct Alerts<'a> {
    detectors: Vec<Detectors>,
    unread: Vec<Vec<Event>>,
    traffic: &'a Traffic,
    agents: &'a [Agent],
    /// Whether any request can be made often enough to be taken for a runaway loop.
    can_loop: bool,
    first: BTreeMap<Rule, Fired>,
}

impl<'a> Alerts<'a> {
    pub fn new(
        instances: usize,
        thresholds: &Thresholds,
        policy: &UpstreamPolicy,
        scenario: &'a Scenario,
    ) -> Self {
        let new = |_| {
            let mut detectors = Detectors::new(thresholds);
            detectors.reconfigure(thresholds, policy);
            detectors
        };
        let calls = u32::from(scenario.client.attempts);
        let rule = thresholds.runaway_loop;
        Self {
            detectors: (0..instances).map(new).collect(),
            unread: vec![Vec::new(); instances],
            traffic: &scenario.traffic,
            agents: &scenario.agents,
            can_loop: !scenario.loops.is_empty()
                || rule.is_some_and(|rule| rule.failures.min(rule.repeats) <= calls),
            first: BTreeMap::new(),
        }
    }

    pub fn observe(&mut self, instance: usize, mut event: Event, cause: Option<&Arrival>) {
        // A core with its loop guard off drops the fingerprint, which the detectors still need.
        // Where it cannot lead to an alert it is left out, as it would double a run's memory.
        let request = event.request.or(cause.map(Arrival::fingerprint));
        event.request = request.filter(|_| self.can_loop);
        self.unread[instance].push(event);
        if self.unread[instance].len() >= BATCH {
            self.read(instance);
        }
    }

    fn read(&mut self, instance: usize) {
        let Traffic { method, path, .. } = self.traffic;
        for event in self.unread[instance].drain(..) {
            let label = || match event.request {
                Some(Fingerprint(key)) => format!("{method} {}/{key}", path.trim_end_matches('/')),
                None => format!("{method} {path}"),
            };
            self.detectors[instance].observe(&event, &label, None);
        }
    }

    pub fn tick(&mut self, instance: usize, now: Time, quotas: &[(LimitId, Usage)]) {
        self.read(instance);
        for change in self.detectors[instance].tick(now, quotas) {
            if let Change::Fired(alert) = change {
                let (rule, at) = (alert.rule(), now.since(START));
                // The key of `agent-loop` is its cycle's `tools`.
                let agent = self.agents.get(alert.key as usize).filter(|_| rule == Rule::AgentLoop);
                let tool = agent.map(|agent| agent.tool.clone());
                self.first.entry(rule).or_insert(Fired { rule, at, request: alert.request, tool });
            }
        }
    }

    pub fn fired(self) -> Vec<Fired> {
        let mut fired: Vec<_> = self.first.into_values().collect();
        fired.sort_by_key(|each| each.at);
        fired
    }
}
