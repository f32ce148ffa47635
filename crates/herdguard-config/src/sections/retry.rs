//! `retry`.

use herdguard_core::GRPC_CODES;
use herdguard_core::policy::{Backoff, MAX_ATTEMPTS, OnEmptyBudget, Percent, RetryOn, RetryPolicy};

use super::Section;
use super::layer::Ordered;
use crate::reader::Reader;
use crate::spelling::{choice, fold, not_among, switch};
use crate::units::{Invalid, parse_count, parse_percent, parse_size, positive_duration};
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    place: "in `retry`",
    example: "retry: {attempts: 3}",
    keys: &[&[
        "attempts",
        "backoff",
        "base",
        "cap",
        "when",
        "grpc_codes",
        "non_idempotent",
        "budget",
        "budget_floor",
        "on_empty_budget",
        "replay_buffer",
    ]],
};

const NEVER: &str = "to send each call once, write `retry: {attempts: 1}`";

#[derive(Clone, Default)]
pub(super) struct Retry<'n> {
    policy: RetryPolicy,
    backoff_at: Option<&'n Node>,
    on_empty_budget_at: Option<&'n Node>,
    delays: Ordered<'n>,
}

impl<'n> Retry<'n> {
    pub fn apply(&mut self, reader: &mut Reader, node: &'n Node) {
        if node.written().is_some_and(|text| switch(text) == Ok(false)) {
            return reader.invalid(node, Invalid::new("is not a mapping").help(NEVER));
        }
        let fields = reader.mapping(node, &SECTION);
        let policy = &mut self.policy;
        let attempts = |text: &str| parse_count(text, 1..=MAX_ATTEMPTS);
        reader.set(&mut policy.attempts, fields.get("attempts"), attempts);
        reader.set(&mut policy.backoff, fields.get("backoff"), choice);
        self.backoff_at = fields.get("backoff").or(self.backoff_at);

        let faults = reader.faults();
        reader.set(&mut policy.base, fields.get("base"), positive_duration);
        reader.set(&mut policy.cap, fields.get("cap"), positive_duration);
        self.delays.note(&fields, ["base", "cap"], reader.faults() == faults);

        if let Some(node) = fields.get("when") {
            policy.when = reader.some_values(node, NEVER, retry_on);
        }
        if let Some(node) = fields.get("grpc_codes") {
            policy.grpc_codes = reader.values(node, grpc_code);
        }
        reader.set(&mut policy.non_idempotent, fields.get("non_idempotent"), choice);
        reader.set(&mut policy.budget, fields.get("budget"), budget);
        let floor = |text: &str| parse_count(text, 0..=1_000_000);
        reader.set(&mut policy.budget_floor, fields.get("budget_floor"), floor);
        reader.set(&mut policy.on_empty_budget, fields.get("on_empty_budget"), choice);
        self.on_empty_budget_at = fields.get("on_empty_budget").or(self.on_empty_budget_at);
        reader.set(&mut policy.replay_buffer, fields.get("replay_buffer"), replay_buffer);
    }

    pub fn finish(self, reader: &mut Reader, breaker_is_off: bool) -> RetryPolicy {
        let policy = self.policy;
        self.delays.check(reader, ("retry.base", policy.base), ("retry.cap", policy.cap));
        let in_step = matches!(policy.backoff, Backoff::Exponential | Backoff::Fixed);
        if let Some(node) = self.backoff_at.filter(|_| in_step) {
            let message = format!(
                "`{}` backoff has no jitter, so calls that fail together retry together; \
                 use `full-jitter`",
                policy.backoff.name()
            );
            reader.warn(node, "no-jitter", message);
        }
        let opens_nothing = breaker_is_off && policy.on_empty_budget == OnEmptyBudget::OpenBreaker;
        if let Some(node) = self.on_empty_budget_at.filter(|_| opens_nothing) {
            let message = "`on_empty_budget: open-breaker` does nothing where `breaker` is off; \
                           turn the breaker on, or write `stop-retrying` there";
            reader.warn(node, "unused-open-breaker", message.to_owned());
        }
        policy
    }
}

fn retry_on(text: &str) -> Result<RetryOn, Invalid> {
    match fold(text).as_str() {
        "connect" => Ok(RetryOn::Connect),
        "reset" => Ok(RetryOn::Reset),
        "timeout" => Ok(RetryOn::Timeout),
        "5xx" => Ok(RetryOn::ServerError),
        "4xx" => Err(Invalid::new("would retry requests that can never work")
            .help("name each status, as in `[408, 409, 429]`")),
        status if status.starts_with(|c: char| c.is_ascii_digit()) => {
            parse_count(status, 400..=599).map(RetryOn::Status)
        }
        _ => Err(not_among(text, ["connect", "reset", "timeout", "5xx", "a status"].into_iter())),
    }
}

fn grpc_code(text: &str) -> Result<u8, Invalid> {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return parse_count(text, 1..=16);
    }
    let names = || GRPC_CODES.iter().skip(1).map(|&(name, _)| name);
    let found = names().zip(1..).find(|(name, _)| fold(name) == fold(text));
    found.map(|(_, code)| code).ok_or_else(|| not_among(text, names()))
}

fn budget(text: &str) -> Result<Percent, Invalid> {
    match parse_percent(text)? {
        share if share > Percent::whole(1000) => Err(Invalid::new("is above the maximum of 1000%")),
        share => Ok(share),
    }
}

fn replay_buffer(text: &str) -> Result<u64, Invalid> {
    match parse_size(text)? {
        bytes if bytes > 256 << 20 => Err(Invalid::new("is above the maximum of 256MiB")),
        bytes => Ok(bytes),
    }
}
