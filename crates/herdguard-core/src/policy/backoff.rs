//! The delay before a retry.

use std::time::Duration;

use crate::jitter::Jitter;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backoff {
    FullJitter,
    EqualJitter,
    DecorrelatedJitter,
    Exponential,
    Fixed,
}

impl Backoff {
    pub const ALL: [Self; 5] = [
        Self::FullJitter,
        Self::EqualJitter,
        Self::DecorrelatedJitter,
        Self::Exponential,
        Self::Fixed,
    ];

    /// The spelling in the configuration.
    pub fn name(self) -> &'static str {
        match self {
            Self::FullJitter => "full-jitter",
            Self::EqualJitter => "equal-jitter",
            Self::DecorrelatedJitter => "decorrelated-jitter",
            Self::Exponential => "exponential",
            Self::Fixed => "fixed",
        }
    }

    /// The longest delay before retry number `retry`, which counts from 1.
    pub fn longest(self, base: Duration, cap: Duration, retry: u32) -> Duration {
        let factor = match self {
            Self::Fixed => 1,
            Self::DecorrelatedJitter => 3u32.saturating_pow(retry),
            _ => 2u32.saturating_pow(retry.saturating_sub(1)),
        };
        base.saturating_mul(factor).min(cap)
    }

    /// Draws the delay before retry number `retry`; `previous` is the delay before the last one.
    ///
    /// The cap comes before the draw. The other order piles every long-suffering call onto the
    /// cap itself, where they retry in step.
    pub fn delay(
        self,
        base: Duration,
        cap: Duration,
        retry: u32,
        previous: Duration,
        jitter: &mut Jitter,
    ) -> Duration {
        let longest = self.longest(base, cap, retry);
        match self {
            Self::FullJitter => jitter.up_to(longest),
            Self::EqualJitter => jitter.between(longest / 2, longest),
            Self::DecorrelatedJitter => {
                let high = previous.max(base).saturating_mul(3).min(cap);
                jitter.between(base.min(high / 2), high)
            }
            Self::Exponential | Self::Fixed => longest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: Duration = Duration::from_millis(500);
    const CAP: Duration = Duration::from_secs(8);

    #[test]
    fn exponential_doubles_from_the_base_and_fixed_stays_there() {
        let millis = |backoff: Backoff| -> Vec<u128> {
            let mut jitter = Jitter::new(1);
            (1..=6).map(|n| backoff.delay(BASE, CAP, n, BASE, &mut jitter).as_millis()).collect()
        };
        assert_eq!(millis(Backoff::Exponential), [500, 1000, 2000, 4000, 8000, 8000]);
        assert_eq!(millis(Backoff::Fixed), [500; 6]);
    }

    #[test]
    fn attempt_100_or_a_huge_base_gives_the_cap() {
        let mut jitter = Jitter::new(2);
        for backoff in Backoff::ALL {
            for (base, retry) in [(BASE, 100), (Duration::MAX, 1), (Duration::MAX, u32::MAX)] {
                assert!(backoff.delay(base, CAP, retry, Duration::MAX, &mut jitter) <= CAP);
            }
            assert_eq!(backoff.longest(Duration::MAX, CAP, 100), CAP);
        }
        assert_eq!(Backoff::Exponential.delay(BASE, CAP, 100, BASE, &mut jitter), CAP);
    }

    #[test]
    fn calls_at_the_cap_spread_over_the_whole_range() {
        let mut source = Jitter::new(3);
        for (backoff, low) in [
            (Backoff::FullJitter, Duration::ZERO),
            (Backoff::EqualJitter, CAP / 2),
            (Backoff::DecorrelatedJitter, BASE),
        ] {
            let mut tenths = [0; 10];
            for _ in 0..1000 {
                let delay = backoff.delay(BASE, CAP, 9, CAP, &mut source.fork());
                tenths[((delay - low).div_duration_f64(CAP - low) * 10.0) as usize] += 1;
            }
            assert!(tenths.iter().all(|n| (65..135).contains(n)), "{backoff:?}: {tenths:?}");
        }
    }
}
