//! The state machine, driven in virtual time.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod breaker;
mod fleet;
mod hints;
mod incidents;
mod limits;
mod loops;
mod properties;
mod retries;
mod routes;
mod world;
