//! urllib3, tenacity, backoff, retry, retrying and Celery, with their defaults.

use super::module::{Module, Ref};
use super::outcomes::{CLIENT, caught_by};
use super::remote::is_about_an_outage;
use super::syntax::{EMPTY, Kind};
use super::{Usage, fixes};
use crate::policy::{Attempts, Delay, Policy, is_client_error};

/// Errors of files, locks and content, which say nothing of an upstream's health.
const LOCAL_ERRORS: &[&str] =
    &["permission", "file", "locked", "pars", "validation", "assertion", "integrity"];

pub fn usages<'a>(module: &Module<'a>) -> Vec<Usage<'a>> {
    let mut usages = Vec::new();
    let uses_tenacity = module.says("from tenacity") || module.says("import tenacity");
    let is_tenacity = |call: Ref<'a>| {
        let callee = call.callee();
        uses_tenacity
            && matches!(
                module.origin(callee),
                ("" | "tenacity", "retry" | "Retrying" | "AsyncRetrying")
            )
            && module.helper(call).is_none()
            && module.definitions(callee).is_empty()
    };
    let mut applied = std::collections::HashSet::new();
    for node in module.root.all() {
        match node.kind {
            Kind::Function => {
                for decorator in node.kids.iter().skip(2) {
                    applied.insert(decorator.start);
                    usages.extend(match decorator.callee().name {
                        _ if is_tenacity(decorator) => tenacity(module, decorator, Some(node)),
                        "retry" => plain_retry(module, decorator, node),
                        "on_exception" if module.says("backoff") => {
                            backoff(module, decorator, node)
                        }
                        "task" | "shared_task" => celery(module, decorator, node),
                        _ => None,
                    });
                }
            }
            Kind::Each if is_tenacity(node.kid(0)) => {
                applied.insert(node.kid(0).start);
                usages.extend(tenacity(module, node.kid(0), Some(node.kid(1))));
            }
            Kind::Call if applied.contains(&node.start) => {}
            Kind::Call if is_tenacity(node) => usages.extend(tenacity(module, node, None)),
            Kind::Call if module.says("urllib3") || module.says("requests") => {
                usages.extend(urllib3(module, node))
            }
            _ => {}
        }
    }
    usages
}

/// Whether the code raises on a 4xx, and does nothing else about statuses.
fn raises_on_client_errors<'a>(module: &Module<'a>, code: Ref<'a>) -> bool {
    code.every(Kind::Call)
        .any(|call| call.callee().name == "raise_for_status" || module.raises_for_status(call))
        && !code
            .every(Kind::Name)
            .any(|name| matches!(name.name, "status_code" | "status" | "code"))
        && code.every(Kind::Catch).next().is_none()
}

fn around<'a>(
    module: &Module<'a>,
    mut policy: Policy,
    fix: &'static str,
    code: Option<Ref<'a>>,
    caught: Option<Ref<'a>>,
) -> Usage<'a> {
    if let Some((code, types)) = code.zip(caught) {
        let caught = caught_by(module.resolve(types));
        policy.retries_client_errors =
            caught & CLIENT != 0 && raises_on_client_errors(module, code);
        policy.repeats_writes = caught & super::outcomes::NETWORK != 0 && module.writes(code);
    }
    Usage { code, ..Usage::new(policy, fix) }
}

