//! The policy keys. Each overrides the same key at the level above.

use std::time::Duration;

use herdguard_core::policy::{CallPolicy, Limits, Mode, Profile};
use url::Url;

use super::breaker::{self, Breaker};
use super::classify::{self, Classify};
use super::hosts;
use super::limits::{self, LimitSettings};
use super::loops::{self, Loops};
use super::metering::{self, MeterSettings};
use super::quota::Quotas;
use super::retry::{self, Retry};
use super::spend::Written;
use super::timeout::{self, warn_above_total, warn_of_stretched_total};
use crate::Hosts;
use crate::key::{Keys, Shape};
use crate::kind::{boolean, choice, duration};
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::spelling::parse_choice;
use crate::table::{Table, keys};
use crate::units::duration_or_zero;
use crate::yaml::Node;

/// The keys that `defaults`, an upstream and a route all have.
pub(super) const POLICY_KEYS: &[&dyn Keys] =
    &[&SECTION_KEYS, &limits::KEYS, &metering::KEYS, &KEYS];

const SECTION_KEYS: Table<CallPolicy> = keys! {
    /// A provider's safe retries, signals and buckets. By default the URL's host chooses it.
    "profile": choice::<Profile>().shape, show |calls| Some(Shown::text(calls.profile.name));
    /// How long each stage of a call may take
    "timeout": Shape::Section(&timeout::SECTION),
        show |calls| Some(timeout::KEYS.show(&calls.timeout));
    /// When and how a failed attempt is made again
    "retry": Shape::Section(&retry::SECTION),
        show |calls| Some(Shown::Map(retry::KEYS.entries(&calls.retry)));
    /// Stops calls to an API that is down, or `off`
    "breaker": Shape::Section(&breaker::SECTION),
        show |calls| Some(calls.breaker.as_ref().map_or(Shown::OFF, |it| breaker::KEYS.show(it)));
    /// Holds a request that keeps failing, or `off`
    "loops": Shape::Section(&loops::SECTION),
        show |calls| Some(calls.loops.as_ref().map_or(Shown::OFF, |it| loops::KEYS.show(it)));
};

pub(super) const KEYS: Table<CallPolicy> = keys! {
    /// `observe` sends every call once, as it came, and only counts what would have been refused
    mode: choice::<Mode>(), default "enforce";
    /// The longest that a call queues for a rate, tokens, concurrency or a provider's pause
    wait: duration(duration_or_zero), default "1s";
    /// Learns a rate and a concurrency from the API's distress and its rate-limit headers, or `off`
    adaptive: boolean(), default true;
    /// Built-in rules for classifying responses. The default is `[anthropic, github, google,
    /// openai]`; `shopify` and `slack` are also available.
    "presets": Shape::List, show |calls| Some(classify::show_presets(&calls.classify));
    /// Rules that give a meaning to a response whose status misleads
    "classify": Shape::Sections(&classify::SECTION),
        show |calls| Some(classify::show_own_rules(&calls.classify));
};

/// An effective policy as `check` prints it, which can be pasted back into a configuration.
pub fn show_policy(calls: &CallPolicy, limits: &Limits) -> Shown {
    let groups = [
        SECTION_KEYS.entries(calls),
        limits::KEYS.entries(limits),
        metering::KEYS.entries(&calls.metering),
        KEYS.entries(calls),
    ];
    Shown::Map(groups.concat())
}

/// The policy so far. Its keys are compared with each other only in `finish`, as a lower level
/// may still fix a pair that disagrees.
#[derive(Clone)]
pub(super) struct Layer<'n> {
    /// The timeouts and the plain settings. `finish` fills in the other sections.
    calls: CallPolicy,
    /// By `--observe`, which wins over `mode`.
    must_observe: bool,
    /// `None` until it is written, or the upstream's URL is known.
    profile: Option<Profile>,
    /// The path of the upstream's URL.
    base: String,
    retry: Retry<'n>,
    breaker: Breaker<'n>,
    loops: Loops,
    limits: LimitSettings,
    pub quotas: Quotas<'n>,
    pub metering: MeterSettings<'n>,
    classify: Classify,
    /// Where `timeout.attempt` and `wait` were written, unless a lower level has set the total.
    attempt_at: Option<&'n Node>,
    wait_at: Option<&'n Node>,
}

