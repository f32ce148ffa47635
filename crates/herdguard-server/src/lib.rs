//! What surrounds the proxy: start, reload and stop, the admin API, metrics, the access log, alerts
//! and the dashboard.
//!
//! One thread accepts connections, serves the admin API and talks to the store. Calls are served by
//! the proxy's worker threads.
//!
//! This crate is an internal part of herdguard, and its API may change in any release.

mod access_log;
mod admin;
pub mod alerts;
mod costs;
mod counters;
mod dashboard;
mod embedded;
mod error;
mod guards;
mod handover;
mod json;
mod labels;
mod learned;
mod metrics;
mod orders;
mod pauses;
mod reload;
mod reporters;
mod server;
mod shared;
mod side_thread;
mod systemd;
mod tally;
mod top;
mod totals;
mod traces;
mod traffic;
mod unguarded;
mod usage;

pub use admin::{Client, ClientError, ClientTls, wire};
pub use embedded::Embedded;
pub use error::ServeError;
pub use herdguard_proxy::{ListenerTls, certificate_path, no_proxy_without};
pub use herdguard_runtime::driver::Name;
pub use server::{Start, serve};
pub use systemd::activated_sockets;
pub use tally::Tally;
