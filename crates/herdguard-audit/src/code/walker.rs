//! Lists the paths through a loop's body or a function.

use std::cell::RefCell;

use foldhash::HashMap;

use super::Language;
use super::bounds::{only_reports, takes_the_next};
use super::module::{Module, Ref};
use super::outcomes::{
    ANY, BAD_STATUS, NETWORK, OTHER_STATUS, Outcomes, SUCCESS, Split, caught_by, is_error,
};
use super::paths::{End, Path, Step};
use super::recursion::Link;
use super::remote::announces_a_retry;
use super::syntax::{EMPTY, Kind};
use crate::text::words;

/// Past this many, only a few of the paths that are in the same state are followed.
const MANY_PATHS: usize = 64;
const ALIKE_PATHS: usize = 3;
/// Code with more ways through it than this, after that, is not judged.
const MAX_PATHS: usize = 400;
const EXITS: &[&str] = &[
    "exit", "_exit", "Exit", "Goexit", "panic", "Panic", "Panicf", "Panicln", "Fatal", "Fatalf",
    "Fatalln", "Fatalw", "FailNow", "Skip", "Skipf", "fatal", "fail", "die",
];

/// `raise_error(response)` does, and `raise_for_status()` and `throwIfAborted()` may not.
fn always_raises(call: Ref) -> bool {
    let words = words(call.callee().name);
    words.first().is_some_and(|verb| verb == "raise" || verb == "throw")
        && words.last().is_some_and(|noun| noun == "error" || noun == "exception")
        && !words.iter().any(|word| matches!(&**word, "if" | "for" | "on" | "unless"))
}

/// Keeps a few of the paths in each state. Each that is kept is still a real way through.
fn thin(paths: &mut Vec<Path>) {
    let mut alike: HashMap<_, usize> = HashMap::default();
    paths.retain(|path| {
        let place = match path.end {
            End::Again | End::Continue => path.code().last().map_or(0, |node| node.start),
            _ => 0,
        };
        let count = alike.entry((path.outcomes, path.end as u8, place)).or_default();
        *count += 1;
        *count <= ALIKE_PATHS
    });
}

pub struct Walker<'m, 'a> {
    pub module: &'m Module<'a>,
    /// The loop or the function whose rounds are followed.
    pub start: Ref<'a>,
    /// The ways back to a function.
    pub links: &'m [Link<'a>],
    /// Where the functions start that the walk is in.
    pub entered: RefCell<Vec<usize>>,
}

impl<'m, 'a> Walker<'m, 'a> {
    pub fn new(module: &'m Module<'a>, start: Ref<'a>, links: &'m [Link<'a>]) -> Self {
        Self { module, start, links, entered: RefCell::default() }
    }

    pub fn paths(&self, outcomes: Outcomes) -> Option<Vec<Path<'a>>> {
        let condition = if self.start.is(Kind::While) { self.start.kid(0) } else { &EMPTY };
        let start = Path {
            steps: Vec::new(),
            outcomes,
            end: End::Open,
            assumed: false,
            stale_error: false,
        };
        self.walk(self.start.kid(1), self.fork(&[start], condition, true))
    }

