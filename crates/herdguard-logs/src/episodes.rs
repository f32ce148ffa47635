//! Finds the spans in which a host's calls kept failing. It counts calls and not seconds, so it
//! works at any pace.

use crate::SECOND;
use crate::calls::Call;
use crate::parse::{Cause, Handling, Outcome};

/// A success takes one from the score. So it grows while over a quarter of the calls fail, or
/// over a tenth are throttled.
const FAILURE_SCORE: i64 = 3;
const THROTTLED_SCORE: i64 = 9;

/// An episode must reach this score, and is over once it has lost as much.
const SUSTAINED: i64 = 30;
const FEWEST_FAILURES: u64 = 10;
const FEWEST_IN_ALL: u64 = 5;

/// A silence ends an episode if it is this long, and this many times the mean gap.
const SILENCE: i64 = 600 * SECOND;
const SILENT_GAPS: i64 = 20;

const MAX_OPEN: usize = 64;
const MAX_EPISODES: usize = 1000;

#[derive(Clone, Copy)]
pub(crate) struct Episode {
    pub host: u64,
    pub start: i64,
    /// When the score was at its peak.
    pub end: i64,
    last: i64,
    failures: u64,
    score: i64,
    peak: i64,
}

#[derive(Default)]
pub(crate) struct Detector {
    open: Vec<Episode>,
    found: Vec<Episode>,
    pub dropped: u64,
    /// Of all hosts, over the whole log.
    successes: u64,
    failures: u64,
}

/// A refusal says nothing of the API, unless it is a breaker's.
pub(crate) fn tells_of_api(call: &Call<'_>) -> bool {
    let facts = call.record.facts;
    facts.handling != Handling::Refusal || facts.cause == Cause::Down
}

impl Detector {
    pub fn observe(&mut self, call: &Call<'_>) {
        if call.failed && tells_of_api(call) {
            self.failures += 1;
            self.on_failure(call);
        } else if call.record.facts.outcome == Outcome::Success {
            self.successes += 1;
            if !self.open.is_empty() {
                self.on_success(call.host());
            }
        }
    }

    /// Failures that are too few or too scattered for an episode may still be much of the log.
    pub fn is_mostly_failing(&self) -> bool {
        self.failures >= FEWEST_IN_ALL && self.failures * FAILURE_SCORE as u64 >= self.successes
    }

    /// An error that names no host may be any host's, so every success counts against it.
    fn on_success(&mut self, host: u64) {
        for place in (0..self.open.len()).rev() {
            let episode = &mut self.open[place];
            if episode.host == host || episode.host == 0 {
                episode.score -= 1;
                if episode.score <= (episode.peak - SUSTAINED).max(0) {
                    self.close(place);
                }
            }
        }
    }

    fn on_failure(&mut self, call: &Call<'_>) {
        let (host, at) = (call.host(), call.record.at);
        let mut place = self.open.iter().position(|episode| episode.host == host);
        if let Some(over) = place.take_if(|place| self.open[*place].has_ended_by(at)) {
            self.close(over);
        }
        let place = place.unwrap_or_else(|| {
            if self.open.len() == MAX_OPEN {
                self.close((0..MAX_OPEN).min_by_key(|&nth| self.open[nth].score).unwrap_or(0));
            }
            self.open.push(Episode {
                host,
                start: at,
                end: at,
                last: at,
                failures: 0,
                score: 0,
                peak: 0,
            });
            self.open.len() - 1
        });
        let episode = &mut self.open[place];
        let is_throttled = call.record.facts.cause == Cause::Throttled;
        episode.score += if is_throttled { THROTTLED_SCORE } else { FAILURE_SCORE };
        episode.failures += 1;
        episode.last = at;
        if episode.score >= episode.peak {
            (episode.peak, episode.end) = (episode.score, at);
        }
    }

    fn close(&mut self, place: usize) {
        let episode = self.open.swap_remove(place);
        if episode.peak < SUSTAINED || episode.failures < FEWEST_FAILURES {
            return;
        }
        if self.found.len() < MAX_EPISODES {
            self.found.push(episode);
        } else {
            self.dropped += 1;
        }
    }

    pub fn finish(&mut self) -> Vec<Episode> {
        (0..self.open.len()).rev().for_each(|place| self.close(place));
        std::mem::take(&mut self.found)
    }
}

impl Episode {
    fn has_ended_by(&self, now: i64) -> bool {
        let mean_gap = (self.last - self.start) / (self.failures as i64 - 1).max(1);
        self.failures > 1 && now - self.last > mean_gap.saturating_mul(SILENT_GAPS).max(SILENCE)
    }
}
