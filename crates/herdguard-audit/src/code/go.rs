//! go-retryablehttp, with its defaults.

use super::module::{Module, Ref};
use super::syntax::Kind;
use super::{Usage, fixes};
use crate::policy::{Attempts, Delay, Policy};

pub fn usages<'a>(module: &Module<'a>) -> Vec<Usage<'a>> {
    let makes = |node: &Ref| {
        matches!(node.kid(1).callee().text, "retryablehttp.NewClient" | "retryablehttp.Client")
    };
    module.root.every(Kind::Assign).filter(makes).map(|node| client(module, node)).collect()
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
