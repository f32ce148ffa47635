//! What valid settings allow that their author may not expect. Unlike a warning, a note does not
//! change the exit code, as each of these is also a fair choice.

use herdguard_config::{CallerConfig, Config, UpstreamConfig};
use herdguard_core::policy::{LabelKind, Limits};
use serde::Serialize;

#[derive(Serialize)]
pub struct Note {
    pub rule: &'static str,
    pub message: String,
}

pub fn of(config: &Config) -> Vec<Note> {
    let mut notes = Vec::from_iter(shared_token(config));
    notes.extend(config.callers.listed.iter().filter_map(|it| optional_token(config, it)));
    let callers = config.callers.listed.iter().chain([&config.callers.default]);
    notes.extend(callers.filter_map(|caller| key_beside_pattern(config, caller)));
    notes.extend(shared_allowance(config));
    notes.extend(observing(config));
    for upstream in &config.upstreams {
        notes.extend(open_key(config, upstream));
        notes.extend(shared_by_hosts(upstream));
        notes.extend(few_attempts(upstream));
        notes.extend(barred_fallback(config, upstream));
        notes.extend(uncapped_fallback(config, upstream));
    }
    notes
}

fn observing(config: &Config) -> Option<Note> {
    let mut observed = config.upstreams.iter().filter(|it| it.policy.observes_any());
    let first = &observed.next()?.name;
    let others = match observed.count() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    Some(Note {
        rule: "observing",
        message: format!(
            "calls to `{first}`{others} are in observe mode, where no limit refuses them and the \
             worst case does not hold"
        ),
    })
}

fn shared_token(config: &Config) -> Option<Note> {
    (config.token.is_some() && config.admin_token.is_none()).then(|| Note {
        rule: "shared-token",
        message: "`auth.token` also opens the admin API, so any caller that has it can pause an \
                  upstream or reset a quota; `auth.admin_token` keeps that to operators"
            .to_owned(),
    })
}

/// With no `auth.token`, a caller that leaves its own token out is let in as `default`.
fn optional_token(config: &Config, caller: &CallerConfig) -> Option<Note> {
    let default = &config.callers.default;
    let gains = |it: &UpstreamConfig| {
        default.may_call(&it.name)
            && (!caller.may_call(&it.name) || caller.priority < default.priority)
    };
    let is_optional = config.token.is_none() && caller.token.is_some();
    (is_optional && config.upstreams.iter().any(gains)).then(|| Note {
        rule: "optional-token",
        message: format!(
            "`{}` can leave out its token, and then has the wider settings of `default`; set \
             `auth.token`, or `callers.default.upstreams: []`",
            caller.name
        ),
    })
}

/// A client resolves the `..` in a customer's URL before it sends, so the guard never sees it.
fn key_beside_pattern(config: &Config, caller: &CallerConfig) -> Option<Note> {
    let reached = || config.upstreams.iter().filter(|it| caller.may_call(&it.name));
    let pattern = &reached().find(|it| it.hosts.is_some())?.name;
    let keyed = &reached().find(|it| !it.headers.is_empty())?.name;
    let name = if caller.name.is_empty() { "default" } else { &caller.name };
    Some(Note {
        rule: "key-beside-pattern",
        message: format!(
            "the caller `{name}` may reach both `{pattern}` and `{keyed}`, so a customer's URL \
             could lead it to `{keyed}` with the key in its `headers`; give whatever calls \
             customers' URLs a token and `upstreams: [{pattern}]`"
        ),
    })
}

fn shared_allowance(config: &Config) -> Option<Note> {
    let mut each = config.upstreams.iter().flat_map(|it| &it.policy.each).chain(&config.each);
    let is_shared = config.callers.listed.is_empty() && each.any(|it| it.kind == LabelKind::Caller);
    is_shared.then(|| Note {
        rule: "shared-allowance",
        message: "`callers` lists no one, so all callers share one allowance under `each.caller`; \
                  list each caller that should have its own"
            .to_owned(),
    })
}

fn open_key(config: &Config, upstream: &UpstreamConfig) -> Option<Note> {
    let mut callers = config.callers.listed.iter().chain([&config.callers.default]);
    let is_open = !upstream.headers.is_empty()
        && config.token.is_none()
        && callers.any(|caller| caller.token.is_none() && caller.may_call(&upstream.name));
    is_open.then(|| Note {
        rule: "open-key",
        message: format!(
            "`{}` can be called with no token, so anyone who reaches the guard's port uses the \
             key in its `headers`; `auth.token` prevents that",
            upstream.name
        ),
    })
}

fn few_attempts(upstream: &UpstreamConfig) -> Option<Note> {
    let attempts = usize::from(upstream.policy.calls.retry.attempts);
    let unreached = &upstream.fallbacks.get(attempts.saturating_sub(1))?.to;
    Some(Note {
        rule: "fallback-without-attempt",
        message: format!(
            "`{}` shares its `retry.attempts` with its fallbacks, so a call that fails all the way \
             has none left for `{unreached}`; {} would leave one for each",
            upstream.name,
            upstream.fallbacks.len() + 1
        ),
    })
}

fn barred_fallback(config: &Config, upstream: &UpstreamConfig) -> Option<Note> {
    let callers = config.callers.listed.iter().chain([&config.callers.default]);
    let (caller, barred) = callers.filter(|it| it.may_call(&upstream.name)).find_map(|caller| {
        Some((caller, &upstream.fallbacks.iter().find(|it| !caller.may_call(&it.to))?.to))
    })?;
    let name = if caller.name.is_empty() { "default" } else { &caller.name };
    Some(Note {
        rule: "fallback-not-allowed",
        message: format!(
            "the calls of `{name}` to `{}` do not fall back to `{barred}`, which is not in its \
             `upstreams`",
            upstream.name
        ),
    })
}

fn uncapped_fallback(config: &Config, upstream: &UpstreamConfig) -> Option<Note> {
    let has_cap =
        |it: &UpstreamConfig| it.policy.has_limit(|limits| limits.counted().next().is_some());
    let is_fallback =
        |it: &&UpstreamConfig| upstream.fallbacks.iter().any(|each| each.to == it.name);
    if upstream.fallbacks.is_empty() || !has_cap(upstream) || !config.spend.is_empty() {
        return None;
    }
    let open = &config.upstreams.iter().filter(is_fallback).find(|it| !has_cap(it))?.name;
    Some(Note {
        rule: "uncapped-fallback",
        message: format!(
            "the limits of `{}` do not count what its fallback `{open}` is sent in an outage; give \
             `{open}` a `spend` or a `quota` of its own",
            upstream.name
        ),
    })
}

fn shared_by_hosts(upstream: &UpstreamConfig) -> Option<Note> {
    let policy = &upstream.policy;
    let Limits { concurrency, rates, quotas, spend, tokens, .. } = &policy.limits;
    let set: Vec<_> = [
        ("`rate`", !rates.is_empty()),
        ("`quota`", !quotas.is_empty()),
        ("`concurrency`", concurrency.is_some()),
        ("`tokens`", !tokens.is_empty()),
        ("`spend`", !spend.is_empty()),
    ]
    .into_iter()
    .filter_map(|(key, is_set)| is_set.then_some(key))
    .collect();
    let has_each = policy.each.iter().any(|each| each.kind == LabelKind::Host);
    (upstream.hosts.is_some() && !set.is_empty()).then(|| Note {
        rule: "shared-by-hosts",
        message: format!(
            "all the hosts of `{}` share its {}; `each.host` {} each of them",
            upstream.name,
            set.join(" and its "),
            if has_each { "also limits" } else { "would limit" }
        ),
    })
}
