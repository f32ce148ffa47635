//! Counts over a sliding span of time, in constant space.

use std::time::Duration;

use crate::time::{Time, nanos};

const BUCKETS: usize = 10;

/// Counts events of two kinds. The span slides a tenth at a time.
#[derive(Debug)]
pub(crate) struct Tally {
    width: u64,
    newest: u64,
    buckets: [[u32; 2]; BUCKETS],
    totals: [u64; 2],
}

impl Tally {
    pub fn new(span: Duration) -> Self {
        let width = (nanos(span) / BUCKETS as u64).max(1);
        Self { width, newest: 0, buckets: [[0; 2]; BUCKETS], totals: [0; 2] }
    }

    /// One that forgets nothing within `span`. A plain one covers only nine tenths of it just
    /// after it slides.
    pub fn at_least(span: Duration) -> Self {
        Self { width: nanos(span).div_ceil(BUCKETS as u64 - 1).max(1), ..Self::new(span) }
    }

    pub fn add(&mut self, now: Time, flagged: bool) {
        self.slide(now);
        let count = &mut self.buckets[self.newest as usize % BUCKETS][usize::from(flagged)];
        if let Some(more) = count.checked_add(1) {
            *count = more;
            self.totals[usize::from(flagged)] += 1;
        }
    }

    /// The plain events, then the flagged ones.
    pub fn counts(&mut self, now: Time) -> [u64; 2] {
        self.slide(now);
        self.totals
    }

    fn slide(&mut self, now: Time) {
        if now.as_nanos().saturating_sub(self.newest * self.width) < self.width {
            return;
        }
        let current = (now.as_nanos() / self.width).max(self.newest);
        for step in 0..(current - self.newest).min(BUCKETS as u64) {
            let expired = std::mem::take(&mut self.buckets[(current - step) as usize % BUCKETS]);
            self.totals[0] -= u64::from(expired[0]);
            self.totals[1] -= u64::from(expired[1]);
        }
        self.newest = current;
    }
}
