//! The stores: one contract for all three, and what can go wrong with each.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod borrowing;
mod cost;
mod counts;
mod differential;
mod facts;
mod redis_client;
mod redis_faults;
mod redis_groups;
mod server;
mod size;
mod sqlite_faults;
mod world;
