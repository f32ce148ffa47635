//! Counts over a sliding span of time, in constant space.

use std::time::Duration;

use crate::policy::Percent;
use crate::time::{Time, nanos};

const BUCKETS: usize = 10;

/// Counts events of two kinds. The span slides a tenth at a time.
#[derive(Debug)]
pub(crate) struct SlidingCounter {
    width: u64,
    newest: u64,
    buckets: [[u32; 2]; BUCKETS],
    totals: [u64; 2],
}

impl SlidingCounter {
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

    /// Takes back the latest event of this kind, if one is still in the span.
    pub fn retract(&mut self, now: Time, flagged: bool) {
        self.slide(now);
        let (kind, newest) = (usize::from(flagged), self.newest as usize % BUCKETS);
        let mut latest_first = (0..BUCKETS).map(|age| (newest + BUCKETS - age) % BUCKETS);
        if let Some(index) = latest_first.find(|&index| self.buckets[index][kind] > 0) {
            self.buckets[index][kind] -= 1;
            self.totals[kind] -= 1;
        }
    }

    /// The plain events, then the flagged ones.
    pub fn counts(&self, now: Time) -> [u64; 2] {
        let mut totals = self.totals;
        for index in self.expired_buckets(now) {
            totals[0] -= u64::from(self.buckets[index][0]);
            totals[1] -= u64::from(self.buckets[index][1]);
        }
        totals
    }

    /// The same, for the tenths from that of `since` on.
    pub fn counts_since(&self, since: Time, now: Time) -> [u64; 2] {
        let later = self.tenths(now).filter(|&(index, _)| index >= since.as_nanos() / self.width);
        later.fold([0; 2], |[plain, flagged], (_, counts)| [plain + counts[0], flagged + counts[1]])
    }

    /// Of the tenths in which this share was flagged: when the first began, and how many there are
    /// from that to the last.
    pub fn spread(&self, now: Time, share: Percent) -> Option<(Time, usize)> {
        let is_high =
            |[plain, flagged]: [u64; 2]| flagged > 0 && share.reached_by(flagged, plain + flagged);
        let mut high =
            self.tenths(now).filter(|&(_, counts)| is_high(counts)).map(|(index, _)| index);
        let first = high.next()?;
        Some((
            Time::from_nanos(first * self.width),
            (high.last().unwrap_or(first) - first) as usize + 1,
        ))
    }

    /// The buckets that are still in the span, oldest first, each with its number.
    fn tenths(&self, now: Time) -> impl Iterator<Item = (u64, [u64; 2])> {
        let oldest = self.bucket_at(now).saturating_sub(BUCKETS as u64 - 1);
        (oldest..=self.newest)
            .map(|index| (index, self.buckets[index as usize % BUCKETS].map(u64::from)))
    }

    fn slide(&mut self, now: Time) {
        let current = self.bucket_at(now);
        if current == self.newest {
            return;
        }
        self.totals = self.counts(now);
        for index in self.expired_buckets(now) {
            self.buckets[index] = [0; 2];
        }
        self.newest = current;
    }

    /// Most calls fall in the newest bucket, and that case needs no division.
    fn bucket_at(&self, now: Time) -> u64 {
        if now.as_nanos().saturating_sub(self.newest * self.width) < self.width {
            return self.newest;
        }
        now.as_nanos() / self.width
    }

    /// The indices of the buckets that have left the span since the last event.
    fn expired_buckets(&self, now: Time) -> impl Iterator<Item = usize> + use<> {
        let current = self.bucket_at(now);
        let count = (current - self.newest).min(BUCKETS as u64);
        (0..count).map(move |step| (current - step) as usize % BUCKETS)
    }
}
