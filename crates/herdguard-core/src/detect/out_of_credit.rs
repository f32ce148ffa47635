//! `out-of-credit`: the provider says that the account cannot pay.

use super::thresholds::OutOfCredit;
use super::{Alert, Board, Evidence, NameSuspect, Suspect};
use crate::policy::RouteId;
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct Detector(Option<Incident>);

#[derive(Debug)]
struct Incident {
    since: Time,
    last: Time,
    request: Suspect,
    responses: u64,
    /// Silence does not refill an account, so only a success ends the incident.
    served: bool,
}

impl Detector {
    pub fn on_response(&mut self, at: Time, label: NameSuspect) {
        let first =
            || Incident { since: at, last: at, request: label(), responses: 0, served: false };
        let incident = self.0.get_or_insert_with(first);
        (incident.last, incident.served) = (at, false);
        incident.responses += 1;
    }

    pub fn on_success(&mut self) {
        if let Some(incident) = &mut self.0 {
            incident.served = true;
        }
    }

    pub fn tick(&mut self, now: Time, id: RouteId, rule: &OutOfCredit, board: &mut Board) {
        let Some(Incident { since, last, ref request, responses, served }) = self.0 else { return };
        let over = served && now.since(last) >= rule.clear_after;
        let evidence = Evidence::OutOfCredit { responses, lasted: last.since(since) };
        board.post(Alert::new(id, since, evidence).about(request), over);
        self.0.take_if(|_| over);
    }
}
