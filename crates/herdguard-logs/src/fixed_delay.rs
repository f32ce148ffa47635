//! `fixed-delay`: retries all wait equally long, so callers that fail together return together.
//!
//! Each attempt is judged apart, which also catches exponential backoff with no jitter.

use crate::calls::Call;
use crate::{MILLISECOND, SECOND};

const WINDOW: i64 = 30 * SECOND;
const ATTEMPTS: usize = 10;
const MAX_SAMPLES: usize = 2048;
const MAX_EPISODES: usize = 1000;

/// The retries in a window that show a pattern, and the share of them that must agree.
const FEWEST: usize = 10;
const AGREEING: f64 = 0.8;

/// A gap that is measured holds the call's own latency too, so it is given more room.
const STATED_TOLERANCE: f64 = 0.01;
const MEASURED_TOLERANCE: f64 = 0.05;

/// A shorter gap is mostly latency.
const SHORTEST_GAP: i64 = 200 * MILLISECOND;

#[derive(Debug, Clone)]
pub(crate) struct Episode {
    pub start: i64,
    pub end: i64,
    /// In milliseconds, for each attempt in turn.
    pub delays: Vec<u32>,
    pub stated: bool,
    retries: usize,
}

#[derive(Default)]
pub(crate) struct Detector {
    window: Option<(i64, i64)>,
    calls: u64,
    retries: u64,
    second_retries: u64,
    stated: [Vec<u32>; ATTEMPTS],
    measured: [Vec<u32>; ATTEMPTS],
    episodes: Vec<Episode>,
}

impl Detector {
    pub fn observe(&mut self, call: &Call<'_>) {
        let (at, facts) = (call.record.at, call.record.facts);
        if self.window.is_some_and(|(start, _)| at - start >= WINDOW) {
            self.close_window();
        }
        let measurable = call.identified && !facts.whole_second;
        let sample = match call.gap.filter(|&gap| measurable && gap >= SHORTEST_GAP) {
            _ if facts.delay_ms > 0 && (facts.retry || call.failed) => {
                let nth = if facts.attempt > 0 {
                    facts.attempt.into()
                } else {
                    call.failed_before.saturating_add(1)
                };
                Some((&mut self.stated, nth.min(ATTEMPTS as u32), facts.delay_ms))
            }
            Some(gap) => Some((&mut self.measured, call.failed_before, (gap / MILLISECOND) as u32)),
            None => None,
        };
        if let Some((samples, nth, delay)) = sample {
            // The later gaps of a loop would drown out the first ones of everything else.
            if let Some(samples) = samples.get_mut((nth as usize).wrapping_sub(1)) {
                if samples.len() < MAX_SAMPLES {
                    samples.push(delay);
                }
                self.second_retries += u64::from(nth == 2);
            }
            self.retries += 1;
            self.window = Some((self.window.map_or(at, |(start, _)| start), at));
        }
        self.calls += u64::from(self.window.is_some() && !call.echo);
    }

    fn close_window(&mut self) {
        let Some((start, end)) = self.window.take() else { return };
        // A few stray failures, each retried once, are calm traffic.
        let in_trouble = self.retries * 5 >= self.calls || self.second_retries * 5 >= self.retries;
        let stated = self.stated.iter().any(|samples| !samples.is_empty());
        let (samples, tolerance) = match stated {
            true => (&mut self.stated, STATED_TOLERANCE),
            false => (&mut self.measured, MEASURED_TOLERANCE),
        };
        let retries = samples.iter().map(Vec::len).sum();
        // A measured pattern must be that of many requests, or it may be one poll's.
        let enough = if stated { retries } else { samples[0].len() } >= FEWEST;
        if let Some(delays) = agreed(samples, tolerance).filter(|_| in_trouble) {
            let room = self.episodes.len() < MAX_EPISODES;
            match self.episodes.last_mut().filter(|last| start - last.end < 2 * WINDOW) {
                Some(last) if retries > last.retries => {
                    *last = Episode { start: last.start, end, delays, stated, retries };
                }
                Some(last) => last.end = end,
                None if enough && room => {
                    self.episodes.push(Episode { start, end, delays, stated, retries })
                }
                None => {}
            }
        }
        (self.calls, self.retries, self.second_retries) = (0, 0, 0);
        self.stated.iter_mut().chain(&mut self.measured).for_each(Vec::clear);
    }

    pub fn finish(mut self) -> Vec<Episode> {
        self.close_window();
        self.episodes
    }
}

/// Each attempt's delay, if most retries keep to it. A window with only late attempts agrees.
fn agreed(samples: &mut [Vec<u32>], tolerance: f64) -> Option<Vec<u32>> {
    let near = |a: u32, b: u32| f64::from(a.abs_diff(b)) <= f64::from(b) * tolerance;
    let (mut delays, mut agreeing, mut all) = (Vec::new(), 0, 0);
    for samples in samples.iter_mut().filter(|samples| !samples.is_empty()) {
        let middle = samples.len() / 2;
        let median = *samples.select_nth_unstable(middle).1;
        // The median agrees with itself, which shows nothing.
        agreeing += samples.iter().filter(|&&delay| near(delay, median)).count() - 1;
        all += samples.len() - 1;
        delays.push(median);
    }
    delays.dedup_by(|a, b| near(*a, *b));
    (agreeing as f64 >= all as f64 * AGREEING).then_some(delays)
}
