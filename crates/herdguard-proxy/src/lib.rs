//! The path of a call: callers' connections, dispatch, and the pools of upstream connections.
//!
//! Each worker thread has a runtime and connection pools of its own, so a call stays on one thread
//! and shares only the policy state. The proxy knows nothing of who reads its events.
//!
//! This crate is an internal part of herdguard, and its API may change in any release.

mod access;
mod alarm;
mod answer;
mod attempt;
mod body;
mod connection;
mod dispatch;
mod forward;
mod forwarding;
mod grpc;
mod headers;
mod listener;
mod ports;
mod rewrite;
mod settings;
mod socket;
mod tunnel;
mod upstream;
mod usage;
mod wires;
mod worker;

pub use access::Denied;
pub use alarm::Alarms;
pub use answer::OwnAnswer;
pub use body::Outgoing;
pub use forwarding::authority::certificate_path;
pub use forwarding::no_proxy::without as no_proxy_without;
pub use listener::{ListenError, Listener, http1};
pub use ports::{MOST_CONNECTIONS, Ports};
pub use settings::{Lent, Loan, Settings, SetupError, Target, Ways};
pub use upstream::{Clients, Endpoint, Failure, Pool, Speak};
pub use usage::Meter;
pub use worker::Worker;
