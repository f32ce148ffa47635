//! Calls that may end a retry, as they keep or are given a count.

use super::{DEADLINES, Judge, SIGNING_IN};
use crate::code::Language;
use crate::code::bounds::{LIMITERS, inspects_the_failure, only_reports, takes_the_next};
use crate::code::changes::{COUNTERS, How};
use crate::code::delays::{SERVER_HINTS, WAITS};
use crate::code::module::Ref;
use crate::code::outcomes::is_error;
use crate::code::paths::{Path, Step};
use crate::code::syntax::Kind;
use crate::text::has;

/// Words of functions that sort a failure or work out a delay, and so count nothing.
const NOT_COUNTING: &[&str] = &[
    "indexof",
    "includes",
    "contains",
    "retryable",
    "retriable",
    "jitter",
    "calc",
    "duration",
    "interval",
];

impl<'a> Judge<'_, '_, 'a> {
    /// Whether a plain function is given an error, and nothing with which to count.
    pub(super) fn is_stateless(&self, call: Ref<'a>) -> bool {
        let may_count = |given: Ref| {
            given.mentions(LIMITERS)
                || given.mentions(DEADLINES)
                || given.mentions(&["start", "state"])
        };
        call.callee().kids.is_empty()
            && self.cycle.module.is_foreign(call)
            && call.arguments().iter().any(is_error)
            && !call.arguments().iter().any(may_count)
            && !self.is_handed_a_counter(call)
    }

    /// Whether a call is to a retry policy that is out of sight.
    pub(super) fn is_limiter(&self, call: Ref<'a>) -> bool {
        let (module, callee) = (self.cycle.module, call.callee());
        let stateless = self.is_stateless(call)
            || inspects_the_failure(call)
                && (callee.kids.is_empty()
                    || module.is_foreign(call) && !module.is_own(callee.kid(0)));
        module.helper(call).is_none()
            && !only_reports(call)
            // It retries what it is given, which is a layer of its own.
            && !call.kid(1).is(Kind::Function)
            && !callee.is(Kind::Call)
            && !has(callee.name, NOT_COUNTING)
            && !callee.mentions(SERVER_HINTS)
            && (has(callee.kid(0).callee().name, LIMITERS) && !matches!(callee.name, "then" | "catch") || has(callee.name, LIMITERS) && !stateless)
    }

    fn is_handed_a_counter(&self, call: Ref<'a>) -> bool {
        let moves = |node: Ref<'a>| {
            self.changes.iter().filter(|change| change.is_of(node)).any(|change| match change.how {
                How::By(_) => true,
                How::Somehow => has(change.variable, COUNTERS) || change.variable.len() == 1,
                _ => false,
            })
        };
        call.arguments().iter().any(|node| {
            moves(if matches!(node.kind, Kind::Pair | Kind::Update | Kind::Binary) {
                node.kid(0)
            } else {
                node
            })
        })
    }

    /// Whether a call on the path can end the retry, by raising or by giving Go an error.
    pub(super) fn is_stopped_by_a_call(&self, path: &Path<'a>) -> bool {
        let (cycle, module) = (self.cycle, self.cycle.module);
        let failure = cycle.failure_at(path).unwrap_or(0);
        path.steps.iter().enumerate().any(|(place, step)| {
            let (Step::Run(code) | Step::Test(code, _)) = *step else { return false };
            let can_fail = module.language != Language::Go
                || code.is(Kind::Assign) && code.kid(0).all().any(is_error);
            code.all().any(|node| match node.kind {
                // An inner loop is not followed, and this one can leave the outer.
                Kind::While | Kind::Each => {
                    place >= failure
                        && path.failed()
                        && module.spend(node.text.len() / 8)
                        && node.all().any(|node| matches!(node.kind, Kind::Throw | Kind::Return))
                }
                // Both raise when nothing is left.
                Kind::Call if takes_the_next(node) => module.language == Language::Python,
                Kind::Call => can_fail && self.may_stop(node, place >= failure),
                _ => false,
            })
        })
    }

    fn may_stop(&self, call: Ref<'a>, after_failure: bool) -> bool {
        let (cycle, module, callee) = (self.cycle, self.cycle.module, call.callee());
        if cycle.recurses(call)
            || module.is_http(call)
            || only_reports(call) && module.helper(call).is_none()
        {
            return false;
        }
        if !after_failure && !self.is_handed_a_counter(call) && !callee.mentions(LIMITERS) {
            return false;
        }
        if let Some(helper) = module.helper(call) {
            let leaves = |node: Ref| {
                node.is(Kind::Throw) || node.is(Kind::Return) && module.language == Language::Go
            };
            let stops = |arm: Ref<'a>| {
                let test = arm.kid(0);
                let is_given = || {
                    test.every(Kind::Name)
                        .any(|name| module.is_parameter(name) && name.kids.is_empty())
                };
                let is_about_status = test.is(Kind::Binary) && module.comparison(test).is_some();
                !is_about_status
                    && (self.is_handed_a_counter(call) && is_given() || self.counts(test))
            };
            let is_pause = |call: Ref<'a>| {
                call.is(Kind::Call) && self.is_limiter(call) && !module.is_wait(call)
            };
            return module.spend(helper.text.len() / 8)
                && !module.calls_out(helper)
                && (!has(callee.name, SIGNING_IN) || helper.every(Kind::Update).next().is_some())
                && (helper.all().any(leaves) && helper.every(Kind::Arm).any(stops)
                    || helper.all().any(is_pause));
        }
        if module.is_wait(call) {
            // A wait that is not told how long keeps its own count.
            return after_failure
                && module.is_foreign(call)
                && call.positional(0).is_none()
                && !has(callee.name, SIGNING_IN)
                || callee.kid(0).mentions(LIMITERS);
        }
        let inherited = !callee.kids.is_empty() && module.is_own(callee.kid(0));
        let takes_a_count = module.is_foreign(call)
            && !cycle.is_attempt(call)
            && !has(callee.name, WAITS)
            && !has(callee.name, NOT_COUNTING);
        !module.is_parameter(callee)
            && (takes_a_count && self.is_handed_a_counter(call)
                || self.is_limiter(call) && !cycle.is_attempt(call)
                || after_failure
                    && inherited
                    && has(callee.name, &["handle", "check", "throw", "raise"]))
    }
}
