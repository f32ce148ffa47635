//! Limits that cannot stop anything. They are judged by themselves, so the way back to the call may
//! be out of sight, as it is with a queue or another file.

use super::bounds::only_reports;
use super::changes::names_a_count_of_attempts;
use super::fixes;
use super::handoffs::puts_on_a_queue;
use super::module::{Module, Ref};
use super::syntax::Kind;
use crate::finding::Flaw;
use crate::text::has;

const GIVING_UP: &[&str] =
    &["abort", "giving up", "give up", "gave up", "exceeded", "exhausted", "too many", "reached"];
const TIMERS: &[&str] = &["settimeout", "schedule", "call_later", "afterfunc"];

/// Each limit that is judged may cost a look through the whole file.
const MAX_CHECKS: usize = 32;

/// A branch that compares a count of attempts with its limit.
struct Check<'a> {
    branch: Ref<'a>,
    function: Ref<'a>,
    counter: Ref<'a>,
    /// Whether the branch's first arm is taken once the limit is reached.
    is_at_limit: bool,
}

/// Each flaw, with the function that has it.
pub fn flaws<'a>(
    module: &Module<'a>,
    nodes: impl Iterator<Item = Ref<'a>>,
) -> Vec<(Ref<'a>, Flaw)> {
    let checks = nodes.filter_map(|node| Check::of(module, node));
    let flaw = |check: Check<'a>| {
        let name = check.counter.name;
        let message = if check.only_logs() {
            format!("the limit on `{name}` is only logged, so this can retry forever")
        } else if check.never_counts(module) {
            format!("nothing in this file moves `{name}`, so its limit may never be reached")
        } else {
            return None;
        };
        let flaw = fixes::unbounded(module.language, check.branch.line, message);
        Some((check.function, Flaw { doubtful: true, ..flaw }))
    };
    checks.take(MAX_CHECKS).filter_map(flaw).collect()
}

fn does_nothing_but_log(code: Ref) -> bool {
    match code.kind {
        Kind::Block => code.kids.iter().all(does_nothing_but_log),
        Kind::Call => only_reports(code) && !code.callee().mentions(&["fatal", "panic"]),
        _ => false,
    }
}

fn queues(call: Ref) -> bool {
    puts_on_a_queue(call) || call.is(Kind::Call) && has(call.callee().name, TIMERS)
}

impl<'a> Check<'a> {
    fn of(module: &Module<'a>, branch: Ref<'a>) -> Option<Self> {
        let test = branch.kid(0).kid(0);
        let counter = test.kid(0);
        let compares = branch.is(Kind::Branch)
            && test.is(Kind::Binary)
            && matches!(test.name, "<" | "<=" | ">" | ">=")
            && !matches!(test.kid(1).text, "0" | "1")
            && names_a_count_of_attempts(counter)
            && !has(counter.name, &["max", "limit", "after", "delay", "wait", "time"]);
        let function = compares.then(|| module.function_around(branch)).flatten()?;
        Some(Self { branch, function, counter, is_at_limit: test.name.starts_with('>') })
    }

    /// It says that it gives up, and then goes on to queue the retry all the same.
    fn only_logs(&self) -> bool {
        let body = self.branch.kid(0).kid(1);
        let is_elsewhere = |test: Ref| !self.branch.encloses(test) && test.uses(self.counter.text);
        let follows = |call: Ref| call.start > self.branch.start && !self.branch.encloses(call);
        self.is_at_limit
            && self.branch.kids.len() == 1
            && body.mentions(GIVING_UP)
            && does_nothing_but_log(body)
            && !self.function.every(Kind::Binary).any(is_elsewhere)
            && self.function.all().any(|call| queues(call) && follows(call))
    }

    /// The count is a member that this file never raises, nor hands to anything that might.
    fn never_counts(&self, module: &Module<'a>) -> bool {
        let holder = self.counter.kid(0);
        let may_move = |node: Ref<'a>| match node.kind {
            Kind::Update => node.kid(0).name == self.counter.name,
            Kind::Assign => node.kid(0).name == self.counter.name && node.kid(1).text != "0",
            Kind::Pair => node.name == self.counter.name && node.kid(0).text != "0",
            Kind::Call => {
                (node.callee().kid(0).text == holder.text || node.kid(1).text == holder.text)
                    && !only_reports(node)
                    && module.helper(node).is_none()
                    && has(node.callee().name, &["retr", "attempt", "incr", "bump"])
            }
            _ => false,
        };
        let is_queued_again = |call: Ref<'a>| {
            let is_given = call.arguments().iter().any(|given| given.text == holder.text);
            let is_past_limit = self.is_at_limit && self.branch.kid(0).encloses(call);
            queues(call) && !is_past_limit && (is_given || module.is_own(holder))
        };
        holder.is(Kind::Name)
            && holder.kids.is_empty()
            && self.function.all().any(is_queued_again)
            && !module.root.all().any(may_move)
    }
}
