//! A quota's settings, its periods, and what going over it costs.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

use super::id::Unit;
use super::money::{Currency, Money};

/// The largest count. It stays exact in the doubles of Redis's Lua, and in JSON.
pub const MAX_UNITS: u64 = 1_000_000_000_000;

/// The largest `spend` limit, in billionths. It too stays exact in Lua.
pub const MAX_SPEND: u64 = 9_000_000 * 1_000_000_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Quota {
    pub limit: u64,
    /// If set, the units are billionths of it.
    pub currency: Option<Currency>,
    pub per: Per,
    pub timezone: TimeZone,
    /// The day on which a month starts, 1 to 31. A shorter month starts on its last day.
    pub reset_day: u8,
    pub on_limit: OnLimit,
    pub overage: Option<Overage>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Per {
    Hour,
    Day,
    Month,
    /// For as long as the store lasts, which is one run of a program.
    Run,
    /// Until the job that it is for has been idle for a day.
    Job,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnLimit {
    Block,
    Allow,
}

/// Units over the limit cost `price` for each `per` of them, in proportion.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Overage {
    pub price: Money,
    pub per: u64,
    pub currency: Option<String>,
    pub max_spend: Option<Money>,
}

/// From `start` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Period {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Per {
    /// Those that a configuration can name.
    pub const ALL: [Self; 3] = [Self::Hour, Self::Day, Self::Month];

    /// The spelling in the configuration.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
            Self::Run => "run",
            Self::Job => "job",
        }
    }
}

impl Overage {
    /// Rounded up, so that a spend is never understated.
    pub fn cost_of(&self, units: u64) -> Money {
        let total = self.price.billionths().saturating_mul(units.into());
        Money::from_billionths(total.div_ceil(self.per.max(1).into()))
    }

    /// The most units that stay within `max_spend`.
    fn affordable(&self) -> Option<u64> {
        let budget = self.max_spend?.billionths().saturating_mul(self.per.into());
        Some(u64::try_from(budget.checked_div(self.price.billionths())?).unwrap_or(u64::MAX))
    }
}

impl Quota {
    /// A blocking quota in UTC.
    pub fn new(limit: u64, per: Per) -> Self {
        let (timezone, on_limit) = (TimeZone::UTC, OnLimit::Block);
        Self { limit, currency: None, per, timezone, reset_day: 1, on_limit, overage: None }
    }

    /// The same for money.
    pub fn of_money(billionths: u64, currency: Currency, per: Per) -> Self {
        Self { currency: Some(currency), ..Self::new(billionths, per) }
    }

    pub fn unit(&self) -> Unit {
        if self.currency.is_some() { Unit::Money } else { Unit::QuotaUnits }
    }

    /// The count at which calls are refused, if there is one.
    pub fn ceiling(&self) -> Option<u64> {
        let over = match self.on_limit {
            OnLimit::Block => return Some(self.limit),
            OnLimit::Allow => self.overage.as_ref()?.affordable()?,
        };
        Some(self.limit.saturating_add(over).min(MAX_UNITS))
    }

    /// What `used` units cost beyond the limit, if there is a price.
    pub fn spend(&self, used: u64) -> Option<Money> {
        Some(self.overage.as_ref()?.cost_of(used.saturating_sub(self.limit)))
    }

