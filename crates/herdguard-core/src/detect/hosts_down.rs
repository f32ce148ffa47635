//! `breaker-open` on an upstream of many hosts: one alert for all the hosts that are down.

use std::collections::BTreeMap;

use super::downtime::Downtime;
use super::thresholds::BreakerOpen;
use super::{Alert, Board, Evidence, Names};
use crate::call::Label;
use crate::policy::{LabelKind, RouteId};
use crate::time::Time;

const MAX_NAMED: usize = 5;

/// No set of lanes is likely to have this key.
const KEY: u64 = 1;

#[derive(Debug, Default)]
pub(super) struct Detector(Option<Box<Incident>>);

#[derive(Debug)]
struct Incident {
    any_down: Downtime,
    /// The hosts that are down. A name is unknown until a call is seen, if the fleet told of it.
    down: BTreeMap<(RouteId, Label), Option<String>>,
    most_down: usize,
    named: Vec<String>,
    refused: u64,
}

impl Detector {
    pub fn is_open(&self, host: (RouteId, Label)) -> bool {
        self.0.as_ref().is_some_and(|incident| incident.down.contains_key(&host))
    }

    pub fn on_open(&mut self, host: (RouteId, Label), at: Time, names: &dyn Names) {
        let incident = self.0.get_or_insert_with(|| {
            Box::new(Incident {
                any_down: Downtime::new(at),
                down: BTreeMap::new(),
                most_down: 0,
                named: Vec::new(),
                refused: 0,
            })
        });
        incident.any_down.set(true, at);
        incident.down.entry(host).or_default();
        incident.most_down = incident.most_down.max(incident.down.len());
        incident.learn_name(host, names);
    }

    pub fn on_close(&mut self, host: (RouteId, Label), at: Time) {
        if let Some(incident) = &mut self.0
            && incident.down.remove(&host).is_some()
        {
            incident.any_down.set(!incident.down.is_empty(), at);
        }
    }

    pub fn on_refusal(&mut self, host: (RouteId, Label), names: &dyn Names) {
        if let Some(incident) = &mut self.0 {
            incident.refused += 1;
            incident.learn_name(host, names);
        }
    }

    /// A breaker that a reload has removed never reports that it closed.
    pub fn retain_routes(&mut self, has_breaker: impl Fn(RouteId) -> bool) {
        if let Some(incident) = &mut self.0 {
            incident.down.retain(|&(route, _), _| has_breaker(route));
        }
    }

    pub fn tick(&mut self, now: Time, rule: Option<&BreakerOpen>, board: &mut Board) {
        let Some(incident) = &mut self.0 else { return };
        let Incident { any_down, down, most_down, named, refused } = &mut **incident;
        if any_down.is_down() {
            any_down.set(!down.is_empty(), now);
        }
        if !down.is_empty() {
            *named = down.values().flatten().take(MAX_NAMED).cloned().collect();
        }
        let over = any_down.is_over(now, rule.map(|rule| rule.clear_after).unwrap_or_default());
        if rule.is_some_and(|rule| any_down.total(now) >= rule.after) {
            let evidence = Evidence::HostsDown {
                hosts: if down.is_empty() { *most_down } else { down.len() },
                named: named.clone(),
                refused: *refused,
                lasted: any_down.lasted(now),
            };
            let alert = Alert::new(RouteId::NONE, any_down.since, evidence);
            board.post(Alert { key: KEY, ..alert }, over);
        }
        self.0.take_if(|_| over);
    }
}

impl Incident {
    fn learn_name(&mut self, host: (RouteId, Label), names: &dyn Names) {
        if let Some(name @ None) = self.down.get_mut(&host) {
            *name = names.name(LabelKind::Host).map(str::to_owned);
        }
    }
}