    pub fn walk(&self, node: Ref<'a>, mut paths: Vec<Path<'a>>) -> Option<Vec<Path<'a>>> {
        if paths.len() > MANY_PATHS {
            thin(&mut paths);
        }
        let work: usize = paths.iter().map(|path| path.steps.len() / 8 + 1).sum();
        if paths.len() > MAX_PATHS || !self.module.spend(work + self.links.len() / 8) {
            return None;
        }
        let (open, mut done): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|path| path.end == End::Open);
        if open.is_empty() {
            return Some(done);
        }
        done.extend(match node.kind {
            Kind::Empty => open,
            Kind::Block => self.block(node, open)?,
            Kind::Branch | Kind::Switch if self.matters(node) => self.branch(node, open)?,
            Kind::Try => {
                let catches = node.kids.iter().skip(3).map(|catch| (catch.kid(0), catch.kid(1)));
                let paths = self.attempt(node.kid(0), node.kid(1), catches.collect(), open)?;
                if self.leads_back(node.kid(2)) {
                    self.walk(node.kid(2), paths)?
                } else {
                    let finish = |path: &Path<'a>| path.then(Step::Run(node.kid(2)), ANY, path.end);
                    paths.iter().filter_map(finish).collect()
                }
            }
            Kind::While | Kind::Each if self.leads_back(node) || self.jumps_back(node) => {
                self.inner_loop(node, open)?
            }
            _ if self.leads_back(node) => {
                let mut paths = self.expression(node, open)?;
                for path in paths.iter_mut().filter(|path| path.end == End::Open) {
                    path.end = if node.is(Kind::Return) { End::Return } else { End::Open };
                }
                paths
            }
            _ => self.statement(node, open),
        });
        Some(done)
    }

    fn block(&self, block: Ref<'a>, mut paths: Vec<Path<'a>>) -> Option<Vec<Path<'a>>> {
        let mut ended = Vec::new();
        for (place, statement) in block.kids.iter().enumerate() {
            paths = self.walk(statement, paths)?;
            // What follows a timer has run by the time that the timer fires.
            let later = block.kids.iter().skip(place + 1).take(4);
            let later = later.filter(|node| node.is(Kind::Update) && statement.is(Kind::Call));
            for mut path in paths.extract_if(.., |path| path.end == End::Again) {
                path.steps.extend(later.clone().map(Step::Run));
                ended.push(path);
            }
        }
        paths.extend(ended);
        Some(paths)
    }

    fn jumps_back(&self, node: Ref<'a>) -> bool {
        !self.start.is(Kind::Function)
            && !self.start.name.is_empty()
            && node.every(Kind::Goto).any(|jump| jump.name == self.start.name)
    }

    /// One round of an inner loop is enough to find the ways out of it.
    fn inner_loop(&self, node: Ref<'a>, open: Vec<Path<'a>>) -> Option<Vec<Path<'a>>> {
        let open = if node.is(Kind::While) { self.fork(&open, node.kid(0), true) } else { open };
        let mut paths = self.walk(node.kid(1), open)?;
        for path in paths.iter_mut().filter(|path| matches!(path.end, End::Break | End::Continue)) {
            path.end = End::Open;
        }
        Some(paths)
    }

    /// A branch that neither jumps nor looks at the outcome is one step, to keep the paths few.
    fn matters(&self, branch: Ref<'a>) -> bool {
        let sorts = |arm: Ref<'a>| self.module.split(arm.kid(0)) != Split::UNKNOWN;
        self.leads_back(branch)
            || branch.name != "?" && branch.kids.iter().any(sorts)
            || branch.all().any(|node| match node.kind {
                Kind::Return
                | Kind::Throw
                | Kind::Break
                | Kind::Continue
                | Kind::Goto
                | Kind::Try => true,
                Kind::Assign => node.kid(1).truth().is_some(),
                Kind::Call => EXITS.contains(&node.callee().name) || always_raises(node),
                _ => false,
            })
    }

    /// The paths on which a condition holds, or those on which it fails.
    pub fn fork(&self, paths: &[Path<'a>], condition: Ref<'a>, held: bool) -> Vec<Path<'a>> {
        let split = self.module.split(condition);
        let checks_error = is_error(condition.kid(0)) && condition.kid(1).is_null();
        let follow = |path: &Path<'a>| {
            let known = if held { split.yes } else { split.no };
            let outcomes = match path.value_of(condition) {
                Some(value) => {
                    if value == held {
                        ANY
                    } else {
                        0
                    }
                }
                None if path.stale_error && checks_error => ANY,
                None => known,
            };
            path.narrowed(Step::Test(condition, held), outcomes)
        };
        paths.iter().filter_map(follow).collect()
    }

    fn branch(&self, node: Ref<'a>, mut rest: Vec<Path<'a>>) -> Option<Vec<Path<'a>>> {
        let mut taken = Vec::new();
        for arm in &node.kids {
            let condition = arm.kid(0);
            if condition.is(Kind::Empty) {
                taken.extend(self.walk(arm.kid(1), std::mem::take(&mut rest))?);
                break;
            }
            taken.extend(self.walk(arm.kid(1), self.fork(&rest, condition, true))?);
            rest = self.fork(&rest, condition, false);
            if taken.len() > MANY_PATHS {
                thin(&mut taken);
            }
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
            let works = |node: Ref<'a>| {
                node.every(Kind::Call).any(|call| !only_reports(call) && !takes_the_next(call))
            };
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
        // A client with a method named `get` may be an SDK's, which raises for a status.
        let may_be_sdk = thrown.is_empty();
        raised.extend(thrown.into_iter().filter(Path::failed));
        let mut paths = self.walk(otherwise, passed)?;
        for (types, handler) in catches {
            let caught = caught_by(types);
            let enter = |path: &Path<'a>| match may_be_sdk {
                true => path.narrowed(Step::Caught(types), caught),
                false => path.then(Step::Caught(types), caught, End::Open),
            };
            paths.extend(self.walk(handler, raised.iter().filter_map(enter).collect())?);
            if paths.len() > MAX_PATHS {
                thin(&mut paths);
            }
            if paths.len() > MAX_PATHS {
                return None;
            }
            // An unfamiliar type is only some of the failures without an answer.
            raised.iter_mut().for_each(|path| path.outcomes &= !caught | NETWORK);
        }
        raised.retain(|path| path.outcomes != 0);
        paths.extend(raised.into_iter().map(|path| Path { end: End::Throw, ..path }));
        Some(paths)
    }

    fn statement(&self, node: Ref<'a>, mut open: Vec<Path<'a>>) -> Vec<Path<'a>> {
        let module = self.module;
        let end = match node.kind {
            Kind::Return => End::Return,
            Kind::Throw => End::Throw,
            Kind::Other if node.text.starts_with("assert False") => End::Throw,
            Kind::Break if node.kids.is_empty() => End::Break,
            Kind::Break => End::Return,
            Kind::Continue => End::Continue,
            Kind::Goto if self.jumps_back(node) => End::Again,
            Kind::Goto => End::Return,
            Kind::Call if EXITS.contains(&node.callee().name) => End::Return,
            Kind::Call if always_raises(node) => End::Throw,
            _ => End::Open,
        };
        // Go reuses `err`, so one check of it says nothing of the next call.
        if node.is(Kind::Assign) && node.kid(1).is(Kind::Call) && node.kid(0).all().any(is_error) {
            for path in &mut open {
                path.stale_error = path.failed() && !module.calls_out(node);
                path.outcomes |= if path.failed() { 0 } else { NETWORK };
            }
        }
        // The code knows of a failure that no status shows, such as an empty answer.
        if node.is(Kind::Call) && node.arguments().iter().any(announces_a_retry) {
            for path in open.iter_mut().filter(|path| !path.failed()) {
                (path.outcomes, path.assumed) = (OTHER_STATUS, true);
            }
        }
        let raises = module.language != Language::Go
            && !matches!(node.kind, Kind::Branch | Kind::Switch | Kind::Function)
            && node.every(Kind::Call).any(|call| {
                call.callee().name == "raise_for_status" || module.raises_for_status(call)
            });
        let step = match node.text.starts_with("assert ") {
            true => Step::Test(node.kid(0), true),
            false => Step::Run(node),
        };
        let onward = |path: &Path<'a>| match raises {
            true => [path.then(step, SUCCESS, end), path.then(step, BAD_STATUS, End::Throw)],
            false => [path.then(step, ANY, end), None],
        };
        open.iter().flat_map(onward).flatten().collect()
    }
}
