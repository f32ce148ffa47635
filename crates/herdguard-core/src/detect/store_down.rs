//! `store-down`. It follows the store even while the rule is off, as an outage is announced once.

use super::downtime::Downtime;
use super::thresholds::StoreDown;
use super::{Alert, Board, Evidence};
use crate::policy::RouteId;
use crate::time::Time;

const MAX_DETAIL: usize = 300;

#[derive(Debug, Default)]
pub(super) struct Detector(Option<Incident>);

#[derive(Debug)]
struct Incident {
    down: Downtime,
    detail: Option<String>,
    refused: u64,
}

impl Detector {
    pub fn on_down(&mut self, at: Time, detail: Option<&str>) {
        let first = Incident { down: Downtime::new(at), detail: None, refused: 0 };
        let incident = self.0.get_or_insert(first);
        incident.down.set(true, at);
        if let Some(detail) = detail {
            incident.detail = Some(detail.chars().take(MAX_DETAIL).collect());
        }
    }

    pub fn on_up(&mut self, at: Time) {
        if let Some(incident) = &mut self.0 {
            incident.down.set(false, at);
        }
    }

    pub fn on_refusal(&mut self) {
        if let Some(incident) = &mut self.0 {
            incident.refused += 1;
        }
    }

    pub fn tick(&mut self, now: Time, rule: Option<&StoreDown>, board: &mut Board) {
        let Some(Incident { down, detail, refused }) = &self.0 else { return };
        let over = down.is_over(now, rule.map(|rule| rule.clear_after).unwrap_or_default());
        if rule.is_some_and(|rule| down.total(now) >= rule.after) {
            let (detail, refused, lasted) = (detail.clone(), *refused, down.lasted(now));
            let evidence = Evidence::StoreDown { detail, refused, lasted };
            board.post(Alert::new(RouteId::NONE, down.since, evidence), over);
        }
        self.0.take_if(|_| over);
    }
}
