//! The breakers of one route.
//!
//! | File | Holds |
//! |---|---|
//! | `set` | Which breaker a call is under, and how breakers come and go |
//! | `single` | One breaker: closed, open with one probe at a time, or ramping back up |
//! | `history`, `blame` | Whether to open, and on which lanes |
//! | `coverage`, `outage`, `ramp` | A breaker's lanes, its probes, and its way back |
//! | `fleet`, `shared` | What one breaker, and the set, tell the store and hear from it |
//! | `results` | The route's results over the whole fleet |
//!
//! Transitions are lazy. They happen when a call asks or reports, so an idle breaker costs nothing.

mod blame;
mod coverage;
mod fleet;
mod history;
mod outage;
mod ramp;
mod results;
mod set;
mod shared;
mod single;

pub(crate) use self::set::Breakers;
use crate::call::{BreakerPermit, Lane, Place};
use crate::health::Baseline;
use crate::policy::BreakerPolicy;
use crate::time::Time;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BreakerState {
    Closed,
    Open,
    Recovering,
}

/// What the breaker needs to know of a call that asks to pass.
pub(crate) struct Candidate {
    pub place: Place,
    pub first_attempt: bool,
    pub repeat: bool,
    /// Whether it could be retried if this attempt failed.
    pub can_fail: bool,
    /// How long it can wait for the outage to end, with `breaker.wait`.
    pub waits_until: Option<Time>,
    pub is_waiting: bool,
}

/// Why a call cannot pass yet. `ready_at` is when to ask again, unless woken sooner.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Blocked {
    AwaitingVerdict {
        ready_at: Time,
    },
    Open {
        ready_at: Time,
        next_probe: Time,
        /// When the probe in flight left.
        probing_since: Option<Time>,
        /// That probe is the first call for a while, so little says that the API is still down.
        follows_lull: bool,
    },
    /// It could probe, if the fleet gives it the turn.
    NeedsProbe,
    Recovering {
        ready_at: Time,
    },
}

/// What an attempt says about the upstream's health.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    Success,
    /// A 4xx that is about the request.
    Answer,
    Failure,
    /// The same request has failed before, and has been counted.
    RepeatedFailure,
    /// A rate limit or an empty account.
    Declined,
    /// The caller left early.
    Nothing,
}

/// One attempt's result.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Report {
    pub permit: BreakerPermit,
    pub lane: Lane,
    pub signal: Signal,
    pub sent: Time,
}

/// The time, and what the breakers read of their route.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub now: Time,
    pub baseline: &'a Baseline,
    pub policy: &'a BreakerPolicy,
}
