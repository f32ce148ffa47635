//! Everything that herdguard does differently on Linux and macOS.
//!
//! The two modules have the same items, so no other crate asks which system it is on.
//! `scripts/check-macos` holds the workspace to that.
//!
//! This crate is an internal part of herdguard, and its API may change in any release.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod macos;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use macos::*;
