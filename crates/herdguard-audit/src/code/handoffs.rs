//! Failures that are handed to code which will make the call again: a queue, or a new sign-in. The
//! way back is out of sight, so only the function that hands the failure over is judged.

use super::bounds::only_reports;
use super::fixes;
use super::module::{Module, Ref};
use super::outcomes::{ANY, DENIED, NETWORK, SERVER, Split, caught_by};
use super::paths::{Path, Step};
use super::recursion::parameters;
use super::syntax::Kind;
use super::walker::Walker;
use crate::finding::Flaw;
use crate::text::has;

const PUTTING: &[&str] =
    &["push", "unshift", "append", "appendleft", "put", "put_nowait", "enqueue", "requeue", "add"];
const OTHER_QUEUES: &[&str] = &["dead", "dlq", "fail", "err", "result", "out", "done", "event"];
const LIMITS: &[&str] = &["retri", "retry", "tries", "attempt", "count", "max", "deadline", "once"];
const SIGNING_IN: &[&str] = &["login", "log_in", "signin", "sign_in", "authenticat", "reauth"];
const RENEWING: &[&str] = &["refresh", "renew", "get", "fetch", "obtain", "init"];
const ADDRESSES: &[&str] = &["url", "uri", "path", "endpoint", "method"];

/// Each call that is judged costs a walk through its function.
const MAX_CALLS: usize = 32;

/// Each flaw, with the function that has it.
pub fn flaws<'a>(
    module: &Module<'a>,
    calls: impl Iterator<Item = Ref<'a>>,
) -> Vec<(Ref<'a>, Flaw)> {
    let flaw = |call: Ref<'a>| {
        let function = module.function_around(call)?;
        let message = if puts_on_a_queue(call) && is_put_back(module, function, call) {
            "a failed call goes back on its queue, and no limit on that is in sight"
        } else if signs_in(module, call) && is_unguarded(module, function, call) {
            "each 401 signs in again, which has no end if the sign-in's own 401 comes back here"
        } else {
            return None;
        };
        let flaw = fixes::unbounded(module.language, call.line, message.to_owned());
        Some((function, Flaw { doubtful: true, ..flaw }))
    };
    let candidates = calls.filter(|call| puts_on_a_queue(call) || signs_in(module, call));
    candidates.take(MAX_CALLS).filter_map(flaw).collect()
}

/// Whether a call adds to a queue of work, and not to one of results or of failures.
pub fn puts_on_a_queue(call: Ref) -> bool {
    let callee = call.callee();
    call.is(Kind::Call)
        && PUTTING.iter().any(|verb| callee.name.eq_ignore_ascii_case(verb))
        && callee.mentions(&["queue"])
        && !has(callee.kid(0).name, OTHER_QUEUES)
}

fn signs_in<'a>(module: &Module<'a>, call: Ref<'a>) -> bool {
    let (callee, name) = (call.callee(), call.callee().name);
    let renews = has(name, &["token", "session"]) && has(name, RENEWING);
    !callee.kids.is_empty()
        && (renews || has(name, SIGNING_IN))
        && !has(name, &["error", "fail", "required", "show", "redirect"])
        && module.is_own(callee.kid(0))
}

/// The paths through a call's function, as far as the call, with the outcomes that lead there.
fn ways_to<'a>(module: &Module<'a>, function: Ref<'a>, call: Ref<'a>) -> Vec<Path<'a>> {
    let mut loops = function.all().filter(|node| matches!(node.kind, Kind::While | Kind::Each));
    let start = loops.find(|node| node.kid(1).encloses(call)).unwrap_or(function);
    let makes_it =
        |step: &Step| matches!(step, Step::Run(node) | Step::Test(node, _) if node.encloses(call));
    let narrow = |outcomes, step: &Step<'a>| match *step {
        Step::Test(test, true) => outcomes & module.split(test).yes,
        Step::Test(test, false) => outcomes & module.split(test).no,
        Step::Caught(types) => outcomes & caught_by(types),
        _ => outcomes,
    };
    let cut = |mut path: Path<'a>| {
        path.steps.truncate(path.steps.iter().position(makes_it)?);
        path.outcomes = path.steps.iter().fold(ANY, narrow);
        Some(path)
    };
    let paths = Walker::new(module, start, &[]).paths(ANY);
    paths.into_iter().flatten().filter_map(cut).collect()
}

/// Whether a call puts what its function was given, or took from the queue, back after an outage.
fn is_put_back<'a>(module: &Module<'a>, function: Ref<'a>, call: Ref<'a>) -> bool {
    let (queue, item) = (call.callee().kid(0), call.kid(1));
    let is_unlimited = |path: &Path<'a>| {
        path.failed()
            && path.outcomes & (NETWORK | SERVER) != 0
            && (path.tests().any(|test| test.mentions(&["status"])) || module.calls_out(function))
            && !path.nodes().any(|node| node.is(Kind::Name) && has(node.name, LIMITS))
    };
    call.arguments().len() == 1
        && (module.is_parameter(item) || module.values(item).any(|made| made.uses(queue.text)))
        && ways_to(module, function, call).iter().any(is_unlimited)
}

/// Whether a sign-in follows every 401, and may send its own request through the same function.
fn is_unguarded<'a>(module: &Module<'a>, function: Ref<'a>, call: Ref<'a>) -> bool {
    // A hook is given each response, and so those of the sign-in too.
    let is_hook = parameters(function).any(|it| matches!(it.name, "response" | "resp" | "res"));
    let may_come_back = match module.helper(call) {
        Some(helper) => is_hook && helper.every(Kind::Call).any(|call| !only_reports(call)),
        None => is_hook || parameters(function).any(|it| has(it.name, ADDRESSES)),
    };
    let is_about_outcome = |test: Ref<'a>| {
        let joints = test.all().filter(|node| matches!(node.name, "and" | "&&" | "or" | "||"));
        let mut parts = joints.flat_map(|it| &it.kids).chain([test]);
        test.is(Kind::Empty) || parts.all(|it| module.split(it) != Split::UNKNOWN)
    };
    let always_follows =
        |path: &Path<'a>| path.outcomes == DENIED && path.tests().all(is_about_outcome);
    may_come_back && ways_to(module, function, call).iter().any(always_follows)
}
