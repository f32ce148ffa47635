//! What a response's rate-limit headers say remains, whatever its status.

use std::time::SystemTime;

use http::HeaderMap;
use http::header::AGE;

use super::resets::{Described, describe_limits, is_limit_header};
use super::time::Clock;
use crate::call::{Counted, Reading};

/// `wall_clock` is called only if there are such headers. A limit that gives no reset is left out,
/// unless it is known to refill.
pub fn read_limits(headers: &HeaderMap, wall_clock: impl FnOnce() -> SystemTime) -> Vec<Reading> {
    if !headers.keys().any(|name| is_limit_header(name.as_str())) || is_misleading(headers) {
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

/// A response from a cache has the figures of another time, and perhaps of another account. Discord's
/// are for one channel, which the bucket that it names does not tell from the others.
fn is_misleading(headers: &HeaderMap) -> bool {
    let is_hit = |name| {
        let value = headers.get(name).and_then(|value| value.to_str().ok());
        value.is_some_and(|text| text.to_ascii_lowercase().contains("hit"))
    };
    headers.get(AGE).is_some_and(|age| age != "0")
        || ["x-cache", "cf-cache-status"].into_iter().any(is_hit)
        || headers.contains_key("x-ratelimit-bucket")
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    /// Each limit as what it counts, what remains, the milliseconds to its reset, and whether it refills.
    fn read(head: &str) -> Vec<(Counted, u64, Option<u128>, bool)> {
        let pairs = head.split('|').map(|line| line.split_once(": ").unwrap());
        let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        // Sun, 06 Nov 2022 08:49:30 GMT.
        let limits =
            read_limits(&headers.collect(), || UNIX_EPOCH + Duration::from_secs(1_667_724_570));
        let short =
            |it: Reading| (it.counts, it.remaining, it.reset.map(|it| it.as_millis()), it.refills);
        limits.into_iter().map(short).collect()
    }

    #[test]
    fn a_window_is_read_in_each_providers_form() {
        for head in [
            "x-ratelimit-remaining: 7|x-ratelimit-reset: 1667724600",
            "x-ratelimit-remaining: 7|x-ratelimit-reset-after: 30.0",
            "ratelimit-remaining: 7|ratelimit-reset: 30",
            "ratelimit: limit=10, remaining=7, reset=30",
            "ratelimit: \"default\";r=7;t=30",
        ] {
            assert_eq!(read(head), [(Counted::Requests, 7, Some(30_000), false)], "{head}");
        }
    }

    #[test]
    fn an_llms_limits_refill_and_count_what_they_name() {
        let openai = "x-ratelimit-remaining-tokens: 900|x-ratelimit-reset-tokens: 1m2s";
        assert_eq!(read(openai), [(Counted::Tokens, 900, Some(62_000), true)]);
        let anthropic = "anthropic-ratelimit-output-tokens-remaining: 8000|\
                         anthropic-ratelimit-output-tokens-reset: 2022-11-06T08:49:35Z";
        assert_eq!(read(anthropic), [(Counted::OutputTokens, 8000, Some(5000), true)]);
    }

    #[test]
    fn a_limit_that_says_too_little_or_is_not_this_calls_is_left_out() {
        for head in [
            "x-ratelimit-remaining: 7|x-ratelimit-reset: 30|age: 3000",
            "x-ratelimit-remaining: 7|x-ratelimit-reset: 30|x-cache: Hit from cloudfront",
            "x-ratelimit-remaining: 7|x-ratelimit-reset-after: 30|x-ratelimit-bucket: abcd",
            "x-ratelimit-remaining: 7",
            "x-ratelimit-limit: 10|x-ratelimit-reset: 30",
            "x-ratelimit-remaining: many|x-ratelimit-reset: 30",
            "x-ratelimit-limit-tokens: -1|x-ratelimit-remaining-tokens: -1|x-ratelimit-reset-tokens: 0",
            "x-ratelimit-limit-tokens: 0|x-ratelimit-remaining-tokens: 0|x-ratelimit-reset-tokens: 0",
        ] {
            assert_eq!(read(head), [], "{head}");
        }
    }
}
