//! The cache's decisions: which requests are the same, which answers may be shared or kept, and
//! what is forgotten when.
//!
//! The cache never answers in place of a healthy API. It joins identical reads that are in flight,
//! and keeps the last good answer to each for the time of an outage.

mod key;
mod rules;
mod table;

use std::time::Duration;

pub use self::key::{Key, RequestView, Resource, TRACING_HEADERS};
pub use self::rules::{Reuse, Verdict, allows_cache, is_stream, shares_timeout};
pub use self::table::{ReadId, Table};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CachePolicy {
    /// How old an answer may be when it is served in an outage. With zero, none is kept.
    pub stale: Duration,
    /// The bytes that the kept answers may take.
    pub size: u64,
    /// The largest body that is shared or kept.
    pub max_body: u64,
}

impl Default for CachePolicy {
    fn default() -> Self {
        Self { stale: Duration::ZERO, size: 32 << 20, max_body: 1 << 20 }
    }
}
