//! The policies that react to how the API answers: the breaker, the retry budget, the loop guard,
//! providers' pauses, and the limits that are learned or read from headers. Each route has its own.
//!
//! Each policy has a check that takes `&self`, and separate methods that record sends and results.

pub(crate) mod adaptive;
mod agents;
mod baseline;
pub(crate) mod breaker;
mod budget;
mod clients;
mod loops;
mod observed;
pub(crate) mod pause;
pub(crate) mod published;
mod turn;

use std::time::Duration;

pub(crate) use self::agents::Agents;
pub use self::agents::REPEATS_TO_REPORT;
pub(crate) use self::baseline::Baseline;
pub use self::breaker::BreakerState;
pub(crate) use self::budget::RetryBudget;
pub(crate) use self::clients::RetryingClients;
pub(crate) use self::loops::{LoopGuard, Setback};
pub(crate) use self::observed::Observed;
pub(crate) use self::turn::{Applicant, Turn};

/// How long new attempts hold back for the verdict of those in flight, which take about `latency`.
fn verdict_wait(latency: Duration) -> Duration {
    (latency * 2).clamp(Duration::from_millis(20), Duration::from_millis(500))
}
