//! axios-retry, got, p-retry, async-retry and TanStack Query, with their defaults.

use super::module::{Module, Ref};
use super::syntax::{EMPTY, Kind};
use super::{Usage, fixes};
use crate::policy::{Attempts, Delay, Policy, is_client_error};

pub fn usages<'a>(module: &Module<'a>) -> Vec<Usage<'a>> {
    let axios = local_name(module, "axios-retry").unwrap_or("axiosRetry");
    let promise = local_name(module, "p-retry").unwrap_or("pRetry");
    let asynchronous = local_name(module, "async-retry");
    let usage = |call: Ref<'a>| match call.callee() {
        callee if callee.text == axios => axios_retry(module, call),
        callee if callee.text == promise => p_retry(module, call),
        callee if callee.root().text == "got" => got(module, call),
        callee if Some(callee.text) == asynchronous => async_retry(module, call),
        callee
            if matches!(
                callee.name,
                "useQuery" | "useInfiniteQuery" | "useMutation" | "QueryClient"
            ) =>
        {
            query(module, call)
        }
        _ => None,
    };
    module.calls.iter().copied().filter_map(usage).collect()
}

/// The name under which a package's default export is imported or required.
fn local_name<'a>(module: &Module<'a>, package: &str) -> Option<&'a str> {
    let names = |text: Ref| text.text.trim_matches(['"', '\'']) == package;
    let short = |statement: &Ref| statement.text.len() < 200;
    let statement = module
        .imports
        .iter()
        .copied()
        .filter(short)
        .find(|statement| statement.every(Kind::Text).any(names))?;
    let name = statement.every(Kind::Name).next()?;
    let before = statement.text.get(..name.start.checked_sub(statement.start)?)?;
    (!before.contains('{')).then_some(name.text)
}

/// The options, unless some of them come from elsewhere.
fn options<'a>(module: &Module<'a>, given: Option<Ref<'a>>) -> Option<Ref<'a>> {
    match given.map(|given| module.resolve(given)) {
        None => Some(&EMPTY),
        Some(object) => (object.is(Kind::Collection) && !object.has_spread()).then_some(object),
    }
}

fn retries<'a>(module: &Module<'a>, given: Option<Ref<'a>>, default: f64) -> Attempts {
    Attempts::retries(given.map_or(Some(default), |count| module.number(count)))
}

fn axios_retry<'a>(module: &Module<'a>, call: Ref<'a>) -> Option<Usage<'a>> {
    let options = options(module, call.arguments().get(1))?;
    let mut policy = Policy::new("axios-retry", call.line);
    policy.attempts = retries(module, options.option("retries"), 3.0);
    (policy.delay, policy.jitter) = match options.option("retryDelay") {
        None if options.mentions(&["retrydelay"]) => (Delay::Unknown, false),
        None => (Delay::None, false),
        Some(delay) if delay.name == "exponentialDelay" => (Delay::Uncapped, true),
        Some(delay) if delay.callee().name == "linearDelay" => (Delay::Growing, false),
        Some(delay) => {
            let shape = module.shape_of_function(delay);
            (shape.delay, shape.jitter)
        }
    };
    let condition = options.option("retryCondition").map(|test| module.resolve(test));
    let always = condition.is_some_and(|test| {
        test.is(Kind::Function)
            && (test.kid(1).text == "true"
                || test.kid(1).kid(0).is(Kind::Return) && test.kid(1).kid(0).kid(0).text == "true")
    });
    policy.retries_client_errors = always;
    // By default a network error is retried whatever the method.
    policy.repeats_writes = (always || !options.mentions(&["retrycondition"]))
        && module.spend(module.root.text.len() / 8)
        && module.writes(module.root);
    Some(Usage { clients: vec![call.kid(1).text], ..Usage::new(policy, fixes::AXIOS_RETRY) })
}

