//! `herdguard logs`, run on generated logs.

mod command;
mod findings;
mod formats;
mod guard;
mod reading;
mod spend;
mod support;
mod traffic;
