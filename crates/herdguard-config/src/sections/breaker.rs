//! `breaker`.

use std::time::Duration;

use herdguard_core::policy::{BreakerPolicy, Percent};
use http::uri::PathAndQuery;

use super::ordered::Ordered;
use super::timeout::warn_above_total;
use crate::key::Section;
use crate::kind::{count, duration, percentage, text};
use crate::reader::Reader;
use crate::spelling::switch;
use crate::table::{Table, keys};
use crate::units::{Invalid, duration_or_zero, parse_percent, positive_duration};
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    name: "breaker",
    place: "in `breaker`",
    example: "breaker: {failure_rate: 50%}",
    keys: &[&KEYS],
    ..Section::MAPPING_OR_VALUE
};

pub(super) const KEYS: Table<BreakerPolicy> = keys! {
    /// The share of failures that opens the breaker, above 0% and at most 100%
    failure_rate: percentage(failure_rate), default "50%";
    /// Calls over which that share is taken, 1 to 1000
    window: count(1..=1000u32), default 20;
    /// The shortest interval between probes, at most `probe_max`
    probe_after: duration(positive_duration), default "1s";
    /// The longest interval between probes
    probe_max: duration(positive_duration), default "15s";
    /// How long a call waits for an outage to end
    wait: duration(duration_or_zero), default "0s";
    /// A path under the upstream's URL to GET, so that callers' requests are not spent as probes
    probe: text(probe_path).optional();
};

/// The settings outlive `off`, for a lower level that switches the breaker back on.
#[derive(Clone, Default)]
pub(super) struct Breaker<'n> {
    off: bool,
    policy: BreakerPolicy,
    probes: Ordered<'n>,
    wait_at: Option<&'n Node>,
}

impl<'n> Breaker<'n> {
    pub fn apply(&mut self, reader: &mut Reader, node: &'n Node) {
        if node.written().is_some() {
            return reader.set(&mut self.off, Some(node), |text| switch(text).map(|on| !on));
        }
        self.off = false;
        let fields = reader.mapping(node, &SECTION);
        let refused = KEYS.read(&mut self.policy, reader, &fields);
        self.probes.note(&fields, ["probe_after", "probe_max"], &refused);
        self.wait_at = fields.get("wait").or(self.wait_at);
    }

    pub fn is_off(&self) -> bool {
        self.off
    }

    pub fn finish(self, reader: &mut Reader, total: Duration) -> Option<BreakerPolicy> {
        let policy = (!self.off).then_some(self.policy)?;
        let first = ("breaker.probe_after", policy.probe_after);
        self.probes.check(reader, first, ("breaker.probe_max", policy.probe_max));
        let wait = ("breaker.wait", policy.wait);
        warn_above_total(reader, self.wait_at, "wait-above-timeout", wait, total);
        Some(policy)
    }
}

fn probe_path(text: &str) -> Result<String, Invalid> {
    let is_path = text.starts_with('/') && text.parse::<PathAndQuery>().is_ok_and(|it| it == text);
    let invalid = || {
        Invalid::new("is not a path")
            .help("write it like `/health`; it is put after the upstream's URL")
    };
    is_path.then(|| text.to_owned()).ok_or_else(invalid)
}

fn failure_rate(text: &str) -> Result<Percent, Invalid> {
    match parse_percent(text)? {
        share if share > Percent::whole(0) && share <= Percent::whole(100) => Ok(share),
        _ => Err(Invalid::new("is out of range").help("it must be above 0% and at most 100%")),
    }
}
