//! Times as the user gives them and as the report shows them.

use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use crate::report::{Moment, Timeline};
use crate::{DAY, MILLISECOND, SECOND, seconds};

/// One end of the span to look at.
#[derive(Debug, Clone, Copy)]
pub enum Bound {
    Exact(Timestamp),
    Local(civil::DateTime),
    TimeOfDay(civil::Time),
    /// One that was given with an offset.
    UtcTimeOfDay(civil::Time),
}

impl FromStr for Bound {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = with_two_digit_hour(text);
        let is_plain = text.contains(':') && !text.contains(['+', '-', '[']);
        let time_of_day = || text.parse().ok().filter(|_| is_plain);
        let with_offset =
            || format!("2000-01-01T{text}").parse().ok().filter(|_| text.contains(':'));
        let in_utc = |time| Self::UtcTimeOfDay(TimeZone::UTC.to_datetime(time).time());
        (text.parse().ok().map(Self::Exact))
            .or_else(|| text.parse().ok().map(Self::Local))
            .or_else(|| with_offset().map(in_utc))
            .or_else(|| time_of_day().map(Self::TimeOfDay))
            .ok_or("write a time such as `09:41`, `2026-04-11 09:41:07` or `2026-04-11T09:41:07Z`")
    }
}

fn with_two_digit_hour(text: &str) -> String {
    match text.find(':').map(|colon| &text.as_bytes()[..colon]) {
        Some(before @ ([b'0'..=b'9'] | [.., b' ' | b'T', b'0'..=b'9'])) => {
            let (date, time) = text.split_at(before.len() - 1);
            format!("{date}0{time}")
        }
        _ => text.to_owned(),
    }
}

pub(crate) fn to_nanos(time: Timestamp) -> i64 {
    time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub(crate) fn to_timestamp(nanos: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanos.into()).unwrap_or_default()
}

#[derive(Debug, Clone)]
pub(crate) struct Calendar {
    pub zone: TimeZone,
    /// Whether any line had a date.
    pub dated: bool,
}

impl Calendar {
    /// A time of day is the first such within the span, or else the nearest to it.
    pub fn resolve(&self, bound: Bound, (first, last): (i64, i64)) -> i64 {
        let zone =
            if matches!(bound, Bound::UtcTimeOfDay(_)) { TimeZone::UTC } else { self.zone.clone() };
        let local = |time| zone.to_timestamp(time).map_or(i64::MAX, to_nanos);
        let time = match bound {
            Bound::Exact(time) if self.dated => return to_nanos(time),
            Bound::Local(time) if self.dated => return local(time),
            Bound::Exact(time) => self.zone.to_datetime(time).time(),
            Bound::Local(time) => time.time(),
            Bound::TimeOfDay(time) | Bound::UtcTimeOfDay(time) => time,
        };
        let on_day = |days: i64| {
            let day = zone.to_datetime(to_timestamp(first.saturating_add(days * DAY)));
            local(day.date().to_datetime(time))
        };
        let distance = |at: &i64| first.saturating_sub(*at).max(at.saturating_sub(last)).max(0);
        [-1, 0, 1].map(on_day).into_iter().min_by_key(distance).unwrap_or(first)
    }

    /// Its name, or else its offset at a time.
    pub fn zone_name(&self, at: i64) -> String {
        let offset =
            || to_timestamp(at).to_zoned_datetime(self.zone.clone()).strftime("%:z").to_string();
        self.zone.iana_name().map_or_else(offset, str::to_owned)
    }

    pub fn moment(&self, nanos: i64) -> Moment {
        let time = to_timestamp(nanos).to_zoned_datetime(self.zone.clone());
        let exact = if self.dated { "%FT%T%.3f%:z" } else { "%T%.3f" };
        Moment {
            nanos,
            date: self.dated.then(|| time.date().to_string()),
            clock: time.strftime("%T").to_string(),
            exact: time.strftime(exact).to_string(),
        }
    }
}

/// A timeline as it is being counted.
#[derive(Debug)]
pub(crate) struct Steps {
    start: i64,
    step: i64,
    calls: Vec<u64>,
    failed: Vec<u64>,
}

impl Steps {
    /// Covers the span in about `most` steps or fewer, each of a round length.
    pub fn new(first: i64, last: i64, most: i64) -> Self {
        const ROUND_MILLISECONDS: [i64; 15] = [
            100, 250, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000, 120_000, 300_000, 600_000,
            1_800_000, 3_600_000, 10_800_000,
        ];
        let least = (last - first) / most;
        let mut round = ROUND_MILLISECONDS.iter().map(|step| step * MILLISECOND);
        let step = round.find(|&step| step > least).unwrap_or((least / DAY + 1) * DAY);
        let start = first - first % step.min(60 * SECOND);
        let counts = vec![0; ((last - start) / step + 1) as usize];
        Self { start, step, calls: counts.clone(), failed: counts }
    }

    pub fn add(&mut self, at: i64, failed: bool) {
        let place = usize::try_from((at - self.start) / self.step).unwrap_or(0);
        if let Some((calls, failures)) = self.calls.get_mut(place).zip(self.failed.get_mut(place)) {
            *calls += 1;
            *failures += u64::from(failed);
        }
    }

    pub fn finish(self, calendar: &Calendar) -> Timeline {
        let moment = |place: usize| calendar.moment(self.start + self.step * place as i64);
        Timeline {
            start: moment(0),
            step_seconds: seconds(self.step),
            starts: (0..self.calls.len()).map(moment).collect(),
            calls: self.calls,
            failed: self.failed,
        }
    }
}
