//! Hand-written retries, as loops and as recursion.
//!
//! Code is a retry if a failed call can lead to another round and a successful one cannot. That
//! is what sets it apart from consumers and event loops. Where both can, as in pagination, only a
//! failure that can come round forever is reported.

use super::delays::SERVER_HINTS;
use super::module::{Module, Ref};
use super::outcomes::{
    ANY, CLIENT, DENIED, GATEWAY, NETWORK, NOT_FOUND, OTHER_STATUS, SERVER, SUCCESS, THROTTLED,
    outcome_of,
};
use super::paths::{End, Path, Step};
use super::recursion::{self, CallGraph, Link};
use super::remote::Evidence;
use super::stacks::Layer;
use super::syntax::{EMPTY, Kind};
use super::walker::Walker;
use super::{bounds, fixes, resets};
use crate::finding::{Flaw, Rule};
use crate::policy::{Attempts, Delay, Policy};
use crate::text::has;

pub const RETRY_NAMES: &[&str] = &["retry", "tries", "attempt"];

/// A loop or a recursive function, with the ways in which it comes round again.
pub struct Cycle<'m, 'a> {
    pub module: &'m Module<'a>,
    pub node: Ref<'a>,
    pub again: Vec<Path<'a>>,
    /// The paths on which it may stop after a failure.
    pub giving_up: Vec<Path<'a>>,
    /// Whether it is an axios interceptor, which is called for each failure, its own included.
    pub intercepts: bool,
    pub links: Vec<Link<'a>>,
    /// Whether a call that succeeds can end it.
    finishes: bool,
    evidence: Evidence,
}

/// Judges the loops and the recursive functions among `nodes`, and gives the retries among them.
pub fn audit<'a>(
    module: &Module<'a>,
    nodes: impl Iterator<Item = Ref<'a>>,
    flaws: &mut Vec<Flaw>,
) -> Vec<Layer<'a>> {
    let graph = CallGraph::new(module);
    let (mut layers, mut judged) = (Vec::new(), Vec::new());
    for mut cycle in nodes.filter_map(|node| Cycle::of(module, &graph, node)) {
        // Functions that call each other are one retry, whichever of them it is entered by.
        let again = std::mem::take(&mut cycle.again).into_iter();
        let is_new =
            |path: &Path<'a>| !cycle.links_on(path).any(|link| judged.contains(&link.target.start));
        cycle.again = again.filter(is_new).collect();
        let known = flaws.len();
        let uncounted = resets::uncounted(&cycle);
        layers.extend(cycle.judge(flaws));
        if !flaws.iter().skip(known).any(|flaw| flaw.rule.runs_away()) {
            flaws.extend(uncounted);
        }
        if flaws.len() > known && module.spend(judged.len()) {
            judged.push(cycle.node.start);
        }
    }
    layers
}

