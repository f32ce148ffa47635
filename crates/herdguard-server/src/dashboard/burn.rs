//! Samples of one quota's use in its current period.

const MAX_SAMPLES: usize = 128;

/// Times are in Unix seconds.
#[derive(Default)]
pub struct Burn {
    period_start: i64,
    /// The least time between samples. It grows as they are thinned, so any period fits.
    gap: i64,
    samples: Vec<(i64, u64)>,
}

impl Burn {
    pub fn sample(&mut self, period_start: i64, at: i64, used: u64) {
        if self.period_start != period_start {
            *self = Self { period_start, ..Self::default() };
        }
        match self.samples.as_mut_slice() {
            [.., last] if at <= last.0 + self.gap => {}
            // A level stretch needs only its two ends.
            [.., before, last] if before.1 == used && last.1 == used => last.0 = at,
            _ => self.samples.push((at, used)),
        }
        if self.samples.len() > MAX_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
            let first = self.samples.first().map_or(at, |first| first.0);
            self.gap = (at - first) / MAX_SAMPLES as i64 * 2;
        }
    }

    pub fn samples(&self) -> &[(i64, u64)] {
        &self.samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MONTH: i64 = 31 * 86_400;

    #[test]
    fn a_month_of_samples_is_bounded_and_evenly_spread() {
        let mut burn = Burn::default();
        (0..MONTH).step_by(10).for_each(|at| burn.sample(0, at, at as u64));
        assert!(burn.samples().len() <= MAX_SAMPLES);
        assert_eq!(burn.samples()[0], (0, 0));
        assert!(burn.samples().windows(2).all(|pair| pair[1].0 - pair[0].0 < MONTH / 32));
    }

    #[test]
    fn an_idle_quota_keeps_two_samples_and_a_new_period_starts_afresh() {
        let mut burn = Burn::default();
        (0..=1000).for_each(|at| burn.sample(0, at, 7));
        assert_eq!(burn.samples(), [(0, 7), (1000, 7)]);
        burn.sample(MONTH, MONTH + 1, 0);
        assert_eq!(burn.samples(), [(MONTH + 1, 0)]);
    }
}
