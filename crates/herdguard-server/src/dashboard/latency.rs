//! How long an upstream usually takes to answer, and so which answers are slow.

use std::time::Duration;

use herdguard_core::Time;

/// An answer is slow if it takes this many times the usual, and over `NEVER_SLOW` seconds.
const FACTOR: f64 = 4.0;
const NEVER_SLOW: f64 = 1.0;

/// Nothing is usual before this many answers. After them, one answer a second is a sample.
const FIRST_SAMPLES: u32 = 10;
const MOST_SAMPLES: u32 = 300;

/// Slow answers move the mean over this many seconds, so that a level that lasts becomes usual.
const ACCEPT_OVER: f64 = 3600.0;

#[derive(Default)]
pub struct Baseline {
    mean: f64,
    samples: u32,
    sampled_at: Time,
}

impl Baseline {
    /// In seconds.
    pub fn usual(&self) -> Option<f64> {
        (self.samples >= FIRST_SAMPLES).then_some(self.mean)
    }

    /// Returns whether the answer was slow.
    pub fn note(&mut self, at: Time, took: Duration) -> bool {
        let (took, gap) = (took.as_secs_f64(), at.since(self.sampled_at).as_secs_f64());
        let is_slow = self.usual().is_some_and(|usual| took > NEVER_SLOW.max(usual * FACTOR));
        if self.samples < FIRST_SAMPLES || gap >= 1.0 {
            let weight = if is_slow {
                gap.min(60.0) / ACCEPT_OVER
            } else {
                self.samples = MOST_SAMPLES.min(self.samples + 1);
                1.0 / f64::from(self.samples)
            };
            self.mean += (took - self.mean) * weight;
            self.sampled_at = at;
        }
        is_slow
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the answers, ten a second, are slow.
    fn play(baseline: &mut Baseline, seconds: std::ops::Range<u64>, millis: u64) -> usize {
        let times =
            (seconds.start * 10..seconds.end * 10).map(|n| Time::from_nanos(n * 100_000_000));
        times.filter(|&at| baseline.note(at, Duration::from_millis(millis))).count()
    }

    #[test]
    fn a_jump_is_slow_for_ten_minutes_and_usual_within_an_hour() {
        let mut baseline = Baseline::default();
        assert_eq!(play(&mut baseline, 0..2, 100), 0);
        assert_eq!(play(&mut baseline, 2..602, 8000), 6000);
        play(&mut baseline, 602..3600, 8000);
        assert_eq!(play(&mut baseline, 3600..3610, 8000), 0);
    }

    #[test]
    fn an_api_that_was_always_slow_or_is_still_quick_is_not_slow() {
        assert_eq!(play(&mut Baseline::default(), 0..60, 8000), 0);
        let mut baseline = Baseline::default();
        play(&mut baseline, 0..60, 5);
        assert_eq!(play(&mut baseline, 60..120, 500), 0);
    }
}
