//! Rehearsing an outage on real sockets: a mock API that fails on cue, the runner that puts a
//! program through it, and the judge of the traffic that results.
//!
//! This crate is an internal part of herdguard, and its API may change in any release.

mod background;
mod fault;
pub mod incident;
pub mod judge;
mod mock;
mod plan;
mod program;
mod round;
mod success;
pub mod trace;

pub use fault::Fault;
pub use mock::Staging;
pub use plan::{DrillError, Plan, Progress};
pub use program::URL_VARIABLE;
pub use round::{Drill, Front};
pub use success::{SuccessError, Successes};
