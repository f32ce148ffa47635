//! The state machine, driven in virtual time.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod agents;
mod breaker;
mod fleet;
mod hints;
mod incidents;
mod lane_breakers;
mod lane_pauses;
mod limits;
mod loops;
mod never_worse;
mod observe;
mod properties;
mod retries;
mod routes;
mod world;
