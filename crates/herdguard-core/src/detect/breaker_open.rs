//! `breaker-open`. It follows the breaker even while the rule is off, as `runaway-loop` asks it.

use super::downtime::Downtime;
use super::thresholds::BreakerOpen;
use super::{Alert, Board, Evidence};
use crate::call::Trip;
use crate::policy::RouteId;
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct Detector(Option<Incident>);

#[derive(Debug)]
struct Incident {
    open: Downtime,
    trip: Trip,
    openings: u64,
    refused: u64,
    probes: u64,
}

impl Detector {
    pub fn is_open(&self) -> bool {
        self.0.as_ref().is_some_and(|incident| incident.open.is_down())
    }

    pub fn on_open(&mut self, at: Time, trip: Trip) {
        let first = Incident { open: Downtime::new(at), trip, openings: 0, refused: 0, probes: 0 };
        let incident = self.0.get_or_insert(first);
        incident.open.set(true, at);
        incident.openings += 1;
    }

    pub fn on_close(&mut self, at: Time) {
        if let Some(incident) = &mut self.0 {
            incident.open.set(false, at);
        }
    }

    pub fn on_refusal(&mut self) {
        if let Some(incident) = &mut self.0 {
            incident.refused += 1;
        }
    }

    pub fn on_probe(&mut self) {
        if let Some(incident) = &mut self.0 {
            incident.probes += 1;
        }
    }

    pub fn tick(&mut self, now: Time, id: RouteId, rule: Option<&BreakerOpen>, board: &mut Board) {
        let Some(Incident { ref open, trip, openings, refused, probes }) = self.0 else { return };
        let over = open.is_over(now, rule.map(|rule| rule.clear_after).unwrap_or_default());
        if rule.is_some_and(|rule| open.total(now) >= rule.after) {
            let lasted = open.lasted(now);
            let evidence = Evidence::BreakerOpen { trip, openings, refused, probes, lasted };
            board.post(Alert::new(id, open.since, evidence), over);
        }
        self.0.take_if(|_| over);
    }
}
