//! A guard for calls to third-party APIs.
//!
//! The hidden modules serve herdguard's own crates, and may change in any release.

#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod driver;
#[doc(hidden)]
pub mod store;
