//! The words for how attempts and calls end, in the metrics and the access log alike.

use std::time::Duration;

use herdguard_core::policy::Meaning;
use herdguard_core::{Answer, EventKind, Fault, Outcome, Reason};

pub const RESULTS: [&str; 8] = [
    "success",
    "client-error",
    "failure",
    "rate-limit",
    "out-of-credit",
    "reset",
    "timeout",
    "abandoned",
];
pub const UNSENT: [&str; 3] = ["connect", "timeout", "tls"];
pub const REASONS: [&str; 10] = [
    "loop",
    "paused",
    "breaker",
    "concurrency",
    "rate",
    "quota",
    "store",
    "spend",
    "tokens",
    "unlabelled",
];

/// An attempt's number, result and time to its answer, from the one event that has the last word
/// on it. For an event stream, or a body that has the bill, that is the response's end.
pub fn finished_attempt(kind: EventKind) -> Option<(u8, Option<Outcome>, Duration)> {
    match kind {
        EventKind::AttemptEnded { outcome: Some(Outcome::Answered(answer)), .. }
            if answer.ends_later() =>
        {
            None
        }
        EventKind::AttemptEnded { attempt, outcome, took } => Some((attempt, outcome, took)),
        EventKind::StreamEnded { attempt, status, failed, took, .. } => {
            let meaning = if failed { Meaning::Failure } else { Meaning::Success };
            Some((
                attempt,
                Some(Outcome::Answered(Answer { meaning, ..Answer::plain(status) })),
                took,
            ))
        }
        _ => None,
    }
}

/// How an attempt ended.
#[derive(Clone, Copy)]
pub enum Ended {
    /// A place in [`RESULTS`].
    Left(usize),
    /// It got no connection. A place in [`UNSENT`].
    Unsent(usize),
}

impl Ended {
    pub fn of(outcome: Option<Outcome>) -> Self {
        match outcome {
            Some(Outcome::Answered(answer)) => Self::Left(match answer.meaning {
                Meaning::Success => 0,
                Meaning::ClientError => 1,
                Meaning::Failure => 2,
                Meaning::RateLimit => 3,
                Meaning::OutOfCredit => 4,
            }),
            Some(Outcome::Failed(Fault::Reset)) => Self::Left(5),
            Some(Outcome::Failed(Fault::Timeout)) => Self::Left(6),
            None => Self::Left(7),
            Some(Outcome::Failed(Fault::Connect | Fault::Local)) => Self::Unsent(0),
            Some(Outcome::Failed(Fault::ConnectTimeout)) => Self::Unsent(1),
            Some(Outcome::Failed(Fault::Tls)) => Self::Unsent(2),
        }
    }

    pub fn result(self) -> &'static str {
        match self {
            Self::Left(result) => RESULTS[result],
            Self::Unsent(_) => "unsent",
        }
    }
}

/// A place in [`REASONS`].
pub fn reason_index(reason: Reason) -> usize {
    REASONS.iter().position(|&code| code == reason.code()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use herdguard_core::policy::{Per, Unit};
    use herdguard_core::{LimitId, RouteId};

    use super::*;

    #[test]
    fn a_refusal_is_counted_under_the_code_that_its_caller_sees() {
        for reason in [
            Reason::Loop { failures: 1 },
            Reason::ManualPause,
            Reason::ProviderPause,
            Reason::BreakerOpen,
            Reason::Recovering,
            Reason::Concurrency,
            Reason::Rate,
            Reason::Quota {
                id: LimitId::quota(RouteId::NONE, Per::Day),
                limit: 1,
                max_spend: false,
                stranded: 0,
            },
            Reason::Store,
            Reason::AgentLoop { repeats: 10 },
            Reason::Reserved(Unit::Money),
            Reason::Tokens,
        ] {
            assert_eq!(REASONS[reason_index(reason)], reason.code());
        }
    }

    #[test]
    fn a_fault_is_counted_under_its_code_and_as_unsent_where_a_quota_would_refund_it() {
        use Fault::{Connect, ConnectTimeout, Reset, Timeout, Tls};
        for fault in [Connect, ConnectTimeout, Tls, Reset, Timeout] {
            let counted = match Ended::of(Some(Outcome::Failed(fault))) {
                Ended::Left(place) => (RESULTS[place], false),
                Ended::Unsent(place) => (UNSENT[place], true),
            };
            assert_eq!(counted, (fault.code(), fault.is_unsent()));
        }
    }
}
