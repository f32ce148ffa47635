//! What a call has been through, kept until it ends.

use herdguard_core::{Event, EventKind, Outcome, Reason, Time};

use crate::labels::finished_attempt;

#[derive(Default)]
pub struct Record {
    pub attempts: Vec<Attempt>,
    pub refusal: Option<Reason>,
    /// In observe mode.
    pub would_refuse: Option<Reason>,
}

pub struct Attempt {
    /// From 1.
    pub number: u8,
    pub sent: Time,
    pub ended: Option<Time>,
    /// `None` if its caller left first.
    pub outcome: Option<Outcome>,
}

impl Record {
    pub fn observe(&mut self, event: &Event) {
        match event.kind {
            EventKind::Sent { attempt: number, .. } => {
                self.attempts.push(Attempt { number, sent: event.at, ended: None, outcome: None });
            }
            EventKind::Refused(refusal) => self.refusal = Some(refusal.reason),
            EventKind::WouldRefuse(refusal) => self.would_refuse = Some(refusal.reason),
            kind => {
                if let Some((_, outcome, _)) = finished_attempt(kind)
                    && let Some(last) = self.attempts.last_mut()
                {
                    (last.ended, last.outcome) = (Some(event.at), outcome);
                }
            }
        }
    }
}
