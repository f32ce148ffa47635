//! The alerts that are firing. Detectors post theirs at every tick, and the board works out what
//! changed, so that each firing has exactly one resolution.

use super::{Alert, Change, Evidence, Rule};
use crate::policy::RouteId;
use crate::time::Time;

/// For one upstream. Any more wait for a place.
pub const MAX_FIRING: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Board {
    firing: Vec<Alert>,
    /// For each of those, whether this tick has posted it.
    posted: Vec<bool>,
    changes: Vec<Change>,
    pub last_failure_is_local: bool,
}

impl Alert {
    pub(super) fn new(route: RouteId, since: Time, evidence: Evidence) -> Self {
        Self { route, key: 0, since, request: None, caller: None, evidence, is_local: false }
    }
}

impl Board {
    pub fn firing(&self) -> &[Alert] {
        &self.firing
    }

    pub fn is_firing(&self, rule: Rule) -> bool {
        self.firing.iter().any(|alert| alert.rule() == rule)
    }

    /// With `over`, these are the alert's last figures.
    pub fn post(&mut self, mut alert: Alert, over: bool) {
        alert.is_local = self.last_failure_is_local
            && matches!(
                alert.evidence,
                Evidence::BudgetEmpty { .. }
                    | Evidence::RetryWaves { .. }
                    | Evidence::Errors { .. }
                    | Evidence::RunawayLoop { failing: true, .. }
            );
        let identity = |alert: &Alert| (alert.rule(), alert.route, alert.key);
        match self.firing.iter().position(|known| identity(known) == identity(&alert)) {
            Some(place) => (self.firing[place], self.posted[place]) = (alert, !over),
            // One that began and ended between two ticks is reported too.
            None if self.firing.len() < MAX_FIRING => {
                self.changes.push(Change::Fired(alert.clone()));
                self.firing.push(alert);
                self.posted.push(!over);
            }
            None => {}
        }
    }

    /// Ends a tick, and resolves whatever it did not post.
    pub fn take_changes(&mut self) -> Vec<Change> {
        if !self.firing.is_empty() {
            let mut posted = self.posted.drain(..);
            let over = self.firing.extract_if(.., |_| posted.next() != Some(true));
            self.changes.extend(over.map(Change::Resolved));
            drop(posted);
            self.posted.resize(self.firing.len(), false);
        }
        std::mem::take(&mut self.changes)
    }
}
