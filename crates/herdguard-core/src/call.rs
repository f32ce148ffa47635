//! One call's place in the state machine, and what the machine tells its driver.

use std::time::Duration;

use crate::breaker::Pass;
use crate::jitter::Jitter;
use crate::policy::{MAX_ATTEMPTS, NonIdempotent};
use crate::refusal::{Reason, Refusal};
use crate::request::{Idempotency, Request};
use crate::time::Time;

/// Unique within an upstream, and larger for later calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

/// What the driver must do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Send an attempt, give it up at `deadline`, and report its outcome.
    Send { attempt: u8, deadline: Time },
    /// Poll again at this time, or sooner if the upstream wakes the call.
    Wait { until: Time },
    /// As `Wait`, but for the store: an exchange is due, and its reply will wake the call.
    NeedLease { until: Time },
    /// Nothing was sent, and nothing will be.
    Refuse(Refusal),
    /// Give the caller the last response, or the last fault if there was none. `final_failure`
    /// says that retries of the caller's own would only add to the harm.
    Done { final_failure: bool },
}

/// Made by [`Upstream::begin`](crate::Upstream::begin), and holding permits until it is given to
/// [`Upstream::finish`](crate::Upstream::finish).
#[derive(Debug)]
pub struct Call {
    pub(crate) id: CallId,
    /// Where its route's state is.
    pub(crate) slot: usize,
    pub(crate) request: Request,
    /// The caller's own retry of a request that just failed.
    pub(crate) repeat: bool,
    pub(crate) replayable: bool,
    pub(crate) deadline: Time,
    pub(crate) attempts: Attempts,
    pub(crate) phase: Phase,
    pub(crate) jitter: Jitter,
    pub(crate) last_delay: Duration,
    /// When its wait for an outage ends, once it has begun one.
    pub(crate) outage_until: Option<Time>,
    /// What last kept it waiting for admission.
    pub(crate) waited_for: Option<Reason>,
    pub(crate) in_breaker_line: bool,
    pub(crate) in_limit_line: Option<LimitLine>,
    pub(crate) awaits_store_since: Option<Time>,
    pub(crate) holds_slots: bool,
    /// What its last attempt was charged, which a reload can make differ from its route's cost.
    pub(crate) charged: u64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Phase {
    /// The next attempt asks for admission from this time on.
    Waiting {
        from: Time,
    },
    InFlight {
        sent: Time,
        pass: Option<Pass>,
    },
    /// `answered` is set while a good response's body is still on its way.
    Over {
        step: Step,
        answered: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LimitLine {
    Slots(Scope),
    Rate(Scope),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Route,
    Upstream,
}

/// The attempt bound. Its fields are private to this module and it only counts up, so no path
/// can reset it; and only `take` makes the number that a [`Step::Send`] needs.
#[derive(Debug)]
pub(crate) struct Attempts {
    used: u8,
    allowed: u8,
}

impl Attempts {
    pub fn new(allowed: u8) -> Self {
        Self { used: 0, allowed: allowed.clamp(1, MAX_ATTEMPTS) }
    }

    pub fn used(&self) -> u8 {
        self.used
    }

    pub fn left(&self) -> u8 {
        self.allowed - self.used
    }

    pub fn take(&mut self) -> Option<u8> {
        (self.used < self.allowed).then(|| {
            self.used += 1;
            self.used
        })
    }
}

impl Call {
    pub fn id(&self) -> CallId {
        self.id
    }

    /// How many attempts have been sent.
    pub fn attempts(&self) -> u8 {
        self.attempts.used()
    }

    /// The body can no longer be sent again, so the current attempt is the last.
    pub fn forbid_replay(&mut self) {
        self.replayable = false;
    }

    pub(crate) fn is_first_attempt(&self) -> bool {
        self.attempts.used() == 0
    }

    /// Whether it may be sent again after the upstream has, or may have, acted on it.
    pub(crate) fn is_safe_to_resend(&self, policy: NonIdempotent) -> bool {
        match self.request.idempotency {
            Idempotency::Idempotent => true,
            Idempotency::Keyed => policy != NonIdempotent::Unsent,
            Idempotency::Unsafe => policy == NonIdempotent::Always,
        }
    }
}
