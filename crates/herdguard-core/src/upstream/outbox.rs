//! What the driver collects after each transition.

use crate::call::{Call, CallId, Event, EventKind, Label, Request, Role};
use crate::policy::RouteId;
use crate::time::Time;

/// The driver drains both lists and they keep their capacity, so a call allocates nothing here.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub events: Vec<Event>,
    pub wakeups: Vec<CallId>,
}

impl Outbox {
    /// For an event that no one request caused.
    pub fn emit(&mut self, at: Time, route: RouteId, kind: EventKind) {
        self.events.push(Event { at, route, host: Label::NONE, request: None, lane: None, kind });
    }

    pub fn emit_for_call(&mut self, at: Time, call: &Call, kind: EventKind) {
        let kind = if call.role == Role::Shadow { kind.of_shadow() } else { Some(kind) };
        let Some(kind) = kind else { return };
        let Request { route, fingerprint, .. } = call.request;
        self.events.push(Event {
            at,
            route,
            host: call.host,
            request: fingerprint,
            lane: Some(call.request.lane()),
            kind,
        });
    }
}
