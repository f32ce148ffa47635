//! Which attempts the page counts as failures.

use herdguard_core::policy::Meaning;
use herdguard_core::{Fault, Outcome};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    Unauthorized,
    Forbidden,
    ServerError,
    /// A rule calls it a failure, though its status is not a 5xx.
    Classified,
    Throttled,
    OutOfCredit,
    Connect,
    Tls,
    Reset,
    Timeout,
    CutOff,
}

impl Failure {
    /// A revoked key fails every call, so 401 and 403 count. A 404 or a 422 is an answer.
    pub fn of(outcome: Outcome) -> Option<Self> {
        match outcome {
            Outcome::Answered(answer) => match (answer.meaning, answer.status) {
                (Meaning::ClientError, 401) => Some(Self::Unauthorized),
                (Meaning::ClientError, 403) => Some(Self::Forbidden),
                (Meaning::Success | Meaning::ClientError, _) => None,
                (Meaning::Failure, 500..) => Some(Self::ServerError),
                (Meaning::Failure, _) => Some(Self::Classified),
                (Meaning::RateLimit, _) => Some(Self::Throttled),
                (Meaning::OutOfCredit, _) => Some(Self::OutOfCredit),
            },
            Outcome::Failed(Fault::Connect | Fault::Local) => Some(Self::Connect),
            Outcome::Failed(Fault::Tls) => Some(Self::Tls),
            Outcome::Failed(Fault::Reset) => Some(Self::Reset),
            Outcome::Failed(Fault::Timeout | Fault::ConnectTimeout) => Some(Self::Timeout),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Unauthorized => "401",
            Self::Forbidden => "403",
            Self::ServerError => "5xx",
            Self::Classified => "an error in the answer",
            Self::Throttled => "the API's rate limit",
            Self::OutOfCredit => "no credit",
            Self::Connect => "no connection",
            Self::Tls => "a TLS error",
            Self::Reset => "a lost connection",
            Self::Timeout => "a timeout",
            Self::CutOff => "an answer that broke off",
        }
    }
}
