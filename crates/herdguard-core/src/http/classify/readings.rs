//! What a response's rate-limit headers say remains, whatever its status.

use std::time::SystemTime;

use http::HeaderMap;

use super::resets::{Described, describe_limits, is_limit_header};
use super::time::Clock;
use crate::call::{Counted, Reading};

/// `wall_clock` is called only if there are such headers. A limit that gives no reset is left out,
/// unless it is known to refill.
pub fn read_limits(headers: &HeaderMap, wall_clock: impl FnOnce() -> SystemTime) -> Vec<Reading> {
    if !headers.keys().any(|name| is_limit_header(name.as_str())) {
        return Vec::new();
    }
    let clock = Clock::of_provider(headers, wall_clock());
    let read = |limit: Described| {
        let counts = match limit.name {
            name if name.contains("output-tokens") => Counted::OutputTokens,
            name if name.contains("tokens") => Counted::Tokens,
            _ => Counted::Requests,
        };
        // Azure sends -1 or 0 for a limit that it does not report.
        let is_known = limit.reset.is_some() || limit.is_reset_absolute || limit.refills;
        (is_known && limit.limit != Some(0) && limit.counts_calls).then_some(Reading {
            id: limit.id,
            counts,
            limit: limit.limit,
            remaining: limit.remaining?,
            reset: limit.reset,
            is_reset_absolute: limit.is_reset_absolute,
            refills: limit.refills,
        })
    };
    describe_limits(headers, clock).into_iter().filter_map(read).collect()
}
