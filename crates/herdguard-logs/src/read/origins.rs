//! Counts which fields gave the times, or the statuses, so that the report can say.

use std::cmp::Reverse;

use herdguard_core::redact;

use crate::report::Origin;

const MAX_FIELDS: usize = 8;

/// The empty name stands for the text of a line.
#[derive(Default)]
pub(super) struct Origins(Vec<(String, u64)>);

impl Origins {
    #[inline]
    pub fn add(&mut self, field: &str, lines: u64) {
        let is_it = |name: &str| name.len() == field.len() && (field.is_empty() || name == field);
        if let Some((_, count)) = self.0.iter_mut().find(|(name, _)| is_it(name)) {
            *count += lines;
        } else if self.0.len() < MAX_FIELDS {
            self.0.push((field.to_owned(), lines));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(field, lines)| self.add(field, *lines));
    }

    /// The commonest first.
    pub fn finish(mut self) -> Vec<Origin> {
        self.0.sort_by_key(|(_, lines)| Reverse(*lines));
        let origin = |(name, lines): (String, u64)| Origin {
            field: (!name.is_empty()).then(|| redact::log_value(&name)),
            lines,
        };
        self.0.into_iter().map(origin).collect()
    }
}
