//! Finds a line's time. Every format has `hh:mm:ss`, so that is looked for, and then what lies
//! either side of it. A general date parser would have to be tried at each place in each format.

use jiff::civil::Date;
use memchr::memchr_iter;

use crate::SECOND;

/// Outside these, nanoseconds overflow or the date is a zero value.
const YEARS: std::ops::Range<i64> = 1971..2200;
const MONTHS: [&[u8]; 12] = [
    b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub day: Day,
    pub nanos_of_day: i64,
    /// Seconds east of UTC.
    pub offset: Option<i64>,
    pub whole_second: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Day {
    /// Counted from 1970.
    Known(i64),
    NoYear {
        month: i64,
        day: i64,
    },
    /// `04/11/2026`, read month first and day first. At least one reading is a date.
    Either([Option<i32>; 2]),
    Unknown,
}

impl Stamp {
    /// Seconds, milliseconds, microseconds or nanoseconds, from 2001 to 2096.
    pub fn from_epoch(text: &str) -> Option<Self> {
        let (whole, part) = text.split_once('.').unwrap_or((text, ""));
        let unit = match whole.len() {
            10 => SECOND,
            13 => 1_000_000,
            16 => 1000,
            19 => 1,
            _ => return None,
        };
        let nanos = whole.parse::<i64>().ok()?.checked_mul(unit)?;
        let nanos = nanos.checked_add(fraction(part.as_bytes()).0 / (SECOND / unit))?;
        (1_000_000_000..4_000_000_000).contains(&(nanos / SECOND)).then_some(Self {
            day: Day::Known(nanos / crate::DAY),
            nanos_of_day: nanos % crate::DAY,
            offset: Some(0),
            whole_second: unit == SECOND && part.is_empty(),
        })
    }
}

pub(crate) struct Found {
    pub stamp: Stamp,
    pub start: usize,
    pub end: usize,
}

/// Remembers the last date, which the next line nearly always shares.
#[derive(Debug, Default)]
pub(crate) struct Dates {
    last: Option<([i64; 3], i64)>,
    /// The decimal places of the last time. Docker writes nine, and AWS six.
    pub places: usize,
}

pub(crate) fn day_number([year, month, day]: [i64; 3]) -> Option<i64> {
    let year = Some(year).filter(|year| YEARS.contains(year))?;
    let date = Date::new(year as i16, month as i8, day as i8).ok()?;
    Some(date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24)
}

fn number(bytes: &[u8]) -> Option<i64> {
    let add = |sum, byte: &u8| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0'));
    bytes.iter().try_fold(0, add)
}

/// In nanoseconds, with the number of digits.
fn fraction(bytes: &[u8]) -> (i64, usize) {
    let digits = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let kept = digits.min(9);
    (number(&bytes[..kept]).unwrap_or(0) * 10i64.pow(9 - kept as u32), digits)
}

fn month(name: &[u8]) -> Option<i64> {
    MONTHS.iter().zip(1..).find(|(month, _)| month.eq_ignore_ascii_case(name)).map(|(_, nth)| nth)
}

/// The numbers of a date such as `4/13/2026 ` that `before` ends with, their mark, and its length.
fn year_last(before: &[u8]) -> Option<([i64; 3], u8, usize)> {
    let date = before.strip_suffix(b" ")?;
    let (rest, year) = date.strip_suffix(b",").unwrap_or(date).split_last_chunk::<4>()?;
    let mark = *rest.last().filter(|mark| matches!(mark, b'/' | b'-' | b'.'))?;
    let mut end = rest.len();
    let mut take = || {
        let rest = rest[..end].strip_suffix(&[mark])?;
        let digits = rest.iter().rev().take(3).take_while(|byte| byte.is_ascii_digit()).count();
        end = rest.len() - digits;
        number(&rest[end..]).filter(|_| matches!(digits, 1 | 2))
    };
    let (second, first) = (take()?, take()?);
    Some(([first, second, number(year)?], mark, before.len() - end))
}

/// The offset in seconds, and the length of its text.
fn zone(after: &[u8]) -> Option<(i64, usize)> {
    let spaced = usize::from(after.first() == Some(&b' '));
    let rest = &after[spaced..];
    let name = match rest {
        [b'Z', ..] if spaced == 0 => return Some((0, 1)),
        [b'U', b'T', b'C', ..] | [b'G', b'M', b'T', ..] => 3,
        _ => 0,
    };
    let offset = || {
        let (sign, digits) = rest[name..].split_first()?;
        let sign = [(b'+', 1), (b'-', -1)].iter().find(|known| known.0 == *sign)?.1;
        let hours = number(digits.get(..2)?).filter(|&hours| hours <= 14)?;
        let colon = usize::from(digits.get(2) == Some(&b':'));
        let (minutes, length) = match digits.get(2 + colon..4 + colon).and_then(number) {
            Some(minutes) => (minutes, 5 + colon),
            None if spaced == 0 || name > 0 => (0, 3),
            None => return None,
        };
        (minutes % 15 == 0 && minutes < 60)
            .then_some((sign * (hours * 3600 + minutes * 60), length))
    };
    let (offset, length) = offset().or((name > 0).then_some((0, 0)))?;
    Some((offset, spaced + name + length))
}

impl Dates {
    pub fn find(&mut self, text: &str) -> Option<Found> {
        let bytes = text.as_bytes();
        memchr_iter(b':', bytes).find_map(|colon| self.at_colon(bytes, colon))
    }

    fn at_colon(&mut self, bytes: &[u8], colon: usize) -> Option<Found> {
        let &[m0, m1, b':', s0, s1] = bytes.get(colon + 1..)?.first_chunk()? else { return None };
        let digits = bytes[..colon].iter().rev().take(3).take_while(|b| b.is_ascii_digit()).count();
        let start = colon - Some(digits).filter(|digits| matches!(digits, 1 | 2))?;
        let mut hour = number(&bytes[start..colon]).filter(|&hour| hour < 24)?;
        let minute = number(&[m0, m1]).filter(|&minute| minute < 60)?;
        let second = number(&[s0, s1]).filter(|&second| second <= 60)?;

        let mut end = colon + 6;
        let (nanos, places) = match bytes.get(end) {
            Some(b'.' | b',' | b':') => fraction(&bytes[end + 1..]),
            _ => (0, 0),
        };
        end += places + places.min(1);
        // Java and JavaScript write a narrow no-break space before `PM`.
        if let [b' ', half @ (b'A' | b'P' | b'a' | b'p'), b'M' | b'm', rest @ ..]
        | [0xe2, 0x80, 0xaf, half @ (b'A' | b'P'), b'M', rest @ ..] = &bytes[end..]
            && !rest.first().is_some_and(u8::is_ascii_alphanumeric)
        {
            hour = hour % 12 + if matches!(half, b'P' | b'p') { 12 } else { 0 };
            end = bytes.len() - rest.len();
        }
        let (day, length) = self.date(&bytes[..start], &bytes[end..])?;
        let zone = zone(&bytes[end..]);
        self.places = places;
        let stamp = Stamp {
            day,
            nanos_of_day: (hour * 3600 + minute * 60 + second) * SECOND + nanos,
            offset: zone.map(|(offset, _)| offset),
            whole_second: places == 0,
        };
        Some(Found {
            stamp,
            start: start - length,
            end: end + zone.map_or(0, |(_, length)| length),
        })
    }

    /// The date that `before` ends with, and its length.
    fn date(&mut self, before: &[u8], after: &[u8]) -> Option<(Day, usize)> {
        // Gin puts a dash between the date and the time.
        if let Some(before) = before
            .strip_suffix(b"- ")
            .filter(|before| before.ends_with(b" ") && !before.ends_with(b"- "))
        {
            return self
                .date(before, after)
                .map(|(day, length)| (day, if length > 0 { length + 2 } else { 0 }));
        }
        if let Some(date @ &[_, _, _, _, b'-' | b'/' | b'.', _, _, b'-' | b'/' | b'.', _, _, gap]) =
            before.last_chunk()
            && gap.is_ascii()
            && let (Some(year), Some(month), Some(day)) =
                (number(&date[..4]), number(&date[5..7]), number(&date[8..10]))
        {
            return Some((self.known([year, month, day])?, date.len()));
        }
        if let Some(
            date @ &[_, _, b'/' | b'-' | b' ', _, _, _, b'/' | b'-' | b' ', _, _, _, _, gap],
        ) = before.last_chunk()
            && gap.is_ascii()
            && let (Some(year), Some(month), Some(day)) =
                (number(&date[7..11]), month(&date[3..6]), number(&date[..2]))
        {
            return Some((self.known([year, month, day])?, date.len()));
        }
        // Java's `Apr 9, 2026`.
        if let [rest @ .., b',', b' ', a, b, c, d, b' '] = before
            && let Some(year) = number(&[*a, *b, *c, *d])
            && let [.., tens, _] = rest
            && let Some(start) = rest.len().checked_sub(if *tens == b' ' { 5 } else { 6 })
            && let date @ [_, _, _, b' ', ..] = &rest[start..]
            && let (Some(month), Some(day)) = (month(&date[..3]), number(&date[4..]))
        {
            return Some((self.known([year, month, day])?, date.len() + ", 2026 ".len()));
        }
        if let Some(date @ &[_, _, _, b' ', _, _, b' ']) = before.last_chunk()
            && let (Some(month), Some(day)) = (month(&date[..3]), number(date[4..6].trim_ascii()))
        {
            // Apache's error log has the year last.
            return match after {
                [b' ', a, b, c, d, b']', ..] | [b' ', a, b, c, d] => {
                    self.known([number(&[*a, *b, *c, *d])?, month, day])
                }
                _ => Some(Day::NoYear { month, day }),
            }
            .map(|day| (day, date.len()));
        }
        if let Some(([first, second, year], mark, length)) = year_last(before) {
            // Dots are only written with the day first.
            if mark == b'.' && second <= 12 {
                return Some((self.known([year, second, first])?, length));
            }
            let days = [[year, first, second], [year, second, first]]
                .map(|date| day_number(date).map(|day| day as i32));
            return (days != [None; 2]).then_some((Day::Either(days), length));
        }
        // Three groups of an IPv6 or MAC address can pass for a time.
        let in_address = matches!(before, [.., b'0'..=b'9' | b'a'..=b'f' | b':', b':']);
        (!in_address).then_some((Day::Unknown, 0))
    }

    fn known(&mut self, date: [i64; 3]) -> Option<Day> {
        if self.last.is_none_or(|(last, _)| last != date) {
            self.last = Some((date, day_number(date)?));
        }
        self.last.map(|(_, day)| Day::Known(day))
    }
}
