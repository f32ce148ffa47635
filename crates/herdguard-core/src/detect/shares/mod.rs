//! The rules that go by a share of all of an upstream's calls. Each leaves out whatever another alert
//! is telling of.

mod errors;
mod refusals;
mod share;
mod slow;

pub use self::errors::CallError;
use self::refusals::Refused;
use super::{Board, Names, Thresholds};
use crate::call::{Event, EventKind};
use crate::time::Time;

#[derive(Debug)]
pub(super) struct Detector {
    refusals: share::Detector<Refused>,
    failures: share::Detector<CallError>,
    /// The 401s and 403s.
    denials: share::Detector<CallError>,
    slow: slow::Detector,
}

impl Detector {
    pub fn new(rules: &Thresholds) -> Self {
        let mut detector = Self {
            refusals: share::Detector::new(None),
            failures: share::Detector::new(None),
            denials: share::Detector::new(None),
            slow: slow::Detector::new(),
        };
        detector.configure(rules);
        detector
    }

    pub fn configure(&mut self, rules: &Thresholds) {
        self.refusals.configure(rules.refusals);
        self.failures.configure(rules.errors.map(|it| it.as_shares()[0]));
        self.denials.configure(rules.errors.map(|it| it.as_shares()[1]));
        self.slow.configure(rules.slow.as_ref());
    }

    /// `is_down` says whether the call's breaker is open.
    pub fn observe(
        &mut self,
        event: &Event,
        (rules, board): (&Thresholds, &Board),
        is_down: impl FnOnce() -> bool,
        names: &dyn Names,
    ) {
        let at = event.at;
        match event.kind {
            EventKind::Offered { .. } => self.refusals.on_good(at),
            EventKind::Refused(refusal) | EventKind::WouldRefuse(refusal) => {
                let cause = Refused {
                    refusal,
                    is_observed: matches!(event.kind, EventKind::WouldRefuse(_)),
                };
                if refusals::is_told(refusal.reason, rules, |rule| board.is_firing(rule)) {
                    return self.refusals.on_told(cause);
                }
                self.refusals.retract_good(at);
                self.refusals.on_bad(at, cause, names);
            }
            EventKind::Sent { attempt: 2.., .. } => self.failures.retract_bad(at),
            EventKind::StreamEnded { failed: true, .. } => {
                self.failures.retract_good(at);
                self.failures.on_bad(at, CallError::Stream, names);
            }
            EventKind::AttemptEnded { outcome: Some(outcome), took, .. } => {
                let error = CallError::of(outcome);
                let is_told = || {
                    (rules.breaker_open.is_some() && is_down())
                        || errors::told_by(outcome).is_some_and(|it| board.is_firing(it))
                };
                if error.is_some() && is_told() {
                    return;
                }
                for (detector, is_denial) in
                    [(&mut self.failures, false), (&mut self.denials, true)]
                {
                    match error.filter(|error| error.is_denial() == is_denial) {
                        Some(error) => detector.on_bad(at, error, names),
                        None => detector.on_good(at),
                    }
                }
                if let Some((lane, rule)) = event.lane.zip(rules.slow.as_ref()) {
                    self.slow.on_attempt((lane, at), (took, error.is_some()), rule, names);
                }
            }
            _ => {}
        }
    }

    pub fn tick(&mut self, now: Time, rules: &Thresholds, board: &mut Board) {
        self.refusals.tick(now, board);
        self.failures.tick(now, board);
        self.denials.tick(now, board);
        if let Some(rule) = &rules.slow {
            self.slow.tick(now, rule, board);
        }
    }
}
