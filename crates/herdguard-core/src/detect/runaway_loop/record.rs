//! What is known of one request: its current spell of calls, and its usual rate before that.

use std::time::Duration;

use super::Sign;
use crate::detect::thresholds::RunawayLoop;
use crate::time::Time;

/// The span of a request's usual rate, and the longest that one is remembered.
pub(super) const MEMORY: Duration = Duration::from_secs(15 * 60);

/// A usual rate is taken over at least this long, or a loop's first seconds would excuse it.
pub(super) const SHORTEST_HISTORY: Duration = Duration::from_secs(60);

/// The calls by which a spell may fall behind a loop's pace before it ends.
const SLACK: f64 = 3.0;

/// Added to a request's age when its rate is weighed, so that one call does not outweigh a loop.
const HEAD_START: f64 = 4.0;

/// Gaps that vary by less than this share of their mean are one program's. Many independent
/// callers make it 1.
const STEADY: f64 = 0.4;

/// Calls that never overlap are one program's, if chance would have overlapped this many.
const TELLING_OVERLAPS: f64 = 12.0;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Record {
    pub spell: Spell,
    pub last: Time,
    /// The calls and the seconds of earlier spells, fading together.
    past_calls: f32,
    past_seconds: f32,
}

/// Calls that have kept up a loop's pace.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Spell {
    pub since: Time,
    pub calls: u64,
    pub sent: u64,
    pub saved: u64,
    pub failed: u64,
    pub failed_in_a_row: u32,
    pub failing_since: Time,
    /// In seconds: the squares of the gaps between calls, and the time that calls were in flight.
    gaps_squared: f32,
    busy: f32,
    in_flight: bool,
    overlapped: bool,
}

/// The calls a second that `count` in the rule's span comes to.
pub(super) fn pace(count: u32, rule: &RunawayLoop) -> f64 {
    f64::from(count.max(2)) / rule.within.as_secs_f64().max(1.0)
}

impl Record {
    pub fn new(at: Time) -> Self {
        Self::default().resumed(at)
    }

    /// The same history, with nothing learnt from the time up to `at`.
    pub fn resumed(self, at: Time) -> Self {
        Self { spell: Spell { since: at, ..Spell::default() }, last: at, ..self }
    }

    pub fn usual(&self) -> f64 {
        f64::from(self.past_calls / self.past_seconds.max(SHORTEST_HISTORY.as_secs_f32()))
    }

    /// Its rate, for the table to rank by, or `None` once it can be forgotten.
    pub fn worth(&self, now: Time, within: f64) -> Option<u64> {
        let calls = f64::from(self.past_calls) + self.spell.calls as f64;
        if seconds(self.last, now) > (within * calls.max(1.0)).min(MEMORY.as_secs_f64()) {
            return None;
        }
        let age = f64::from(self.past_seconds) + seconds(self.spell.since, now);
        // Positive floats sort as their bits do.
        Some((calls / (age + HEAD_START)).to_bits())
    }

    /// Moves a spell that has ended into the history. A failing one goes on while it keeps pace.
    pub fn settle(&mut self, now: Time, rule: &RunawayLoop) {
        let (elapsed, calls) = (seconds(self.spell.since, now), self.spell.calls as f64);
        let ended = match self.spell.failed_in_a_row {
            0 => {
                elapsed * pace(rule.repeats, rule) > calls + SLACK
                    || elapsed > rule.within.as_secs_f64()
            }
            _ => elapsed * pace(rule.failures, rule) > calls + SLACK,
        };
        if ended {
            let kept = MEMORY.as_secs_f32() / (MEMORY.as_secs_f32() + elapsed as f32);
            self.past_calls = self.past_calls * kept + calls as f32;
            self.past_seconds = self.past_seconds * kept + elapsed as f32;
            *self = self.resumed(now);
        }
    }

    pub fn count(&mut self, at: Time, sign: Sign) {
        let spell = &mut self.spell;
        match sign {
            Sign::Offered => {
                let gap = seconds(self.last, at) as f32;
                spell.calls += 1;
                spell.gaps_squared += gap * gap;
                spell.overlapped |= std::mem::replace(&mut spell.in_flight, true);
                self.last = self.last.max(at);
            }
            Sign::Sent => spell.sent += 1,
            Sign::Ended { failed, took, .. } => {
                spell.in_flight = false;
                spell.busy += took.as_secs_f32();
                if failed == Some(false) {
                    spell.failed_in_a_row = 0;
                }
            }
            Sign::Refused { .. } => {
                spell.in_flight = false;
                spell.saved += 1;
            }
        }
        if sign.is_failed_call() {
            if spell.failed_in_a_row == 0 {
                spell.failing_since = at;
            }
            spell.failed += 1;
            spell.failed_in_a_row = spell.failed_in_a_row.saturating_add(1);
        }
    }

    /// Whether the spell looks like one program's: its calls are steady, or wait for each other.
    pub fn is_one_caller(&self) -> bool {
        let Spell { since, calls, gaps_squared, busy, overlapped, .. } = self.spell;
        let (elapsed, gaps) = (seconds(since, self.last), calls.saturating_sub(1) as f64);
        f64::from(gaps_squared) * gaps <= elapsed * elapsed * (1.0 + STEADY * STEADY)
            || (!overlapped && f64::from(busy) * gaps >= TELLING_OVERLAPS * elapsed)
    }
}

pub(super) fn seconds(from: Time, to: Time) -> f64 {
    to.as_nanos().saturating_sub(from.as_nanos()) as f64 / 1e9
}
