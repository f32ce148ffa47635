//! How the latest calls went, which is what the page judges an upstream by.
//!
//! A fixed minute would be slow to show trouble under heavy traffic, slow to forget it afterwards,
//! and empty for an API that is called once in a while. So calls are counted in rounds, and the
//! last two rounds are kept.

use std::time::Duration;

use herdguard_core::Time;
use serde::Serialize;

use super::traffic::KEPT;

/// A round ends once it has lasted this long and has `ENOUGH_CALLS`, or after `LONGEST_ROUND`.
const SHORTEST_ROUND: Duration = Duration::from_secs(5);
const LONGEST_ROUND: Duration = Duration::from_secs(60);
const ENOUGH_CALLS: u32 = 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Round {
    pub offered: u32,
    /// Not counting `paused`.
    pub refused: u32,
    /// Refused for an operator's pause.
    pub paused: u32,
    pub would_refuse: u32,
    /// Attempts that had an answer or a fault.
    pub ended: u32,
    /// Not counting `throttled`.
    pub failed: u32,
    pub throttled: u32,
    /// The same for methods other than GET and the like, which many reads would otherwise hide.
    pub writes_ended: u32,
    pub writes_failed: u32,
    pub slow: u32,
    /// The time that the slow ones took together.
    pub slow_seconds: f64,
}

#[derive(Default)]
pub struct Recent {
    began: Time,
    last_event: Time,
    current: Round,
    previous: Round,
}

impl Recent {
    /// The round in which to count an event.
    pub fn at(&mut self, at: Time) -> &mut Round {
        let age = at.since(self.began);
        if self.has_lapsed(at) {
            *self = Self { began: at, ..Self::default() };
        } else if age >= LONGEST_ROUND
            || (age >= SHORTEST_ROUND && self.current.offered >= ENOUGH_CALLS)
        {
            (self.began, self.previous) = (at, std::mem::take(&mut self.current));
        }
        self.last_event = at;
        &mut self.current
    }

    pub fn total(&self, now: Time) -> Round {
        if self.has_lapsed(now) {
            return Round::default();
        }
        let (a, b) = (self.previous, self.current);
        Round {
            offered: a.offered + b.offered,
            refused: a.refused + b.refused,
            paused: a.paused + b.paused,
            would_refuse: a.would_refuse + b.would_refuse,
            ended: a.ended + b.ended,
            failed: a.failed + b.failed,
            throttled: a.throttled + b.throttled,
            writes_ended: a.writes_ended + b.writes_ended,
            writes_failed: a.writes_failed + b.writes_failed,
            slow: a.slow + b.slow,
            slow_seconds: a.slow_seconds + b.slow_seconds,
        }
    }

    pub fn quiet_for(&self, now: Time) -> Duration {
        now.since(self.last_event)
    }

    fn has_lapsed(&self, now: Time) -> bool {
        self.quiet_for(now).as_secs() > u64::from(KEPT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u32) -> Time {
        Time::from_nanos(u64::from(second) * 1_000_000_000)
    }

    fn call(recent: &mut Recent, second: u32, calls: u32, failed: u32) {
        recent.at(at(second)).offered += calls;
        recent.at(at(second)).failed += failed;
    }

    #[test]
    fn heavy_traffic_shows_failures_at_once_and_forgets_them_in_ten_seconds() {
        let mut recent = Recent::default();
        (0..100).for_each(|second| call(&mut recent, second, 100, 0));
        call(&mut recent, 100, 100, 100);
        let total = recent.total(at(100));
        assert!(total.failed * 10 >= total.offered, "{total:?}");
        (101..=110).for_each(|second| call(&mut recent, second, 100, 0));
        assert_eq!(recent.total(at(110)).failed, 0);
    }

    #[test]
    fn a_rare_call_that_failed_is_remembered_for_a_quarter_of_an_hour() {
        let mut recent = Recent::default();
        call(&mut recent, 7, 1, 1);
        assert_eq!(recent.total(at(7 + KEPT)).failed, 1);
        assert_eq!(recent.total(at(8 + KEPT)), Round::default());
        call(&mut recent, 8 + KEPT, 1, 0);
        assert_eq!(recent.total(at(8 + KEPT)).failed, 0);
    }
}
