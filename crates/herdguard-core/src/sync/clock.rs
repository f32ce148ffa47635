//! The store's clock, which is the only wall clock that a fleet agrees on.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::Time;

/// The store said `reading` at some moment within `round_trip` before `received_at`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StoreClock {
    pub reading: u64,
    pub received_at: Time,
    pub round_trip: Duration,
}

fn micros(span: Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}

pub(crate) fn timestamp(micros: u64) -> Timestamp {
    let micros = i64::try_from(micros).ok();
    micros.and_then(|micros| Timestamp::from_microsecond(micros).ok()).unwrap_or(Timestamp::MAX)
}

impl StoreClock {
    /// The latest that the store's clock can show `at`.
    pub fn to_local(self, at: u64) -> Time {
        match at.checked_sub(self.reading) {
            Some(ahead) => self.received_at + Duration::from_micros(ahead),
            None => self.received_at - Duration::from_micros(self.reading - at),
        }
    }

    /// The least that the store's clock shows at this time.
    pub fn to_store(self, at: Time) -> u64 {
        let (ahead, behind) = (at.since(self.received_at), self.received_at.since(at));
        self.reading.saturating_add(micros(ahead)).saturating_sub(micros(behind))
    }
}
