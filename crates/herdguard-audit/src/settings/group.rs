//! Looks settings up by their words, so that `retry.maxDelay` and `RETRY_MAX_DELAY` are one key.

use std::collections::BTreeMap;

use super::read::Entry;
use crate::text::words;

/// More settings than this under one key are not one client's.
const MAX_GROUP: usize = 200;
/// The only values other than numbers that an excerpt shows.
const PLAIN_VALUES: &[&str] = &[
    "true",
    "false",
    "on",
    "off",
    "yes",
    "no",
    "none",
    "null",
    "fixed",
    "constant",
    "linear",
    "exponential",
    "immediate",
    "unlimited",
    "infinite",
    "forever",
    "4xx",
    "5xx",
    "post",
    "patch",
];

/// Keys are lower-case words, each followed by a dot.
pub struct Table(pub BTreeMap<String, Entry>);

impl Table {
    pub fn new(entries: Vec<Entry>) -> Self {
        let mut table = BTreeMap::new();
        for entry in entries {
            let key: String =
                entry.path.iter().flat_map(|key| words(key)).map(|word| word + ".").collect();
            // What YAML merges in gives way to what is written beside it.
            if !(entry.path.iter().any(|key| key == "<<") && table.contains_key(&key)) {
                table.insert(key, entry);
            }
        }
        Self(table)
    }

    pub fn under<'t>(&'t self, prefix: &str) -> impl Iterator<Item = (&'t str, &'t Entry)> {
        let from = self.0.range(prefix.to_owned()..);
        from.map_while(move |(key, entry)| Some((key.strip_prefix(prefix)?, entry)))
    }

    pub fn group(&self, prefix: &str) -> Group<'_> {
        let members = self.under(prefix).take(MAX_GROUP);
        Group(members.map(|(key, entry)| (joined(key), entry)).collect())
    }
}

/// The words of a key, run together.
pub fn joined(key: &str) -> String {
    let mut joined = key.to_owned();
    joined.retain(|letter| letter != '.');
    joined
}

/// Settings with a common prefix, by the rest of their words run together.
#[derive(Default, Clone)]
pub struct Group<'t>(pub Vec<(String, &'t Entry)>);

impl<'t> Group<'t> {
    pub fn get(&self, key: &str) -> Option<&'t Entry> {
        self.0.iter().find(|member| member.0 == key).map(|member| member.1)
    }

    pub fn having(&self, parts: &[&str]) -> impl Iterator<Item = &'t Entry> {
        let matching =
            self.0.iter().filter(|member| parts.iter().any(|part| member.0.contains(part)));
        matching.map(|member| member.1)
    }

    pub fn find(&self, parts: &[&str]) -> Option<&'t Entry> {
        self.having(parts).next()
    }

    pub fn first(&self) -> Option<&'t Entry> {
        self.0.iter().map(|member| member.1).min_by_key(|entry| entry.line)
    }

    /// The items of the lists under these keys, whether real lists or separated by commas.
    pub fn items(&self, parts: &[&str]) -> Vec<String> {
        self.having(parts).flat_map(|entry| words(&entry.value)).collect()
    }
}

impl Entry {
    /// The number, without its unit.
    pub fn number(&self) -> Option<f64> {
        let unit =
            self.value.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, '.' | '-'));
        let number = self.value.strip_suffix(unit)?;
        let units = ["", "ms", "s", "m", "h", "sec", "min", "seconds", "minutes"];
        number.parse().ok().filter(|_| units.contains(&unit.trim()))
    }

    pub fn is(&self, values: &[&str]) -> bool {
        values.iter().any(|value| self.value.eq_ignore_ascii_case(value))
    }

    pub fn is_off(&self) -> bool {
        self.number() == Some(0.0)
            || self.is(&["false", "off", "no", "none", "null", "~", "disabled", ""])
    }

    /// This setting alone, since its line may hold a secret as well.
    pub fn excerpt(&self, separator: &str) -> String {
        let key =
            self.path.iter().rfind(|key| key.parse::<usize>().is_err()).map_or("", String::as_str);
        let plain_key = key.len() <= 120
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-[]".contains(c));
        let secret = crate::text::has(key, &["token", "secret", "passw", "key"]);
        let plain_value =
            self.is(PLAIN_VALUES) || !secret && self.value.len() <= 10 && self.number().is_some();
        let shown = |text, plain| if plain { text } else { "…" };
        format!("{}{separator}{}", shown(key, plain_key), shown(&self.value, plain_value))
    }
}