    /// `None` only at the ends of the calendar.
    pub fn period_at(&self, now: Timestamp) -> Option<Period> {
        let local = self.timezone.to_datetime(now);
        // A midnight that a change of clocks skips starts when the gap ends.
        let midnight = |day: Date| self.timezone.to_timestamp(day.into()).ok();
        let boundary = |offset: i64| match self.per {
            Per::Hour => {
                let past = i64::from(local.minute()) * 60 + i64::from(local.second());
                let hour = Timestamp::from_second(now.as_second() - past).ok()?;
                hour.checked_add(SignedDuration::from_hours(offset)).ok()
            }
            // The store's times end in 2255.
            Per::Run => Timestamp::from_second(offset * 250 * 365 * 86_400).ok(),
            // Its end moves on with each use.
            Per::Job if offset <= 0 => Some(Timestamp::UNIX_EPOCH),
            Per::Job => now.checked_add(SignedDuration::from_hours(24)).ok(),
            Per::Day => midnight(local.date().checked_add(offset.days()).ok()?),
            Per::Month => {
                let month = local.date().first_of_month().checked_add(offset.months()).ok()?;
                let day = i8::try_from(self.reset_day).ok()?.clamp(1, month.days_in_month());
                midnight(Date::new(month.year(), month.month(), day).ok()?)
            }
        };
        (-1..=1).find_map(|offset| {
            let period = Period { start: boundary(offset)?, end: boundary(offset + 1)? };
            (period.start <= now && now < period.end).then_some(period)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(per: Per, zone: &str, reset_day: u8, now: &str) -> [String; 2] {
        let quota =
            Quota { timezone: TimeZone::get(zone).unwrap(), reset_day, ..Quota::new(1, per) };
        let Period { start, end } = quota.period_at(now.parse().unwrap()).unwrap();
        [start, end].map(|at| at.to_string())
    }

    #[test]
    fn a_month_resets_at_local_midnight() {
        let tokyo = |now| period(Per::Month, "Asia/Tokyo", 1, now);
        assert_eq!(tokyo("2026-01-31T14:59:59Z"), ["2025-12-31T15:00:00Z", "2026-01-31T15:00:00Z"]);
        assert_eq!(tokyo("2026-01-31T15:00:00Z"), ["2026-01-31T15:00:00Z", "2026-02-28T15:00:00Z"]);
    }

    #[test]
    fn reset_day_31_falls_on_the_last_day_of_february() {
        let at = |now| period(Per::Month, "UTC", 31, now);
        assert_eq!(at("2026-02-27T12:00:00Z"), ["2026-01-31T00:00:00Z", "2026-02-28T00:00:00Z"]);
        assert_eq!(at("2026-03-30T12:00:00Z"), ["2026-02-28T00:00:00Z", "2026-03-31T00:00:00Z"]);
        assert_eq!(at("2028-02-28T12:00:00Z"), ["2028-01-31T00:00:00Z", "2028-02-29T00:00:00Z"]);
    }

    #[test]
    fn days_and_hours_follow_the_zone() {
        let short_day = period(Per::Day, "America/New_York", 1, "2026-03-08T12:00:00Z");
        assert_eq!(short_day, ["2026-03-08T05:00:00Z", "2026-03-09T04:00:00Z"]);
        let repeated_hour = period(Per::Hour, "America/New_York", 1, "2026-11-01T06:30:00Z");
        assert_eq!(repeated_hour, ["2026-11-01T06:00:00Z", "2026-11-01T07:00:00Z"]);
        let half_hour_zone = period(Per::Hour, "Asia/Kolkata", 1, "2026-03-08T12:00:00.5Z");
        assert_eq!(half_hour_zone, ["2026-03-08T11:30:00Z", "2026-03-08T12:30:00Z"]);
    }

    #[test]
    fn overage_stops_exactly_at_max_spend() {
        let allow = |price: u128, per, max_spend: u128| {
            let [price, most] =
                [price, max_spend].map(|cents| Money::from_billionths(cents * 10_000_000));
            let overage = Some(Overage { price, per, currency: None, max_spend: Some(most) });
            Quota { on_limit: OnLimit::Allow, overage, ..Quota::new(100, Per::Month) }
        };
        // In floating point, 0.3 / 0.1 is just under 3.
        assert_eq!(allow(10, 1, 30).ceiling(), Some(103));
        assert_eq!(allow(10, 1, 30).spend(103).unwrap().to_string(), "0.30");
        assert_eq!(allow(95_000, 1000, 500_000).ceiling(), Some(5363));
        assert_eq!(allow(95_000, 1000, 500_000).spend(5363).unwrap().to_string(), "4999.85");
        assert_eq!(Quota { on_limit: OnLimit::Block, ..allow(10, 1, 30) }.ceiling(), Some(100));
        assert_eq!(Quota { overage: None, ..allow(10, 1, 30) }.ceiling(), None);
    }
}
