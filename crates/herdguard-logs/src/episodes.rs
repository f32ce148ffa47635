//! A span in which the calls to one host or route kept failing. Failures raise its score and
//! successes lower it, so it is found at any pace.

use crate::calls::Call;
use crate::parse::{Cause, Handling};

const MAX_EPISODES: usize = 1000;

/// A refusal says nothing of the API, unless it is a breaker's.
pub(crate) fn tells_of_api(call: &Call<'_>) -> bool {
    let facts = call.record.facts;
    facts.handling != Handling::Refusal || facts.cause == Cause::Down
}

#[derive(Clone, Copy)]
pub(crate) struct Thresholds {
    /// An episode must reach this score, and is over once it has lost as much.
    pub score: i64,
    pub failures: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Episode {
    /// A hash of the host or the route.
    pub subject: u64,
    pub start: i64,
    /// When the score was at its peak.
    pub end: i64,
    pub last_failure: i64,
    pub failures: u64,
    pub score: i64,
    peak: i64,
}

impl Episode {
    pub fn new(subject: u64, at: i64) -> Self {
        Self { subject, start: at, end: at, last_failure: at, failures: 0, score: 0, peak: 0 }
    }

    pub fn on_failure(&mut self, at: i64, score: i64) {
        self.score += score;
        self.failures += 1;
        self.last_failure = at;
        if self.score >= self.peak {
            self.peak = self.score;
            self.end = at;
        }
    }

    /// Returns whether the episode is over.
    pub fn on_success(&mut self, score: i64, thresholds: Thresholds) -> bool {
        self.score -= score;
        self.score <= (self.peak - thresholds.score).max(0)
    }
}

/// The episodes that are over, and were long enough to report.
#[derive(Default)]
pub(crate) struct Found {
    pub episodes: Vec<Episode>,
    /// Those for which there was no room.
    pub dropped: u64,
}

impl Found {
    pub fn add(&mut self, episode: Episode, thresholds: Thresholds) {
        if episode.peak < thresholds.score || episode.failures < thresholds.failures {
            return;
        }
        if self.episodes.len() < MAX_EPISODES {
            self.episodes.push(episode);
        } else {
            self.dropped += 1;
        }
    }
}
