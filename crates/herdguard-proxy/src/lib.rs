//! The path of a call: callers' connections, dispatch, and the pools of upstream connections.
//!
//! Each worker thread has a runtime and connection pools of its own, so a call stays on one thread
//! and shares only the policy state. The proxy knows nothing of who reads its events.
//!
//! Each folder imports only those after it: `inbound`, `dispatch`, `settings`, `cache`,
//! `outbound`, `message`, `net`.
//!
//! This crate is an internal part of herdguard, and its API may change in any release.

mod cache;
mod dispatch;
mod inbound;
mod message;
mod net;
mod outbound;
mod settings;

pub use cache::{Cache, CacheStats};
pub use dispatch::OwnAnswer;
pub use inbound::{MAX_CONNECTIONS, Ports, Stage, Worker};
pub use net::alarm::Alarms;
pub use net::inherited::Inherited;
pub use net::listener::{ListenError, Listener, http1};
pub use net::tls::{HANDSHAKE_RECORD, HANDSHAKE_TIME, ListenerTls};
pub use outbound::no_proxy::without as no_proxy_without;
pub use outbound::{Clients, Endpoint, UsageSource};
pub use settings::{
    Denied, FallbackCounts, FallbackResult, Fallbacks, Lent, Loan, PreparedEndpoints, Settings,
    SetupError, Target, UnguardedCall, UnguardedObserver, certificate_path,
};
