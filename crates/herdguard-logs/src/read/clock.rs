//! Puts stamps on one time line, giving them the date, year and zone that they lack.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::parse::stamp::{Day, Stamp, day_number};
use crate::when::{to_nanos, to_timestamp};
use crate::{DAY, SECOND};

/// Where a log with no dates at all is put: 10 January 2020, far from any change of the clocks.
const SOME_DAY: i64 = 18_271;

/// Zones change their offsets only at multiples of this.
const QUARTER_HOUR: i64 = 900 * SECOND;

pub(super) struct Clock {
    zone: TimeZone,
    now: i64,
    /// The first time of the first file, and the latest of this one.
    first: Option<i64>,
    last: Option<i64>,
    offset: Option<(i64, i64)>,
    year: Option<((i64, i64), i64)>,
    /// Which reading of `04/13/2026` the last certain date had, and how often each was guessed.
    order: Option<usize>,
    guesses: [u64; 2],
    pub dated: bool,
    pub guessed_year: bool,
    pub zoned: u64,
    pub unzoned: u64,
}

impl Clock {
    pub fn new(zone: TimeZone, now: Timestamp) -> Self {
        let (first, last, offset, year) = Default::default();
        Self {
            zone,
            now: to_nanos(now),
            first,
            last,
            offset,
            year,
            order: None,
            guesses: [0; 2],
            dated: false,
            guessed_year: false,
            zoned: 0,
            unzoned: 0,
        }
    }

    pub fn start_file(&mut self) {
        self.last = None;
    }

    pub fn place(&mut self, stamp: Stamp) -> Option<i64> {
        let near = self.last.or(self.first);
        let day = match stamp.day {
            Day::Known(day) => day,
            Day::NoYear { month, day } => self.with_year(month, day, near)?,
            Day::Either(days) => self.in_order(days, near)?,
            Day::Unknown => near.map_or(SOME_DAY, |near| near / DAY),
        };
        let local = day * DAY + stamp.nanos_of_day;
        let mut at = local - stamp.offset.unwrap_or_else(|| self.offset_at(local)) * SECOND;
        match near {
            // The day that puts it nearest to the line before, so midnight can be crossed both ways.
            Some(near) if stamp.day == Day::Unknown => {
                at += (near - at + DAY / 2).div_euclid(DAY) * DAY
            }
            _ => self.dated |= stamp.day != Day::Unknown,
        }
        *if stamp.offset.is_some() { &mut self.zoned } else { &mut self.unzoned } += 1;
        // Times with no date can drift by a day in every few lines, without end.
        let at = Some(at).filter(|at| (0..90_000 * DAY).contains(at))?;
        self.first.get_or_insert(at);
        self.last = Some(at);
        Some(at)
    }

    /// Until a date settles the order, the reading nearer to the line before, or else month first.
    fn in_order(&mut self, days: [Option<i32>; 2], near: Option<i64>) -> Option<i64> {
        let order = match days.map(|day| day.map(i64::from)) {
            [Some(one), Some(other)] if one == other => 0,
            [Some(one), Some(other)] => self.order.unwrap_or_else(|| {
                let is_nearer = |near: i64| (other - near / DAY).abs() < (one - near / DAY).abs();
                let guess = usize::from(near.is_some_and(is_nearer));
                self.guesses[guess] += 1;
                guess
            }),
            [one, _] => *self.order.insert(usize::from(one.is_none())),
        };
        days[order].map(i64::from)
    }

    /// The dates whose order was guessed, and not borne out later.
    pub fn doubtful_dates(&self) -> u64 {
        self.guesses.iter().sum::<u64>() - self.order.map_or(0, |order| self.guesses[order])
    }

    fn offset_at(&mut self, local: i64) -> i64 {
        match self.offset {
            Some((quarter, offset)) if quarter == local / QUARTER_HOUR => offset,
            _ => {
                let time = TimeZone::UTC.to_datetime(to_timestamp(local));
                let at = self.zone.to_timestamp(time).map_or(local, to_nanos);
                self.offset.insert((local / QUARTER_HOUR, (local - at) / SECOND)).1
            }
        }
    }

    /// The year that is nearest to the other lines, or else the latest that is not in the future.
    fn with_year(&mut self, month: i64, day: i64, near: Option<i64>) -> Option<i64> {
        self.guessed_year = true;
        if self.year.is_none_or(|(date, _)| date != (month, day)) {
            let near = near.unwrap_or(self.now - 181 * DAY);
            let year = i64::from(TimeZone::UTC.to_datetime(to_timestamp(near)).year());
            let days = (year - 4..=year + 1).filter_map(|year| day_number([year, month, day]));
            self.year = Some(((month, day), days.min_by_key(|day| (day - near / DAY).abs())?));
        }
        self.year.map(|(_, day)| day)
    }
}

/// The calls of each day, of which there are at most 90,000.
#[derive(Default)]
pub(super) struct Days(BTreeMap<i64, Stretch>);

#[derive(Clone, Copy)]
struct Stretch {
    first: i64,
    last: i64,
    calls: u64,
}

impl Days {
    pub fn add(&mut self, at: i64, whole_second: bool) {
        let day = self.0.entry(at / DAY).or_insert(Stretch { first: at, last: at, calls: 0 });
        let last = if whole_second { at + SECOND - 1 } else { at };
        *day = Stretch { first: day.first.min(at), last: day.last.max(last), calls: day.calls + 1 };
    }

    /// The first and last times, and how many strays lie outside them. A stray is one of a few
    /// calls that are over a week from the rest, and would flatten the timeline.
    pub fn span(&self) -> Option<((i64, i64), u64)> {
        let mut stretches: Vec<Stretch> = Vec::new();
        for day in self.0.values() {
            match stretches.last_mut() {
                Some(stretch) if day.first - stretch.last < 7 * DAY => {
                    (stretch.last, stretch.calls) = (day.last, stretch.calls + day.calls);
                }
                _ => stretches.push(*day),
            }
        }
        let most = stretches.iter().map(|stretch| stretch.calls).max()?;
        let counts = |stretch: &&Stretch| stretch.calls > (most / 20).min(10);
        let (first, last) =
            (stretches.iter().find(counts)?.first, stretches.iter().rfind(counts)?.last);
        let outside =
            stretches.iter().filter(|stretch| stretch.last < first || stretch.first > last);
        Some(((first, last), outside.map(|stretch| stretch.calls).sum()))
    }
}
