//! Failures that are handed to code which will make the call again: a queue, or a new sign-in. The
//! way back is out of sight, so only the function that hands the failure over is judged.

use super::fixes;
use super::module::{Module, Ref};
use super::outcomes::{ANY, DENIED, NETWORK, SERVER, Split, caught_by};
use super::paths::{Path, Step};
use super::recursion::parameters;
use super::syntax::Kind;
use super::walker::Walker;
use crate::finding::{Flaw, Rule};
use crate::text::{has, words};

const PUTTING: &[&str] =
    &["push", "unshift", "append", "appendleft", "put", "put_nowait", "enqueue", "requeue", "add"];
const OTHER_QUEUES: &[&str] = &["dead", "dlq", "fail", "err", "result", "out", "done", "event"];
const LIMITS: &[&str] = &["retri", "retry", "tries", "attempt", "count", "max", "deadline", "once"];
const SIGNING_IN: &[&str] = &["login", "log_in", "auth", "token", "session", "signin", "sign_in"];
const NOT_SIGNING_IN: &[&str] = &[
    "error",
    "exception",
    "clear",
    "remove",
    "delete",
    "invalidate",
    "reset",
    "redirect",
    "raise",
];

pub fn flaws<'a>(module: &Module<'a>, calls: impl Iterator<Item = Ref<'a>>) -> Vec<Flaw> {
    let flaw = |call: Ref<'a>| {
        let message = if is_put_back(module, call) {
            "a failed call goes back on its queue, and no limit on that is in sight"
        } else if signs_in_unguarded(module, call) {
            "each 401 signs in again, which has no end if the sign-in's own 401 comes back here"
        } else {
            return None;
        };
        let fix = fixes::hand_written(module.language, Rule::UnboundedRetry);
        let flaw = Flaw::new(Rule::UnboundedRetry, call.line, message.to_owned(), fix);
        Some(Flaw { doubtful: true, ..flaw })
    };
    calls.filter_map(flaw).collect()
}

/// The paths through a call's function, as far as the call, with the outcomes that lead there.
fn ways_to<'a>(module: &Module<'a>, call: Ref<'a>) -> Vec<Path<'a>> {
    let Some(function) = module.function_around(call) else { return Vec::new() };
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
fn is_put_back<'a>(module: &Module<'a>, call: Ref<'a>) -> bool {
    let (callee, item) = (call.callee(), call.kid(1));
    let queue = callee.kid(0);
    let is_unlimited = |path: &Path<'a>| {
        let is_remote = path.tests().any(|test| test.mentions(&["status"]))
            || module.function_around(call).is_some_and(|function| module.calls_out(function));
        path.failed()
            && path.outcomes & (NETWORK | SERVER) != 0
            && is_remote
            && !path.nodes().any(|node| node.is(Kind::Name) && has(node.name, LIMITS))
    };
    PUTTING.iter().any(|verb| callee.name.eq_ignore_ascii_case(verb))
        && callee.mentions(&["queue"])
        && !has(queue.name, OTHER_QUEUES)
        && call.arguments().len() == 1
        && (module.is_parameter(item) || module.values(item).any(|made| made.uses(queue.text)))
        && ways_to(module, call).iter().any(is_unlimited)
}

/// Whether a call signs in after every 401, and may send its own request through the same function.
fn signs_in_unguarded<'a>(module: &Module<'a>, call: Ref<'a>) -> bool {
    let callee = call.callee();
    let may_come_back = |function: Ref<'a>| {
        // A hook is given each response, and so those of the sign-in too.
        let is_hook = parameters(function).any(|it| matches!(it.name, "response" | "resp" | "res"));
        is_hook || module.helper(call).is_none()
    };
    let is_about_outcome = |test: Ref<'a>| {
        let joints = test.all().filter(|node| matches!(node.name, "and" | "&&" | "or" | "||"));
        let mut parts = joints.flat_map(|it| &it.kids).chain([test]);
        test.is(Kind::Empty) || parts.all(|it| module.split(it) != Split::UNKNOWN)
    };
    let is_unguarded =
        |path: &Path<'a>| path.outcomes == DENIED && path.tests().all(is_about_outcome);
    !callee.kids.is_empty()
        && has(callee.name, SIGNING_IN)
        && !has(callee.name, NOT_SIGNING_IN)
        && !words(callee.name).first().is_some_and(|verb| matches!(&**verb, "is" | "set" | "on"))
        && module.is_own(callee.kid(0))
        && module.function_around(call).is_some_and(may_come_back)
        && ways_to(module, call).iter().any(is_unguarded)
}
