//! A point in time that the driver supplies, real or virtual.

use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

/// Nanoseconds on the driver's monotonic clock. Arithmetic saturates, so no setting and no header
/// can overflow it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// Zero if `earlier` is in fact later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

pub(crate) fn nanos(span: Duration) -> u64 {
    span.as_secs().saturating_mul(1_000_000_000).saturating_add(span.subsec_nanos().into())
}

/// Saturating. Anything that is not a positive number is no time at all.
pub(crate) fn from_secs(seconds: f64) -> Duration {
    Duration::from_nanos((seconds * 1e9) as u64)
}

/// `span` × `count`, saturating.
pub(crate) fn times(span: Duration, count: u64) -> Duration {
    Duration::from_nanos(nanos(span).saturating_mul(count))
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl AddAssign<Duration> for Time {
    fn add_assign(&mut self, span: Duration) {
        *self = *self + span;
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }
}
