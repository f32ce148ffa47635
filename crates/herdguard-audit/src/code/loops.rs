//! Hand-written retries, as loops and as recursion.
//!
//! Code is a retry if a failed call can lead to another round and a successful one cannot. That
//! is what sets it apart from pagination, polling, consumers and event loops.

use super::delays::SERVER_HINTS;
use super::module::{Module, Ref};
use super::outcomes::{
    ANY, CLIENT, GATEWAY, NETWORK, NOT_FOUND, SERVER, SUCCESS, THROTTLED, outcome_of,
};
use super::paths::{End, Path, Step, Walker};
use super::remote::Evidence;
use super::stacks::Layer;
use super::syntax::{EMPTY, Kind};
use super::{bounds, fixes};
use crate::finding::Flaw;
use crate::policy::{Attempts, Delay, Policy};
use crate::text::has;

pub const RETRY_NAMES: &[&str] = &["retry", "tries", "attempt"];
/// A loop or a recursive function, with the ways in which it comes round again.
pub struct Cycle<'m, 'a> {
    pub module: &'m Module<'a>,
    pub node: Ref<'a>,
    pub again: Vec<Path<'a>>,
    /// Whether it is an axios interceptor, which is called for each failure, its own included.
    pub intercepts: bool,
    evidence: Evidence,
}

pub fn audit<'a>(module: &Module<'a>, node: Ref<'a>, flaws: &mut Vec<Flaw>) -> Option<Layer<'a>> {
    let cycle = Cycle::of(module, node)?;
    let is_retry = cycle.again.iter().all(Path::failed);
    let reset = bounds::reset(&cycle, is_retry);
    let was_reset = reset.is_some();
    flaws.extend(reset);
    if !is_retry || cycle.awaits_readiness() {
        return None;
    }
    let mut policy = cycle.policy();
    let awaits_a_thing = cycle.again.iter().all(|path| path.outcomes & !NETWORK == NOT_FOUND);
    let polls = awaits_a_thing || cycle.is_named(&["poll"]) && !cycle.is_named(&["retry"]);
    let attempts = if was_reset { Attempts::Endless } else { policy.attempts };
    if (cycle.evidence == Evidence::Weak || polls) && attempts != Attempts::Endless {
        return None;
    }
    let node = cycle.node;
    // Sending again at once after one particular error is a correction, such as a fallback.
    let corrects = |path| cycle.is_special_case(path) || cycle.changes_the_request(path);
    let at_once =
        policy.delay == Delay::None || cycle.again.iter().all(|path| cycle.waits(path).is_empty());
    if at_once && cycle.again.iter().all(corrects) {
        return None;
    }
    if was_reset {
        // The reset is the cause, and is reported already.
        policy.attempts = Attempts::Unknown;
    }
    flaws.extend(policy.judge(|rule| fixes::hand_written(module.language, rule).to_owned()));
    Some(Layer { subject: policy.subject, line: node.line, code: node, attempts })
}

impl<'m, 'a> Cycle<'m, 'a> {
    fn of(module: &'m Module<'a>, node: Ref<'a>) -> Option<Self> {
        let intercepts =
            node.is(Kind::Call) && node.callee().text.ends_with(".interceptors.response.use");
        let node =
            if intercepts { module.helper(node.kid(2)).unwrap_or(node.kid(2)) } else { node };
        let mut cycle =
            Self { module, node, again: Vec::new(), intercepts, evidence: Evidence::None };
        let candidate = match node.kind {
            Kind::While => true,
            Kind::Each => cycle.counts_attempts(),
            Kind::Function => {
                (intercepts || !node.name.is_empty())
                    && cycle.body().all().any(|call| cycle.recurses(call))
            }
            _ => false,
        };
        if !(candidate && module.spend(node.text.len() / 8)) {
            return None;
        }
        cycle.evidence = cycle.evidence();
        if cycle.evidence == Evidence::None {
            return None;
        }
        let start = if intercepts { ANY & !SUCCESS } else { ANY };
        let recursive = node.is(Kind::Function);
        cycle.again =
            Walker { module, promises: recursive }.paths(start, cycle.condition(), cycle.body())?;
        let mut again = std::mem::take(&mut cycle.again);
        again.retain(|path| match recursive {
            true => path.nodes().any(|call| cycle.recurses(call)),
            false => matches!(path.end, End::Open | End::Continue) && !cycle.is_ended_by(path),
        });
        let work: usize = again.iter().flat_map(Path::code).map(|node| node.text.len() / 2).sum();
        cycle.again = again;
        (module.spend(work) && cycle.again.iter().any(Path::failed)).then_some(cycle)
    }