fn tenacity<'a>(module: &Module<'a>, call: Ref<'a>, code: Option<Ref<'a>>) -> Option<Usage<'a>> {
    let option = |key| call.option(key).map(|value| module.resolve(value));
    let condition = option("retry");
    // Retrying on a result is polling.
    if call.has_spread()
        || condition
            .is_some_and(|test| test.mentions(&["_result"]) && !test.mentions(&["exception"]))
    {
        return None;
    }
    let types = condition.filter(|test| test.callee().name == "retry_if_exception_type");
    if types.is_some_and(|test| {
        test.kid(1).mentions(LOCAL_ERRORS) && !is_about_an_outage(module, test.kid(1))
    }) {
        return None;
    }
    let mut policy = Policy::new("tenacity", call.line);
    policy.attempts = match option("stop") {
        None => Attempts::Endless,
        Some(stop) if stop.callee().name == "stop_never" => Attempts::Endless,
        Some(stop) => {
            let count =
                stop.every(Kind::Call).find(|call| call.callee().name == "stop_after_attempt");
            let count = count.map(|call| call.option("max_attempt_number").unwrap_or(call.kid(1)));
            Attempts::calls(count.and_then(|count| module.number(count)))
        }
    };
    let wait = option("wait").unwrap_or(&EMPTY);
    let part = |name: &str| wait.every(Kind::Call).find(|call| call.callee().name.contains(name));
    let known = wait
        .every(Kind::Call)
        .all(|call| call.callee().name.starts_with("wait_") && module.helper(call).is_none());
    policy.jitter = wait.mentions(&["random", "jitter"]);
    policy.delay = match part("exponential") {
        _ if wait.is(Kind::Empty) || wait.callee().name == "wait_none" => Delay::None,
        _ if !known || wait.has_spread() => Delay::Unknown,
        Some(growth) => Delay::exponential(growth.option("max").or(growth.positional(1)).is_some()),
        None if part("incrementing").or(part("chain")).is_some() => Delay::Growing,
        None if part("fixed").is_some() => Delay::Fixed,
        None => Delay::Unknown,
    };
    let caught = match condition {
        None => Some(&EMPTY),
        Some(test) if test.callee().name == "retry_if_exception_type" => Some(test.kid(1)),
        Some(_) => None,
    };
    Some(around(module, policy, fixes::TENACITY, code, caught))
}

fn backoff<'a>(module: &Module<'a>, call: Ref<'a>, function: Ref<'a>) -> Option<Usage<'a>> {
    if call.has_spread() {
        return None;
    }
    let set = |key| call.option(key).filter(|value| !value.is_null());
    let mut policy = Policy::new("backoff", call.line);
    policy.attempts = match (set("max_tries"), set("max_time")) {
        (None, None) => Attempts::Endless,
        (tries, _) => Attempts::calls(tries.and_then(|tries| module.number(tries))),
    };
    policy.jitter = !call.option("jitter").is_some_and(|jitter| jitter.is_null());
    policy.delay = match call.option("wait_gen").or(call.positional(0))?.name {
        "expo" | "fibo" => Delay::exponential(set("max_value").or(set("max_time")).is_some()),
        "constant" if set("interval").is_some_and(|wait| module.number(wait) == Some(0.0)) => {
            Delay::None
        }
        "constant" => Delay::Fixed,
        _ => Delay::Unknown,
    };
    let caught =
        call.option("exception").or(call.positional(1)).filter(|_| set("giveup").is_none());
    Some(around(module, policy, fixes::BACKOFF, Some(function), caught))
}

