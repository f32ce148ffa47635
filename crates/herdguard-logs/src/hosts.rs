//! Finds the spans in which a host's calls kept failing.

use crate::SECOND;
use crate::calls::Call;
use crate::episodes::{Episode, Found, Thresholds, tells_of_api};
use crate::parse::{Cause, Outcome};

/// A success takes one from the score. So it grows while over a quarter of the calls fail, or
/// over a tenth are throttled.
const FAILURE_SCORE: i64 = 3;
const THROTTLED_SCORE: i64 = 9;

const THRESHOLDS: Thresholds = Thresholds { score: 30, failures: 10 };
const FEWEST_IN_ALL: u64 = 5;

/// A silence ends an episode if it is this long, and this many times the mean gap.
const SILENCE: i64 = 600 * SECOND;
const SILENT_GAPS: i64 = 20;

const MAX_OPEN: usize = 64;

#[derive(Default)]
pub(crate) struct Detector {
    open: Vec<Episode>,
    found: Found,
    /// Of all hosts, over the whole log.
    successes: u64,
    failures: u64,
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
            if [host, 0].contains(&episode.subject) && episode.on_success(1, THRESHOLDS) {
                self.close(place);
            }
        }
    }

    fn on_failure(&mut self, call: &Call<'_>) {
        let (host, at) = (call.host(), call.record.at);
        let mut place = self.open.iter().position(|episode| episode.subject == host);
        if let Some(over) = place.take_if(|place| has_ended(&self.open[*place], at)) {
            self.close(over);
        }
        let place = place.unwrap_or_else(|| {
            if self.open.len() == MAX_OPEN {
                self.close((0..MAX_OPEN).min_by_key(|&nth| self.open[nth].score).unwrap_or(0));
            }
            self.open.push(Episode::new(host, at));
            self.open.len() - 1
        });
        let is_throttled = call.record.facts.cause == Cause::Throttled;
        self.open[place].on_failure(at, if is_throttled { THROTTLED_SCORE } else { FAILURE_SCORE });
    }

    fn close(&mut self, place: usize) {
        self.found.add(self.open.swap_remove(place), THRESHOLDS);
    }

    pub fn finish(mut self) -> Found {
        for place in (0..self.open.len()).rev() {
            self.close(place);
        }
        self.found
    }
}

fn has_ended(episode: &Episode, now: i64) -> bool {
    let Episode { start, last_failure, failures, .. } = *episode;
    let mean_gap = (last_failure - start) / (failures as i64 - 1).max(1);
    failures > 1 && now - last_failure > mean_gap.saturating_mul(SILENT_GAPS).max(SILENCE)
}