impl<'n> Layer<'n> {
    /// `totals` are the limits over all upstreams.
    pub fn built_in(totals: Vec<Written<'n>>, must_observe: bool) -> Self {
        Self {
            calls: CallPolicy::default(),
            must_observe,
            profile: None,
            base: String::new(),
            retry: Retry::default(),
            breaker: Breaker::default(),
            loops: Loops::default(),
            limits: LimitSettings::built_in(),
            quotas: Quotas::default(),
            metering: MeterSettings::under(totals),
            classify: Classify::default(),
            attempt_at: None,
            wait_at: None,
        }
    }

    pub fn mode(&self) -> Mode {
        if self.must_observe { Mode::Observe } else { self.calls.mode }
    }

    pub fn set_target(&mut self, url: &Url, hosts: Option<&Hosts>) {
        let of_url = || Profile::of_host(url.host_str().unwrap_or_default());
        self.profile.get_or_insert_with(|| hosts.map_or_else(of_url, hosts::profile));
        url.path().clone_into(&mut self.base);
    }

    /// A route starts with no limits of its own, since the upstream's apply to it anyway.
    pub fn for_route(&self) -> Self {
        let metering = self.metering.for_route(self.limits.has_tokens());
        Self {
            limits: LimitSettings::default(),
            quotas: Quotas::default(),
            metering,
            ..self.clone()
        }
    }

    /// The size of the lists that a copy of this layer holds.
    pub fn bytes(&self) -> usize {
        self.classify.bytes() + self.loops.bytes() + self.limits.bytes()
    }

    pub fn apply(&mut self, reader: &mut Reader, fields: &Fields<'n>) {
        reader.set(&mut self.profile, fields.get("profile"), |text| parse_choice(text).map(Some));
        if let Some(node) = fields.section("timeout") {
            let written = timeout::apply(&mut self.calls.timeout, reader, node);
            // A tighter total for one route is meant to cut short what the route inherits.
            if written.get("total").is_some() {
                self.attempt_at = None;
                self.wait_at = None;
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
        self.metering.apply(reader, fields);
        self.classify.apply(reader, fields);
        KEYS.read(&mut self.calls, reader, fields);
        self.wait_at = fields.get("wait").or(self.wait_at);
    }

    pub fn finish(self, reader: &mut Reader) -> (CallPolicy, Limits) {
        let total = self.calls.timeout.total(Duration::ZERO);
        let attempt = ("timeout.attempt", self.calls.timeout.attempt(Duration::ZERO));
        warn_above_total(reader, self.attempt_at, "attempt-above-timeout", attempt, total);
        warn_of_stretched_total(reader, self.attempt_at, self.calls.timeout);
        let wait = ("wait", self.calls.wait);
        warn_above_total(reader, self.wait_at, "wait-above-timeout", wait, total);
        let (profile, mode) = (self.profile.unwrap_or(Profile::NONE), self.mode());
        let mut limits = self.limits.finish(self.quotas.finish(reader));
        let metering = self.metering.finish(&profile, &mut limits);
        let calls = CallPolicy {
            mode,
            profile,
            lane_fields: profile.lane_fields.iter().map(|&field| field.to_owned()).collect(),
            buckets: profile.buckets_below(&self.base),
            retry: self.retry.finish(reader, &profile, self.breaker.is_off()),
            breaker: self.breaker.finish(reader, total),
            loops: self.loops.finish(metering.is_under_spend),
            classify: self.classify.finish(&profile),
            metering,
            ..self.calls
        };
        (calls, limits)
    }
}
