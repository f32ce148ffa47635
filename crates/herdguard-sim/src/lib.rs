//! Plays an outage against herdguard's own state machine, in virtual time.
//!
//! No policy lives here. [`fleet`] carries out what the core decides, as the async driver does,
//! and the rest is the world around it: the traffic, the API, and the counting.
//!
//! This crate is an internal part of herdguard, and its API may change in any release.

mod alerts;
mod api;
mod billing;
pub mod contention;
pub mod dice;
pub mod fleet;
mod play;
mod policy;
mod record;
pub mod scenario;
mod traffic;

pub use alerts::Fired;
pub use play::play;
pub use policy::{Guard, Policy};
pub use record::{Counts, Results};
