//! The rules, and what can be said of each.

use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::chains::Chain;
use super::rounded;
use crate::Fault;

const DELAYS_SHOWN: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    UnboundedRetry,
    NoBackoff,
    NoJitter,
    NoTimeout,
    IgnoresRetryAfter,
    RetriesClientErrors,
    UnsafeRetry,
}

impl Rule {
    pub const ALL: [Self; 7] = [
        Self::UnboundedRetry,
        Self::NoBackoff,
        Self::NoJitter,
        Self::NoTimeout,
        Self::IgnoresRetryAfter,
        Self::RetriesClientErrors,
        Self::UnsafeRetry,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::UnboundedRetry => "unbounded-retry",
            Self::NoBackoff => "no-backoff",
            Self::NoJitter => "no-jitter",
            Self::NoTimeout => "no-timeout",
            Self::IgnoresRetryAfter => "ignores-retry-after",
            Self::RetriesClientErrors => "retries-client-errors",
            Self::UnsafeRetry => "unsafe-retry",
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::UnboundedRetry => {
                "Stop after about 3 attempts. Count every kind of failure, and never reset the count."
            }
            Self::NoBackoff => {
                "Double the delay after each failure, such as from 500 ms up to 8 s."
            }
            Self::NoJitter => {
                "Wait a random time between 0 and the delay, so that instances do not retry together."
            }
            Self::NoTimeout => {
                "Give every call a timeout that covers the body as well as the headers."
            }
            Self::IgnoresRetryAfter => "Wait at least as long as Retry-After says, or give up.",
            Self::RetriesClientErrors => "Retry only network errors, 408, 429 and 5xx.",
            Self::UnsafeRetry => {
                "Send one Idempotency-Key with all attempts, if the API honours it. Otherwise retry \
                 only calls that were never sent."
            }
        }
    }

    pub(super) fn is_tested_by(self, fault: Fault) -> bool {
        match self {
            Self::UnboundedRetry => true,
            // A program that obeys `Retry-After` does not choose its delays.
            Self::NoBackoff | Self::NoJitter => fault != Fault::Status(429),
            Self::NoTimeout => fault.keeps_waiting(),
            Self::IgnoresRetryAfter => fault == Fault::Status(429),
            Self::RetriesClientErrors => fault.is_client_error(),
            // A 4xx says that the API did not act. A 5xx may come from a gateway after it did.
            Self::UnsafeRetry => !matches!(fault, Fault::Status(..500)),
        }
    }

    pub(super) fn best_fault(self) -> Fault {
        match self {
            Self::UnboundedRetry | Self::NoBackoff | Self::NoJitter => Fault::Status(503),
            Self::NoTimeout => Fault::Hang,
            Self::IgnoresRetryAfter => Fault::Status(429),
            Self::RetriesClientErrors => Fault::Status(400),
            Self::UnsafeRetry => Fault::Reset,
        }
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|rule| rule.name() == name);
        found.ok_or_else(|| format!("the rules are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// One request that shows a finding.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Evidence {
    pub request: String,
    pub attempts: usize,
    /// From the first attempt to the last one's end.
    pub seconds: f64,
    /// The first few.
    pub delays_ms: Vec<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Finding(String, Evidence),
    /// Something may be wrong, and a pass elsewhere does not rule it out.
    Doubt(String),
    Pass(String),
    /// The traffic says nothing either way.
    Unknown(String),
}

impl Verdict {
    /// The gravest is first.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Finding(..) => 0,
            Self::Doubt(_) => 1,
            Self::Pass(_) => 2,
            Self::Unknown(_) => 3,
        }
    }

    /// `what` is the rest of a sentence about the chain's request.
    pub(super) fn finding(chain: &Chain, what: &str) -> Self {
        let (request, last) = (chain.first.label.to_string(), chain.last());
        let delays = chain.retries.iter().take(DELAYS_SHOWN);
        let evidence = Evidence {
            attempts: chain.attempts(),
            seconds: rounded(last.end.map_or(last.at, |(at, _)| at) - chain.first.at),
            delays_ms: delays.map(|(_, delay)| (delay.seconds * 1000.0).round() as u64).collect(),
            request,
        };
        Self::Finding(format!("{} {what}", evidence.request), evidence)
    }
}
