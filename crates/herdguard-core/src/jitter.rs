//! Seeded randomness that is the same on every platform.

use std::time::Duration;

use rand_core::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::time::nanos;

/// A stream of random draws. It is not `Clone`: two copies would draw the same delays and
/// synchronise the callers that jitter exists to spread.
#[derive(Debug)]
pub struct Jitter(Pcg64Mcg);

impl Jitter {
    pub fn new(seed: u64) -> Self {
        Self(Pcg64Mcg::seed_from_u64(seed))
    }

    /// An independent stream.
    pub fn fork(&mut self) -> Self {
        Self::new(self.0.next_u64())
    }

    /// A uniform draw from `low` to `high`, or `low` if `high` is less.
    pub fn between(&mut self, low: Duration, high: Duration) -> Duration {
        let width = u128::from(nanos(high.saturating_sub(low)));
        let drawn = (width * u128::from(self.0.next_u64())) >> 64;
        low.saturating_add(Duration::from_nanos(drawn as u64))
    }

    pub fn up_to(&mut self, high: Duration) -> Duration {
        self.between(Duration::ZERO, high)
    }
}
