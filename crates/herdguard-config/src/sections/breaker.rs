//! `breaker`.

use std::time::Duration;

use herdguard_core::policy::{BreakerPolicy, Percent};

use super::Section;
use super::layer::Ordered;
use super::timeout::warn_above_total;
use crate::reader::Reader;
use crate::spelling::switch;
use crate::units::{Invalid, parse_count, parse_percent, positive_duration, span_of_time};
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    place: "in `breaker`",
    example: "breaker: {failure_rate: 50%}",
    keys: &[&["failure_rate", "window", "probe_after", "probe_max", "wait"]],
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
        let policy = &mut self.policy;
        reader.set(&mut policy.failure_rate, fields.get("failure_rate"), failure_rate);
        reader.set(&mut policy.window, fields.get("window"), |text| parse_count(text, 1..=1000));

        let faults = reader.faults();
        reader.set(&mut policy.probe_after, fields.get("probe_after"), positive_duration);
        reader.set(&mut policy.probe_max, fields.get("probe_max"), positive_duration);
        self.probes.note(&fields, ["probe_after", "probe_max"], reader.faults() == faults);

        reader.set(&mut policy.wait, fields.get("wait"), span_of_time);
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

fn failure_rate(text: &str) -> Result<Percent, Invalid> {
    match parse_percent(text)? {
        share if share > Percent::whole(0) && share <= Percent::whole(100) => Ok(share),
        _ => Err(Invalid::new("is out of range").help("it must be above 0% and at most 100%")),
    }
}
