//! Chooses a line's time among those that it holds.

use super::Parser;
use super::stamp::{Day, Found, Stamp};

/// Whether a time is part of a longer word, as in `api.log.2026-04-11_09:00:00`.
fn is_in_name(before: &str) -> bool {
    matches!(before.as_bytes(), [.., last, b'.' | b'_' | b'-'] if last.is_ascii_alphanumeric())
}

/// Whether a time follows what looks like a date, such as `17/06/09` or `081109`.
fn follows_date(before: &str) -> bool {
    let word = before.trim_end_matches([' ', ',', 'T']).rsplit([' ', '[']).next().unwrap_or("");
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    (4..=8).contains(&digits) && word.len() - digits <= 2 && word.ends_with(char::is_numeric)
}

impl Parser {
    /// The first time, unless it is in a file's name or has no year, and the program's own follows.
    pub(super) fn time_in_text(&mut self, text: &str) -> Option<Found> {
        let first = self.dates.find(text)?;
        let before = &text[..first.start];
        let in_name = is_in_name(before);
        if first.stamp.day == Day::Unknown {
            self.line.odd_time = first.start > 3 && follows_date(before);
        } else if in_name || matches!(first.stamp.day, Day::NoYear { .. }) {
            let rest = &text[first.end..];
            let is_own = |next: &Found| {
                let lead = &rest[..next.start];
                let follows_tag = lead.strip_suffix(": ").is_some_and(|tag| !tag.contains(": "));
                matches!(next.stamp.day, Day::Known(_))
                    && (in_name || follows_tag || lead.ends_with('['))
            };
            if let Some(Found { stamp, start, end }) = self.dates.find(rest).filter(is_own) {
                return Some(Found { stamp, start: first.end + start, end: first.end + end });
            }
            self.line.odd_time = in_name;
        }
        Some(first)
    }

    /// Takes the value of a field that is named as a time. A date and a time of day may each have
    /// a field, in either order.
    pub(super) fn time_in_field(&mut self, name: &str, value: &str) {
        if self.line.stamp.is_some_and(|stamp| stamp.day != Day::Unknown) {
            // HAR's `time` is how long the call took.
            if name == "time" && self.line.time_field == "startedDateTime" {
                self.line.set_duration(value.parse().ok());
            }
            return;
        }
        let found = self.dates.find(value);
        let stamp = found.as_ref().map(|it| it.stamp).or_else(|| Stamp::from_epoch(value));
        let line = &mut self.line;
        if stamp.is_some_and(|stamp| stamp.day != Day::Unknown) && line.stamp.is_none() {
            line.stamp = stamp;
            return name.clone_into(&mut line.time_field);
        }
        match found {
            Some(_) if line.stamp.is_some() => return,
            // Kibana writes `Apr 11, 2026 @ 09:41:07.250`.
            Some(found) => {
                line.stamp = stamp;
                name.clone_into(&mut line.time_field);
                line.clock.push_str(&value[found.start..]);
                if found.start > 0 {
                    value[..found.start]
                        .trim_end_matches([' ', '@', ',', '-'])
                        .clone_into(&mut line.date);
                }
            }
            None if line.date.is_empty() && name.to_ascii_lowercase().contains("date") => {
                line.date.push_str(value);
            }
            None => return,
        }
        if !line.date.is_empty() && !line.clock.is_empty() {
            let joined = self.dates.find(&format!("{} {}", line.date, line.clock));
            line.stamp = joined.map(|found| found.stamp).or(line.stamp);
            line.odd_time = line.stamp.is_some_and(|stamp| stamp.day == Day::Unknown);
        }
    }

    /// With no field named as a time, one whose whole value is a date and a time will do.
    pub(super) fn time_in_any_field(&mut self, object: &str) -> Option<Stamp> {
        let found = self.dates.find(object).filter(|found| found.stamp.day != Day::Unknown)?;
        let before = Some(&object[..found.start]).filter(|before| !before.contains('['))?;
        let pair = before.strip_suffix('"')?.trim_end().strip_suffix("\":")?;
        pair.rsplit('"').next()?.clone_into(&mut self.line.time_field);
        Some(found.stamp)
    }
}
