//! `budget-empty`: retries that were due are not being made.

use super::recent::Recent;
use super::thresholds::BudgetEmpty;
use super::{Alert, Board, Evidence};
use crate::policy::RouteId;
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct Detector {
    recent: Recent,
    incident: Option<Incident>,
}

#[derive(Debug, Clone, Copy)]
struct Incident {
    since: Time,
    last: Time,
    denied: u64,
}

impl Detector {
    pub fn on_denial(&mut self, at: Time, rule: &BudgetEmpty) {
        self.incident = match self.incident {
            Some(known) => Some(Incident { last: at, denied: known.denied + 1, ..known }),
            None => {
                let enough = self.recent.add(at, rule.count, rule.within);
                enough.map(|(since, denied)| Incident { since, last: at, denied })
            }
        };
    }

    pub fn tick(&mut self, now: Time, id: RouteId, rule: &BudgetEmpty, board: &mut Board) {
        let Some(Incident { since, last, denied }) = self.incident else { return };
        let over = now.since(last) >= rule.clear_after;
        let evidence = Evidence::BudgetEmpty { denied, lasted: last.since(since) };
        board.post(Alert::new(id, since, evidence), over);
        if over {
            *self = Self::default();
        }
    }
}
