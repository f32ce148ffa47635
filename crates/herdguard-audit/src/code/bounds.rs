//! How many attempts a hand-written retry makes.

use super::loops::{Cycle, RETRY_NAMES};
use super::module::Ref;
use super::outcomes::{CLIENT, is_error};
use super::paths::{Path, Step};
use super::recursion;
use super::syntax::Kind;
use crate::policy::Attempts;
use crate::text::{has, words};

const CLOCKS: &[&str] = &[
    "deadline",
    "elapsed",
    "monotonic",
    "time.time",
    "time()",
    ".now",
    "since(",
    "expire",
    "ctx.",
    "context()",
    "aborted",
    "perf_counter",
    "remaining",
    "end_time",
    "endtime",
];
pub const LIMITERS: &[&str] = &[
    "retry", "retries", "_tries", "maxtries", "attempt", "backoff", "budget", "breaker", "give",
    "policy", "exhaust",
];
const NOT_LOGS: &[&str] = &["login", "logon", "logout", "logic", "alog", "blog", "ology"];

/// The parameters to which a recursive call gives a new value.
pub fn passed_anew<'a>(cycle: &Cycle<'_, 'a>, call: Ref<'a>) -> Vec<&'a str> {
    new_arguments(cycle, call).into_iter().map(|(name, _)| name).collect()
}

pub fn new_arguments<'a>(cycle: &Cycle<'_, 'a>, call: Ref<'a>) -> Vec<(&'a str, Ref<'a>)> {
    let link = cycle.link_back(call).filter(|_| !cycle.intercepts);
    let given = link.map(|link| recursion::arguments(cycle.module, link)).unwrap_or_default();
    given.into_iter().filter(|(name, value)| value.text != *name).collect()
}

/// Whether a call logs, counts or calculates, and so decides nothing.
pub fn only_reports(call: Ref) -> bool {
    let callee = call.callee();
    let reports = |word: &String| {
        matches!(&**word, "min" | "minimum" | "pow") || word.contains("log") && !has(word, NOT_LOGS)
    };
    callee.mentions(&["print", "console", "warn", "fmt.", "metric", "labels", "stats", "math."])
        || callee.mentions(&["log", "min", "pow"]) && words(callee.text).iter().any(reports)
}

/// Whether a call hands the decision to stop to other code, which can raise.
pub fn may_raise<'a>(cycle: &Cycle<'_, 'a>, call: Ref<'a>) -> bool {
    let module = cycle.module;
    if cycle.recurses(call) || module.is_http(call) || module.is_parameter(call.callee()) {
        return false;
    }
    match module.helper(call) {
        Some(helper) => helper.every(Kind::Throw).next().is_some() && !module.calls_out(helper),
        None => {
            let callee = call.callee();
            let counted = call
                .arguments()
                .iter()
                .any(|node| node.is(Kind::Name) && node.mentions(RETRY_NAMES))
                || module.is_foreign(call) && is_handed_a_counter(cycle, call);
            if module.is_wait(call) {
                // A wait that is not told how long keeps its own count.
                return module.is_foreign(call) && call.positional(0).is_none();
            }
            !only_reports(call)
                && (counted
                    || has(callee.text, LIMITERS)
                    || has(callee.name, &["handle", "check", "throw", "raise"])
                        && callee.name != "raise_for_status")
        }
    }
}

/// `next(hosts)` or `keys.pop(0)`, as against `options.pop("name")`.
pub fn takes_the_next(call: Ref) -> bool {
    call.is(Kind::Call)
        && (call.callee().text == "next"
            || matches!(call.callee().name, "pop" | "popleft" | "shift")
                && !call.kid(1).is(Kind::Text))
}

/// Whether a call is handed only the error or the response, and so says what kind it is.
pub fn inspects_the_failure(call: Ref) -> bool {
    let is_failure = |name: Ref| is_error(name) || name.text == "e" || name.mentions(&["res"]);
    let about = |node: Ref| node.every(Kind::Name).any(is_failure);
    call.arguments().iter().any(about)
        && call.arguments().iter().all(|node| {
            about(node) || !node.is(Kind::Name) || node.name.starts_with(char::is_uppercase)
        })
}

fn is_handed_a_counter<'a>(cycle: &Cycle<'_, 'a>, call: Ref<'a>) -> bool {
    let counts = |name: Ref<'a>| {
        cycle.module.definitions(name).iter().any(|node| node.is(Kind::Update))
            || cycle.node.is(Kind::Each) && cycle.node.kid(2).text == name.text
    };
    call.arguments().iter().any(|node| counts(if node.is(Kind::Pair) { node.kid(0) } else { node }))
}

