//! Hand-written retries, as loops and as recursion.
//!
//! Code is a retry if a failed call can lead to another round and a successful one cannot. That
//! is what sets it apart from pagination, polling, consumers and event loops.

use super::delays::SERVER_HINTS;
use super::module::{Module, Ref};
use super::outcomes::{CLIENT, NETWORK, SERVER, SUCCESS, Split, THROTTLED, is_error};
use super::paths::{End, Path, Step, Walker};
use super::stacks::Layer;
use super::syntax::{EMPTY, Kind};
use super::{bounds, fixes};
use crate::finding::Flaw;
use crate::policy::{Attempts, Delay, Policy};
use crate::text::{has, words};

pub const RETRY_NAMES: &[&str] = &["retry", "tries", "attempt"];
const REMOTE_WORDS: &[&str] = &["api", "fetch", "request", "download", "upload", "upstream"];
const TRANSIENT: &[&str] = &[
    "timeout",
    "timedout",
    "econn",
    "connection",
    "network",
    "transient",
    "retryable",
    "should_retry",
    "shouldretry",
    "ratelimit",
    "unavailable",
];
const NETWORK_ERRORS: &[&str] = &[
    "request",
    "http",
    "connection",
    "ratelimit",
    "urlerror",
    "apierror",
    "apiexception",
    "network",
    "unavailable",
    "transport",
];

/// A loop or a recursive function, with the ways in which it comes round again.
pub struct Cycle<'m, 'a> {
    pub module: &'m Module<'a>,
    pub node: Ref<'a>,
    pub again: Vec<Path<'a>>,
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
    // Sending again at once after one particular error is a correction, such as a fallback.
    if policy.delay == Delay::None && cycle.again.iter().all(|path| cycle.is_special_case(path)) {
        return None;
    }
    let attempts = if was_reset { Attempts::Endless } else { policy.attempts };
    if was_reset {
        // The reset is the cause, and is reported already.
        policy.attempts = Attempts::Unknown;
    }
    flaws.extend(policy.judge(|rule| fixes::hand_written(module.language, rule).to_owned()));
    Some(Layer { subject: policy.subject, line: node.line, code: node, attempts })
}