/// The packages `retry` and `retrying`, neither of which stops by default.
fn plain_retry<'a>(module: &Module<'a>, call: Ref<'a>, function: Ref<'a>) -> Option<Usage<'a>> {
    let imports = |package: &str| {
        let is_it = |statement: &Ref| {
            statement.kid(0).text == package
                && (statement.uses("retry") || !call.callee().kids.is_empty())
        };
        matches!(call.callee().kid(0).text, "" | "retry" | "retrying")
            && module.imports.iter().take_while(|_| module.spend(1)).any(is_it)
    };
    if call.has_spread() {
        return None;
    }
    let set =
        |key, place| call.option(key).or(call.positional(place)).filter(|value| !value.is_null());
    let is_on = |key, place| set(key, place).is_some_and(|value| module.number(value) != Some(0.0));
    if imports("retry") {
        let mut policy = Policy::new("the retry package", call.line);
        policy.attempts = match set("tries", 1) {
            Some(tries) if tries.text != "-1" => Attempts::calls(module.number(tries)),
            _ => Attempts::Endless,
        };
        policy.jitter = set("jitter", 5).is_some_and(|jitter| !jitter.is(Kind::Number));
        policy.delay = match set("backoff", 4).filter(|factor| module.number(factor) != Some(1.0)) {
            Some(_) if is_on("delay", 2) => Delay::exponential(is_on("max_delay", 3)),
            _ if is_on("jitter", 5) => Delay::Growing,
            _ if is_on("delay", 2) => Delay::Fixed,
            _ => Delay::None,
        };
        let caught = set("exceptions", 0).unwrap_or(&EMPTY);
        let is_local = caught.mentions(LOCAL_ERRORS) && !is_about_an_outage(module, caught);
        return (!is_local)
            .then(|| around(module, policy, fixes::RETRY, Some(function), Some(caught)));
    }
    let has_option =
        |start: &str| call.arguments().iter().any(|option| option.name.starts_with(start));
    if !imports("retrying") || has_option("retry_on_result") && !has_option("retry_on_exception") {
        return None;
    }
    let mut policy = Policy::new("retrying", call.line);
    policy.attempts = match call.option("stop_max_attempt_number") {
        None if !has_option("stop") => Attempts::Endless,
        count => Attempts::calls(count.and_then(|count| module.number(count))),
    };
    policy.jitter = has_option("wait_random") || has_option("wait_jitter");
    policy.delay = match () {
        () if has_option("wait_exponential") => {
            Delay::exponential(has_option("wait_exponential_max"))
        }
        () if has_option("wait_fixed") => Delay::Fixed,
        () if has_option("wait") => Delay::Unknown,
        () => Delay::None,
    };
    let caught = (!has_option("retry_on_exception")).then_some(&EMPTY);
    Some(around(module, policy, fixes::RETRYING, Some(function), caught))
}

fn celery<'a>(module: &Module<'a>, task: Ref<'a>, function: Ref<'a>) -> Option<Usage<'a>> {
    let is_retry = |call: &Ref<'a>| {
        call.callee().name == "retry"
            && (call.callee().kid(0).text == "self" || call.callee().kid(0).text == function.name)
    };
    let manual = function.kid(1).every(Kind::Call).find(is_retry);
    let automatic = task.option("autoretry_for");
    // A base class can hold any of the options.
    if manual.or(automatic).is_none() || task.has_spread() || task.option("base").is_some() {
        return None;
    }
    let kwargs = task.option("retry_kwargs").map(|kwargs| module.resolve(kwargs));
    // In `retry()`, `max_retries=None` means the task's own limit.
    let per_call =
        |key| manual.or(kwargs).and_then(|call| call.option(key)).filter(|value| !value.is_null());
    let mut policy = Policy::new("this Celery task", task.line);
    policy.attempts = match per_call("max_retries").or(task.option("max_retries")) {
        None => Attempts::AtMost(4),
        Some(limit) if limit.is_null() => Attempts::Endless,
        Some(limit) => Attempts::retries(module.number(limit)),
    };
    let on = |key| task.option(key).map(|value| value.truth() != Some(false));
    if automatic.is_some() && on("retry_backoff") == Some(true) {
        policy.delay = Delay::Growing;
        policy.jitter = on("retry_jitter").unwrap_or(true);
    } else if let Some(wait) =
        per_call("countdown").or(per_call("eta")).or(task.option("default_retry_delay"))
    {
        let shape = module.shape(wait, |name| name.name == "retries");
        policy.delay = if module.number(wait) == Some(0.0) { Delay::None } else { shape.delay };
        policy.jitter = shape.jitter;
    } else {
        policy.delay = Delay::Fixed;
    }
    let caught = automatic.filter(|_| task.option("dont_autoretry_for").is_none());
    Some(around(module, policy, fixes::CELERY, Some(function), caught))
}

