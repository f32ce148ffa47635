//! The policies of herdguard, as one deterministic state machine.
//!
//! Nothing here does I/O, reads a clock or draws ambient randomness. The time is an argument and
//! the randomness comes from a seed, so an hour-long outage is a millisecond test, and what holds
//! in virtual time holds in the proxy.
//!
//! This crate is an internal part of herdguard, and its API may change in any release.

mod backoff;
mod breaker;
mod budget;
mod call;
mod classify;
pub mod detect;
mod event;
pub mod exchange;
mod jitter;
pub mod ledger;
mod limits;
mod line;
mod link;
mod loops;
mod outcome;
mod pause;
pub mod policy;
mod quota;
mod rate;
mod refusal;
mod request;
mod route;
mod secrets;
mod slots;
mod table;
mod tally;
mod time;
mod turns;
mod upstream;
mod usual;

pub use breaker::BreakerState;
pub use call::{Call, CallId, Step};
pub use classify::grpc::{GRPC_CODES, classify_grpc};
pub use classify::{classify, reads_body};
pub use event::{Event, EventKind, Trip};
pub use jitter::Jitter;
pub use link::Terms;
pub use outcome::{Answer, Fault, Outcome};
pub use quota::usage::{Forecast, Usage};
pub use refusal::{Reason, Refusal};
pub use request::{Credential, Fingerprint, HttpRequest, Idempotency, Request};
pub use route::{RouteId, base_length};
pub use secrets::label;
pub use time::Time;
pub use upstream::{Ending, Load, RouteSnapshot, Routing, Snapshot, Upstream};
