//! Settings that belong to no known library, read by what their keys say, and Spring Retry's.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use super::group::{Group, Table, joined};
use super::read::Entry;
use super::{Dialect, Stated};
use crate::policy::{Attempts, Delay, Policy, is_client_error};
use crate::text::{has, words};

const RETRY_WORDS: &[&str] = &["retry", "retries", "backoff", "attempts"];
const QUALIFIERS: &[&str] = &[
    "max",
    "maximum",
    "num",
    "min",
    "initial",
    "base",
    "exponential",
    "use",
    "enable",
    "respect",
    "honor",
];
const COUNTS: &[&str] = &[
    "retries",
    "retry",
    "attempts",
    "retrycount",
    "retrylimit",
    "retrymax",
    "retriesmax",
    "retrytimes",
    "retrytotal",
];
const WAITS: &[&str] = &["delay", "wait", "interval", "backoff", "sleep", "retrybase", "retrycap"];
/// Retries of probes, jobs, tests and logins are not calls to an upstream.
const OTHER_RETRIES: &[&str] = &[
    "health",
    "healthz",
    "healthy",
    "unhealthy",
    "healthcheck",
    "healthchecks",
    "probe",
    "probes",
    "livenessprobe",
    "readinessprobe",
    "startupprobe",
    "restart",
    "autorestart",
    "login",
    "password",
    "dependencies",
    "packages",
    "jobs",
    "steps",
    "properties",
    "definitions",
    "schemas",
    "resilience4j",
];
const TIMEOUTS: &[&str] = &["timeout", "deadline"];
const LIMITS: &[&str] = &[
    "concurren",
    "inflight",
    "maxconn",
    "maxparallel",
    "parallelism",
    "poolsize",
    "poolmax",
    "bulkhead",
    "maxsockets",
    "maxworkers",
    "connectionlimit",
    "maxrequests",
];

pub fn policies<'t>(table: &'t Table, document: &str) -> Vec<Stated<'t>> {
    let prefixes: BTreeSet<_> =
        table.under(document).filter_map(|(key, _)| client_of(key)).collect();
    let judged = prefixes.into_iter().filter(|prefix| {
        !prefix.split('.').any(|word| OTHER_RETRIES.contains(&word))
            && !is_an_example(table, document, prefix)
    });
    judged.filter_map(|prefix| policy(table, document, prefix)).collect()
}

/// Whether the settings are under a key such as `examples`. `example_api` is a client's name.
fn is_an_example(table: &Table, document: &str, prefix: &str) -> bool {
    let holds_examples = |key: &String| {
        words(key).last().is_some_and(|word| word == "example" || word == "examples")
    };
    prefix.contains("example")
        && table
            .under(&format!("{document}{prefix}"))
            .next()
            .is_some_and(|(_, entry)| entry.path.iter().any(holds_examples))
}

/// The words before a key's first word about retries, which name the client.
pub fn client_of(key: &str) -> Option<&str> {
    let words: Vec<_> = key.split_terminator('.').collect();
    let mut length = words.iter().position(|word| RETRY_WORDS.contains(word))?;
    while length > 0 && QUALIFIERS.contains(&words[length - 1]) {
        length -= 1;
    }
    key.get(..words.iter().take(length).map(|word| word.len() + 1).sum())
}

