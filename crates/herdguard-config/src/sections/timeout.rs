//! `timeout`.

use std::time::Duration;

use herdguard_core::policy::Timeouts;

use super::Section;
use crate::reader::{Fields, Reader};
use crate::units::{Invalid, format_duration, positive_duration};
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    place: "in `timeout`",
    example: "timeout: {attempt: 10s, total: 30s}",
    keys: &[&["connect", "attempt", "total", "idle"]],
};

/// Gives the keys that were written.
pub(super) fn apply<'n>(
    timeouts: &mut Timeouts,
    reader: &mut Reader,
    node: &'n Node,
) -> Fields<'n> {
    if node.written().is_some() {
        let invalid = Invalid::new("is ambiguous: it may be for one attempt or for the whole call");
        reader.invalid(node, invalid.help(format!("write it like `{}`", SECTION.example)));
        return Fields::default();
    }
    let fields = reader.mapping(node, &SECTION);
    reader.set(&mut timeouts.connect, fields.get("connect"), positive_duration);
    reader.set(&mut timeouts.attempt, fields.get("attempt"), positive_duration);
    reader.set(&mut timeouts.total, fields.get("total"), positive_duration);
    reader.set(&mut timeouts.idle, fields.get("idle"), positive_duration);
    fields
}

/// Warns of a span, written at `node`, that `timeout.total` always cuts short.
pub(super) fn warn_above_total(
    reader: &mut Reader,
    node: Option<&Node>,
    rule: &'static str,
    (key, span): (&str, Duration),
    total: Duration,
) {
    if let Some(node) = node.filter(|_| span > total) {
        let [span, total] = [span, total].map(format_duration);
        let message = format!(
            "`{key}` ({span}) is above `timeout.total` ({total}), so no call waits that long; \
             raise `timeout.total`"
        );
        reader.warn(node, rule, message);
    }
}
