//! Follows each request for as long as it fails, to tell retries that never end from retries that
//! end after the product of several layers' bounds.

use std::collections::BTreeMap;

use crate::calls::Call;
use crate::charge::Refusal;
use crate::episodes::tells_of_api;
use crate::parse::Outcome;
use crate::{MILLISECOND, SECOND};

const FOLLOWED: usize = 4096;
const MAX_KEPT: usize = 1000;

/// No single retry policy is likely to allow this many attempts.
pub(crate) const ENDLESS: u32 = 20;

/// A streak ends at a gap that is this long, and four times its longest so far.
const SILENCE: i64 = 120 * SECOND;

/// Totals that equal layers give, and that people seldom choose as a bound.
const POWERS: [u32; 5] = [9, 16, 25, 27, 36];
const FEWEST_STACKED: u64 = 3;

#[derive(Clone, Copy, Default)]
pub(crate) struct Streak {
    pub request: u64,
    pub start: i64,
    pub end: i64,
    /// It names one thing that was not being polled, so each further call is a retry.
    pub is_retried: bool,
    failures: u32,
    gap: i64,
    longest_gap: i64,
    attempt: u8,
    /// A bit for each failure at which the stated attempt fell back, and likewise the delay.
    attempt_restarts: u64,
    delay_restarts: u64,
}

/// Requests that were each given up after the same number of attempts, in the same pattern.
#[derive(Clone, Copy)]
pub(crate) struct Stack {
    pub start: i64,
    pub end: i64,
    pub requests: u64,
    pub attempts: u32,
}

pub(crate) struct Detector {
    streaks: Vec<Streak>,
    range: (i64, i64),
    long: Vec<Streak>,
    stacks: BTreeMap<(u32, u64), Stack>,
    given_up: u64,
}

impl Detector {
    pub fn new(range: (i64, i64)) -> Self {
        let streaks = vec![Streak::default(); FOLLOWED];
        Self { streaks, range, long: Vec::new(), stacks: BTreeMap::new(), given_up: 0 }
    }

    pub fn observe(&mut self, call: &Call<'_>) {
        let (request, facts) = (call.subject(), call.record.facts);
        let place = request as usize % FOLLOWED;
        if !call.failed {
            if facts.outcome == Outcome::Success && self.streaks[place].request == request {
                self.close(place, false);
            }
            return;
        }
        if !tells_of_api(call) && facts.refusal != Some(Refusal::Loop) {
            return;
        }
        let streak = &mut self.streaks[place];
        let (at, gap) = (call.record.at, call.record.at - streak.end);
        let is_alive = gap <= streak.longest_gap.saturating_mul(4).max(SILENCE);
        if streak.request != request && streak.failures > 2 && is_alive {
            return;
        }
        // With no name, only a steady pace shows that errors are one request's.
        let goes_on = match call.request {
            _ if streak.failures == 1 => true,
            None => gap / 2 <= streak.gap && streak.gap / 2 <= gap,
            Some(_) => is_alive,
        };
        if streak.request == request && streak.failures > 0 && goes_on {
            return streak.extend(at, facts.attempt);
        }
        self.close(place, true);
        self.streaks[place] = Streak {
            request,
            start: at,
            end: at,
            is_retried: call.identified && (!call.familiar || call.failed_before > 0),
            failures: 1,
            attempt: facts.attempt,
            ..Streak::default()
        };
    }

    fn close(&mut self, place: usize, was_given_up: bool) {
        let streak = std::mem::take(&mut self.streaks[place]);
        let Streak { start, end, failures, .. } = streak;
        if failures >= ENDLESS && self.long.len() < MAX_KEPT {
            self.long.push(streak);
        }
        // A streak that meets an end of the log may have been longer.
        let is_whole = (start - self.range.0).min(self.range.1 - end) > streak.longest_gap;
        if !(was_given_up && streak.is_retried && failures >= 4 && is_whole) {
            return;
        }
        self.given_up += 1;
        if let Some(pattern) = streak.layers().filter(|_| self.stacks.len() < MAX_KEPT) {
            let new = Stack { start, end, requests: 0, attempts: failures };
            let stack = self.stacks.entry((failures, pattern)).or_insert(new);
            (stack.start, stack.end) = (stack.start.min(start), stack.end.max(end));
            stack.requests += 1;
        }
    }

    /// The long streaks, in order of their starts, and the stack that most given-up requests fit.
    pub fn finish(mut self) -> (Vec<Streak>, Option<Stack>) {
        (0..FOLLOWED).for_each(|place| self.close(place, true));
        self.long.sort_by_key(|streak| streak.start);
        let stack = self.stacks.into_values().max_by_key(|stack| stack.requests);
        let is_usual =
            |it: &Stack| it.requests >= FEWEST_STACKED && it.requests * 2 > self.given_up;
        (self.long, stack.filter(is_usual))
    }
}

impl Streak {
    fn extend(&mut self, at: i64, attempt: u8) {
        let (gap, bit) = (at - self.end, 1u64.checked_shl(self.failures).unwrap_or(0));
        if attempt > 0 && attempt < self.attempt {
            self.attempt_restarts |= bit;
        }
        if gap + 50 * MILLISECOND < self.gap / 3 * 2 {
            self.delay_restarts |= bit;
        }
        (self.end, self.gap, self.attempt) = (at, gap, attempt);
        self.longest_gap = self.longest_gap.max(gap);
        self.failures = self.failures.saturating_add(1);
    }

    /// The pattern that shows layers. A count that runs to the end shows that there is only one.
    fn layers(&self) -> Option<u64> {
        let is_product = (2..self.failures.min(9)).any(|part| self.failures.is_multiple_of(part));
        if self.failures > u64::BITS || !is_product || u32::from(self.attempt) + 1 >= self.failures
        {
            None
        } else if self.attempt_restarts != 0 {
            Some(self.attempt_restarts)
        } else if POWERS.contains(&self.failures) {
            Some(0)
        } else {
            Some(self.delay_restarts).filter(|&restarts| restarts != 0)
        }
    }
}
