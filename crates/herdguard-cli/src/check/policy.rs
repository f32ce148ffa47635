//! An effective policy in the configuration's own keys and spelling, so it can be pasted back.

use herdguard_config::Spelled;
use herdguard_config::units::{format_duration, format_frequency, format_percent, format_size};
use herdguard_core::GRPC_CODES;
use herdguard_core::policy::{
    BreakerPolicy, CallPolicy, Condition, Limits, LoopPolicy, Preset, RateLimit, RetryOn,
    RetryPolicy, Rule, Timeouts,
};
use serde::{Serialize, Serializer};
use serde_saphyr::{FlowMap, FlowSeq};

use super::quota::Quota;

/// The flow wrappers keep a section to one line of YAML, and leave no trace in JSON.
#[derive(Serialize)]
pub struct Policy {
    timeout: FlowMap<Timeout>,
    retry: Retry,
    breaker: OrOff<FlowMap<Breaker>>,
    loops: OrOff<FlowMap<Loops>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    concurrency: Option<FlowMap<Concurrency>>,
    rate: FlowSeq<Vec<Rate>>,
    quota: Vec<FlowMap<Quota>>,
    wait: String,
    presets: FlowSeq<Vec<&'static str>>,
    classify: Vec<FlowMap<Classify>>,
}

impl Policy {
    pub fn new(calls: &CallPolicy, limits: &Limits) -> Self {
        let (rules, presets) = split_presets(&calls.classify);
        Self {
            timeout: FlowMap(calls.timeout.into()),
            retry: (&calls.retry).into(),
            breaker: OrOff(calls.breaker.map(|breaker| FlowMap(breaker.into()))),
            loops: OrOff(calls.loops.as_ref().map(|loops| FlowMap(loops.into()))),
            concurrency: limits.concurrency.map(|limit| FlowMap(Concurrency { limit })),
            rate: FlowSeq(limits.rates.iter().map(Rate::from).collect()),
            quota: limits.quotas.iter().map(|quota| FlowMap(quota.into())).collect(),
            wait: format_duration(calls.wait),
            presets: FlowSeq(presets),
            classify: rules.iter().map(|rule| FlowMap(rule.into())).collect(),
        }
    }
}

/// Takes the presets' rules back off the end of the list, which leaves the user's own.
fn split_presets(mut rules: &[Rule]) -> (&[Rule], Vec<&'static str>) {
    let mut names = Vec::new();
    while let Some((rest, name)) = Preset::ALL
        .iter()
        .filter(|preset| !names.contains(&preset.name()))
        .find_map(|preset| Some((rules.strip_suffix(preset.rules().as_slice())?, preset.name())))
    {
        names.insert(0, name);
        rules = rest;
    }
    (rules, names)
}

/// `false` is the spelling of `off` that a JSON reader can test for directly.
struct OrOff<T>(Option<T>);

impl<T: Serialize> Serialize for OrOff<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(settings) => settings.serialize(serializer),
            None => serializer.serialize_bool(false),
        }
    }
}

#[derive(Serialize)]
struct Timeout {
    connect: String,
    attempt: String,
    total: String,
    idle: String,
}

impl From<Timeouts> for Timeout {
    fn from(Timeouts { connect, attempt, total, idle }: Timeouts) -> Self {
        let [connect, attempt, total, idle] = [connect, attempt, total, idle].map(format_duration);
        Self { connect, attempt, total, idle }
    }
}

#[derive(Serialize)]
struct Retry {
    attempts: u8,
    backoff: &'static str,
    base: String,
    cap: String,
    when: FlowSeq<Vec<When>>,
    grpc_codes: FlowSeq<Vec<&'static str>>,
    non_idempotent: &'static str,
    budget: String,
    budget_floor: u32,
    on_empty_budget: &'static str,
    replay_buffer: String,
}

#[derive(Serialize)]
#[serde(untagged)]
enum When {
    Word(&'static str),
    Status(u16),
}

impl From<&RetryPolicy> for Retry {
    fn from(retry: &RetryPolicy) -> Self {
        let when = |on: &RetryOn| match *on {
            RetryOn::Connect => When::Word("connect"),
            RetryOn::Reset => When::Word("reset"),
            RetryOn::Timeout => When::Word("timeout"),
            RetryOn::ServerError => When::Word("5xx"),
            RetryOn::Status(status) => When::Status(status),
        };
        let code = |&code: &u8| GRPC_CODES.get(usize::from(code)).map(|&(name, _)| name);
        Self {
            attempts: retry.attempts,
            backoff: retry.backoff.spelling(),
            base: format_duration(retry.base),
            cap: format_duration(retry.cap),
            when: FlowSeq(retry.when.iter().map(when).collect()),
            grpc_codes: FlowSeq(retry.grpc_codes.iter().filter_map(code).collect()),
            non_idempotent: retry.non_idempotent.spelling(),
            budget: format_percent(retry.budget),
            budget_floor: retry.budget_floor,
            on_empty_budget: retry.on_empty_budget.spelling(),
            replay_buffer: format_size(retry.replay_buffer),
        }
    }
}

#[derive(Serialize)]
struct Breaker {
    failure_rate: String,
    window: u32,
    probe_after: String,
    probe_max: String,
    wait: String,
}

impl From<BreakerPolicy> for Breaker {
    fn from(breaker: BreakerPolicy) -> Self {
        Self {
            failure_rate: format_percent(breaker.failure_rate),
            window: breaker.window,
            probe_after: format_duration(breaker.probe_after),
            probe_max: format_duration(breaker.probe_max),
            wait: format_duration(breaker.wait),
        }
    }
}

#[derive(Serialize)]
struct Loops {
    after: u32,
    hold_max: String,
    ignore_params: Vec<String>,
    max_repeats: OrOff<String>,
}

impl From<&LoopPolicy> for Loops {
    fn from(loops: &LoopPolicy) -> Self {
        Self {
            after: loops.after,
            hold_max: format_duration(loops.hold_max),
            ignore_params: loops.ignore_params.clone(),
            max_repeats: OrOff(loops.max_repeats.map(format_frequency)),
        }
    }
}

#[derive(Serialize)]
struct Concurrency {
    limit: u32,
}

#[derive(Serialize)]
struct Rate {
    limit: String,
    burst: u64,
}

impl From<&RateLimit> for Rate {
    fn from(rate: &RateLimit) -> Self {
        Self { limit: format_frequency(rate.limit), burst: rate.burst }
    }
}

#[derive(Serialize)]
struct Classify {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    status: Vec<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    header: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pointer: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    equals: Vec<String>,
    means: &'static str,
}

impl From<&Rule> for Classify {
    fn from(rule: &Rule) -> Self {
        // The configuration gives a rule one condition at most.
        let (header, pointer, equals) = match rule.conditions.first().cloned() {
            Some(Condition::Header { name, any_of }) => (Some(name.to_string()), None, any_of),
            Some(Condition::Json { pointer, any_of }) => (None, Some(pointer), any_of),
            None => (None, None, Vec::new()),
        };
        Self {
            status: rule.statuses.clone(),
            header,
            pointer,
            equals,
            means: rule.means.spelling(),
        }
    }
}
