//! `herdguard logs`, run on generated logs.

mod command;
mod findings;
mod formats;
mod reading;
mod spend;
mod support;
mod traffic;
