//! What the page remembers of one upstream.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use herdguard_core::{
    CallEnd, Event, EventKind, Fingerprint, Outcome, Reason, Refusal, Snapshot, Time,
};
use herdguard_runtime::driver::{Context, Guard, Identity, Observer};
use parking_lot::Mutex;

use super::burn::Burns;
use super::failures::Failure;
use super::holds::Holds;
use super::latency::Baseline;
use super::outages::Outages;
use super::recent::Recent;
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
    pub recent: Recent,
    pub latency: Baseline,
    pub outages: Outages,
    pub holds: Holds,
    pub burns: Burns,
    /// When a call was last refused, by the refusal's code.
    pub last_refused: BTreeMap<&'static str, Time>,
    pub last_failed: BTreeMap<Failure, Time>,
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
        if events.iter().any(|event| is_shown(event.kind)) {
            let mut records = self.records.lock();
            events.iter().for_each(|event| records.note(event, context));
        }
    }
}

/// The end of a response that came whole is not shown, and needs no lock.
fn is_shown(kind: EventKind) -> bool {
    match kind {
        EventKind::CallEnded { end, .. } => end == CallEnd::CutOff,
        EventKind::StreamEnded { .. } | EventKind::Charged(_) => false,
        kind => !kind.is_explanation(),
    }
}

fn sender(context: &Context<'_>) -> Option<Arc<Identity>> {
    context.subject?.identity().cloned()
}

fn is_write(context: &Context<'_>) -> bool {
    context.subject.is_some_and(|subject| !subject.method().is_safe())
}

impl Records {
    fn note(&mut self, event: &Event, context: &Context<'_>) {
        let (at, route) = (event.at, event.route);
        match (event.kind, event.request) {
            (EventKind::Offered { .. }, _) => {
                self.called = true;
                self.recent.at(at).offered += 1;
                self.traffic.count(at, Counts { offered: 1, ..Counts::NONE });
            }
            (EventKind::Sent { .. }, _) => {
                self.traffic.count(at, Counts { sent: 1, ..Counts::NONE });
            }
            (EventKind::AttemptEnded { outcome: Some(outcome), took, .. }, _) => {
                self.note_attempt(at, outcome, took, is_write(context));
            }
            (EventKind::CallEnded { end: CallEnd::CutOff, .. }, _) => {
                self.note_failure(at, Failure::CutOff, is_write(context));
            }
            (EventKind::Refused(refusal), request) => {
                match refusal.reason {
                    Reason::ManualPause => self.recent.at(at).paused += 1,
                    _ => self.recent.at(at).refused += 1,
                }
                self.traffic.count(at, Counts { refused: 1, ..Counts::NONE });
                self.last_refused.insert(refusal.reason.code(), at);
                self.note_hold(at, refusal, request, context);
            }
            (EventKind::WouldRefuse(refusal), request) => {
                self.recent.at(at).would_refuse += 1;
                self.traffic.count(at, Counts { would_refuse: 1, ..Counts::NONE });
                self.note_hold(at, refusal, request, context);
            }
            (EventKind::Held { failures, until }, Some(request)) => {
                if let Some(hold) = self.holds.entry(request, || context.request()) {
                    (hold.failures, hold.until) = (Some(failures), until);
                    hold.sender = sender(context);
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

    /// A hold that another instance began is first seen in a refusal.
    fn note_hold(
        &mut self,
        at: Time,
        refusal: Refusal,
        request: Option<Fingerprint>,
        context: &Context<'_>,
    ) {
        let failures = match refusal.reason {
            Reason::Loop { failures } => Some(failures),
            Reason::Repeats { .. } => None,
            _ => return,
        };
        if let Some(hold) = request.and_then(|key| self.holds.entry(key, || context.request())) {
            (hold.failures, hold.until) = (failures, at + refusal.wait.unwrap_or_default());
            hold.refused += 1;
            hold.sender = sender(context);
        }
    }

    /// `took` runs until the answer's head, so a long stream is not a slow answer.
    fn note_attempt(&mut self, at: Time, outcome: Outcome, took: Duration, is_write: bool) {
        let seconds = took.as_secs_f32();
        self.traffic.count(at, Counts { ended: 1, seconds, slowest: seconds, ..Counts::NONE });
        let round = self.recent.at(at);
        round.ended += 1;
        round.writes_ended += u32::from(is_write);
        if let Some(failure) = Failure::of(outcome) {
            self.note_failure(at, failure, is_write);
        } else if self.latency.note(at, took) {
            round.slow += 1;
            round.slow_seconds += took.as_secs_f64();
        }
    }

    fn note_failure(&mut self, at: Time, failure: Failure, is_write: bool) {
        self.traffic.count(at, Counts { failed: 1, ..Counts::NONE });
        self.last_failed.insert(failure, at);
        let round = self.recent.at(at);
        if failure == Failure::Throttled {
            round.throttled += 1;
        } else {
            round.failed += 1;
            round.writes_failed += u32::from(is_write);
        }
    }
}
