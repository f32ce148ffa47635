//! A guard for calls to third-party APIs: bounded retries, a retry budget, a breaker, a loop guard,
//! rate and concurrency limits and quotas. It is the engine of the `herdguard` proxy, reads the
//! same YAML, and can share its limits through Redis. It runs on tokio.
//!
//! ```
//! # async fn track(_: u32) -> std::io::Result<&'static str> { Ok("delivered") }
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let guard = herdguard::Guard::builder("courier").rate("60/s").start().await?;
//! let state = guard.call("track/5512").idempotent().run(|| track(5512)).await?;
//! # assert_eq!(state, "delivered");
//! # Ok(()) }
//! ```
//!
//! Get a [`Guard`] from a [`Builder`] or a [`Config`], and then use it in any of three ways.
//!
//! | To guard | Use | Feature |
//! |---|---|---|
//! | Any async operation | [`Guard::call`] | |
//! | A tower service of `http` requests | `Guard::layer` | `tower` |
//! | A reqwest client | `Guard::client` or `Guard::middleware` | `reqwest` |
//!
//! The features `sqlite` and `redis` add the two stores. All four are on by default. Without them
//! the crate has no SQLite, Redis or TLS.
//!
//! Dropping a call's future, or its response, at any point releases all that the call holds.
//! Decisions are logged through `tracing`, under targets that start with `herdguard`.

#![deny(missing_docs)]

mod api;

#[cfg(feature = "tower")]
pub use api::body::Body;
pub use api::builder::Builder;
pub use api::call::{Call, Verdict};
pub use api::error::{Error, Reason, Refusal, SetupError};
pub use api::guard::Guard;
pub use api::labels::Priority;
#[cfg(feature = "tower")]
pub use api::layer::{GuardLayer, Guarded};
#[cfg(feature = "reqwest")]
pub use api::middleware::GuardMiddleware;
pub use api::setup::{Config, Guards};
