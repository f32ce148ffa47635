//! `loops`.

use std::time::Duration;

use herdguard_core::policy::{Frequency, LoopPolicy};

use super::copy_budget::bytes_of;
use crate::key::{Section, Shape};
use crate::kind::{Kind, count, duration, list};
use crate::reader::Reader;
use crate::shown::Shown;
use crate::spelling::switch;
use crate::table::{Table, keys};
use crate::units::{Invalid, format_frequency, parse_count, parse_rate, positive_duration};
use crate::yaml::Node;

/// Each level is another pass over the object that holds it.
const MAX_FIELD_DEPTH: usize = 8;

const AGENT_REPEATS_UNDER_SPEND: u32 = 10;

pub(super) const SECTION: Section = Section {
    name: "loops",
    place: "in `loops`",
    example: "loops: {after: 5}",
    keys: &[&KEYS],
    ..Section::MAPPING_OR_VALUE
};

pub(super) const KEYS: Table<LoopPolicy> = keys! {
    /// Failures in a row before a request is held
    after: count(1..=1_000_000u32), default 5;
    /// The longest hold
    hold_max: duration(positive_duration), default "30s";
    /// Query parameters that do not make a request different. The default is `[_, ts, timestamp,
    /// nonce]`.
    ignore_params: list(parameter, |name| Shown::text(name), None);
    /// JSON or form fields that do not make a request different. A dot leads into a nested object.
    /// The default is `[idempotency_key, idempotencyKey, params._meta.progressToken]`.
    ignore_fields: list(field, |name| Shown::text(name), None);
    /// The most that one request may be repeated, as a rate. A bare count is per minute.
    max_repeats: Kind::new(Shape::Text, max_repeats, show_max_repeats), default "off";
    /// An agent is refused once it has repeated the same tool calls and results this often, 2 to
    /// 1000. The default is 10 under a `spend` limit, and otherwise `off`.
    agent_repeats: Kind::new(Shape::Types(&["integer", "string", "boolean"]), agent_repeats, show_agent_repeats);
    /// Tools whose repeats are neither reported nor refused
    ignore_tools: list(|name| Ok(name.to_owned()), |name| Shown::text(name), None);
};

/// The settings outlive `off`, for a lower level that switches the guard back on.
#[derive(Clone, Default)]
pub(super) struct Loops {
    off: bool,
    policy: LoopPolicy,
    is_agent_repeats_written: bool,
}

impl Loops {
    pub fn apply(&mut self, reader: &mut Reader, node: &Node) {
        if node.written().is_some() {
            return reader.set(&mut self.off, Some(node), |text| switch(text).map(|on| !on));
        }
        self.off = false;
        let fields = reader.mapping(node, &SECTION);
        KEYS.read(&mut self.policy, reader, &fields);
        self.is_agent_repeats_written |= fields.get("agent_repeats").is_some();
    }

    pub fn finish(mut self, is_under_spend: bool) -> Option<LoopPolicy> {
        if is_under_spend && !self.is_agent_repeats_written {
            self.policy.agent_repeats = Some(AGENT_REPEATS_UNDER_SPEND);
        }
        (!self.off).then_some(self.policy)
    }

    pub fn bytes(&self) -> usize {
        let LoopPolicy { ignore_params, ignore_fields, ignore_tools, .. } = &self.policy;
        bytes_of(ignore_params) + bytes_of(ignore_fields) + bytes_of(ignore_tools)
    }
}

fn max_repeats(text: &str) -> Result<Option<Frequency>, Invalid> {
    if switch(text) == Ok(false) {
        Ok(None)
    } else if text.contains(|c: char| c == '/' || c.is_alphabetic()) {
        parse_rate(text).map(|rate| Some(rate.limit))
    } else {
        let per = Duration::from_secs(60);
        parse_count(text, 1..=60_000_000).map(|count| Some(Frequency { count, per }))
    }
}

fn show_max_repeats(limit: &Option<Frequency>) -> Shown {
    limit.map(format_frequency).map_or(Shown::OFF, Shown::Text)
}

fn agent_repeats(text: &str) -> Result<Option<u32>, Invalid> {
    if switch(text) == Ok(false) { Ok(None) } else { parse_count(text, 2..=1000).map(Some) }
}

fn show_agent_repeats(limit: &Option<u32>) -> Shown {
    limit.map_or(Shown::OFF, |limit| Shown::Number(limit.into()))
}

fn parameter(text: &str) -> Result<String, Invalid> {
    if text.contains(['=', '&', '?', ',', '*']) {
        return Err(Invalid::new("is not the name of a query parameter")
            .help("list whole names, as in `[ts, nonce]`"));
    }
    Ok(text.to_owned())
}

fn field(text: &str) -> Result<String, Invalid> {
    if text.contains(['=', '&', ',', '*']) || text.split('.').any(str::is_empty) {
        return Err(Invalid::new("is not the name of a field").help(
            "list whole names, with a dot for a nested one, as in `[sent_at, meta.trace_id]`",
        ));
    }
    if text.split('.').count() > MAX_FIELD_DEPTH {
        return Err(Invalid::new("is nested too deeply").help("name an object nearer the top"));
    }
    Ok(text.to_owned())
}
