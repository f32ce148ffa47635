//! `timeouts`: attempts time out in a row.

use super::recent::Recent;
use super::thresholds::Timeouts;
use super::{Alert, Board, Evidence, NameSuspect, Suspect};
use crate::call::{Fault, Outcome};
use crate::policy::RouteId;
use crate::time::Time;

/// With no answer to show a recovery, an alert lasts this many times `clear_after`.
const SILENCE: u32 = 10;

#[derive(Debug, Default)]
pub(super) struct Detector {
    recent: Recent,
    run: u64,
    /// When the newest attempt that has been answered was sent.
    answered: Time,
    incident: Option<Incident>,
}

#[derive(Debug)]
struct Incident {
    since: Time,
    last: Time,
    request: Suspect,
    in_a_row: u64,
    total: u64,
}

impl Detector {
    pub fn on_result(
        &mut self,
        outcome: Outcome,
        span: (Time, Time),
        rule: &Timeouts,
        label: NameSuspect,
    ) {
        match outcome {
            Outcome::Answered(_) => {
                (self.run, self.answered) = (0, self.answered.max(span.0));
                self.recent.clear();
            }
            Outcome::Failed(Fault::Timeout | Fault::ConnectTimeout) => {
                self.on_timeout(span, rule, label);
            }
            Outcome::Failed(_) => {}
        }
    }

    fn on_timeout(&mut self, (sent, at): (Time, Time), rule: &Timeouts, label: NameSuspect) {
        if let Some(incident) = &mut self.incident {
            incident.total += 1;
        }
        // A run is in the order of sending. The few stragglers of a healthy batch all end last,
        // one after another.
        if sent <= self.answered && sent < at && self.answered > Time::ZERO {
            return;
        }
        self.run += 1;
        match &mut self.incident {
            // A stray timeout now and then must not keep the alert going.
            Some(incident) if self.run >= u64::from(rule.count.div_ceil(2)) => {
                (incident.last, incident.in_a_row) = (at, incident.in_a_row.max(self.run));
            }
            Some(_) => {}
            None => {
                self.incident =
                    self.recent.add(at, rule.count, rule.within).map(|(since, total)| {
                        self.run = total;
                        Incident { since, last: at, request: label(), in_a_row: total, total }
                    });
            }
        }
    }

    pub fn tick(&mut self, now: Time, id: RouteId, rule: &Timeouts, board: &mut Board) {
        let Some(Incident { since, last, ref request, in_a_row, total }) = self.incident else {
            return;
        };
        let wait = rule.clear_after.saturating_mul(if self.run == 0 { 1 } else { SILENCE });
        let over = now.since(last) >= wait;
        let evidence = Evidence::Timeouts { in_a_row, total, lasted: last.since(since) };
        board.post(Alert::new(id, since, evidence).about(request), over);
        if over {
            *self = Self { answered: self.answered, ..Self::default() };
        }
    }
}
