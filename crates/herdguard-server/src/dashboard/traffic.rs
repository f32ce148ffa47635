//! Calls counted by the second. Only seconds with a call take room.

use std::collections::VecDeque;

use herdguard_core::Time;

/// How many whole seconds the page can look back.
pub const KEPT: u32 = 15 * 60;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Counts {
    pub offered: u32,
    /// Attempts, so retries count.
    pub sent: u32,
    pub refused: u32,
    pub would_refuse: u32,
    /// Attempts that had an answer or a fault.
    pub ended: u32,
    pub failed: u32,
    /// The time that the ended attempts took together, and the longest of them.
    pub seconds: f32,
    pub slowest: f32,
}

#[derive(Default)]
pub struct Traffic(VecDeque<(u32, Counts)>);

pub fn second_of(time: Time) -> u32 {
    u32::try_from(time.since(Time::ZERO).as_secs()).unwrap_or(u32::MAX)
}

impl Counts {
    pub const NONE: Self = Self {
        offered: 0,
        sent: 0,
        refused: 0,
        would_refuse: 0,
        ended: 0,
        failed: 0,
        seconds: 0.0,
        slowest: 0.0,
    };

    fn add(&mut self, more: Self) {
        self.offered = self.offered.saturating_add(more.offered);
        self.sent = self.sent.saturating_add(more.sent);
        self.refused = self.refused.saturating_add(more.refused);
        self.would_refuse = self.would_refuse.saturating_add(more.would_refuse);
        self.ended = self.ended.saturating_add(more.ended);
        self.failed = self.failed.saturating_add(more.failed);
        self.seconds += more.seconds;
        self.slowest = self.slowest.max(more.slowest);
    }
}

impl Traffic {
    pub fn count(&mut self, at: Time, counts: Counts) {
        let second = second_of(at);
        match self.0.back_mut() {
            // Threads report out of order by a moment, which is not worth a search.
            Some((last, sum)) if *last >= second => sum.add(counts),
            _ => {
                self.forget(at);
                self.0.push_back((second, counts));
            }
        }
    }

    pub fn forget(&mut self, now: Time) {
        let oldest = second_of(now).saturating_sub(KEPT);
        while self.0.pop_front_if(|(second, _)| *second < oldest).is_some() {}
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
    }

    /// The sum of [`Self::series`].
    pub fn total(&self, now: Time, seconds: u32) -> Counts {
        let (end, mut total) = (second_of(now), Counts::NONE);
        let recent = self.since(end.saturating_sub(seconds));
        recent.filter(|(second, _)| *second < end).for_each(|(_, counts)| total.add(*counts));
        total
    }

    /// For how many seconds attempts have been leaving with none ending, up to `most`.
    pub fn unanswered_for(&self, now: Time, most: u32) -> u32 {
        let end = second_of(now);
        let silent = self.since(end.saturating_sub(most)).take_while(|(_, it)| it.ended == 0);
        let first = silent.filter(|(_, counts)| counts.sent > 0).last();
        first.map_or(0, |(second, _)| end.saturating_sub(*second))
    }

    /// Each of the last `seconds`, oldest first. The unfinished one would draw a false drop.
    pub fn series(&self, now: Time, seconds: u32) -> Vec<Counts> {
        let end = second_of(now);
        let at = |second| {
            let index = self.0.binary_search_by_key(&second, |(second, _)| *second).ok()?;
            self.0.get(index).map(|(_, counts)| *counts)
        };
        (end.saturating_sub(seconds)..end).map(|second| at(second).unwrap_or_default()).collect()
    }

    /// The newest first.
    fn since(&self, oldest: u32) -> impl Iterator<Item = &(u32, Counts)> {
        self.0.iter().rev().take_while(move |(second, _)| *second >= oldest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Counts = Counts { offered: 1, ..Counts::NONE };

    fn at(second: u32) -> Time {
        Time::from_nanos(u64::from(second) * 1_000_000_000)
    }

    #[test]
    fn a_series_has_zeros_for_quiet_seconds_and_leaves_out_the_unfinished_one() {
        let mut traffic = Traffic::default();
        [10, 10, 12, 11, 14].into_iter().for_each(|second| traffic.count(at(second), ONE));
        let offered: Vec<_> = traffic.series(at(14), 5).iter().map(|each| each.offered).collect();
        assert_eq!(offered, [0, 2, 0, 2, 0]);
        assert_eq!(traffic.total(at(14), 3).offered, 2);
    }

    #[test]
    fn silence_runs_from_the_first_attempt_after_the_last_answer() {
        let (mut traffic, sent) = (Traffic::default(), Counts { sent: 1, ..Counts::NONE });
        traffic.count(at(10), Counts { ended: 1, ..sent });
        assert_eq!(traffic.unanswered_for(at(30), 60), 0);
        [40, 45].into_iter().for_each(|second| traffic.count(at(second), sent));
        assert_eq!(traffic.unanswered_for(at(52), 60), 12);
    }

    #[test]
    fn a_busy_upstream_keeps_a_quarter_of_an_hour_and_an_idle_one_nothing() {
        let mut traffic = Traffic::default();
        (0..5000).for_each(|second| traffic.count(at(second), ONE));
        assert_eq!(traffic.0.len() as u32, KEPT + 1);
        traffic.forget(at(5000 + KEPT));
        assert_eq!(traffic.0.capacity(), 0);
    }
}
