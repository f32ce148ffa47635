//! Hands out a counter's turns.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{add, micros};
use crate::sync::{TurnsReply, TurnsRequest};

/// Three of these, in nanoseconds, are still below [`MAX_EXACT`](crate::sync::MAX_EXACT).
const MAX_SPAN: Duration = Duration::from_secs(32 * 24 * 3600);

pub fn span_micros(span: Duration) -> u64 {
    micros(span.min(MAX_SPAN))
}

/// In microseconds, a fast rate would lose a good part of itself to rounding.
pub fn spacing_nanos(spacing: Duration) -> u64 {
    u64::try_from(spacing.min(MAX_SPAN).as_nanos()).unwrap_or(u64::MAX).max(1)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turns {
    next_free: u64,
    /// When `next_free` is too far back to matter.
    pub expires: u64,
}

impl Turns {
    pub fn grant(&mut self, asked: &TurnsRequest, resume_at: u64, now: u64) -> TurnsReply {
        let (spacing, look_back) = (spacing_nanos(asked.spacing), span_micros(asked.look_back));
        let horizon = span_micros(asked.horizon);
        let known = if now < self.expires { self.next_free } else { 0 };
        let furthest = add(add(now, horizon), spacing.div_ceil(1000));
        self.next_free = asked.next_free.max(known).min(furthest);

        let first = now.saturating_sub(look_back).max(self.next_free).max(resume_at);
        let fit = |span| add(now, span).checked_sub(first).map_or(0, |it| it * 1000 / spacing + 1);
        let granted = asked.want.min(fit(horizon).min(asked.share).max(fit(horizon / 4)));
        if granted > 0 {
            self.next_free = add(first, (granted * spacing).div_ceil(1000));
        }
        self.expires = add(self.next_free, 2 * look_back + horizon);
        TurnsReply { first, granted, next_free: self.next_free }
    }
}
