//! Whether so many things happened within so long.

use std::collections::VecDeque;
use std::time::Duration;

use crate::time::Time;

/// A larger count in the settings acts as this one.
const MAX_COUNT: u32 = 1000;

/// The times of the last few. It holds no memory until the first.
#[derive(Debug, Default)]
pub(super) struct Recent(VecDeque<Time>);

impl Recent {
    /// If this one makes `count` within the span, returns the time of the first and how many.
    pub fn add(&mut self, at: Time, count: u32, within: Duration) -> Option<(Time, u64)> {
        let count = count.clamp(1, MAX_COUNT) as usize;
        self.0.drain(..self.0.len().saturating_sub(count - 1));
        self.0.push_back(at);
        let first = *self.0.front()?;
        (self.0.len() == count && at.since(first) <= within).then_some((first, count as u64))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
