//! The detectors, in seeded virtual time.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

// Only a part of the policies' driver is needed here.
#[allow(dead_code)]
#[path = "../virtual_time/world.rs"]
mod world;

mod calm;
mod guard;
mod loops;
mod quotas;
mod shares;
mod traffic;
mod watcher;