/// Many libraries have a class named `Retry`.
fn is_from_urllib3(module: &Module, class: Ref) -> bool {
    let sources = ["urllib3", "adapters"];
    let imports = |statement: &super::syntax::Node| {
        statement.text.starts_with("from ")
            && statement.mentions(&sources)
            && statement.uses("Retry")
    };
    if class.kids.is_empty() {
        module.imports.iter().copied().take_while(|_| module.spend(1)).any(imports)
    } else {
        class.mentions(&sources)
    }
}

fn urllib3<'a>(module: &Module<'a>, call: Ref<'a>) -> Option<Usage<'a>> {
    let mut policy = Policy::new("urllib3's Retry", call.line);
    match call.callee().name {
        // A bare number becomes a `Retry` with no backoff.
        "HTTPAdapter" => {
            policy.attempts = Attempts::retries(Some(module.number(call.option("max_retries")?)?));
            policy.delay = Delay::None;
        }
        "Retry" if !call.has_spread() && is_from_urllib3(module, call.callee()) => {
            let total = call.option("total").or(call.positional(0));
            let counted = |key| call.option(key).is_some_and(|value| !value.is_null());
            let off = |key| {
                call.option(key)
                    .is_some_and(|value| !value.is_null() && value.truth() == Some(false))
            };
            policy.attempts = match total {
                _ if off("connect") && off("read") && call.option("status_forcelist").is_none() => {
                    Attempts::AtMost(1)
                }
                None => Attempts::AtMost(11),
                // With no total, each kind of failure needs a count of its own.
                Some(total)
                    if total.is_null()
                        && !(counted("connect")
                            && counted("read")
                            && (counted("status") || !counted("status_forcelist"))) =>
                {
                    Attempts::Endless
                }
                Some(total) if total.text == "False" => Attempts::AtMost(1),
                Some(total) => Attempts::retries(module.number(total)),
            };
            let nonzero =
                |key| call.option(key).is_some_and(|value| module.number(value) != Some(0.0));
            policy.delay = if nonzero("backoff_factor") { Delay::Growing } else { Delay::None };
            policy.jitter = nonzero("backoff_jitter");
            let statuses = call
                .option("status_forcelist")
                .map(|list| module.statuses(list))
                .unwrap_or_default();
            policy.retries_client_errors = statuses.iter().copied().any(is_client_error);
            policy.ignores_retry_after = call
                .option("respect_retry_after_header")
                .is_some_and(|value| value.truth() == Some(false))
                // A list that is computed may leave 429 to other code.
                && call.option("status_forcelist").is_none_or(|list| module.resolve(list).is(Kind::Collection));
            let methods = call.option("allowed_methods").or(call.option("method_whitelist"));
            let only_reads = module.says(".post(")
                && module.spend(module.root.text.len() / 8)
                && !module.writes(module.root);
            policy.repeats_writes = !module.says("idempoten")
                && !only_reads
                && methods.map(|list| module.resolve(list)).is_some_and(|list| {
                    list.truth() == Some(false)
                        || list.every(Kind::Text).any(|method| method.mentions(&["post", "patch"]))
                });
        }
        _ => return None,
    }
    let holds = |node: &Ref<'a>| module.reach(node).iter().any(|part| std::ptr::eq(*part, call));
    let mounts = module
        .root
        .every(Kind::Call)
        .take_while(|_| module.spend(4))
        .filter(|mount| mount.callee().name == "mount");
    // Retries that an option turns on are often there in place of another layer.
    let optional = |mount: &Ref<'a>| {
        let scope = module.function_around(mount).unwrap_or(module.root);
        let mut arms = scope.every(Kind::Arm).take_while(|_| module.spend(4));
        arms.any(|arm| arm.encloses(mount) && arm.kid(0).mentions(&["retry"]))
    };
    let mounts = mounts.filter(holds).filter(|mount| !optional(mount));
    let clients = mounts.map(|mount| mount.callee().kid(0).text).collect();
    Some(Usage { clients, ..Usage::new(policy, fixes::URLLIB3) })
}
