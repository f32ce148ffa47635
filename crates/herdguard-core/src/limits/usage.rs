//! Where a quota stands, and where it is heading.

use std::time::Duration;

use jiff::Timestamp;

use crate::policy::{Period, Quota};

/// A pace is taken over at least this part of the period, or its first minute would predict it.
const SHORTEST_SAMPLE: i128 = 50;

#[derive(Debug, Clone, PartialEq)]
pub struct Usage {
    pub quota: Quota,
    pub period: Period,
    /// When these figures stood, on the store's clock.
    pub at: Timestamp,
    /// Over the whole fleet, with the drift and with leases that a crash wasted.
    pub used: u64,
    /// Set aside for this instance's unsettled attempts.
    pub reserved: u64,
    /// Units that the provider counted and the guard did not send.
    pub drift: u64,
    /// Units that are needed and not used, but on the standby of an instance that does not answer.
    pub stranded: u64,
    /// When counting began. It is after the period's start if the guard was started since.
    pub since: Timestamp,
}

/// What the period's mean pace comes to if it goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Forecast {
    pub per_day: u64,
    /// The pace at which what is left would just last.
    pub affordable_per_day: u64,
    /// The demand by the period's end, whether or not the quota will let it through.
    pub projected: u64,
    /// When the limit is reached, if that is within the period and still ahead.
    pub runs_out_at: Option<Timestamp>,
    /// Units over the limit that will be let through. [`Quota::spend`] prices them.
    pub overage: u64,
}

impl Usage {
    pub fn remaining(&self) -> u64 {
        self.quota.limit.saturating_sub(self.used)
    }

    pub fn forecast(&self) -> Forecast {
        let between = |from: Timestamp, to: Timestamp| to.duration_since(from).as_millis().max(1);
        let Period { start, end } = self.period;
        let sample =
            between(self.since.max(start), self.at).max(between(start, end) / SHORTEST_SAMPLE);
        let (left, day) = (between(self.at, end), 86_400_000);
        let scale = |units: u64, to: i128, from: i128| {
            u64::try_from(i128::from(units) * to / from).unwrap_or(u64::MAX)
        };
        let projected = self.used.saturating_add(scale(self.used, left, sample));
        let runs_out = self.remaining() > 0 && projected > self.quota.limit;
        let runs_out_at = runs_out.then(|| {
            let millis = scale(self.remaining(), sample, self.used.max(1).into());
            self.at.checked_add(Duration::from_millis(millis)).unwrap_or(end)
        });
        let let_through = projected.min(self.quota.ceiling().unwrap_or(u64::MAX)).max(self.used);
        Forecast {
            per_day: scale(self.used, day, sample),
            affordable_per_day: scale(self.remaining(), day, left),
            projected,
            runs_out_at,
            overage: let_through.saturating_sub(self.quota.limit),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{OnLimit, Per};

    fn april(used: u64, since: &str, at: &str) -> Usage {
        let time = |text| format!("2026-04-{text}:00Z").parse().unwrap();
        let quota = Quota::new(30_000, Per::Month);
        let period = quota.period_at(time(at)).unwrap();
        Usage {
            quota,
            period,
            at: time(at),
            used,
            reserved: 0,
            drift: 0,
            stranded: 0,
            since: time(since),
        }
    }

    #[test]
    fn twice_the_affordable_pace_runs_out_at_mid_month() {
        let mut usage = april(20_000, "01T00:00", "11T00:00");
        let forecast = usage.forecast();
        assert_eq!((forecast.per_day, forecast.affordable_per_day), (2000, 500));
        assert_eq!(forecast.runs_out_at.unwrap().to_string(), "2026-04-16T00:00:00Z");
        assert_eq!((forecast.projected, forecast.overage), (60_000, 0));
        usage.quota.on_limit = OnLimit::Allow;
        assert_eq!(usage.forecast().overage, 30_000);
    }

    #[test]
    fn a_pace_that_lasts_names_no_day() {
        assert_eq!(april(10_000, "01T00:00", "11T00:00").forecast().runs_out_at, None);
        assert_eq!(april(0, "01T00:00", "01T00:00").forecast().projected, 0);
    }

    #[test]
    fn a_quota_that_has_run_out_names_no_day() {
        assert_eq!(april(30_000, "01T00:00", "11T00:00").forecast().runs_out_at, None);
    }

    #[test]
    fn the_pace_counts_from_when_counting_began_and_not_from_one_busy_minute() {
        assert_eq!(april(4000, "10T00:00", "11T00:00").forecast().per_day, 4000);
        assert_eq!(april(100, "01T00:00", "01T00:01").forecast().runs_out_at, None);
    }
}
