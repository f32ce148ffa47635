//! Something that goes down and comes back, with its relapses joined into one incident.

use std::time::Duration;

use crate::time::Time;

#[derive(Debug)]
pub(super) struct Downtime {
    pub since: Time,
    down: bool,
    changed: Time,
    /// The time spent down before `changed`.
    earlier: Duration,
}

impl Downtime {
    pub fn new(at: Time) -> Self {
        Self { since: at, down: true, changed: at, earlier: Duration::ZERO }
    }

    pub fn set(&mut self, down: bool, at: Time) {
        (self.earlier, self.down, self.changed) = (self.total(at), down, at);
    }

    pub fn is_down(&self) -> bool {
        self.down
    }

    /// Relapses add up, so that many short outages raise what one long one would.
    pub fn total(&self, now: Time) -> Duration {
        self.earlier.saturating_add(self.end(now).since(self.changed))
    }

    pub fn lasted(&self, now: Time) -> Duration {
        self.end(now).since(self.since)
    }

    pub fn is_over(&self, now: Time, clear_after: Duration) -> bool {
        !self.down && now.since(self.changed) >= clear_after
    }

    fn end(&self, now: Time) -> Time {
        if self.down { now } else { self.changed }
    }
}
