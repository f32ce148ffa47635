//! Counters that are set back, left behind or not moved on the way to a retry.

use super::bounds;
use super::fixes;
use super::loops::{Cycle, RETRY_NAMES};
use super::module::Ref;
use super::outcomes::Split;
use super::paths::{End, Path, Step};
use super::syntax::Kind;
use crate::finding::{Flaw, Rule};
use crate::text::has;

/// Counters of data, which start again with each attempt.
const AMOUNTS: &[&str] =
    &["offset", "size", "byte", "length", "received", "written", "page", "index"];

fn flaw(cycle: &Cycle, line: usize, message: String) -> Flaw {
    let fix = fixes::hand_written(cycle.module.language, Rule::CounterReset);
    Flaw { head: cycle.node.line, ..Flaw::new(Rule::CounterReset, line, message, fix) }
}

/// Finds a loop that is meant to count its attempts, and can come round without counting.
pub fn uncounted(cycle: &Cycle) -> Option<Flaw> {
    let counter = cycle.counter()?;
    let is_stuck = cycle.module.never_changes(counter);
    let skips = |path: &&Path| is_stuck || path.end == End::Continue;
    let moves = |path: &Path| {
        path.nodes().any(|node| {
            matches!(node.kind, Kind::Assign | Kind::Update) && node.kid(0).text == counter.text
        })
    };
    cycle
        .again
        .iter()
        .filter(skips)
        .find(|path| !moves(path) && cycle.limit(path).endless != 0 && !cycle.advances(path))?;
    let message = match is_stuck {
        true => format!("`{}` never changes, so this loop can retry forever", counter.name),
        false => format!(
            "a `continue` leaves `{}` as it is, so this loop can retry forever",
            counter.name
        ),
    };
    let flaw = fixes::unbounded(cycle.module.language, cycle.node.line, message);
    Some(Flaw { doubtful: !is_stuck, ..flaw })
}

/// Finds a counter that is a parameter, and whose new value the next call does not get.
pub fn left_behind(cycle: &Cycle) -> Option<Flaw> {
    cycle.again.iter().find_map(|path| {
        let site = path.site()?;
        let repeats = path.failed() || bounds::new_arguments(cycle, site).is_empty();
        let counter =
            path.nodes().filter(|node| node.is(Kind::Update)).map(|update| update.kid(0)).find(
                |counter| {
                    (path.failed() || counter.mentions(RETRY_NAMES))
                        && cycle.is_left_behind(path, counter)
                        && path.tests().any(|test| test.uses(counter.text))
                },
            )?;
        let message = format!(
            "the new value of `{}` is not passed on, so this can retry forever",
            counter.name
        );
        (repeats && cycle.limit(path).endless != 0).then(|| flaw(cycle, site.line, message))
    })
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
        let compares = |test: Ref| test.every(Kind::Binary).any(|binary| binary.uses(counter));
        has(counter, RETRY_NAMES) && tests.any(|test| test.uses(counter))
            || !has(counter, AMOUNTS) && cycle.again.iter().flat_map(Path::tests).any(compares)
    };
    let is_reset = |node: Ref| {
        let counter = node.kid(0).text;
        node.is(Kind::Assign)
            && cycle.node.every(Kind::Update).any(|update| {
                update.kid(0).text == counter
                    && match update.name {
                        "+=" | "++" | "+" => matches!(node.kid(1).text, "0" | "1" | ""),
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
    // One at the limit itself is not, unless the path moves on to another request.
    let follows_progress = |reset: Ref, stays: bool| {
        let about_failure = |test| {
            module.split(test) != Split::UNKNOWN
                || stays && test.is(Kind::Binary) && test.kid(0).text == reset.kid(0).text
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
        let stays = || is_retry && !cycle.advances(path) && !cycle.changes_the_request(path);
        let is_earned = |node| {
            follows_progress(node, false) && (!is_reset(node) || follows_progress(node, stays()))
        };
        path.steps
            .iter()
            .skip(from)
            .find_map(|step| match *step {
                Step::Run(node) if is_earned(node) => None,
                // Go's `var attempts int`.
                Step::Run(node) if node.text.starts_with("var ") => {
                    node.kids.iter().find(|kid| is_reset(kid))
                }
                Step::Run(node) if is_reset(node) => Some(node),
                Step::Run(call) if call.is(Kind::Call) => {
                    let statements =
                        &module.helper(call).filter(|_| !cycle.is_attempt(call))?.kid(1).kids;
                    statements.iter().find(|node| is_reset(node) && !node.kid(0).kids.is_empty())
                }
                _ => None,
            })
            .filter(|reset| cycle.limit_without(path, reset.kid(0).text).endless != 0)
    })?;
    let counter = culprit.kid(0).name;
    let message = format!("`{counter}` is reset on the way to a retry, so this can retry forever");
    Some(flaw(cycle, culprit.line, message))
}
