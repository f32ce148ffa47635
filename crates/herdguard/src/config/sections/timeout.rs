//! `timeout`.

use herdguard_core::policy::Timeouts;

use super::Section;
use crate::config::reader::Reader;
use crate::config::units::{Invalid, positive_duration};
use crate::config::yaml::Node;

pub(super) const SECTION: Section = Section {
    place: "in `timeout`",
    example: "timeout: {attempt: 10s, total: 30s}",
    keys: &[&["connect", "attempt", "total", "idle"]],
};

pub(super) fn apply(timeouts: &mut Timeouts, reader: &mut Reader, node: &Node) {
    if node.written().is_some() {
        let invalid = Invalid::new("is ambiguous: it may be for one attempt or for the whole call");
        return reader.invalid(node, invalid.help(format!("write it like `{}`", SECTION.example)));
    }
    let fields = reader.mapping(node, &SECTION);
    reader.set(&mut timeouts.connect, fields.get("connect"), positive_duration);
    reader.set(&mut timeouts.attempt, fields.get("attempt"), positive_duration);
    reader.set(&mut timeouts.total, fields.get("total"), positive_duration);
    reader.set(&mut timeouts.idle, fields.get("idle"), positive_duration);
}