impl<'m, 'a> Cycle<'m, 'a> {
    fn of(module: &'m Module<'a>, node: Ref<'a>) -> Option<Self> {
        let mut cycle = Self { module, node, again: Vec::new() };
        let candidate = match node.kind {
            Kind::While => true,
            Kind::Each => cycle.counts_attempts(),
            Kind::Function => {
                !node.name.is_empty() && cycle.body().all().any(|call| cycle.recurses(call))
            }
            _ => false,
        };
        if !(candidate && module.spend(node.text.len() / 8) && cycle.is_remote()) {
            return None;
        }
        let recursive = node.is(Kind::Function);
        cycle.again =
            Walker { module, promises: recursive }.paths(cycle.condition(), cycle.body())?;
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

    /// A call to this function, or a timer that is handed it.
    pub fn recurses(&self, call: Ref<'a>) -> bool {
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
        let counts = matches!(over.callee().name, "range" | "xrange" | "count")
            || self.module.number(over).is_some()
            || over.is(Kind::Name) && over.mentions(&["delays", "retries", "attempts", "backoff"]);
        let picks = |call: Ref<'a>| self.module.is_http(call) && call.uses(variable.text);
        counts && (variable.mentions(RETRY_NAMES) || !self.body().all().any(picks))
    }

    /// Waiting for a server to come up is polling, in which a failure is the expected answer.
    fn awaits_readiness(&self) -> bool {
        let function =
            self.module.function_around(self.body()).map_or("", |function| function.name);
        self.module.reaches(self.body(), &["/health", "/ready", "/ping", "/livez"])
            || has(function, &["_ready", "wait_for", "waitfor", "wait_until", "waituntil"])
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

    /// Whether the path is for one particular error, and not for an upstream in trouble.
    fn is_special_case(&self, path: &Path<'a>) -> bool {
        let picks = |test: Ref<'a>, held: bool| {
            let examines = test.every(Kind::Name).any(|name| is_error(name) || name.text == "e");
            (examines || held && !bounds::is_only_a_bound(self, test))
                && self.module.split(test) == Split::UNKNOWN
                && !self.module.reaches(test, TRANSIENT)
        };
        let after = path.steps.iter().skip(self.failure_at(path).unwrap_or(0));
        after.into_iter().any(|step| matches!(*step, Step::Test(test, held) if picks(test, held)))
    }

    fn is_remote(&self) -> bool {
        let (module, body) = (self.module, self.body());
        let handles_network = |node: Ref<'a>| match node.kind {
            Kind::Catch => node.kid(0).mentions(NETWORK_ERRORS),
            Kind::Arm => {
                node.kid(0).mentions(&["status"]) && module.split(node.kid(0)) != Split::UNKNOWN
            }
            _ => false,
        };
        // A general helper, which retries whatever it is given.
        let general = || {
            module.function_around(body).is_some_and(|function| {
                let outer = module.function_around(function).map_or("", |outer| outer.name);
                has(function.name, &["retr"]) || has(outer, &["retr"])
            }) && body.every(Kind::Call).any(|call| module.is_parameter(call.callee()))
                && body
                    .every(Kind::Catch)
                    .all(|catch| !catch.kid(0).mentions(&["oserror", "permission"]))
        };
        let sounds_remote = |call: Ref<'a>| {
            !self.recurses(call)
                && words(call.callee().text)
                    .iter()
                    .take(8)
                    .any(|word| REMOTE_WORDS.contains(&&**word))
        };
        module.calls_out(body)
            || body.all().any(handles_network)
            || general()
            || body.every(Kind::Call).any(sounds_remote)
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
            let sets = |node: &Ref| {
                node.is(Kind::Assign) && flag.is(Kind::Name) && node.kid(0).text == flag.text
            };
            let Some(last) = path.code().filter(sets).last() else { continue };
            // The call's own result ends `while response is None`; a field of it is a poll.
            let result =
                last.kid(1).is(Kind::Call) && self.module.calls_out(last.kid(1)) && !path.failed();
            if last.kid(1).truth().map_or(ends_on && result, |value| value == ends_on) {
                return true;
            }
        }
        false
    }

    /// Whether a variable has a new value at each attempt.
    fn changes(&self, name: Ref<'a>) -> bool {
        let is_target = |node: Ref<'a>| node.kid(0).text == name.text;
        let feeds_itself = |node: Ref<'a>| node.is(Kind::Assign) && node.kid(1).uses(name.text);
        self.node.is(Kind::Each) && self.node.kid(2).uses(name.text)
            || self.module.definitions(name).iter().any(|node| {
                self.node.encloses(node)
                    && is_target(node)
                    && (node.is(Kind::Update) || feeds_itself(node))
            })
            || self.node.is(Kind::Function)
                && self
                    .body()
                    .all()
                    .any(|call| bounds::passed_anew(self, call).contains(&name.text))
    }

    fn policy(&self) -> Policy {
        let module = self.module;
        let subject = if self.node.is(Kind::Function) { "this recursion" } else { "this loop" };
        let mut policy = Policy::new(subject, self.node.line);
        policy.attempts = bounds::attempts(self);
        let hidden_wait = self.read_delay(&mut policy);

        let on =
            |outcomes| self.again.iter().filter(move |path| path.outcomes & outcomes == outcomes);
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
        policy.retries_client_errors = on(CLIENT).filter(unsorted).any(|path| !path.assumed);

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
        let ambiguous = |path: &Path<'a>| {
            path.outcomes & (NETWORK | SERVER) != 0 && !unsent(path) && !self.is_special_case(path)
        };
        policy.repeats_writes = self.again.iter().any(ambiguous) && module.writes(self.body());
        policy
    }

    /// Fills in the delay, and says whether any of it is decided out of sight.
    fn read_delay(&self, policy: &mut Policy) -> bool {
        let module = self.module;
        let waits_of = |path: &Path<'a>| -> Vec<Ref<'a>> {
            let all = path.nodes().chain(self.node.kid(2).all());
            all.filter(|call| {
                module.is_wait(call) && (call.callee().name == "setTimeout" || !self.recurses(call))
            })
            .collect()
        };
        // A helper that is named for retries, or is handed the count, may do the waiting.
        let may_wait = |path: &Path<'a>| {
            path.nodes().any(|call| {
                call.is(Kind::Call)
                    && !self.recurses(call)
                    && module.helper(call).is_none()
                    && !bounds::only_reports(call)
                    && has(
                        call.callee().text,
                        &["retry", "backoff", "limiter", "throttl", "acquire", "handle"],
                    )
            }) || path.code().any(|node| node.text.starts_with("<-"))
        };
        let hurried = [NETWORK, SERVER, THROTTLED].into_iter().any(|outcomes| {
            let mut paths =
                self.again.iter().filter(|path| path.outcomes & outcomes != 0).peekable();
            paths.peek().is_some() && paths.all(|path| waits_of(path).is_empty() && !may_wait(path))
        });
        let mut waits: Vec<_> = self.again.iter().flat_map(waits_of).collect();
        waits.sort_by_key(|wait| wait.start);
        waits.dedup_by_key(|wait| wait.start);
        let shapes: Vec<_> = waits
            .iter()
            .map(|wait| (wait.line, module.shape(wait, |name| self.changes(name))))
            .collect();
        let hidden =
            shapes.iter().any(|(_, shape)| shape.hidden) || self.again.iter().any(may_wait);
        if hurried {
            policy.delay = Delay::None;
        } else if !hidden {
            let worst = [Delay::Uncapped, Delay::Growing, Delay::Fixed]
                .into_iter()
                .find_map(|delay| shapes.iter().find(|(_, shape)| shape.delay == delay));
            if let Some((line, shape)) = worst {
                policy.delay = shape.delay;
                policy.delay_line = Some(*line);
                policy.jitter = shapes.iter().any(|(_, shape)| shape.jitter);
            }
        }
        hidden
    }
}
