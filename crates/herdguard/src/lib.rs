//! A guard for calls to third-party APIs.

#[doc(hidden)]
pub mod config;