fn policy<'t>(table: &'t Table, document: &str, prefix: &str) -> Option<Stated<'t>> {
    let full = format!("{document}{prefix}");
    let client = table.group(&full);
    let is_own = |key: &str, entry: &Entry| match client_of(key) {
        Some(owner) => owner.is_empty(),
        // Beside the retry keys, these need not repeat the word.
        None => {
            key.split('.').count() <= 4
                && entry.path.iter().filter(|key| *key != "<<").count()
                    <= prefix.split('.').count() + 1
                && has(key, &["jitter", "delay", "multiplier", "random"])
        }
    };
    let own = table.under(&full).take(client.0.len()).filter(|(key, entry)| is_own(key, entry));
    let retry = Group(own.map(|(key, entry)| (joined(key), entry)).collect());
    let disabled = ["retryenabled", "retriesenabled", "enableretry", "enableretries"];
    // An Ansible task that keeps its result polls.
    if disabled.iter().filter_map(|key| retry.get(key)).any(Entry::is_off)
        || client.get("until").or(client.get("register")).is_some()
    {
        return None;
    }
    let spring = ["spring.", "spring.rabbitmq.", "spring.kafka."].contains(&prefix)
        || prefix.starts_with("spring.rabbitmq.");
    let count = retry.0.iter().find(|(key, entry)| {
        let endless = entry.is(&["unlimited", "infinite", "infinity", "forever", "inf", ".inf"]);
        COUNTS.iter().any(|name| key.ends_with(name))
            && (endless || entry.value.parse::<i64>().is_ok())
    });
    let anchor = count.map(|count| count.1).or(retry.first())?;
    let mut policy = Policy::new(if spring { "Spring Retry" } else { "this policy" }, anchor.line);
    policy.attempts = match count.map(|(key, entry)| (key, entry.number())) {
        None if retry.get("retryforever").is_some_and(|entry| !entry.is_off()) => Attempts::Endless,
        None if spring => Attempts::AtMost(3),
        None => Attempts::Unknown,
        Some((key, Some(count)))
            if count >= 0.0 && key.ends_with("attempts") && !key.ends_with("retryattempts") =>
        {
            Attempts::calls(Some(count))
        }
        Some((_, Some(count))) if count >= 0.0 => Attempts::retries(Some(count)),
        Some(_) => Attempts::Endless,
    };
    let delay = read_delay(&retry, spring, &mut policy);
    if count.is_none() && policy.delay == Delay::Unknown && policy.attempts != Attempts::Endless {
        return None;
    }

    let statuses = retry.items(&["retryon", "status", "codes", "when"]);
    let excludes = retry.find(&["noretry", "exclude", "ignore", "nonretry", "notretry"]).is_some();
    policy.retries_client_errors = !excludes
        && statuses.iter().any(|item| item == "4xx" || item.parse().is_ok_and(is_client_error));
    policy.ignores_retry_after = retry.0.iter().any(|(key, entry)| {
        key.contains("retryafter")
            && entry.is(if key.contains("ignore") { &["true"] } else { &["false"] })
    });
    policy.repeats_writes =
        retry.items(&["methods"]).iter().any(|method| method == "post" || method == "patch")
            && client.find(&["idempoten"]).is_none();

    // A setting of an enclosing section, or of a section of defaults, may apply here.
    let sections = full
        .match_indices('.')
        .filter_map(|(end, _)| full.get(..=end))
        .filter(|section| *section != full);
    let inherited = sections.flat_map(|section| table.group(section).0);
    let shared = |key: &str| {
        ["default", "global", "http", "max", "timeout", "concurren", "pool", "request"]
            .iter()
            .any(|start| key.starts_with(start))
    };
    let inherited = LazyCell::new(|| Group(inherited.filter(|(key, _)| shared(key)).collect()));
    let setting = |parts| client.find(parts).or_else(|| inherited.find(parts));
    let is_client = client.0.iter().any(|(key, entry)| {
        key.len() <= 12 && has(key, &["url", "endpoint"]) && entry.value.starts_with(['h', '$'])
    });
    let unlimited = |entry: &Entry| entry.is_off() || entry.is(&["-1", "unlimited"]);
    policy.lacks_timeout = count.is_some()
        && match client.find(TIMEOUTS) {
            Some(_) => client.having(TIMEOUTS).all(unlimited),
            None => is_client && inherited.find(TIMEOUTS).is_none(),
        };
    policy.lacks_concurrency_limit = count.is_some()
        && (is_client || client.find(&["timeout"]).is_some() && delay.is_some())
        && setting(LIMITS).is_none_or(unlimited);
    Some(Stated {
        policy,
        dialect: match spring {
            true if prefix.starts_with("spring.rabbitmq.") => Dialect::Rabbit,
            true => Dialect::Spring,
            false => Dialect::Generic,
        },
        anchor,
        delay,
    })
}

