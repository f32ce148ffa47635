//! `timeout`.

use std::time::Duration;

use herdguard_core::policy::Timeouts;

use crate::key::Section;
use crate::kind::duration;
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::table::{Table, keys};
use crate::units::{Invalid, format_duration, positive_duration};
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    name: "timeout",
    place: "in `timeout`",
    example: "timeout: {attempt: 10s, total: 30s}",
    keys: &[&KEYS],
    ..Section::MAPPING
};

pub(super) const KEYS: Table<Timeouts> = keys! {
    /// Name lookup, TCP and TLS together
    connect: duration(positive_duration), default "5s";
    /// One attempt, until its response headers. Unless it is set, a POST or a PATCH gets 10m.
    attempt: duration(positive_duration).optional(), default "60s",
        show |it| show(it.attempt(Duration::ZERO));
    /// All attempts and waits, until the response headers. Unless it is set, it grows with `attempt`'s default.
    total: duration(positive_duration).optional(), default "90s",
        show |it| show(it.total(Duration::ZERO));
    /// Silence within a body or an upgraded connection. Unless it is set, a stream gets 10m, and so
    /// does a request that a limit on money or tokens must read whole.
    idle: duration(positive_duration).optional(), default "60s",
        show |it| show(it.idle(Duration::ZERO));
};

fn show(timeout: Duration) -> Option<Shown> {
    Some(Shown::Text(format_duration(timeout)))
}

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
    KEYS.read(timeouts, reader, &fields);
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
            "`{key}` ({span}) is above `timeout.total` ({total}), which cuts it short; \
             raise `timeout.total`"
        );
        reader.warn(node, rule, message);
    }
}

/// The default total makes room for one long attempt, but not for a second.
pub(super) fn warn_of_stretched_total(reader: &mut Reader, node: Option<&Node>, set: Timeouts) {
    let (usual, total) = (Timeouts::default().total(Duration::ZERO), set.total(Duration::ZERO));
    if let Some(node) = node.filter(|_| set.total.is_none() && total > usual) {
        let [usual, total] = [usual, total].map(format_duration);
        let message = format!(
            "`timeout.attempt` is above the default `timeout.total` ({usual}), so a call gets \
             {total}, which leaves no time to retry a timeout; set `timeout.total`"
        );
        reader.warn(node, "attempt-above-timeout", message);
    }
}
