//! What ends a hand-written retry: a counter, a deadline or a helper.

use super::loops::{Cycle, RETRY_NAMES};
use super::module::Ref;
use super::outcomes::{CLIENT, Split, is_error};
use super::paths::{Path, Step};
use super::syntax::Kind;
use super::{Language, fixes};
use crate::finding::{Flaw, Rule};
use crate::policy::Attempts;
use crate::text::has;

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
const LIMITERS: &[&str] =
    &["retry", "tries", "attempt", "backoff", "budget", "breaker", "give", "policy", "exhaust"];

/// The parameters to which a recursive call gives a new value.
pub fn passed_anew<'a>(cycle: &Cycle<'_, 'a>, call: Ref<'a>) -> Vec<&'a str> {
    new_arguments(cycle, call).into_iter().map(|(name, _)| name).collect()
}

pub fn new_arguments<'a>(cycle: &Cycle<'_, 'a>, call: Ref<'a>) -> Vec<(&'a str, Ref<'a>)> {
    if cycle.intercepts || !cycle.recurses(call) {
        return Vec::new();
    }
    let parameters =
        cycle.node.kid(0).kids.iter().filter(|node| !matches!(node.text, "self" | "cls"));
    let skipped = if call.callee().name == "setTimeout" { 2 } else { 0 };
    let arguments = call.arguments().iter().skip(skipped);
    let by_place = parameters.zip(arguments.clone()).filter(|(_, value)| !value.is(Kind::Pair));
    let by_place = by_place.map(|(parameter, value)| (parameter.name, value));
    let by_name =
        arguments.flat_map(|node| node.every(Kind::Pair)).map(|pair| (pair.name, pair.kid(0)));
    by_place.chain(by_name).filter(|(name, value)| value.text != *name).collect()
}

/// Whether a call logs, counts or calculates, and so decides nothing.
pub fn only_reports(call: Ref) -> bool {
    call.callee().mentions(&[
        "log", "print", "console", "warn", "fmt.", "metric", "labels", "stats", "math.", "min",
        "pow",
    ])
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

fn leaves_after_a_failure<'a>(cycle: &Cycle<'_, 'a>, path: &Path<'a>, inner: Ref<'a>) -> bool {
    let mut after = path.steps.iter().skip(cycle.failure_at(path).unwrap_or(0));
    after.any(|step| matches!(step, Step::Run(node) if node.encloses(inner)))
        && cycle.module.spend(inner.text.len() / 8)
        && inner.all().any(|node| matches!(node.kind, Kind::Throw | Kind::Return))
}

/// How far an update moves its counter, if that is a number.
fn stride<'a>(cycle: &Cycle<'_, 'a>, update: Ref<'a>) -> Option<f64> {
    let size = match update.name {
        "++" | "--" => 1.0,
        "+=" | "-=" => cycle.module.number(update.kid(1))?,
        "+" | "-" => cycle.module.number(update.kid(1).kid(1))?,
        _ => return None,
    };
    Some(if update.name.starts_with('-') { -size } else { size })
}

/// Whether the path takes back all that it adds to a counter.
fn is_undone<'a>(cycle: &Cycle<'_, 'a>, path: &Path<'a>, counter: &str) -> bool {
    let moves = |node: Ref| node.is(Kind::Update) && node.kid(0).text == counter;
    let code = path.code().chain([cycle.node.kid(2)]);
    // An update inside another statement may not run.
    let strides: Option<Vec<f64>> = code
        .filter(|node| cycle.module.spend(node.text.len() / 32) && node.all().any(moves))
        .map(|node| stride(cycle, node).filter(|_| moves(node)))
        .collect();
    strides.is_some_and(|strides| strides.len() > 1 && strides.iter().sum::<f64>() == 0.0)
}

