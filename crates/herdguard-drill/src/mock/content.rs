//! Taking a request apart, so that the judge can see what changes from one call to the next.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::trace::Part;

/// A longer body is only compared whole, so that reading it does not delay the answer.
pub const MAX_READ: usize = 64 << 10;

/// It bounds the record's size.
const MAX_PARTS: usize = 32;

/// A time this near to now is taken for a clock's reading, whatever its time zone.
const DAY: u64 = 86_400;

/// The text with a `0` for each reading of the clock. `now` is in Unix seconds.
pub fn without_clocks(mut text: &[u8], now: u64) -> Vec<u8> {
    let mut kept = Vec::with_capacity(text.len());
    while let Some(first) = text.first() {
        let after_clock = || unix_time(text, now).or_else(|| iso_time(text, now));
        if let Some(rest) = first.is_ascii_digit().then(after_clock).flatten() {
            kept.push(b'0');
            text = rest;
        } else {
            let (passed, rest) = text.split_at(digits(text).0.len().max(1));
            kept.extend_from_slice(passed);
            text = rest;
        }
    }
    kept
}

/// The leading digits, and what follows them.
fn digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn number(digits: &[u8]) -> Option<u64> {
    std::str::from_utf8(digits).ok()?.parse().ok()
}

fn after_fraction(text: &[u8]) -> &[u8] {
    text.strip_prefix(b".").map_or(text, |fraction| digits(fraction).1)
}

/// What follows a leading Unix time in seconds, milliseconds, microseconds or nanoseconds.
fn unix_time(text: &[u8], now: u64) -> Option<&[u8]> {
    let (whole, rest) = digits(text);
    let seconds = number(whole.get(..10)?)?;
    let is_now = matches!(whole.len(), 10 | 13 | 16 | 19) && seconds.abs_diff(now) <= DAY;
    is_now.then(|| after_fraction(rest))
}

/// What follows a leading time such as `2027-01-02T11:38:01.5`, which may be URL-encoded.
fn iso_time(text: &[u8], now: u64) -> Option<&[u8]> {
    let mut rest = text;
    let mut field = |width: usize, ends: &[&str]| {
        let (value, after) = digits(rest);
        rest = ends.iter().find_map(|end| after.strip_prefix(end.as_bytes()))?;
        number(value).filter(|_| value.len() == width)
    };
    let (year, month) = (field(4, &["-"])?, field(2, &["-"])?);
    let day = field(2, &["T", " ", "+", "%20"])?;
    for ends in [&[":", "%3A"][..], &[":", "%3A"], &[""]] {
        field(2, ends)?;
    }
    // Years start in March here, so that a leap day comes last.
    let (year, month) =
        if month > 2 { (year, month - 3) } else { (year.checked_sub(1)?, month + 9) };
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
    (days.checked_sub(719_469)?.abs_diff(now / DAY) <= 1).then(|| after_fraction(rest))
}

/// The path's segments, the query's parameters, and the fields of a JSON or form body.
pub fn parts(path: &str, query: &[u8], body: &[u8]) -> Vec<Part> {
    let segments = path.split('/').enumerate().filter(|(_, segment)| !segment.is_empty());
    let mut parts: Vec<_> = segments.map(|(index, segment)| part(index, segment)).collect();
    parts.extend(pairs("query", query));
    match serde_json::from_slice(body) {
        Ok(json) => leaves(0, &json, &mut parts),
        Err(_) => parts.extend(pairs("form", body)),
    }
    parts.truncate(MAX_PARTS);
    parts
}

fn hash(value: impl Hash) -> u32 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish() as u32
}

fn part(place: impl Hash, value: impl Hash) -> Part {
    Part { place: hash(place), value: hash(value) }
}

fn pairs(kind: &str, text: &[u8]) -> impl Iterator<Item = Part> {
    let pairs = text.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty());
    pairs.take(MAX_PARTS).map(move |pair| part((kind, pair.split(|&b| b == b'=').next()), pair))
}

/// The parser limits the depth.
fn leaves(place: u32, json: &Value, parts: &mut Vec<Part>) {
    match json {
        _ if parts.len() >= MAX_PARTS => {}
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| leaves(hash((place, name)), field, parts));
        }
        Value::Array(items) => {
            items.iter().zip(0..).for_each(|(item, n)| leaves(hash((place, n)), item, parts));
        }
        leaf => parts.push(part(place, leaf.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2027-01-02T11:38:01Z.
    const NOW: u64 = 1_798_889_881;

    #[test]
    fn only_times_near_now_are_clocks() {
        let masked = |text: &str| String::from_utf8(without_clocks(text.as_bytes(), NOW)).unwrap();
        for (text, left) in [
            (r#"{"order":7,"sent_at":1798889881.25}"#, r#"{"order":7,"sent_at":0}"#),
            ("a=1798889881250&b=1798889881250000000", "a=0&b=0"),
            ("2027-01-01 23:38:01 2027-01-03T01:38:01.250Z", "0 0Z"),
            ("t=2027-01-02T11%3A38%3A01", "t=0"),
        ] {
            assert_eq!(masked(text), left);
        }
        for text in ["1698889881 91798889881 é", "2027-01-04T11:38:01", "0000-00-00T00:00:00", ""]
        {
            assert_eq!(masked(text), text);
        }
    }

    #[test]
    fn a_change_moves_only_its_own_part() {
        let changed = |one: Vec<Part>, other: Vec<Part>| {
            assert!(one.iter().map(|part| part.place).eq(other.iter().map(|part| part.place)));
            one.iter().zip(&other).filter(|(a, b)| a.value != b.value).count()
        };
        let json = |body: &str| parts("/a", b"", body.as_bytes());
        assert_eq!(changed(json(r#"{"a":[1,{"b":2}]}"#), json(r#"{"a":[1,{"b":3}]}"#)), 1);
        assert_eq!(
            changed(parts("/a/1", b"b=1&c=1", b"d=1"), parts("/a/2", b"b=1&c=2", b"d=2")),
            3
        );
        assert_eq!(json(&format!("{:?}", [0; 100])).len(), MAX_PARTS);
    }
}
