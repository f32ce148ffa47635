//! `breaker-open`. It follows the breakers even while the rule is off, as `runaway-loop` asks it.

use super::downtime::Downtime;
use super::thresholds::BreakerOpen;
use super::{Alert, Board, Evidence, NameLanes};
use crate::call::{Lane, LaneSet, Trip};
use crate::policy::RouteId;
use crate::time::Time;

/// For one route. More than this is an outage that one wide breaker soon covers.
const MAX_INCIDENTS: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Detector(Vec<Incident>);

#[derive(Debug)]
struct Incident {
    lanes: LaneSet,
    /// Unknown until a call on its lanes is seen, if the fleet opened it.
    name: Option<String>,
    open: Downtime,
    trip: Trip,
    openings: u64,
    refused: u64,
    probes: u64,
    has_fired: bool,
}

impl Detector {
    /// The incident on a lane: an open one if there is any, or else one that is recovering.
    fn incident_on(&mut self, lane: Option<Lane>) -> Option<&mut Incident> {
        let covers = |it: &Incident| lane.is_none_or(|lane| it.lanes.contains(lane));
        self.0.iter_mut().filter(|it| covers(it)).max_by_key(|it| it.open.is_down())
    }

    pub fn is_open(&mut self, lane: Option<Lane>) -> bool {
        self.incident_on(lane).is_some_and(|incident| incident.open.is_down())
    }

    /// A relapse, and trouble that spreads before anyone has been told, are one incident.
    pub fn on_open(&mut self, at: Time, lanes: LaneSet, trip: Trip, name: NameLanes) {
        let mut since = if let Trip::Restored { age } = trip { at - age } else { at };
        self.0.retain(|it| {
            let is_merged = !it.has_fired && it.lanes != lanes && lanes.includes(it.lanes);
            since = if is_merged && it.open.is_down() { since.min(it.open.since) } else { since };
            !is_merged
        });
        if self.0.len() < MAX_INCIDENTS && self.0.iter().all(|it| it.lanes != lanes) {
            self.0.push(Incident {
                lanes,
                name: name(lanes),
                open: Downtime::new(since),
                trip,
                openings: 0,
                refused: 0,
                probes: 0,
                has_fired: false,
            });
        }
        if let Some(incident) = self.0.iter_mut().find(|it| it.lanes == lanes) {
            incident.open.set(true, at);
            incident.openings += 1;
        }
    }

    pub fn on_close(&mut self, at: Time, lanes: LaneSet) {
        for incident in self.0.iter_mut().filter(|it| it.open.is_down() && lanes.includes(it.lanes))
        {
            incident.open.set(false, at);
        }
    }

    pub fn on_refusal(&mut self, lane: Option<Lane>, name: NameLanes) {
        if let Some(incident) = self.incident_on(lane) {
            incident.refused += 1;
            incident.name = incident.name.take().or_else(|| name(incident.lanes));
        }
    }

    pub fn on_probe(&mut self, lane: Option<Lane>) {
        if let Some(incident) = self.incident_on(lane) {
            incident.probes += 1;
        }
    }

    pub fn tick(&mut self, now: Time, id: RouteId, rule: Option<&BreakerOpen>, board: &mut Board) {
        self.0.retain_mut(|incident| {
            let Incident { lanes, ref name, ref open, trip, openings, refused, probes, .. } =
                *incident;
            let over = open.is_over(now, rule.map(|rule| rule.clear_after).unwrap_or_default());
            if rule.is_some_and(|rule| open.total(now) >= rule.after) {
                let lasted = open.lasted(now);
                let evidence = Evidence::BreakerOpen { trip, openings, refused, probes, lasted };
                let alert = Alert::new(id, open.since, evidence);
                board.post(Alert { key: lanes.key(), request: name.clone(), ..alert }, over);
                incident.has_fired = true;
            }
            !over
        });
    }
}
