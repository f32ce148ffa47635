//! An upstream's fallbacks, with what is remembered of them through a reload.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use herdguard_config::{Fallback, UpstreamConfig};
use herdguard_core::fallback::SeenFailures;
use parking_lot::Mutex;

pub struct Fallbacks {
    /// In order, and never empty.
    pub list: Vec<(Fallback, Arc<FallbackCounts>)>,
    pub(crate) seen_failures: Arc<Mutex<SeenFailures>>,
}

/// What became of a call at a fallback.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FallbackResult {
    /// With a success, or with an answer such as a 404.
    Served,
    Failed,
    Refused,
}

#[derive(Default)]
pub struct FallbackCounts([AtomicU64; FallbackResult::ALL.len()]);

impl FallbackResult {
    pub const ALL: [Self; 3] = [Self::Served, Self::Failed, Self::Refused];

    pub fn name(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Failed => "failed",
            Self::Refused => "refused",
        }
    }
}

impl FallbackCounts {
    pub(crate) fn add(&self, result: FallbackResult) {
        self.0[result as usize].fetch_add(1, Relaxed);
    }

    pub fn get(&self, result: FallbackResult) -> u64 {
        self.0[result as usize].load(Relaxed)
    }
}

impl Fallbacks {
    /// `before` is what the upstream had under the settings that these replace.
    pub(super) fn new(upstream: &UpstreamConfig, before: Option<&Self>) -> Option<Self> {
        let with_counts = |fallback: &Fallback| {
            let old = before.and_then(|it| it.list.iter().find(|(old, _)| old.to == fallback.to));
            (fallback.clone(), old.map(|(_, counts)| Arc::clone(counts)).unwrap_or_default())
        };
        (!upstream.fallbacks.is_empty()).then(|| Self {
            list: upstream.fallbacks.iter().map(with_counts).collect(),
            seen_failures: before.map(|it| Arc::clone(&it.seen_failures)).unwrap_or_default(),
        })
    }
}
