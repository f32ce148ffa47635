//! The GET of `breaker.probe`, which spares callers' requests while the API is down.
//!
//! It never closes a breaker, since a health path can answer while real calls fail. It only decides
//! whether the call that made it goes on to probe.

use std::time::Duration;

use super::Upstream;
use super::transition::Transition;
use crate::call::{Call, EventKind, HealthCheck, Outcome, Step};
use crate::health::breaker::{Report, Signal};
use crate::policy::Meaning;
use crate::time::Time;

/// It is given at least this long, or as long as makes a call overdue.
const LEAST_TIME: Duration = Duration::from_secs(5);

impl Upstream {
    /// Follows a [`Step::CheckHealth`]. `None` is for a driver that cannot make one.
    pub fn report_health(&mut self, call: &mut Call, outcome: Option<Outcome>, now: Time) {
        let Some((outcome, check)) = outcome.zip(call.health_check.as_deref().copied()) else {
            return;
        };
        let mut transition = self.transition(call, now);
        transition.emit(EventKind::HealthChecked { outcome, took: now.since(check.sent) });
        // A 4xx is about the path or its credentials, so only a real call can tell.
        if !matches!(outcome, Outcome::Answered(answer) if answer.meaning != Meaning::Failure) {
            transition.end_health_check(Signal::Failure);
        }
        self.hosts.watch_if_troubled((call.request.route, call.host), now);
    }
}

impl Transition<'_> {
    pub(super) fn begin_health_check(&mut self) -> Step {
        let (now, lane) = (self.now, self.call.request.lane());
        let deadline =
            (now + self.route.baseline.overdue().max(LEAST_TIME)).min(self.call.deadline);
        if let Some((breakers, cx)) = self.route.breakers_at(now) {
            let permit = breakers.of_mut(lane).on_health_check(lane, cx);
            breakers.plan_sync(now, self.store);
            self.call.health_check = Some(Box::new(HealthCheck { permit, sent: now }));
        }
        Step::CheckHealth { deadline }
    }

    /// Gives the probe up, if the call has it.
    pub(super) fn end_health_check(&mut self, signal: Signal) {
        let Some(check) = self.call.health_check.take() else { return };
        let (HealthCheck { permit, sent }, lane) = (*check, self.call.request.lane());
        if let Some((breakers, cx)) = self.route.breakers_at(self.now) {
            breakers.on_result(Report { permit, lane, signal, sent }, cx);
            self.on_breaker_change();
        }
    }
}
