//! `loops`.

use std::time::Duration;

use herdguard_core::policy::{Frequency, LoopPolicy};

use super::Section;
use super::layer::bytes_of;
use crate::reader::Reader;
use crate::spelling::switch;
use crate::units::{Invalid, parse_count, parse_rate, positive_duration};
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    place: "in `loops`",
    example: "loops: {after: 5}",
    keys: &[&["after", "hold_max", "ignore_params", "max_repeats"]],
};

/// The settings outlive `off`, for a lower level that switches the guard back on.
#[derive(Clone, Default)]
pub(super) struct Loops {
    off: bool,
    policy: LoopPolicy,
}

impl Loops {
    pub fn apply(&mut self, reader: &mut Reader, node: &Node) {
        if node.written().is_some() {
            return reader.set(&mut self.off, Some(node), |text| switch(text).map(|on| !on));
        }
        self.off = false;
        let fields = reader.mapping(node, &SECTION);
        let policy = &mut self.policy;
        reader.set(&mut policy.after, fields.get("after"), |text| parse_count(text, 1..=1_000_000));
        reader.set(&mut policy.hold_max, fields.get("hold_max"), positive_duration);
        reader.set(&mut policy.max_repeats, fields.get("max_repeats"), max_repeats);
        if let Some(node) = fields.get("ignore_params") {
            policy.ignore_params = reader.values(node, parameter);
        }
    }

    pub fn finish(self) -> Option<LoopPolicy> {
        (!self.off).then_some(self.policy)
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.policy.ignore_params)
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

fn parameter(text: &str) -> Result<String, Invalid> {
    if text.contains(['=', '&', '?', ',', '*']) {
        return Err(Invalid::new("is not the name of a query parameter")
            .help("list whole names, as in `[ts, nonce]`"));
    }
    Ok(text.to_owned())
}
