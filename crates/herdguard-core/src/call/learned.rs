//! The limits that nobody has set: those learned from an API's distress, and those that it publishes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::label::Label;
use super::lane::LaneSet;
use super::request::{Bucket, Endpoint, Model};
use crate::policy::RouteId;

/// What a limit was learned from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lesson {
    /// 429s, or whatever a rule classifies as a rate limit.
    Throttling,
    /// 503s and 529s among successes.
    Overload,
    /// A latency that grew with the calls in flight.
    Queueing,
    Timeouts,
    /// A second outage, as the load came back after the first.
    Relapse,
    /// The rate-limit headers of responses.
    Headers,
}

/// What a learned limit bounds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    #[default]
    Rate,
    Concurrency,
    Tokens,
}

/// A learned limit that is in force.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Learned {
    pub route: RouteId,
    pub host: Label,
    pub lanes: LaneSet,
    pub lesson: Lesson,
    pub measure: Measure,
    /// For the whole fleet: so many a second, or so many at once.
    pub limit: f64,
    /// It is yet to show that it helps.
    pub is_on_trial: bool,
    pub age: Duration,
}

/// What a response's headers say of one of the provider's rate limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reading {
    /// Tells it from the others in the response.
    pub id: u32,
    pub counts: Counted,
    pub limit: Option<u64>,
    pub remaining: u64,
    /// From now. `None` if that is past, or not given.
    pub reset: Option<Duration>,
    /// The reset was given as a point in time, and not as a span.
    pub is_reset_absolute: bool,
    /// It is known to refill steadily, and `reset` is when it will be full.
    pub refills: bool,
}

/// What a provider's limit counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Counted {
    Requests,
    /// Those of the prompt, with or without those of the answer.
    Tokens,
    OutputTokens,
}

/// The calls of one account that count against a provider's limits together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AllowanceId {
    pub account: u32,
    pub model: Model,
    pub part: Part,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Whole,
    Bucket(Bucket),
    Endpoint(Endpoint),
}

impl AllowanceId {
    pub fn lanes(self) -> LaneSet {
        let endpoint = if let Part::Endpoint(endpoint) = self.part { Some(endpoint) } else { None };
        LaneSet { account: Some(self.account), endpoint, model: Some(self.model) }
    }
}

impl Lesson {
    /// The spelling in the status and the metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Throttling => "throttling",
            Self::Overload => "overload",
            Self::Queueing => "queueing",
            Self::Timeouts => "timeouts",
            Self::Relapse => "relapse",
            Self::Headers => "headers",
        }
    }

    /// Why there is a limit, as a clause.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Throttling => "the API throttled such calls",
            Self::Overload => "the API turned such calls away as overloaded",
            Self::Queueing => "such calls were queueing inside the API",
            Self::Timeouts => "such calls were timing out in the API's queue",
            Self::Relapse => "the API failed again as the load came back after an outage",
            Self::Headers => "the API's rate-limit headers say that little or nothing remains",
        }
    }
}

impl Measure {
    /// That of the setting which bounds the same thing, and of a refusal's code.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rate => "rate",
            Self::Concurrency => "concurrency",
            Self::Tokens => "tokens",
        }
    }
}
