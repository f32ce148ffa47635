//! go-retryablehttp and cenkalti/backoff, with their defaults.

use super::module::{Module, Ref};
use super::syntax::Kind;
use super::{Usage, fixes};
use crate::policy::{Attempts, Delay, Policy};

pub fn usages<'a>(module: &Module<'a>) -> Vec<Usage<'a>> {
    let package = alias(module, "/go-retryablehttp\"").unwrap_or("retryablehttp");
    let makes = |node: &Ref| {
        let callee = node.kid(1).callee();
        callee.kid(0).text == package && matches!(callee.name, "NewClient" | "Client")
    };
    let clients = module.root.every(Kind::Assign).filter(makes).map(|node| client(module, node));
    clients.chain(module.calls.iter().filter_map(|call| backoff(module, call))).collect()
}

/// A `backoff.Retry` whose policy never says stop.
fn backoff<'a>(module: &Module<'a>, call: Ref<'a>) -> Option<Usage<'a>> {
    if !matches!(call.callee().text, "backoff.Retry" | "backoff.RetryNotify")
        || !module.says("cenkalti/backoff")
    {
        return None;
    }
    let given = call.positional(1)?;
    let scope = module.function_around(call)?;
    let clears = |node: Ref| {
        node.kid(0).name == "MaxElapsedTime"
            && node.kid(0).kid(0).text == given.text
            && node.kid(1).text == "0"
    };
    let endless = match module.resolve(given).callee().name {
        "NewConstantBackOff" | "ZeroBackOff" => true,
        "NewExponentialBackOff" => {
            module.spend(scope.text.len() / 8) && scope.every(Kind::Assign).any(clears)
        }
        _ => false,
    };
    let counts = module.reach(call.kid(1)).iter().any(|node| node.is(Kind::Update));
    let policy = Policy { attempts: Attempts::Endless, ..Policy::new("backoff.Retry", call.line) };
    (endless && !counts).then(|| Usage::new(policy, fixes::CENKALTI_BACKOFF))
}

/// The name that an import gives to the package whose quoted path ends so.
fn alias<'a>(module: &Module<'a>, ending: &str) -> Option<&'a str> {
    let imports = module.root.kids.iter().filter(|node| node.text.starts_with("import"));
    let renames = |spec: &Ref| spec.kid(0).is(Kind::Name) && spec.kid(1).text.ends_with(ending);
    imports.flat_map(|node| node.all()).find(renames).map(|spec| spec.kid(0).text)
}

fn client<'a>(module: &Module<'a>, assignment: Ref<'a>) -> Usage<'a> {
    let (variable, made) = (assignment.kid(0).text, assignment.kid(1));
    let scope = module.function_around(assignment).unwrap_or(module.root);
    let field = |name: &str| {
        let sets = |node: &Ref| node.kid(0).name == name && node.kid(0).kid(0).text == variable;
        let set = scope.every(Kind::Assign).take_while(|_| module.spend(8)).filter(sets).last();
        set.map(|node| node.kid(1)).or(made.option(name))
    };
    let default_retries = if made.callee().name == "NewClient" { 4.0 } else { 0.0 };
    let mut policy = Policy::new("go-retryablehttp", assignment.line);
    policy.attempts = Attempts::retries(
        field("RetryMax").map_or(Some(default_retries), |count| module.number(count)),
    );
    let (least, most) = (field("RetryWaitMin"), field("RetryWaitMax"));
    let level = least.zip(most).is_some_and(|(least, most)| least.text == most.text);
    (policy.delay, policy.jitter) =
        match field("Backoff").filter(|backoff| backoff.name != "DefaultBackoff") {
            Some(backoff) if backoff.name.ends_with("JitterBackoff") => (Delay::Growing, !level),
            Some(_) => (Delay::Unknown, false),
            None if least.or(most).is_some_and(|wait| wait.text == "0") => (Delay::None, false),
            None if level => (Delay::Fixed, false),
            None => (Delay::Growing, false),
        };
    policy.repeats_writes = field("CheckRetry").is_none() && module.writes(scope);
    Usage { clients: vec![variable], ..Usage::new(policy, fixes::RETRYABLEHTTP) }
}
