//! The policy keys, laid one by one over those of the level above.

use std::time::Duration;

use herdguard_core::policy::{CallPolicy, Limits, Timeouts};

use super::breaker::Breaker;
use super::classify::Classify;
use super::limits::LimitSettings;
use super::loops::Loops;
use super::quota::Quotas;
use super::retry::Retry;
use super::timeout::{self, warn_above_total};
use crate::fault::Fault;
use crate::reader::{Fields, Reader};
use crate::units::{format_duration, span_of_time};
use crate::yaml::Node;

pub(super) const POLICY_KEYS: &[&str] = &[
    "timeout",
    "retry",
    "breaker",
    "loops",
    "concurrency",
    "rate",
    "quota",
    "wait",
    "presets",
    "classify",
];

/// The policy so far. Its keys are compared with each other only in `finish`, as a lower level
/// may yet mend a pair that disagrees.
#[derive(Clone)]
pub(super) struct Layer<'n> {
    timeout: Timeouts,
    retry: Retry<'n>,
    breaker: Breaker<'n>,
    loops: Loops,
    limits: LimitSettings,
    pub quotas: Quotas<'n>,
    wait: Duration,
    classify: Classify,
    /// Where `timeout.attempt` and `wait` were written, unless a lower level has set the total.
    attempt_at: Option<&'n Node>,
    wait_at: Option<&'n Node>,
}

impl<'n> Layer<'n> {
    pub fn built_in() -> Self {
        let calls = CallPolicy::default();
        Self {
            timeout: calls.timeout,
            retry: Retry::default(),
            breaker: Breaker::default(),
            loops: Loops::default(),
            limits: LimitSettings::built_in(),
            quotas: Quotas::default(),
            wait: calls.wait,
            classify: Classify::default(),
            attempt_at: None,
            wait_at: None,
        }
    }

    /// A route starts with no limits of its own, since the upstream's apply to it anyway.
    pub fn for_route(&self) -> Self {
        Self { limits: LimitSettings::default(), quotas: Quotas::default(), ..self.clone() }
    }

    pub fn apply(&mut self, reader: &mut Reader, fields: &Fields<'n>) {
        if let Some(node) = fields.section("timeout") {
            let written = timeout::apply(&mut self.timeout, reader, node);
            // A tighter total for one route is meant to cut short what the route inherits.
            if written.get("total").is_some() {
                (self.attempt_at, self.wait_at) = (None, None);
            }
            self.attempt_at = written.get("attempt").or(self.attempt_at);
        }
        if let Some(node) = fields.section("retry") {
            self.retry.apply(reader, node);
        }
        if let Some(node) = fields.section("breaker") {
            self.breaker.apply(reader, node);
        }
        if let Some(node) = fields.section("loops") {
            self.loops.apply(reader, node);
        }
        self.limits.apply(reader, fields);
        if let Some(node) = fields.section("quota") {
            self.quotas.apply(reader, node);
        }
        self.classify.apply(reader, fields);
        reader.set(&mut self.wait, fields.get("wait"), span_of_time);
        self.wait_at = fields.get("wait").or(self.wait_at);
    }

    pub fn finish(self, reader: &mut Reader) -> (CallPolicy, Limits) {
        let (attempt, total) = (("timeout.attempt", self.timeout.attempt), self.timeout.total);
        warn_above_total(reader, self.attempt_at, "attempt-above-timeout", attempt, total);
        warn_above_total(reader, self.wait_at, "wait-above-timeout", ("wait", self.wait), total);
        let calls = CallPolicy {
            timeout: self.timeout,
            retry: self.retry.finish(reader, self.breaker.is_off()),
            breaker: self.breaker.finish(reader, total),
            loops: self.loops.finish(),
            wait: self.wait,
            classify: self.classify.finish(),
        };
        (calls, self.limits.finish(self.quotas.finish(reader)))
    }
}

/// Two durations of which the first may not exceed the second.
#[derive(Clone, Default)]
pub(super) struct Ordered<'n> {
    /// Where either was last set, which is where a disagreement is shown.
    set_at: Option<&'n Node>,
}

impl<'n> Ordered<'n> {
    /// `clean` is false if the mapping has a mistake, and so perhaps not the values it meant.
    pub fn note(&mut self, fields: &Fields<'n>, keys: [&str; 2], clean: bool) {
        let node = keys.into_iter().find_map(|key| fields.get(key));
        self.set_at = node.or(self.set_at).filter(|_| clean);
    }

    pub fn check(&self, reader: &mut Reader, low: (&str, Duration), high: (&str, Duration)) {
        if let Some(node) = self.set_at.filter(|_| low.1 > high.1) {
            let [low, high] =
                [low, high].map(|(key, value)| format!("`{key}` ({})", format_duration(value)));
            let fault = Fault::new("conflict", format!("{low} is above {high}"));
            reader.report_at(node, fault.help("lower the first, or raise the second"));
        }
    }
}

/// Every upstream and route gets a copy of the lists that it inherits, so a small file could
/// otherwise ask for gigabytes.
#[derive(Default)]
pub(super) struct Allowance {
    spent: usize,
}

impl Allowance {
    const BYTES: usize = 64 << 20;

    /// Whether there is room for one more copy of `layer`.
    pub fn covers(&mut self, reader: &mut Reader, layer: &Layer) -> bool {
        let bytes = layer.classify.bytes() + layer.loops.bytes() + layer.limits.bytes();
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > Self::BYTES {
            let message = "the lists that upstreams and routes inherit come to more than 64MiB";
            let help = "move long lists to the upstreams and routes that need them";
            reader.report(Fault::new("too-large", message).help(help));
        }
        self.spent <= Self::BYTES
    }
}

pub(super) fn bytes_of(texts: &[String]) -> usize {
    size_of_val(texts) + texts.iter().map(String::len).sum::<usize>()
}
