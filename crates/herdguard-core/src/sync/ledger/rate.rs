//! Hands out a rate's turns.

use std::time::Duration;

use super::{add, micros};
use crate::sync::{RateReply, RateRequest};

/// Three of these, in nanoseconds, are still below [`super::MAX_EXACT`].
const MAX_SPAN: Duration = Duration::from_secs(32 * 24 * 3600);

pub fn span_micros(span: Duration) -> u64 {
    micros(span.min(MAX_SPAN))
}

/// In microseconds, a fast rate would lose a good part of itself to rounding.
pub fn spacing_nanos(spacing: Duration) -> u64 {
    u64::try_from(spacing.min(MAX_SPAN).as_nanos()).unwrap_or(u64::MAX).max(1)
}

pub fn apply(next_free: &mut u64, request: &RateRequest, resume_at: u64, now: u64) -> RateReply {
    let spacing = spacing_nanos(request.spacing);
    let horizon = add(now, span_micros(request.horizon));
    *next_free = request.next_free.max(*next_free).min(add(horizon, spacing.div_ceil(1000)));
    let first = now.saturating_sub(span_micros(request.look_back)).max(*next_free).max(resume_at);
    let fit = horizon.checked_sub(first).map_or(0, |span| span * 1000 / spacing + 1);
    let granted = request.want.min(fit);
    if granted > 0 {
        *next_free = add(first, (granted * spacing).div_ceil(1000));
    }
    RateReply { first, granted, next_free: *next_free }
}
