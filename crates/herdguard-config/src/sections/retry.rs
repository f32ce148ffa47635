//! `retry`.

use herdguard_core::GRPC_CODES;
use herdguard_core::policy::{
    Backoff, MAX_ATTEMPTS, NonIdempotent, OnEmptyBudget, Percent, Profile, RetryOn, RetryPolicy,
};

use super::ordered::Ordered;
use crate::key::{Section, Shape};
use crate::kind::{Kind, choice, count, duration, list, percentage};
use crate::reader::Reader;
use crate::shown::Shown;
use crate::spelling::{fold, not_among, switch};
use crate::table::{Table, keys};
use crate::units::{
    Invalid, format_size, parse_count, parse_percent, parse_size, positive_duration,
};
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    name: "retry",
    place: "in `retry`",
    example: "retry: {attempts: 3}",
    keys: &[&KEYS],
    ..Section::MAPPING
};

pub(super) const KEYS: Table<RetryPolicy> = keys! {
    /// The most attempts for one call, the first included, 1 to 10. Set it to 1 for no retries.
    attempts: count(1..=MAX_ATTEMPTS), default 3;
    /// How delays grow
    backoff: choice::<Backoff>(), default "full-jitter";
    /// The delay that backoff starts from, at most `cap`
    base: duration(positive_duration), default "500ms";
    /// The longest backoff
    cap: duration(positive_duration), default "8s";
    /// The failures that are retried: `connect`, `reset`, `timeout`, `5xx`, or statuses from 400 to
    /// 599. `5xx` omits 501 and 505. The default is `[connect, reset, timeout, 408, 429, 5xx]`.
    when: list(retry_on, show_retry_on, Some(SEND_ONCE_HELP));
    /// The gRPC statuses that are retried: names such as `resource-exhausted`, or 1 to 16
    grpc_codes: list(grpc_code, show_grpc_code, None), default ["unavailable"];
    /// When a POST or PATCH is sent again: only if it never left, also if it has an idempotency
    /// key, or as any other request is
    non_idempotent: choice::<NonIdempotent>(), default "unsent";
    /// Statuses that the API gives before it acts, after which even a POST is sent again. `429`
    /// covers any rate limit. Writing `non_idempotent: unsent` drops an inherited list.
    unprocessed: list(error_status, |&status| Shown::Number(status.into()), None);
    /// Retries as a share of first attempts, up to 1000%
    budget: percentage(budget), default "10%";
    /// Retries allowed in 10 s, however few the first attempts
    budget_floor: count(0..=1_000_000u32), default 10;
    /// What an empty budget does
    on_empty_budget: choice::<OnEmptyBudget>(), default "stop-retrying";
    /// The largest request body kept for a retry, up to 256MiB
    replay_buffer: Kind::new(Shape::Number, replay_buffer, show_size), default "1MiB";
};

const SEND_ONCE_HELP: &str = "to send each call once, write `retry: {attempts: 1}`";

#[derive(Clone, Default)]
pub(super) struct Retry<'n> {
    policy: RetryPolicy,
    backoff_at: Option<&'n Node>,
    on_empty_budget_at: Option<&'n Node>,
    delays: Ordered<'n>,
    /// Whether these keys were written, at any level. The profile fills in those that were not.
    has_when: bool,
    has_non_idempotent: bool,
    has_unprocessed: bool,
    /// `non_idempotent: unsent` was written below any `unprocessed`, and so overrules it.
    only_unsent: bool,
}

impl<'n> Retry<'n> {
    pub fn apply(&mut self, reader: &mut Reader, node: &'n Node) {
        if node.written().is_some_and(|text| switch(text) == Ok(false)) {
            return reader.invalid(node, Invalid::new("is not a mapping").help(SEND_ONCE_HELP));
        }
        let fields = reader.mapping(node, &SECTION);
        let refused = KEYS.read(&mut self.policy, reader, &fields);
        self.delays.note(&fields, ["base", "cap"], &refused);
        self.backoff_at = fields.get("backoff").or(self.backoff_at);
        self.on_empty_budget_at = fields.get("on_empty_budget").or(self.on_empty_budget_at);
        self.has_when |= fields.get("when").is_some();
        if fields.get("non_idempotent").is_some() {
            self.has_non_idempotent = true;
            self.only_unsent = self.policy.non_idempotent == NonIdempotent::Unsent;
        }
        if fields.get("unprocessed").is_some() {
            self.has_unprocessed = true;
            self.only_unsent = false;
        }
    }

    pub fn finish(
        self,
        reader: &mut Reader,
        profile: &Profile,
        breaker_is_off: bool,
    ) -> RetryPolicy {
        let mut policy = self.policy;
        if !self.has_when {
            policy.when.extend(profile.when);
        }
        if !self.has_non_idempotent {
            policy.non_idempotent = profile.non_idempotent;
        }
        if self.only_unsent {
            policy.unprocessed.clear();
        } else if !self.has_unprocessed {
            policy.unprocessed = profile.unprocessed.into();
        }
        self.delays.check(reader, ("retry.base", policy.base), ("retry.cap", policy.cap));
        let has_no_jitter = matches!(policy.backoff, Backoff::Exponential | Backoff::Fixed);
        if let Some(node) = self.backoff_at.filter(|_| has_no_jitter) {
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
            error_status(status).map(RetryOn::Status)
        }
        _ => Err(not_among(text, ["connect", "reset", "timeout", "5xx", "a status"].into_iter())),
    }
}

fn error_status(text: &str) -> Result<u16, Invalid> {
    parse_count(text, 400..=599)
}

fn show_retry_on(on: &RetryOn) -> Shown {
    match *on {
        RetryOn::Connect => Shown::text("connect"),
        RetryOn::Reset => Shown::text("reset"),
        RetryOn::Timeout => Shown::text("timeout"),
        RetryOn::ServerError => Shown::text("5xx"),
        RetryOn::Status(status) => Shown::Number(status.into()),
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

fn show_grpc_code(&code: &u8) -> Shown {
    let name = GRPC_CODES.get(usize::from(code)).map(|(name, _)| Shown::text(name));
    name.unwrap_or(Shown::Number(code.into()))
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

fn show_size(&bytes: &u64) -> Shown {
    Shown::Text(format_size(bytes))
}
