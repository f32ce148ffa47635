//! Every decision, as a value. Whatever reports on the guard reads these.

use std::time::Duration;

use super::cost::{Bill, ToolCycle};
use super::decision::{NoRetry, WaitCause};
use super::label::Label;
use super::lane::{Lane, LaneSet};
use super::learned::{Lesson, Measure};
use super::outcome::Outcome;
use super::refusal::Refusal;
use super::request::Fingerprint;
use super::state::TimeLimit;
use crate::policy::{LabelKind, LimitId, RouteId};
use crate::time::Time;

/// An event is `Copy` and owns no memory. Its text is made only if someone displays it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    pub at: Time,
    pub route: RouteId,
    /// On an upstream of many hosts, the one that it is about.
    pub host: Label,
    /// The request that the event is about, or that caused it.
    pub request: Option<Fingerprint>,
    /// The lane of the call that caused it.
    pub lane: Option<Lane>,
    pub kind: EventKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    /// A call began. `repeat` marks the caller's own retry of a request that just failed.
    Offered {
        repeat: bool,
    },
    /// The call began to wait, or now waits for something else. It is polled again by `until`.
    Waiting {
        cause: WaitCause,
        until: Time,
    },
    Sent {
        attempt: u8,
        probe: bool,
    },
    /// `outcome` is `None` if the caller left too early for that to say anything about the API.
    AttemptEnded {
        attempt: u8,
        outcome: Option<Outcome>,
        took: Duration,
    },
    /// The last word on an attempt whose answer `ends_later`. `took` runs until the answer's head.
    StreamEnded {
        attempt: u8,
        status: u16,
        failed: bool,
        sent: Time,
        took: Duration,
    },
    /// An attempt is settled. It comes with the event that has the last word on that attempt, and
    /// its cost includes any `unit_price`.
    Charged(Bill),
    HealthChecked {
        outcome: Outcome,
        took: Duration,
    },
    /// Attempt number `attempt` will ask for admission after `delay`.
    RetryPlanned {
        attempt: u8,
        delay: Duration,
    },
    /// The last attempt failed, and no other will follow.
    NotRetried(NoRetry),
    Refused(Refusal),
    /// In observe mode, enforcing would have refused the call. It may come after the call's end.
    WouldRefuse(Refusal),
    /// Likewise, this limit would have cut the call short.
    WouldTimeOut(TimeLimit),
    /// The last event of a call. Every call that was offered has exactly one.
    CallEnded {
        end: CallEnd,
        attempts: u8,
        /// The route's cost for each attempt that left, whether or not a quota counts it.
        units: u64,
        /// In billionths.
        cost: u64,
        took: Duration,
    },
    /// A retry was due and the budget had none left.
    BudgetEmpty,
    /// It takes the place of any open breaker on lanes within these.
    BreakerOpened {
        lanes: LaneSet,
        trip: Trip,
    },
    BreakerClosed {
        lanes: LaneSet,
        outage: Duration,
    },
    /// The loop guard refuses this request until `until`.
    Held {
        failures: u32,
        until: Time,
    },
    Released,
    /// One request is being sent over and over without failing.
    Repeating {
        sends: u64,
    },
    /// An agent keeps making the same tool calls, and getting the same results.
    AgentLoop {
        cycle: ToolCycle,
        /// It spends most of its time waiting in those tools.
        is_polling: bool,
    },
    ProviderPaused {
        lanes: LaneSet,
        until: Time,
    },
    LimitLearned {
        lanes: LaneSet,
        lesson: Lesson,
        measure: Measure,
    },
    LimitLifted {
        lanes: LaneSet,
        lesson: Lesson,
    },
    OutOfCredit,
    /// The call's label has no allowance of its own, as too many are live.
    TooManyLabels(LabelKind),
    ManualPause {
        paused: bool,
    },
    /// The provider has counted this many more units than the guard had.
    Drift {
        limit: LimitId,
        units: u64,
    },
    StoreDown,
    StoreUp {
        outage: Duration,
    },
}

impl EventKind {
    /// What it is if a shadow has set it off. Only the real call tells of attempts and charges.
    pub(crate) fn of_shadow(self) -> Option<Self> {
        match self {
            Self::Refused(refusal) => Some(Self::WouldRefuse(refusal)),
            Self::Sent { .. }
            | Self::AttemptEnded { .. }
            | Self::StreamEnded { .. }
            | Self::Charged(_)
            | Self::CallEnded { .. } => None,
            kind => Some(kind).filter(|kind| !kind.is_explanation()),
        }
    }

    /// Whether it only explains a decision. An observer that counts can skip these without taking
    /// its lock.
    pub fn is_explanation(&self) -> bool {
        matches!(self, Self::Waiting { .. } | Self::RetryPlanned { .. } | Self::NotRetried(_))
    }
}

/// How a call ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallEnd {
    /// The caller has the result of the last attempt, which may be a failure.
    Completed,
    /// No attempt was sent.
    Refused,
    CallerLeft,
    /// The upstream broke off, or stalled in, the body of its response.
    CutOff,
    /// The caller's own request broke off.
    BadRequest,
}

/// Why a breaker opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trip {
    FailureRate {
        failures: u64,
        calls: u64,
    },
    /// So many calls failed in a row that chance cannot explain it.
    Run {
        failures: u32,
    },
    BudgetEmpty,
    /// The stream that had closed it turned to an error.
    Probe,
    /// Another instance's breaker opened, and this instance has had no success since.
    Fleet,
    /// It was open when this instance started, and had been for so long.
    Restored {
        age: Duration,
    },
}
