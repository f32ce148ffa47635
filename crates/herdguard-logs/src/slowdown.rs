//! Finds the spans in which calls took far longer than they had before.

use crate::calls::Call;

/// Calls are judged by the median of each group, which a few slow ones do not move.
const GROUP: usize = 15;
const FACTOR: f64 = 3.0;
const SHORTEST_SLOW_MS: f64 = 300.0;

/// The groups that make a baseline, and the slow ones in a row that make an episode.
const FEWEST_GROUPS: u32 = 2;
const MAX_EPISODES: usize = 1000;

#[derive(Clone, Copy)]
pub(crate) struct Episode {
    pub start: i64,
    pub end: i64,
    groups: u32,
    factors: f64,
}

impl Episode {
    /// How many times as long its calls took.
    pub fn factor(&self) -> f64 {
        self.factors / f64::from(self.groups)
    }
}

#[derive(Default)]
pub(crate) struct Detector {
    durations: Vec<u32>,
    group_start: i64,
    baseline: f64,
    calm_groups: u32,
    open: Option<Episode>,
    found: Vec<Episode>,
}

impl Detector {
    pub fn observe(&mut self, call: &Call<'_>) {
        let (at, duration) = (call.record.at, call.record.facts.duration_ms);
        // A quick failure would lower the baseline, and timeouts have a rule of their own.
        if duration == 0 || call.failed {
            return;
        }
        if self.durations.is_empty() {
            self.group_start = at;
        }
        self.durations.push(duration);
        if self.durations.len() < GROUP {
            return;
        }
        let median = f64::from(*self.durations.select_nth_unstable(GROUP / 2).1);
        self.durations.clear();
        let limit = (self.baseline * FACTOR).max(SHORTEST_SLOW_MS);
        if self.calm_groups >= FEWEST_GROUPS && median >= limit {
            let new = Episode { start: self.group_start, end: at, groups: 0, factors: 0.0 };
            let episode = self.open.get_or_insert(new);
            episode.end = at;
            episode.groups += 1;
            episode.factors += median / self.baseline;
        } else {
            self.close();
            self.calm_groups = (self.calm_groups + 1).min(50);
            self.baseline += (median - self.baseline) / f64::from(self.calm_groups);
        }
    }

    fn close(&mut self) {
        let counts = |it: &Episode| it.groups >= FEWEST_GROUPS && self.found.len() < MAX_EPISODES;
        let episode = self.open.take().filter(counts);
        self.found.extend(episode);
    }

    pub fn finish(mut self) -> Vec<Episode> {
        self.close();
        self.found
    }
}
