//! The policies that react to how the API answers: the breaker, the retry budget, the loop guard
//! and providers' pauses. Each route has its own.
//!
//! Each policy has a check that takes `&self`, and separate methods that record sends and results.

mod baseline;
pub(crate) mod breaker;
mod budget;
mod loops;
pub(crate) mod pause;

pub(crate) use self::baseline::Baseline;
pub use self::breaker::BreakerState;
pub(crate) use self::budget::RetryBudget;
pub(crate) use self::loops::LoopGuard;
