//! `errors`: the API is failing calls, or turning their credentials down.

use super::share::Cause;
use crate::call::{Fault, Outcome};
use crate::detect::{Evidence, Rule, Toll};
use crate::policy::Meaning;

/// What a call ended with, in place of what it came for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallError {
    Status(u16),
    Fault(Fault),
    /// A response that began as a success went on to report an error.
    Stream,
}

impl CallError {
    pub(super) fn is_denial(self) -> bool {
        matches!(self, Self::Status(401 | 403))
    }

    /// Any other 4xx, such as a 404, is an answer about one request.
    pub(super) fn of(outcome: Outcome) -> Option<Self> {
        match outcome {
            Outcome::Failed(fault) => Some(Self::Fault(fault)),
            Outcome::Answered(answer) => match (answer.meaning, answer.status) {
                (Meaning::Success, _) => None,
                (Meaning::ClientError, status) if !matches!(status, 401 | 403 | 500..) => None,
                (_, status) => Some(Self::Status(status)),
            },
        }
    }
}

impl Cause for CallError {
    const MAY_BE_CHANCE: bool = true;

    fn is_same(&self, other: &Self) -> bool {
        self == other
    }

    fn key(self) -> u64 {
        self.is_denial().into()
    }

    fn evidence(self, toll: Toll) -> Evidence {
        Evidence::Errors { error: self, toll }
    }
}

/// The rule that tells of such outcomes in place of this one, while it fires.
pub(super) fn told_by(outcome: Outcome) -> Option<Rule> {
    match outcome {
        Outcome::Failed(Fault::Timeout | Fault::ConnectTimeout) => Some(Rule::Timeouts),
        Outcome::Answered(it) if it.meaning == Meaning::OutOfCredit => Some(Rule::OutOfCredit),
        _ => None,
    }
}
