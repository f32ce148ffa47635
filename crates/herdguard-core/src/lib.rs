//! The policies of herdguard.
#![allow(dead_code)]
mod backoff;
mod classify;
mod jitter;
pub mod policy;
mod route;
mod time;