    pub fn body(&self) -> Ref<'a> {
        self.node.kid(1)
    }

    pub fn condition(&self) -> Ref<'a> {
        if self.node.is(Kind::While) { self.node.kid(0) } else { &EMPTY }
    }

    /// Whether the condition is like `attempt.Next()`, which can both count and wait.
    pub fn iterates(&self) -> bool {
        self.condition().every(Kind::Call).any(|call| has(call.callee().name, &["next", "ongoing"]))
    }

    /// A call to this function, or a timer that is handed it.
    pub fn recurses(&self, call: Ref<'a>) -> bool {
        if self.intercepts {
            let is_config = |name: Ref| name.name == "config";
            let sends = self.module.is_http(call)
                || call.callee().kids.is_empty()
                    && !self.module.is_foreign(call)
                    && self.module.helper(call).is_none();
            return call.is(Kind::Call)
                && sends
                && (is_config(call.kid(1)) || is_config(self.module.resolve(call.kid(1))));
        }
        let is_own = |name: Ref<'a>| {
            name.name == self.node.name
                && self.module.helper(name).is_some()
                // A method and the global function that it wraps may share a name.
                && (!name.kids.is_empty() || !self.is_method())
        };
        self.node.is(Kind::Function)
            && call.is(Kind::Call)
            && (is_own(call.callee()) || call.callee().name == "setTimeout" && is_own(call.kid(1)))
    }

    fn is_method(&self) -> bool {
        matches!(self.node.kid(0).kid(0).text, "self" | "cls")
            || self.node.text.starts_with("func (")
    }

    /// Whether a `for` runs over attempts, and not over things to fetch or hosts to try.
    fn counts_attempts(&self) -> bool {
        let (over, variable) = (self.node.kid(0), self.node.kid(2));
        let indexes = over.arguments().iter().any(|end| {
            end.callee().text == "len"
                && !end.mentions(&["delay", "wait", "backoff", "retr", "sleep"])
        });
        let counts = matches!(over.callee().name, "range" | "xrange" | "count") && !indexes
            || self.module.number(over).is_some()
            || over.is(Kind::Name) && over.mentions(&["delays", "retries", "attempts", "backoff"]);
        let picks = |call: Ref<'a>| self.module.is_http(call) && call.uses(variable.text);
        self.module.timer(over, self.node).is_some()
            || counts && (variable.mentions(RETRY_NAMES) || !self.body().all().any(picks))
    }

    /// The step at which the path is known to follow a failure.
    pub fn failure_at(&self, path: &Path<'a>) -> Option<usize> {
        path.steps.iter().position(|step| match *step {
            Step::Caught(_) => true,
            Step::Test(test, true) => self.module.split(test).yes & SUCCESS == 0,
            Step::Test(test, false) => self.module.split(test).no & SUCCESS == 0,
            Step::Run(_) => false,
        })
    }

    /// Whether the path makes the loop's condition false, as `done = True` does.
    fn is_ended_by(&self, path: &Path<'a>) -> bool {
        let mut clauses = vec![self.condition()];
        while let Some(clause) = clauses.pop() {
            let (flag, ends_on) = match (clause.kind, clause.name) {
                (Kind::Binary, "and" | "&&") => {
                    clauses.extend(&clause.kids);
                    continue;
                }
                (Kind::Binary, "is" | "==" | "===") if clause.kid(1).truth() == Some(false) => {
                    (clause.kid(0), true)
                }
                (Kind::Not, _) => (clause.kid(0), true),
                _ => (clause, false),
            };
            let value = |node: Ref<'a>| match node.kid(0).text {
                _ if !(node.is(Kind::Assign) && flag.is(Kind::Name)) => None,
                target if target == flag.text => Some(node.kid(1)),
                target if target == flag.kid(0).text => node.kid(1).option(flag.name),
                _ => None,
            };
            let Some(last) = path.code().filter_map(value).last() else { continue };
            // The call's own result ends `while response is None`; a field of it is a poll.
            let result = last.is(Kind::Call) && self.module.calls_out(last) && !path.failed();
            if last.truth().map_or(ends_on && result, |value| value == ends_on) {
                return true;
            }
        }
        false
    }

    /// Whether the path names a client error and treats it as it does an outage. One that has a
    /// branch to itself is more often waited out or corrected.
    fn lists_a_client_error(&self, path: &Path<'a>) -> bool {
        let retried = path.outcomes & CLIENT;
        let mut named =
            path.tests().flat_map(|test| test.all()).flat_map(|node| self.module.statuses(node));
        retried != 0
            && path.outcomes & SERVER != 0
            && named.any(|status| outcome_of(status) & retried != 0)
            && !self.changes_the_request(path)
    }

    fn policy(&self) -> Policy {
        let module = self.module;
        let subject = if self.node.is(Kind::Function) { "this recursion" } else { "this loop" };
        let mut policy = Policy::new(subject, self.node.line);
        policy.attempts = bounds::attempts(self);
        let hidden_wait = self.read_delay(&mut policy);

        // A condition that cannot be read may be what sorts the failures.
        let sorts = |test: Ref<'a>| {
            let split = module.split(test);
            split.yes & split.no & CLIENT != 0 && !bounds::is_only_a_bound(self, test)
        };
        let delegates = |path: &Path<'a>| {
            path.nodes()
                .filter(|node| node.is(Kind::Call))
                .any(|call| bounds::may_raise(self, call))
        };
        let unsorted = |path: &&Path<'a>| !path.tests().any(sorts) && !delegates(path);
        // A call that is out of sight may raise for a 4xx, and leave it to the handler.
        let sees_statuses = self.body().all().any(|call| module.is_http(call))
            || self.body().every(Kind::Catch).next().is_none();
        let on_client_errors =
            |path: &&Path<'a>| path.outcomes & CLIENT == CLIENT || self.lists_a_client_error(path);
        policy.retries_client_errors = sees_statuses
            && self
                .again
                .iter()
                .filter(on_client_errors)
                .filter(unsorted)
                .any(|path| !path.assumed);

        let names_429 = |path: &Path<'a>| {
            path.outcomes & THROTTLED != 0
                && path.steps.iter().any(|step| match *step {
                    Step::Test(test, _) => {
                        test.all().any(|node| module.statuses(node).contains(&429.0))
                    }
                    Step::Caught(types) => types.mentions(&["ratelimit", "toomany"]),
                    Step::Run(_) => false,
                })
        };
        policy.ignores_retry_after = !hidden_wait
            && self.again.iter().any(names_429)
            && !module.reaches(self.body(), SERVER_HINTS);

        // A connection that was never made sent nothing.
        let unsent = |path: &Path| {
            path.steps.iter().any(|step| {
            matches!(step, Step::Caught(types) if types.mentions(&["connecterror", "connecttimeout"]))
        })
        };
        // Query services take a POST and shed load with a 504, so a gateway error is not enough.
        let ambiguous = |path: &Path<'a>| {
            path.outcomes & (NETWORK | SERVER) & !GATEWAY != 0
                && !unsent(path)
                && !self.is_special_case(path)
        };
        policy.repeats_writes = self.again.iter().any(ambiguous) && module.writes(self.body());
        policy
    }
}
