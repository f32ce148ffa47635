//! The stores: one contract for all three, and what can go wrong with each.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod contract;
mod contract_fleet;
mod cost;
mod differential;
mod redis_client;
mod redis_faults;
mod redis_groups;
mod server;
mod sqlite_faults;
mod world;
