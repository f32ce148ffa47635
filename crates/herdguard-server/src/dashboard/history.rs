//! What the page remembers of one upstream.

use std::collections::BTreeMap;
use std::time::Instant;

use herdguard_core::{Event, EventKind, Reason, Snapshot, Time};
use herdguard_runtime::driver::{Context, Guard, Observer};
use parking_lot::Mutex;

use super::burn::Burns;
use super::holds::Holds;
use super::outages::Outages;
use super::traffic::{Counts, Traffic};

pub struct History {
    pub began: Instant,
    pub records: Mutex<Records>,
}

#[derive(Default)]
pub struct Records {
    /// Whether there has been a call since the guard started.
    pub called: bool,
    pub traffic: Traffic,
    pub outages: Outages,
    pub holds: Holds,
    pub burns: Burns,
    /// When a call was last refused, by the refusal's code.
    pub last_refused: BTreeMap<&'static str, Time>,
}

impl History {
    pub fn new() -> Self {
        Self { began: Instant::now(), records: Mutex::default() }
    }

    /// Does what no event prompts: samples the limits, and drops what has aged.
    pub fn refresh(&self, guard: &Guard) -> (Time, Snapshot) {
        // Asking the guard can report events, so it comes before the lock.
        let (now, state) = (guard.now(), guard.status().state);
        let mut records = self.records.lock();
        // A reload can turn an open breaker off, or remove its route, with no event.
        records.outages.close(now, |span| {
            state.route(span.route).is_none_or(|route| route.open_breakers == 0)
        });
        records.traffic.forget(now);
        records.outages.forget(now);
        records.holds.forget(now);
        records.burns.sample(&state.quotas);
        (now, state)
    }
}

impl Observer for History {
    fn observe(&self, events: &[Event], context: &Context<'_>) {
        // The end of a call that went well is not shown, and needs no lock.
        if !events.iter().all(|event| event.kind.is_explanation() || is_ending(event.kind)) {
            let mut records = self.records.lock();
            events.iter().for_each(|event| records.note(event, context));
        }
    }
}

fn is_ending(kind: EventKind) -> bool {
    matches!(
        kind,
        EventKind::AttemptEnded { .. }
            | EventKind::StreamEnded { .. }
            | EventKind::CallEnded { .. }
    )
}

impl Records {
    fn note(&mut self, event: &Event, context: &Context<'_>) {
        let (at, route) = (event.at, event.route);
        let sender = || context.subject?.identity().cloned();
        match (event.kind, event.request) {
            (EventKind::Offered { .. }, _) => {
                self.called = true;
                self.traffic.count(at, Counts { offered: 1, ..Counts::NONE });
            }
            (EventKind::Sent { .. }, _) => {
                self.traffic.count(at, Counts { sent: 1, ..Counts::NONE });
            }
            (EventKind::Refused(refusal), request) => {
                self.traffic.count(at, Counts { refused: 1, ..Counts::NONE });
                self.last_refused.insert(refusal.reason.code(), at);
                // A hold that another instance began is first seen here.
                let failures = match refusal.reason {
                    Reason::Loop { failures } => Some(failures),
                    Reason::Repeats { .. } => None,
                    _ => return,
                };
                let label = || context.request();
                if let Some(hold) = request.and_then(|key| self.holds.entry(key, label)) {
                    (hold.failures, hold.until) = (failures, at + refusal.wait.unwrap_or_default());
                    hold.refused += 1;
                    hold.sender = sender();
                }
            }
            (EventKind::Held { failures, until }, Some(request)) => {
                if let Some(hold) = self.holds.entry(request, || context.request()) {
                    (hold.failures, hold.until) = (Some(failures), until);
                    hold.sender = sender();
                }
            }
            (EventKind::Released, Some(request)) => self.holds.release(request),
            // One of many hosts being down is no outage of the upstream.
            (EventKind::BreakerOpened { .. } | EventKind::BreakerClosed { .. }, _)
                if !event.host.is_none() => {}
            (EventKind::BreakerOpened { lanes, .. }, _) => self.outages.open(route, lanes, at),
            (EventKind::BreakerClosed { lanes, .. }, _) => {
                self.outages.close(at, |span| span.route == route && lanes.includes(span.lanes));
            }
            _ => {}
        }
    }
}