fn p_retry<'a>(module: &Module<'a>, call: Ref<'a>) -> Option<Usage<'a>> {
    let options = options(module, call.arguments().get(1))?;
    let on = |key| options.option(key).is_some_and(|value| value.truth() != Some(false));
    let number = |key| options.option(key).and_then(|value| module.number(value));
    let mut policy = Policy::new("p-retry", call.line);
    policy.attempts = match retries(module, options.option("retries"), 10.0) {
        Attempts::Endless if on("maxRetryTime") || on("signal") => Attempts::Unknown,
        _ if on("forever") => Attempts::Endless,
        attempts => attempts,
    };
    policy.jitter = on("randomize");
    policy.delay = match () {
        // The hook can do the waiting.
        () if number("minTimeout") == Some(0.0) && on("onFailedAttempt") => Delay::Unknown,
        () if number("minTimeout") == Some(0.0) => Delay::None,
        () if number("factor") == Some(1.0) => Delay::Fixed,
        () => Delay::exponential(on("maxTimeout") || on("maxRetryTime")),
    };
    let code = module.helper(call.kid(1)).unwrap_or(call.kid(1));
    let sorts = options.mentions(&["shouldretry", "onfailedattempt"])
        || code.mentions(&["abort", "status"]);
    let throws = code.every(Kind::Call).any(|call| module.raises_for_status(call))
        || code
            .every(Kind::Arm)
            .any(|arm| arm.kid(0).text.ends_with(".ok") && arm.every(Kind::Throw).next().is_some());
    policy.retries_client_errors = throws && !sorts;
    policy.repeats_writes = module.writes(code);
    Some(Usage { code: Some(code), ..Usage::new(policy, fixes::P_RETRY) })
}

fn async_retry<'a>(module: &Module<'a>, call: Ref<'a>) -> Option<Usage<'a>> {
    let options = options(module, call.arguments().get(1))?;
    let on = |key| options.option(key).is_some_and(|value| value.truth() != Some(false));
    let mut policy = Policy::new("async-retry", call.line);
    policy.attempts = match retries(module, options.option("retries"), 10.0) {
        _ if on("maxRetryTime") => Attempts::Unknown,
        _ if options.option("forever").is_some_and(|value| value.text == "true") => {
            Attempts::Endless
        }
        attempts => attempts,
    };
    let code = module.helper(call.kid(1)).unwrap_or(call.kid(1));
    Some(Usage { code: Some(code), ..Usage::new(policy, fixes::ASYNC_RETRY) })
}

/// In TanStack Query, `retry: true` means forever.
fn query<'a>(module: &Module<'a>, call: Ref<'a>) -> Option<Usage<'a>> {
    let pairs = call.arguments().iter().flat_map(|options| options.every(Kind::Pair));
    let retry = pairs
        .take_while(|_| module.spend(4))
        .find(|pair| pair.name == "retry" && matches!(pair.kid(0).text, "true" | "Infinity"))?;
    let policy =
        Policy { attempts: Attempts::Endless, ..Policy::new("TanStack Query", retry.line) };
    Some(Usage::new(policy, fixes::TANSTACK_QUERY))
}

fn got<'a>(module: &Module<'a>, call: Ref<'a>) -> Option<Usage<'a>> {
    let given =
        call.arguments().iter().find_map(|argument| module.resolve(argument).option("retry"));
    let extends = call.callee().name == "extend";
    if given.is_none() && !extends {
        return None;
    }
    let options = options(module, given)?;
    let mut policy = Policy::new("got", call.line);
    policy.attempts = retries(module, options.option("limit"), 2.0);
    (policy.delay, policy.jitter) = match options.option("calculateDelay") {
        Some(delay) if !module.reaches(delay, &["computedvalue"]) => {
            // got applies `limit` only by passing a `computedValue` of 0.
            let function = module.helper(delay).unwrap_or_else(|| module.resolve(delay));
            let can_stop = |node: Ref| {
                matches!(node.kind, Kind::Branch | Kind::Switch | Kind::Throw) || node.name == "&&"
            };
            let is_zero = function.kid(1).text == "0";
            policy.attempts = match function.is(Kind::Function)
                && !is_zero
                && !module.reach(function).into_iter().any(can_stop)
            {
                true => Attempts::Endless,
                false => Attempts::Unknown,
            };
            let shape = module.shape_of_function(delay);
            (shape.delay, shape.jitter)
        }
        _ if options.mentions(&["calculatedelay"]) => (Delay::Unknown, true),
        _ => (
            Delay::exponential(options.option("backoffLimit").is_some()),
            options.option("noise").is_none_or(|noise| module.number(noise) != Some(0.0)),
        ),
    };
    let statuses =
        options.option("statusCodes").map(|list| module.statuses(list)).unwrap_or_default();
    policy.retries_client_errors = statuses.into_iter().any(is_client_error);
    policy.repeats_writes = !module.says("idempoten")
        && options
            .option("methods")
            .is_some_and(|list| module.resolve(list).mentions(&["post", "patch"]));
    let makes = |node: &Ref<'a>| extends && std::ptr::eq(node.kid(1), call);
    let all = module.root.every(Kind::Assign).take_while(|_| extends && module.spend(8));
    let clients = all.filter(makes).map(|node| node.kid(0).text).collect();
    Some(Usage { clients, ..Usage::new(policy, fixes::GOT) })
}
