//! The bridge between the core's time and the runtime's.

use std::time::Duration;

use herdguard_core::Time;
use tokio::time::Instant;

/// Longer than any setting, and short enough that no platform's `Instant` overflows.
const FAR: Duration = Duration::from_secs(400 * 24 * 3600);

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    epoch: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { epoch: Instant::now() }
    }

    /// The epoch is put a long way in, so that the core can look back from the first moment.
    pub fn now(self) -> Time {
        Time::ZERO + FAR + self.epoch.elapsed()
    }

    pub fn instant(self, time: Time) -> Instant {
        self.epoch + time.since(Time::ZERO + FAR).min(FAR * 100)
    }
}
