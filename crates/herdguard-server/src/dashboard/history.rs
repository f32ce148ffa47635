//! What the page remembers of one upstream.

use std::collections::BTreeMap;
use std::time::Instant;

use herdguard_core::policy::UpstreamPolicy;
use herdguard_core::{BreakerState, Event, EventKind, Reason, RouteId, Snapshot, Time, Usage};
use herdguard_runtime::driver::{Context, Guard, Observer};
use parking_lot::Mutex;

use super::burn::Burn;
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
    pub burns: BTreeMap<(String, &'static str), Burn>,
}

fn route_name(policy: &UpstreamPolicy, id: RouteId) -> &str {
    policy.route(id).map_or("", |route| &route.name)
}

/// The quota's route and period, by name.
pub fn burn_key(policy: &UpstreamPolicy, id: RouteId, usage: &Usage) -> (String, &'static str) {
    (route_name(policy, id).to_owned(), usage.quota.per.name())
}

impl History {
    pub fn new() -> Self {
        Self { began: Instant::now(), records: Mutex::default() }
    }

    /// Does what no event prompts: samples the quotas, and drops what has aged.
    pub fn refresh(&self, guard: &Guard) -> (Time, Snapshot) {
        // Asking the guard can report events, so it comes before the lock.
        let (now, state, policy) = (guard.now(), guard.status().state, guard.policy());
        let mut records = self.records.lock();
        // A reload can turn an open breaker off, or remove its route, with no event.
        records.outages.close(now, |name| {
            !state.routes.iter().enumerate().any(|(id, route)| {
                route.breaker == BreakerState::Open && route_name(policy, RouteId(id)) == name
            })
        });
        records.traffic.forget(now);
        records.outages.forget(now);
        records.holds.forget(now);

        let mut before = std::mem::take(&mut records.burns);
        for (id, usage) in &state.quotas {
            let key = burn_key(policy, *id, usage);
            let mut burn = before.remove(&key).unwrap_or_default();
            burn.sample(usage.period.start.as_second(), usage.at.as_second(), usage.used);
            records.burns.insert(key, burn);
        }
        (now, state)
    }
}

impl Observer for History {
    fn observe(&self, events: &[Event], context: &Context<'_>) {
        // The end of an attempt is not shown, and needs no lock.
        if !matches!(events, [Event { kind: EventKind::AttemptEnded { .. }, .. }]) {
            let mut records = self.records.lock();
            events.iter().for_each(|event| records.note(event, context));
        }
    }
}

impl Records {
    fn note(&mut self, event: &Event, context: &Context<'_>) {
        let (at, route) = (event.at, || route_name(context.policy, event.route));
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
                }
            }
            (EventKind::Held { failures, until }, Some(request)) => {
                if let Some(hold) = self.holds.entry(request, || context.request()) {
                    (hold.failures, hold.until) = (Some(failures), until);
                }
            }
            (EventKind::Released, Some(request)) => self.holds.release(request),
            (EventKind::BreakerOpened(_), _) => self.outages.open(route(), at),
            (EventKind::BreakerClosed { .. }, _) => {
                self.outages.close(at, |name| name == route());
            }
            _ => {}
        }
    }
}
