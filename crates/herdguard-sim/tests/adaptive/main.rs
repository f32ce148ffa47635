//! Learned limits against many models of an API. Each case is played with one seed.
//!
//! With `-- --nocapture` it prints its figures, and these variables change what is played:
//!
//! | Variable | Effect |
//! |---|---|
//! | `SEEDS=50` | A survey: each case is played with so many seeds, and misses are only printed |
//! | `CASE=NAME`, `SEED=7` | Only that case, or that seed |
//! | `TRACE=1` | Prints each second of each run |
#![cfg(test)]

mod apis;
mod figures;
mod fleets;
mod headers;
mod healthy;
mod lanes;
mod probes;
mod queues;
mod relapses;
mod rig;
mod throttling;
