//! The production detectors, one set to an instance, and when each rule first fired.

use std::collections::BTreeMap;
use std::time::Duration;

use herdguard_core::detect::{Change, Detectors, Rule, Thresholds};
use herdguard_core::policy::UpstreamPolicy;
use herdguard_core::{Event, Fingerprint, RouteId, Time, Usage};

use crate::fleet::START;
use crate::scenario::Traffic;

/// The first alert of one rule, on any instance.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fired {
    pub rule: Rule,
    pub at: Duration,
    pub request: Option<String>,
}

pub(crate) struct Alerts<'a> {
    detectors: Vec<Detectors>,
    traffic: &'a Traffic,
    first: BTreeMap<Rule, Fired>,
}

impl<'a> Alerts<'a> {
    pub fn new(
        instances: usize,
        thresholds: &Thresholds,
        policy: &UpstreamPolicy,
        traffic: &'a Traffic,
    ) -> Self {
        let new = |_| {
            let mut detectors = Detectors::new(thresholds);
            detectors.reconfigure(thresholds, policy);
            detectors
        };
        Self { detectors: (0..instances).map(new).collect(), traffic, first: BTreeMap::new() }
    }

    pub fn observe(&mut self, instance: usize, mut event: Event, key: Option<u64>) {
        // A core with its loop guard off drops the fingerprint, which the detectors still need.
        event.request = event.request.or(key.map(Fingerprint));
        let label = || {
            let Traffic { method, path, .. } = self.traffic;
            let id = event.request.map(|request| request.0.to_string()).unwrap_or_default();
            format!("{method} {}/{id}", path.trim_end_matches('/'))
        };
        self.detectors[instance].observe(&event, &label, None);
    }

    pub fn tick(&mut self, instance: usize, now: Time, quotas: &[(RouteId, Usage)]) {
        for change in self.detectors[instance].tick(now, quotas) {
            if let Change::Fired(alert) = change {
                let (rule, at) = (alert.rule(), now.since(START));
                self.first.entry(rule).or_insert(Fired { rule, at, request: alert.request });
            }
        }
    }

    pub fn fired(self) -> Vec<Fired> {
        let mut fired: Vec<_> = self.first.into_values().collect();
        fired.sort_by_key(|each| each.at);
        fired
    }
}
