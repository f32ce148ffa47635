//! The proxy: listeners, connection pools, TLS and the admin API.
//!
//! One thread accepts connections, serves the admin API and talks to the store. Each worker thread
//! has a runtime and connection pools of its own, so a call stays on one thread and shares only
//! the policy state.
//!
//! This crate is an internal part of herdguard, and its API may change in any release.

mod access;
mod access_log;
mod admin;
mod alarm;
pub mod alerts;
mod answer;
mod attempt;
mod body;
mod connection;
mod dashboard;
mod dispatch;
mod embedded;
mod forward;
mod forwarding;
mod grpc;
mod guards;
mod headers;
mod listener;
mod metrics;
mod ports;
mod reload;
mod reporters;
mod rewrite;
mod server;
mod settings;
mod signals;
mod socket;
mod tally;
mod tunnel;
mod upstream;
mod usage;
mod wires;
mod worker;

pub use admin::{Client, ClientError, wire};
pub use embedded::Embedded;
pub use forwarding::authority::certificate_path;
pub use forwarding::no_proxy::without as no_proxy_without;
pub use server::{ServeError, serve};
pub use tally::Tally;