/// Whether a condition is about the count or the clock, and not about the failure.
pub fn is_only_a_bound<'a>(cycle: &Cycle<'_, 'a>, test: Ref<'a>) -> bool {
    match (test.kind, test.name) {
        (Kind::Empty | Kind::Constant | Kind::Number, _) => true,
        (Kind::Binary, "and" | "&&" | "or" | "||") | (Kind::Not, _) => {
            test.kids.iter().all(|side| {
                let split = cycle.module.split(side);
                is_only_a_bound(cycle, side) || split.yes & split.no & CLIENT == 0
            })
        }
        (Kind::Binary, _) => {
            test.every(Kind::Name).any(|name| has(name.name, RETRY_NAMES))
                && !test.mentions(&["status", "code"])
                || test.mentions(CLOCKS)
                || cycle.module.is_parameter(test.kid(0)) && matches!(test.kid(1).text, "0" | "1")
                || counters(cycle).any(|counter| test.uses(counter))
        }
        _ => std::ptr::eq(test, cycle.condition()) || test.mentions(&["ctx.", "time.after"]),
    }
}

fn counters<'a>(cycle: &Cycle<'_, 'a>) -> impl Iterator<Item = &'a str> {
    let variable = cycle.node.is(Kind::Each).then(|| cycle.node.kid(2).text);
    cycle.node.every(Kind::Update).map(|update| update.kid(0).text).chain(variable)
}

pub fn attempts(cycle: &Cycle) -> Attempts {
    let (module, over) = (cycle.module, cycle.node.kid(0));
    if cycle.has_a_range() {
        let end = |index| over.positional(index).map(|node| module.number(node));
        return Attempts::calls(match (end(0), end(1)) {
            (Some(from), Some(to)) => {
                let step = end(2).unwrap_or(Some(1.0)).filter(|step| *step != 0.0);
                from.zip(to).zip(step).map(|((from, to), step)| ((to - from) / step).abs().ceil())
            }
            (Some(to), None) => to,
            _ => module.number(over),
        });
    }
    if cycle.again.iter().any(|path| cycle.limit(path).endless != 0) {
        return Attempts::Endless;
    }
    let first = cycle.again.first();
    Attempts::calls(first.and_then(|path| count(cycle, path)))
}

/// The calls that a counter allows, where it starts from a number and moves by one.
fn count<'a>(cycle: &Cycle<'_, 'a>, path: &Path<'a>) -> Option<f64> {
    let module = cycle.module;
    let mut earlier: Vec<&str> = Vec::new();
    for step in &path.steps {
        let (test, held) = match *step {
            Step::Test(test, held) => (test, held),
            Step::Run(node) => {
                earlier.extend(node.every(Kind::Update).map(|update| update.kid(0).text));
                continue;
            }
            _ => continue,
        };
        for comparison in test.every(Kind::Binary).filter(|_| !test.is(Kind::Not)) {
            let counter = comparison.kid(0);
            let known = module.definitions(counter);
            let moves = cycle.node.is(Kind::Function) && module.is_parameter(counter)
                || known.iter().any(|node| node.is(Kind::Update));
            let start = known
                .iter()
                .rfind(|node| node.start < cycle.body().start && !node.is(Kind::Update));
            let start = start.and_then(|node| module.number(node.kids.last()?));
            let (true, Some(start), Some(limit)) = (moves, start, module.number(comparison.kid(1)))
            else {
                continue;
            };
            let inclusive = match (comparison.name, held) {
                ("<=" | ">=", true) | ("<" | ">", false) => 1.0,
                ("<" | ">" | "!=" | "!==", true) | ("<=" | ">=" | "==" | "===", false) => 0.0,
                _ => continue,
            };
            // A test after the call lets one call through before it, unless that one is counted.
            let first = test.start < cycle.body().start
                || cycle
                    .body()
                    .every(Kind::Call)
                    .find(|call| module.is_http(call) || module.sdk(call).is_some())
                    .is_some_and(|call| test.start < call.start);
            let extra =
                f64::from(u8::from(!first)) - f64::from(u8::from(earlier.contains(&counter.text)));
            return Some((limit - start).abs() + inclusive + extra);
        }
    }
    None
}
