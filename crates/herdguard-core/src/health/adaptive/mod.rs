//! The limits that one route has learned from its API's distress.
//!
//! | File | Holds |
//! |---|---|
//! | `set` | Which limits a call is under, and how limits come and go |
//! | `gauges`, `gauge` | The latency and the load of each lane, which are watched all the time |
//! | `limit` | One limit, made of the parts below |
//! | `trail` | Its attempts' results |
//! | `control` | Its value |
//! | `peers` | This guard's share of that |
//! | `gate` | The calls that wait for it |
//!
//! An API that is well has only gauges. Like the breaker's, all transitions are lazy.

mod control;
mod gate;
mod gauge;
mod gauges;
mod limit;
mod peers;
mod set;
mod trail;

use std::time::Duration;

pub(crate) use self::set::Adaptive;
use crate::call::{CallId, Fault, Lane, Lesson, Outcome};
use crate::policy::Meaning;
use crate::time::Time;

/// One attempt that has ended.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Attempt {
    pub call: CallId,
    pub lane: Lane,
    pub sent: Time,
    pub took: Duration,
    pub result: Result,
    /// Its request had not just failed before.
    pub is_distinct: bool,
}

/// What an attempt says about the API's load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Result {
    Served,
    Rejected(Lesson),
    TimedOut,
    /// The caller has left, and the API may still be working on it.
    Abandoned,
    Other,
}

/// This guard's place in its fleet. It is alone while the store is down.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fleet {
    pub size: u32,
    pub rank: u32,
    pub author: u64,
}

impl Result {
    pub fn of(outcome: Option<Outcome>) -> Self {
        match outcome {
            Some(Outcome::Answered(answer)) => match (answer.meaning, answer.status) {
                (Meaning::Success, _) => Self::Served,
                (Meaning::RateLimit, _) => Self::Rejected(Lesson::Throttling),
                (Meaning::Failure, 503 | 529) => Self::Rejected(Lesson::Overload),
                (Meaning::Failure, 504) => Self::TimedOut,
                _ => Self::Other,
            },
            Some(Outcome::Failed(Fault::Timeout)) => Self::TimedOut,
            Some(Outcome::Failed(_)) => Self::Other,
            None => Self::Abandoned,
        }
    }
}
