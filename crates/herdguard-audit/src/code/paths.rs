//! Lists the ways through a loop's body, each with the outcomes of the call that can lead down it.

use super::Language;
use super::bounds::only_reports;
use super::module::{Module, Ref};
use super::outcomes::{ANY, BAD_STATUS, NETWORK, Outcomes, SUCCESS, Split, caught_by, is_error};
use super::syntax::Kind;
use crate::text::words;

/// Code with more ways through it than this is not judged.
const MAX_PATHS: usize = 400;
const EXITS: &[&str] = &[
    "exit", "Exit", "panic", "Panic", "Fatal", "Fatalf", "Fatalln", "Skip", "Skipf", "fatal",
    "fail", "die",
];

/// `raise_error(response)` does, and `raise_for_status()` and `throwIfAborted()` may not.
fn always_raises(call: Ref) -> bool {
    let words = words(call.callee().name);
    words.first().is_some_and(|verb| verb == "raise" || verb == "throw")
        && words.last().is_some_and(|noun| noun == "error" || noun == "exception")
        && !words.iter().any(|word| matches!(&**word, "if" | "for" | "on" | "unless"))
}

#[derive(Debug, Clone, Copy)]
pub enum Step<'a> {
    Run(Ref<'a>),
    /// A condition, and whether it held.
    Test(Ref<'a>, bool),
    Caught(Ref<'a>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// Reaches the end of the body.
    Open,
    Continue,
    Break,
    Throw,
    Return,
}

#[derive(Debug, Clone)]
pub struct Path<'a> {
    pub steps: Vec<Step<'a>>,
    pub outcomes: Outcomes,
    pub end: End,
    /// Whether a bad status is only assumed to raise, in code that is not visible.
    pub assumed: bool,
}

impl<'a> Path<'a> {
    /// The statements and conditions that are evaluated.
    pub fn code(&self) -> impl Iterator<Item = Ref<'a>> {
        self.steps.iter().filter_map(|step| match *step {
            Step::Run(node) | Step::Test(node, _) => Some(node),
            Step::Caught(_) => None,
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = Ref<'a>> {
        self.code().flat_map(|node| node.all())
    }

    pub fn tests(&self) -> impl Iterator<Item = Ref<'a>> {
        self.steps.iter().filter_map(|step| match *step {
            Step::Test(node, _) => Some(node),
            _ => None,
        })
    }

    pub fn failed(&self) -> bool {
        self.outcomes & SUCCESS == 0
    }

    fn then(&self, step: Step<'a>, outcomes: Outcomes, end: End) -> Option<Self> {
        let outcomes = self.outcomes & outcomes;
        let steps = || self.steps.iter().copied().chain([step]).collect();
        (outcomes != 0).then(|| Self { steps: steps(), outcomes, end, assumed: self.assumed })
    }
}

pub struct Walker<'m, 'a> {
    pub module: &'m Module<'a>,
    /// Whether `promise.catch(handler)` counts as a `try`. It does not in a loop, which a
    /// handler's `return` does not leave.
    pub promises: bool,
}

impl<'a> Walker<'_, 'a> {
    pub fn paths(
        &self,
        outcomes: Outcomes,
        condition: Ref<'a>,
        body: Ref<'a>,
    ) -> Option<Vec<Path<'a>>> {
        let start = Path { steps: Vec::new(), outcomes, end: End::Open, assumed: false };
        let start =
            start.then(Step::Test(condition, true), self.module.split(condition).yes, End::Open)?;
        self.walk(body, vec![start])
    }

    fn walk(&self, node: Ref<'a>, paths: Vec<Path<'a>>) -> Option<Vec<Path<'a>>> {
        let work: usize = paths.iter().map(|path| path.steps.len() / 8 + 1).sum();
        if paths.len() > MAX_PATHS || !self.module.spend(work) {
            return None;
        }
        let (open, mut done): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|path| path.end == End::Open);
        if open.is_empty() {
            return Some(done);
        }
        done.extend(match node.kind {
            Kind::Empty => open,
            Kind::Block => node.kids.iter().try_fold(open, |paths, kid| self.walk(kid, paths))?,
            Kind::Branch | Kind::Switch if self.matters(node) => self.branch(node, open)?,
            Kind::Try => {
                let catches = node.kids.iter().skip(3).map(|catch| (catch.kid(0), catch.kid(1)));
                let paths = self.attempt(node.kid(0), node.kid(1), catches.collect(), open)?;
                let finish = |path: &Path<'a>| path.then(Step::Run(node.kid(2)), ANY, path.end);
                paths.iter().filter_map(finish).collect()
            }
            _ => self.statement(node, open)?,
        });
        Some(done)
    }

    /// A branch that neither jumps nor looks at the outcome is one step, to keep the paths few.
    fn matters(&self, branch: Ref<'a>) -> bool {
        branch.kids.iter().any(|arm| self.module.split(arm.kid(0)) != Split::UNKNOWN)
            || branch.all().any(|node| match node.kind {
                Kind::Return | Kind::Throw | Kind::Break | Kind::Continue | Kind::Try => true,
                Kind::Assign => node.kid(1).truth().is_some(),
                Kind::Call => {
                    self.promises && self.module.helper(node).is_some_and(|own| own.encloses(node))
                }
                _ => false,
            })
    }

    fn branch(&self, node: Ref<'a>, mut rest: Vec<Path<'a>>) -> Option<Vec<Path<'a>>> {
        let mut taken = Vec::new();
        for arm in &node.kids {
            let condition = arm.kid(0);
            if condition.is(Kind::Empty) {
                taken.extend(self.walk(arm.kid(1), std::mem::take(&mut rest))?);
                break;
            }
            let split = self.module.split(condition);
            let fork = |held, outcomes| -> Vec<_> {
                let step = Step::Test(condition, held);
                rest.iter().filter_map(|path| path.then(step, outcomes, End::Open)).collect()
            };
            taken.extend(self.walk(arm.kid(1), fork(true, split.yes))?);
            rest = fork(false, split.no);
            if taken.len() > MAX_PATHS {
                return None;
            }
        }
        if node.name == "select" {
            rest.clear();
            // Waiting on one channel is waiting on them all, and one may be a deadline.
            for path in &mut taken {
                let tested =
                    path.tests().filter(|test| node.encloses(test)).map(|test| test.start).max();
                let later =
                    node.kids.iter().map(|arm| arm.kid(0)).filter(|test| Some(test.start) > tested);
                path.steps.extend(later.map(|test| Step::Test(test, false)));
            }
        }
        for path in taken.iter_mut().filter(|path| node.is(Kind::Switch) && path.end == End::Break)
        {
            path.end = End::Open;
        }
        taken.extend(rest);
        Some(taken)
    }

    fn attempt(
        &self,
        body: Ref<'a>,
        otherwise: Ref<'a>,
        catches: Vec<(Ref<'a>, Ref<'a>)>,
        open: Vec<Path<'a>>,
    ) -> Option<Vec<Path<'a>>> {
        // What comes before the call has run when the call fails.
        let statements =
            if body.is(Kind::Block) { &body.kids[..] } else { std::slice::from_ref(body) };
        let call = statements.iter().position(|statement| self.module.calls_out(statement));
        let call = call.or_else(|| {
            let has_wait = |node: Ref<'a>| node.all().any(|call| self.module.is_wait(call));
            // A timer that is kept in a variable is the attempt's timeout.
            let waits = |node: Ref<'a>| has_wait(node) && !node.every(Kind::Assign).any(has_wait);
            let works = |node: Ref<'a>| node.every(Kind::Call).any(|call| !only_reports(call));
            statements.iter().position(|node| works(node) && !waits(node))
        });
        let before = statements.iter().take(call.unwrap_or(0)).map(Step::Run);
        let visible = body.every(Kind::Call).any(|call| self.module.is_http(call));
        let mut raised: Vec<_> = open.clone();
        for path in &mut raised {
            path.steps.extend(before.clone());
            path.outcomes &= if visible { NETWORK } else { NETWORK | BAD_STATUS };
            path.assumed |= !visible;
        }
        let answered = |path: Path<'a>| {
            let outcomes = path.outcomes & !NETWORK;
            Path { outcomes: if outcomes == 0 { path.outcomes } else { outcomes }, ..path }
        };
        let inside = self.walk(body, open.into_iter().map(answered).collect())?;
        let (thrown, passed): (Vec<_>, Vec<_>) =
            inside.into_iter().partition(|path| path.end == End::Throw);
        raised.extend(thrown.into_iter().filter(Path::failed));
        let mut paths = self.walk(otherwise, passed)?;
        for (types, handler) in catches {
            let caught = caught_by(types);
            let enter = |path: &Path<'a>| path.then(Step::Caught(types), caught, End::Open);
            paths.extend(self.walk(handler, raised.iter().filter_map(enter).collect())?);
            // An unfamiliar type is only some of the failures without an answer.
            raised.iter_mut().for_each(|path| path.outcomes &= !caught | NETWORK);
        }
        raised.retain(|path| path.outcomes != 0);
        paths.extend(raised.into_iter().map(|path| Path { end: End::Throw, ..path }));
        Some(paths)
    }

    fn statement(&self, node: Ref<'a>, mut open: Vec<Path<'a>>) -> Option<Vec<Path<'a>>> {
        let module = self.module;
        let end = match node.kind {
            Kind::Return => End::Return,
            Kind::Throw => End::Throw,
            Kind::Break if node.kids.is_empty() => End::Break,
            Kind::Break => End::Return,
            Kind::Continue => End::Continue,
            Kind::Call if EXITS.contains(&node.callee().name) => End::Return,
            Kind::Call if always_raises(node) => End::Throw,
            _ => End::Open,
        };
        let chain = if node.is(Kind::Return) { node.kid(0) } else { node };
        if self.promises && chain.callee().name == "catch" && chain.kid(1).is(Kind::Function) {
            let catches = vec![(&super::syntax::EMPTY, chain.kid(1).kid(1))];
            return self.attempt(chain.callee().kid(0), &super::syntax::EMPTY, catches, open);
        }
        if self.promises && chain.callee().name == "then" && chain.kid(1).is(Kind::Function) {
            let paths = self.walk(chain.callee().kid(0), open)?;
            return self.walk(chain.kid(1).kid(1), paths);
        }
        // Go reuses `err`, so one check of it says nothing of the next call.
        if node.is(Kind::Assign) && node.kid(1).is(Kind::Call) && node.kid(0).all().any(is_error) {
            open.iter_mut().filter(|path| !path.failed()).for_each(|path| path.outcomes |= NETWORK);
        }
        let raises = module.language != Language::Go
            && !matches!(node.kind, Kind::Branch | Kind::Switch | Kind::Function)
            && node.every(Kind::Call).any(|call| {
                call.callee().name == "raise_for_status" || module.raises_for_status(call)
            });
        let step = Step::Run(node);
        let onward = |path: &Path<'a>| match raises {
            true => [path.then(step, SUCCESS, end), path.then(step, BAD_STATUS, End::Throw)],
            false => [path.then(step, ANY, end), None],
        };
        Some(open.iter().flat_map(onward).flatten().collect())
    }
}
