//! The attempts under a limit, which are counted in the order of their sending.
//!
//! Rejections come back sooner than successes, so in the order of arrival each change to a limit
//! would seem to bring a run of them.

use std::collections::VecDeque;
use std::time::Duration;

use super::control::{Gaps, SHORTEST_OUTAGE, Sample, Tally};
use crate::call::{CallId, Lesson};
use crate::time::{Time, from_secs};

/// Past this many, the oldest are counted as they stand.
const MAX_LEN: usize = 4096;

/// A longer time since the last accepted attempt may be a breaker's doing.
const LONGEST_GAP: Duration = Duration::from_millis(900);

#[derive(Debug)]
pub(super) struct Trail {
    entries: VecDeque<Entry>,
    /// When the present run of rejections began, and how long one can be.
    run_began: Option<Time>,
    longest_run: Duration,
    last_accepted: Option<Time>,
    /// When the latest rejections came back. Until then they were in flight, but no load on the API.
    rejections_back: VecDeque<Time>,
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    call: CallId,
    sent: Time,
    /// The attempts in flight, with this one.
    among: u32,
    cohort: usize,
    verdict: Option<Verdict>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Verdict {
    Accepted {
        took: Duration,
    },
    TimedOut {
        took: Duration,
    },
    Rejected {
        took: Duration,
        is_distinct: bool,
    },
    /// Its caller left before the answer was overdue, perhaps as it had waited here.
    Abandoned,
    /// It says nothing about this limit.
    Void,
}

impl Trail {
    pub fn new(lesson: Lesson) -> Self {
        let longest_run =
            if lesson == Lesson::Overload { from_secs(SHORTEST_OUTAGE) } else { Duration::MAX };
        Self {
            entries: VecDeque::new(),
            run_began: None,
            last_accepted: None,
            longest_run,
            rejections_back: VecDeque::new(),
        }
    }

    pub fn on_send(&mut self, call: CallId, (among, cohort): (u32, usize), now: Time) {
        self.entries.push_back(Entry { call, sent: now, among, cohort, verdict: None });
    }

    pub fn on_result(&mut self, call: CallId, sent: Time, verdict: Verdict) {
        let from = self.entries.partition_point(|entry| entry.sent < sent);
        let mut together = self.entries.range_mut(from..).take_while(|entry| entry.sent == sent);
        if let Some(entry) = together.find(|entry| entry.call == call) {
            entry.verdict = Some(verdict);
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// Counts the attempts up to the first with no verdict. One that has had none for `longest` is
    /// taken to be accepted.
    pub fn count_into(&mut self, tally: &mut Tally, longest: Duration, now: Time) {
        while let Some(&Entry { sent, among, cohort, verdict, .. }) = self.entries.front() {
            let is_overdue = now >= sent + longest || self.entries.len() > MAX_LEN;
            let overdue = is_overdue.then_some(Verdict::Accepted { took: longest });
            let Some(verdict) = verdict.or(overdue) else { return };
            self.entries.pop_front();
            while self.rejections_back.pop_front_if(|back| *back <= sent).is_some() {}
            let among = among.saturating_sub(self.rejections_back.len() as u32);
            let since_accepted = self.last_accepted.map(|at| sent.since(at));
            let gap = since_accepted.filter(|&gap| gap < LONGEST_GAP);
            let gap = gap.map_or(Sample::default(), |gap| Sample::of(gap.as_secs_f64()));
            let gaps = match verdict {
                Verdict::Rejected { .. } => Gaps { rejected: gap, ..Gaps::default() },
                _ => Gaps { accepted: gap, ..Gaps::default() },
            };
            let gaps_in_runs = if self.run_began.is_some() { gaps } else { Gaps::default() };
            match verdict {
                Verdict::Accepted { took } | Verdict::TimedOut { took } => {
                    self.last_accepted = Some(sent);
                    let samples = [0, 1].map(|index| match index == cohort {
                        true => Sample::of(took.as_secs_f64()),
                        false => Sample::default(),
                    });
                    tally.add(&Tally {
                        accepted: 1.0,
                        runs: self
                            .run_began
                            .take()
                            .is_some_and(|at| sent < at + self.longest_run)
                            .into(),
                        samples,
                        gaps,
                        gaps_in_runs,
                        timed_out: matches!(verdict, Verdict::TimedOut { .. }).into(),
                        accepted_among: among.into(),
                        ..Tally::default()
                    });
                }
                Verdict::Rejected { took, is_distinct } => {
                    self.run_began.get_or_insert(sent);
                    self.rejections_back.push_back(sent + took);
                    tally.add(&Tally {
                        rejected: 1.0,
                        distinct: is_distinct.into(),
                        run: 1.0,
                        gaps,
                        gaps_in_runs,
                        rejected_among: Some(among.into()),
                        ..Tally::default()
                    });
                }
                Verdict::Abandoned => tally.timed_out += 1.0,
                Verdict::Void => {}
            }
        }
    }
}