impl<'m, 'a> Cycle<'m, 'a> {
    fn of(module: &'m Module<'a>, graph: &CallGraph<'a>, node: Ref<'a>) -> Option<Self> {
        let intercepts =
            node.is(Kind::Call) && node.callee().text.ends_with(".interceptors.response.use");
        let (node, links) = match node.kind {
            Kind::Call if intercepts => {
                let given = node.kid(2);
                let named =
                    if given.callee().name == "bind" { given.callee().kid(0) } else { given };
                let handler = module.helper(named).unwrap_or(given);
                let instance = node.callee().kid(0).kid(0).kid(0);
                (handler, recursion::replays(module, instance, handler))
            }
            Kind::Function => (node, graph.ways_back(module, node)),
            Kind::While | Kind::Each => (node, Vec::new()),
            _ => return None,
        };
        let (again, evidence) = (Vec::new(), Evidence::None);
        let mut cycle = Self {
            module,
            node,
            again,
            giving_up: Vec::new(),
            intercepts,
            links,
            finishes: false,
            evidence,
        };
        let candidate = match node.kind {
            Kind::While => true,
            Kind::Each => cycle.counts_attempts(),
            _ => !cycle.links.is_empty(),
        };
        if !(candidate && module.spend(node.text.len() / 8)) {
            return None;
        }
        cycle.evidence = cycle.evidence();
        if cycle.evidence == Evidence::None {
            return None;
        }
        let start = if intercepts { ANY & !SUCCESS } else { ANY };
        let Some(paths) = Walker::new(module, node, &cycle.links).paths(start) else {
            module.unjudged.set(module.unjudged.get().or(Some(node.line)));
            return None;
        };
        let (again, ended): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| match path.end {
            End::Open | End::Continue => !node.is(Kind::Function) && !cycle.is_ended_by(path),
            end => end == End::Again,
        });
        let work: usize = again.iter().flat_map(Path::code).map(|node| node.text.len() / 2).sum();
        if again.is_empty() || !module.spend(work) {
            return None;
        }
        let is_done =
            |path: &Path<'a>| !path.failed() && path.end != End::Throw && cycle.attempts_on(path);
        let sets = |name: Ref<'a>| module.definitions(name).iter().any(|made| node.encloses(made));
        cycle.finishes = ended.iter().any(is_done) || cycle.condition().every(Kind::Name).any(sets);
        cycle.again = again;
        cycle.giving_up = ended.into_iter().filter(|path| path.outcomes != SUCCESS).collect();
        Some(cycle)
    }

    fn judge(&mut self, flaws: &mut Vec<Flaw>) -> Option<Layer<'a>> {
        flaws.extend(self.endless_agent());
        let reset = resets::left_behind(self)
            .or_else(|| resets::reset(self, self.again.iter().all(Path::failed)));
        let was_reset = reset.is_some();
        flaws.extend(reset);
        if !self.again.iter().any(Path::failed) {
            return None;
        }
        if self.awaits_readiness() {
            // A 429 or a 401 is not what a server that is starting answers.
            self.again.retain(|path| path.outcomes & !(THROTTLED | DENIED) == 0);
            flaws.extend(self.runaways(true).into_iter().filter(|_| !was_reset));
            return None;
        }
        let (failures, mut others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.again).into_iter().partition(Path::failed);
        // A function that starts itself again whatever happened is not retrying.
        let is_shared = |path: &Path<'a>| {
            path.site().is_some()
                && others.iter().any(|other| {
                    other.entered().map(|call| call.start).eq(path.entered().map(|call| call.start))
                })
        };
        self.again = failures.into_iter().filter(|path| !is_shared(path)).collect();
        others.retain(|path| path.site().is_none() || self.attempts_on(path));
        if self.again.is_empty() {
            return None;
        }
        if others.is_empty() {
            return self.judge_retry(was_reset, flaws);
        }
        if !was_reset
            && self.evidence == Evidence::Strong
            && (self.finishes || self.node.is(Kind::Function))
        {
            // A failure that merely falls through may never happen, as the call may raise for it.
            let is_meant = |path: &Path<'a>| {
                path.end != End::Open
                    || !self.waits(path).is_empty()
                    || path.steps.iter().any(|step| matches!(step, Step::Caught(_)))
            };
            let pages =
                others.iter().all(|path| self.advances(path)) && self.again.iter().any(is_meant);
            // A loop that counts its attempts is meant to stop.
            let counts = self.counter().is_some();
            let again = std::mem::take(&mut self.again).into_iter();
            let repeats = |path: &Path<'a>| path.site().is_some() || !self.advances(path);
            self.again = again.filter(repeats).collect();
            flaws.extend(self.runaways(!pages && !counts));
        }
        None
    }

    fn judge_retry(&self, was_reset: bool, flaws: &mut Vec<Flaw>) -> Option<Layer<'a>> {
        let mut policy = self.policy();
        let awaits_a_thing = self.again.iter().all(|path| path.outcomes & !NETWORK == NOT_FOUND);
        let polls = awaits_a_thing || self.is_named(&["poll"]) && !self.is_named(&["retry"]);
        let attempts = if was_reset { Attempts::Endless } else { policy.attempts };
        // A delay that grows shows a retry, whatever is called.
        let backs_off = matches!(policy.delay, Delay::Growing | Delay::Uncapped);
        if (self.evidence == Evidence::Weak && !backs_off || polls) && attempts != Attempts::Endless
        {
            return None;
        }
        let runaways = if was_reset { Vec::new() } else { self.runaways(false) };
        let corrects = |path| self.is_special_case(path) || self.changes_the_request(path);
        let at_once = policy.delay == Delay::None
            || self.again.iter().all(|path| self.waits(path).is_empty());
        // Signing in again, or settling a conflict, needs no backoff.
        let mends = self.again.iter().all(|path| path.outcomes & !(DENIED | OTHER_STATUS) == 0);
        let is_endless = !runaways.is_empty();
        flaws.extend(runaways);
        if mends || at_once && self.again.iter().all(corrects) {
            return None;
        }
        if was_reset || attempts == Attempts::Endless && !is_endless {
            policy.attempts = Attempts::Unknown;
        }
        let advice =
            policy.judge(|rule| fixes::hand_written(self.module.language, rule).to_owned());
        flaws.extend(
            advice.into_iter().filter(|flaw| !is_endless || flaw.rule != Rule::UnboundedRetry),
        );
        Some(Layer { subject: policy.subject, line: self.node.line, code: self.node, attempts })
    }

    pub fn subject(&self) -> &'static str {
        match self.node.kind {
            _ if self.intercepts => "this interceptor",
            Kind::Function => "this recursion",
            _ => "this loop",
        }
    }

    /// Whether it is a `for` over something that runs out.
    pub fn has_a_range(&self) -> bool {
        let over = self.node.kid(0);
        self.node.is(Kind::Each)
            && over.callee().name != "count"
            && self.module.timer(over, self.node).is_none()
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

    /// The link by which a call starts this function again, now or later.
    pub fn link_back(&self, call: Ref<'a>) -> Option<&Link<'a>> {
        self.links
            .iter()
            .find(|link| std::ptr::eq(link.call, call) && std::ptr::eq(link.target, self.node))
    }

    pub fn recurses(&self, call: Ref<'a>) -> bool {
        self.link_back(call).is_some()
    }

    /// The links that a path follows.
    pub fn links_on(&self, path: &Path<'a>) -> impl Iterator<Item = &Link<'a>> {
        path.entered()
            .filter_map(|call| self.links.iter().find(|link| std::ptr::eq(link.call, call)))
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
            _ => false,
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
            let result = last.is(Kind::Call)
                && !path.failed()
                && (self.module.calls_out(last)
                    || self.attempted().any(|call| std::ptr::eq(call, last)));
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
        let mut policy = Policy::new(self.subject(), self.node.line);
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
                    _ => false,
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
        policy.repeats_writes = self.again.iter().any(ambiguous)
            && (module.writes_in_each_round(self.body())
                || module.is_given_a_write(self.body(), self.attempted()));
        policy
    }
}