fn is_bounded<'a>(cycle: &Cycle<'_, 'a>, path: &Path<'a>) -> bool {
    let module = cycle.module;
    let mut moved: Vec<&str> = Vec::new();
    for node in path.nodes().chain(cycle.node.kid(2).all()) {
        match node.kind {
            Kind::Update if !is_undone(cycle, path, node.kid(0).text) => {
                moved.push(node.kid(0).text)
            }
            Kind::Assign if node.kid(1).uses(node.kid(0).text) => moved.push(node.kid(0).text),
            // A flag such as `retried` allows one more round. The loop's own flag allows them all.
            Kind::Assign
                if node.kid(1).truth().is_some()
                    && (node.kid(1).is(Kind::Number)
                        || !cycle.condition().uses(node.kid(0).text)) =>
            {
                moved.push(node.kid(0).text);
            }
            Kind::Name if cycle.node.is(Kind::Each) && cycle.node.kid(2).encloses(node) => {
                moved.push(node.text)
            }
            Kind::Call if may_raise(cycle, node) => return true,
            // An inner loop is not followed, and this one can leave the outer.
            Kind::While | Kind::Each if leaves_after_a_failure(cycle, path, node) => return true,
            // Both raise when nothing is left.
            Kind::Call if module.language == Language::Python && takes_the_next(node) => {
                return true;
            }
            Kind::Call if matches!(node.callee().name, "append" | "push" | "pop" | "shift") => {
                moved.push(node.callee().kid(0).text);
            }
            Kind::Call => {
                moved.extend(passed_anew(cycle, node));
                let helper = module
                    .helper(node)
                    .filter(|helper| !helper.encloses(node) && module.spend(helper.text.len() / 8));
                let updates = helper.into_iter().flat_map(|helper| helper.every(Kind::Update));
                moved.extend(updates.map(|update| update.kid(0).text));
            }
            _ => {}
        }
    }
    let receives = |test: Ref| test.every(Kind::Receive).next().is_some();
    // Another case of a `select` can end the loop, and so can a function in another file.
    let asks = |call: Ref<'a>| {
        let keeps_state = |helper: Ref<'a>| {
            let changes = |node: Ref| {
                node.is(Kind::Assign) && !node.kid(0).kids.is_empty() || takes_the_next(node)
            };
            module.spend(helper.text.len() / 8)
                && !module.calls_out(helper)
                && helper.all().any(changes)
        };
        (module.is_foreign(call)
            || call.is(Kind::Call) && module.helper(call).is_some_and(keeps_state))
            && !inspects_the_failure(call)
    };
    let decided_elsewhere = path.steps.iter().any(|step| match *step {
        Step::Test(test, held) if receives(test) => !held,
        Step::Test(test, _) => test.all().any(asks),
        _ => false,
    });
    decided_elsewhere
        || cycle.iterates()
        || path.tests().filter(|test| !receives(test)).any(|test| {
            module
                .reach_until(test, |node| {
                    module.is_http(node) || cycle.recurses(node) || is_error(node)
                })
                .iter()
                .any(|node| match node.kind {
                    Kind::Name | Kind::Other if moved.contains(&node.text) => true,
                    Kind::Update => !cycle.node.encloses(node),
                    // A callback that says whether to retry can count.
                    Kind::Assign => {
                        node.kid(0).mentions(&["retry"])
                            && node.kid(1).is(Kind::Call)
                            && module.helper(node.kid(1)).is_none()
                    }
                    Kind::Name => has(node.text, CLOCKS),
                    Kind::Call => {
                        let callee = node.callee();
                        callee.name == "time"
                            || module.helper(node).is_none()
                                && has(callee.text, LIMITERS)
                                && !has(callee.name, &["retryable"])
                    }
                    _ => false,
                })
        })
}

pub fn attempts(cycle: &Cycle) -> Attempts {
    let (module, over) = (cycle.module, cycle.node.kid(0));
    if cycle.node.is(Kind::Each)
        && over.callee().name != "count"
        && module.timer(over, cycle.node).is_none()
    {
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
    // A promise that was made before the loop, and that each attempt races, is a deadline.
    let earlier = |name| module.definitions(name).iter().any(|made| !cycle.node.encloses(made));
    let mut races =
        cycle.body().every(Kind::Call).filter(|call| call.callee().text == "Promise.race");
    if races.any(|race| race.kid(1).kids.iter().any(earlier)) {
        return Attempts::Unknown;
    }
    if !cycle.again.iter().all(|path| is_bounded(cycle, path)) {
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
            Step::Caught(_) => continue,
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

/// Finds a counter that a failure sets back. Polling loops can have this flaw too.
pub fn reset(cycle: &Cycle, is_retry: bool) -> Option<Flaw> {
    let module = cycle.module;
    // Nothing in its body can keep a loop over a range going.
    if cycle.node.is(Kind::Each) && cycle.node.kid(0).callee().name != "count" {
        return None;
    }
    let limits = |counter: &str| {
        let mut tests = cycle.again.iter().flat_map(Path::tests);
        tests.any(|test| test.uses(counter))
    };
    let is_reset = |node: Ref| {
        let counter = node.kid(0).text;
        node.is(Kind::Assign)
            && cycle.node.every(Kind::Update).any(|update| {
                update.kid(0).text == counter
                    && match update.name {
                        "+=" | "++" | "+" => matches!(node.kid(1).text, "0" | "1"),
                        "-=" | "--" | "-" => {
                            node.kid(1).text != "0"
                                && !node.kid(1).text.starts_with('-')
                                && !node.kid(1).is(Kind::Call)
                        }
                        _ => false,
                    }
            })
            && limits(counter)
    };
    // A reset under a condition that is not about the failure is taken to follow real progress.
    let follows_progress = |reset: Ref| {
        let about_failure = |test| {
            module.split(test) != Split::UNKNOWN
                || test.is(Kind::Empty)
                || test.mentions(&["err", "instanceof", "isinstance", "timeout", "e.code"])
        };
        let near =
            |branch: &Ref| branch.encloses(reset) && branch.every(Kind::Try).next().is_none();
        let arms = cycle.body().every(Kind::Branch).filter(near).flat_map(|branch| &branch.kids);
        arms.filter(|arm| arm.start <= reset.start).any(|arm| !about_failure(arm.kid(0)))
    };
    let culprit = cycle.again.iter().filter(|path| path.failed()).find_map(|path| {
        // In a retry, a reset before the failure is known undoes the count just as well.
        let from = if is_retry { 0 } else { cycle.failure_at(path)? };
        path.steps.iter().skip(from).find_map(|step| match *step {
            Step::Run(node) if is_reset(node) && !follows_progress(node) => Some(node),
            _ => None,
        })
    })?;
    let counter = culprit.kid(0).name;
    let message = format!("`{counter}` is reset on the way to a retry, so this can retry forever");
    let fix = fixes::hand_written(module.language, Rule::CounterReset);
    Some(Flaw {
        head: cycle.node.line,
        ..Flaw::new(Rule::CounterReset, culprit.line, message, fix)
    })
}
