//! Every decision, as a value. Whatever reports on the guard reads these.

use std::time::Duration;

use crate::outcome::Outcome;
use crate::policy::Per;
use crate::refusal::Refusal;
use crate::request::Fingerprint;
use crate::route::RouteId;
use crate::time::Time;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    pub at: Time,
    pub route: RouteId,
    /// The request that the event is about, or that set it off.
    pub request: Option<Fingerprint>,
    pub kind: EventKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    /// A call arrived. `repeat` marks the caller's own retry.
    Offered {
        repeat: bool,
    },
    Sent {
        attempt: u8,
        probe: bool,
    },
    /// `outcome` is `None` if the caller left too early for that to mean anything.
    Ended {
        attempt: u8,
        outcome: Option<Outcome>,
        took: Duration,
    },
    Refused(Refusal),
    /// A retry was due and the budget had none left.
    BudgetEmpty,
    BreakerOpened(Trip),
    BreakerClosed {
        outage: Duration,
    },
    Held {
        failures: u32,
        until: Time,
    },
    Released,
    /// One request is being sent over and over without failing.
    Repeating {
        sends: u64,
    },
    ProviderPaused {
        until: Time,
    },
    OutOfCredit,
    ManualPause {
        paused: bool,
    },
    /// The provider has counted this many more units than the guard had.
    Drift {
        per: Per,
        units: u64,
    },
    StoreDown,
    StoreUp {
        outage: Duration,
    },
}

/// Why a breaker opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trip {
    FailureRate {
        failures: u64,
        calls: u64,
    },
    Run {
        failures: u32,
    },
    BudgetEmpty,
    /// Another instance's breaker opened, and this one has no success to set against it.
    Fleet,
}