/// Fills in the delay, and gives the setting that decides it.
fn read_delay<'t>(retry: &Group<'t>, spring: bool, policy: &mut Policy) -> Option<&'t Entry> {
    let numbered = |wanted: &dyn Fn(&str) -> bool| {
        retry
            .0
            .iter()
            .find(|(key, entry)| wanted(key) && entry.number().is_some())
            .map(|(key, entry)| (key, *entry))
    };
    let is_cap = |key: &str| has(key, WAITS) && has(key, &["max", "cap", "limit"]);
    let is_factor = |key: &str| {
        has(key, &["multiplier", "factor", "coefficient"]) && !has(key, &["jitter", "random"])
    };
    let cap = numbered(&is_cap).filter(|cap| !cap.1.is_off());
    let factor = numbered(&is_factor);
    let base = numbered(&|key| {
        has(key, WAITS) && !is_cap(key) && !is_factor(key) && !has(key, &["jitter", "random"])
    });
    let named = |parts: &[&str]| {
        retry
            .having(&["backoff", "strategy", "policy", "type", "mode", "delay"])
            .find(|entry| has(&entry.value, parts) && entry.value.len() < 40)
    };
    let switched = retry.find(&["exponential"]).filter(|entry| !entry.is_off());
    let multiplies = factor.filter(|(key, entry)| {
        // urllib3's `backoff_factor` is the first delay, which then doubles.
        entry.number() > Some(if key.ends_with("backofffactor") { 0.0 } else { 1.0 })
    });
    let none =
        retry.having(&["backoff"]).find(|entry| entry.is(&["none", "immediate", "off", "false"]));

    let (delay, entry) = if let Some(entry) = named(&["fixed", "constant"]) {
        (Delay::Fixed, Some(entry))
    } else if let Some(entry) = named(&["expo"]).or(switched).or(multiplies.map(|factor| factor.1))
    {
        (Delay::exponential(cap.is_some() || spring), Some(entry))
    } else if let Some(entry) = named(&["linear"]) {
        (Delay::Growing, Some(entry))
    } else if named(&["jitter"]).is_some() {
        (Delay::Unknown, None)
    } else {
        match base {
            // The first of a list of delays.
            Some((key, entry)) if key.ends_with('0') => {
                let level =
                    retry.having(&[key.trim_end_matches('0')]).all(|it| it.value == entry.value);
                (if level { Delay::Fixed } else { Delay::Growing }, Some(entry))
            }
            Some((_, entry)) if entry.is_off() => (Delay::None, Some(entry)),
            Some((_, entry)) if spring || none.is_some() || factor.is_some() => {
                (Delay::Fixed, Some(entry))
            }
            // A delay alone may be the base of a backoff. Only the program knows.
            Some((key, entry))
                if cap.is_none() && !has(key, &["base", "initial", "min", "backoff"]) =>
            {
                let no_jitter = retry.find(&["jitter"]).is_some_and(Entry::is_off);
                (if no_jitter { Delay::Growing } else { Delay::Unknown }, Some(entry))
            }
            None if spring => (Delay::Fixed, None),
            None if none.is_some() => (Delay::None, none),
            _ => (Delay::Unknown, None),
        }
    };
    let asked = retry.having(&["jitter", "random"]).any(|entry| !entry.is_off())
        || named(&["jitter", "random"]).is_some();
    policy.delay = delay;
    policy.delay_line = entry.map(|entry| entry.line);
    policy.jitter = match (spring, multiplies) {
        // With no multiplier, Spring draws between `delay` and `maxDelay`, and `random` is idle.
        (true, None) => {
            cap.is_some_and(|cap| cap.0.contains("delay"))
                || retry.find(&["jitter"]).is_some_and(|entry| !entry.is_off())
        }
        _ => asked,
    };
    entry
}
