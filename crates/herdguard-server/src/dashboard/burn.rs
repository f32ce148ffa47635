//! Samples of the use of quotas and `spend` limits in their current periods.

use std::collections::BTreeMap;

use herdguard_core::policy::Per;
use herdguard_core::{LimitId, Usage};

const MAX_SAMPLES: usize = 128;

#[derive(Default)]
pub struct Burns(BTreeMap<LimitId, Burn>);

/// Times are in Unix seconds, and the use is in the limit's own unit.
#[derive(Default)]
struct Burn {
    /// When counting began. A new period moves it, and so does the first correction in a period.
    since: i64,
    /// The least time between samples. It grows as they are thinned, so any period fits.
    gap: i64,
    samples: Vec<(i64, u64)>,
}

impl Burns {
    /// Forgets any limit that is not among these. The cap on one run has no period to draw.
    pub fn sample(&mut self, limits: &[(LimitId, Usage)]) {
        let mut before = std::mem::take(&mut self.0);
        for (id, usage) in limits.iter().filter(|(id, _)| id.per != Per::Run) {
            let mut burn = before.remove(id).unwrap_or_default();
            // Only a correction, perhaps through another instance, takes away more than a refund.
            let refund = usage.quota.limit / 100 + 1;
            if burn.samples.last().is_some_and(|last| last.1.saturating_sub(usage.used) > refund) {
                burn = Burn::default();
            }
            burn.sample(usage.since.as_second(), usage.at.as_second(), usage.used);
            self.0.insert(*id, burn);
        }
    }

    /// For a count that an operator has set. The samples from before would draw a cliff.
    pub fn restart(&mut self, id: LimitId) {
        self.0.remove(&id);
    }

    pub fn samples(&self, id: LimitId) -> Option<&[(i64, u64)]> {
        self.0.get(&id).map(Burn::samples)
    }
}

impl Burn {
    fn sample(&mut self, since: i64, at: i64, used: u64) {
        if self.since != since {
            *self = Self { since, ..Self::default() };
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

    fn samples(&self) -> &[(i64, u64)] {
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
