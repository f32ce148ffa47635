//! Whether anything stops one way round a retry from being taken forever.
//!
//! A path is limited if it passes a test that must fail in the end: on a counter or a flag that the
//! path changes, on the clock, or on code out of sight that keeps a count.

mod calls;
mod clocks;

use std::collections::VecDeque;

use super::bounds::{LIMITERS, inspects_the_failure, takes_the_next};
use super::changes::{Change, How};
use super::loops::{Cycle, RETRY_NAMES};
use super::module::Ref;
use super::outcomes::{ANY, DENIED, OTHER_STATUS, Outcomes, is_error};
use super::paths::{Path, Step};
use super::syntax::Kind;
use crate::text::has;

const MAX_SOURCES: usize = 600;
const MAX_HOPS: usize = 3;
const DEADLINES: &[&str] =
    &["deadline", "elapsed", "since", "end_time", "endtime", "start_time", "starttime"];
const CLOCKS: &[&str] = &["monotonic", "now", "expire", "perf_counter", "remaining"];
/// Beside these, a time is when a token or a quota is renewed, and not when the retry gives up.
const OTHER_TIMES: &[&str] =
    &["token", "header", "ratelimit", "rate_limit", "retry_after", "retryafter", "reset"];
const CANCELLATIONS: &[&str] = &[
    "ctx.err",
    "ctx.done",
    "context().",
    "aborted",
    ".is_set(",
    ".closed",
    ".closing",
    ".quit",
    "stopch",
];
const SIGNING_IN: &[&str] = &["refresh", "login", "auth", "token", "renew"];

/// The failures for which a path has no limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limit {
    pub endless: Outcomes,
    /// Those for which only the caller's cancellation ends it.
    pub until_cancelled: Outcomes,
}

struct Judge<'c, 'm, 'a> {
    cycle: &'c Cycle<'m, 'a>,
    changes: Vec<Change<'a>>,
}

impl<'a> Cycle<'_, 'a> {
    pub fn limit(&self, path: &Path<'a>) -> Limit {
        self.limit_without(path, "")
    }

    /// As `limit`, if one counter were of no use.
    pub fn limit_without(&self, path: &Path<'a>, counter: &str) -> Limit {
        let mut changes = self.changes_on(path);
        changes.retain(|change| !change.variable.is_empty() && change.variable != counter);
        if !self.module.spend(changes.len() * path.steps.len()) {
            return Limit::default();
        }
        let judge = Judge { cycle: self, changes };
        // A reset is judged, and reported, apart.
        let is_reset = |change: &Change| {
            let counts = |update: Ref| update.kid(0).text == change.variable;
            change.how == How::To(0.0)
                && self.module.spend(self.node.text.len() / 32)
                && self.node.every(Kind::Update).any(counts)
                && path.tests().any(|test| test.uses(change.variable))
        };
        if self.has_a_range()
            || judge.changes.iter().any(is_reset)
            || self.iterates()
            || self.races_a_deadline()
            || self.is_in_a_timed_block()
            || judge.is_stopped_by_a_call(path)
        {
            return Limit::default();
        }
        let failure = self.failure_at(path).unwrap_or(0);
        // A test before the call stops nothing if the call is made whichever way it goes.
        let is_idle = |test: Ref<'a>, held: bool| {
            let alike = |other: &&Path| {
                other.outcomes == path.outcomes
                    && other.steps.last().map(Step::start) == path.steps.last().map(Step::start)
            };
            !test.mentions(RETRY_NAMES)
                && self.module.spend(self.again.len())
                && self
                    .again
                    .iter()
                    .filter(alike)
                    .any(|other| other.place_of(test, !held).is_some())
        };
        let limited = path.steps.iter().enumerate().fold(0, |limited, (place, step)| match *step {
            Step::Test(test, held) if place < failure && is_idle(test, held) => limited,
            Step::Test(test, held) => match judge.limited(test, held) {
                0 => limited,
                _ if place > failure && self.retries_either_way(path, test, held) => limited,
                outcomes => limited | outcomes,
            },
            _ => limited,
        });
        let open = path.outcomes & !limited;
        if !path.tests().any(|test| test.mentions(CANCELLATIONS)) {
            return Limit { endless: open, until_cancelled: 0 };
        }
        let timed = self.module.function_around(self.body()).is_some_and(|function| {
            function.mentions(&["withtimeout", "withdeadline", "abortsignal.timeout", ".abort("])
        });
        Limit { endless: 0, until_cancelled: if timed { 0 } else { open } }
    }

    /// Whether a test only picks how to retry, as one for a longer pause every tenth time does.
    fn retries_either_way(&self, path: &Path<'a>, test: Ref<'a>, held: bool) -> bool {
        let work: usize = self.again.iter().chain(&self.giving_up).map(|it| it.steps.len()).sum();
        // A flag that is raised there may stop the next round.
        let signals = |step: &Step<'a>| match *step {
            Step::Run(node) if node.is(Kind::Assign) && node.kid(1).is(Kind::Constant) => {
                let mut tests = self.again.iter().flat_map(Path::tests);
                !self.module.spend(work) || tests.any(|test| test.uses(node.kid(0).text))
            }
            _ => false,
        };
        let goes_on = |other: &Path<'a>| {
            other.outcomes == path.outcomes
                && other
                    .place_of(test, !held)
                    .is_some_and(|place| !other.steps.iter().skip(place).any(signals))
        };
        // A count that is compared by size settles on one side, and that side is judged.
        !test.all().any(|node| node.is(Kind::Binary) && node.name.starts_with(['<', '>']))
            && test.is(Kind::Binary)
            && !(held && matches!(test.name, "==" | "===") && test.kid(0).is(Kind::Name))
            && self.module.spend(work / 8)
            && self.giving_up.iter().all(|other| other.place_of(test, !held).is_none())
            && self.again.iter().any(goes_on)
    }
}

/// The conditions and the results of a function, which are all that its answer depends on.
fn deciding_parts<'a>(function: Ref<'a>) -> impl Iterator<Item = Ref<'a>> {
    let body = function.kid(1);
    let parts = body.all().filter(|node| matches!(node.kind, Kind::Arm | Kind::Return));
    parts.map(|node| node.kid(0)).chain((!body.is(Kind::Block)).then_some(body))
}

fn compare(left: f64, operator: &str, right: f64) -> Option<bool> {
    Some(match operator {
        "<" => left < right,
        "<=" => left <= right,
        ">" => left > right,
        ">=" => left >= right,
        "==" | "===" | "is" => left == right,
        "!=" | "!==" | "is not" => left != right,
        _ => return None,
    })
}

impl<'a> Judge<'_, '_, 'a> {
    /// The outcomes for which a condition cannot go this way forever.
    fn limited(&self, test: Ref<'a>, held: bool) -> Outcomes {
        let module = self.cycle.module;
        match (test.kind, test.name) {
            _ if !module.spend(1) => ANY,
            (Kind::Not, _) => self.limited(test.kid(0), !held),
            (Kind::Binary, "and" | "&&" | "or" | "||") => {
                let sides = [test.kid(0), test.kid(1)].map(|side| (side, self.limited(side, held)));
                let limited = sides[0].1 | sides[1].1;
                if matches!(test.name, "and" | "&&") == held {
                    return limited;
                }
                // Either side is enough. One that is about the failure lets that failure past the
                // count. Any other is taken for a setting that turns the limit off.
                sides.into_iter().fold(limited, |limited, (side, own)| {
                    let split = module.split(side);
                    let (passing, other) =
                        if held { (split.yes, split.no) } else { (split.no, split.yes) };
                    // These stand for several statuses, so a test for one can go both ways.
                    let passing = if other & !(DENIED | OTHER_STATUS) == 0 {
                        passing & !other
                    } else {
                        passing
                    };
                    if passing == ANY { limited } else { limited & (own | !passing) }
                })
            }
            _ if self.runs_out(test, held) => ANY,
            _ => 0,
        }
    }

    fn runs_out(&self, test: Ref<'a>, held: bool) -> bool {
        let module = self.cycle.module;
        if test.is(Kind::Empty) || test.is(Kind::Constant) || test.mentions(CANCELLATIONS) {
            return false;
        }
        // Another case of a `select` can end the loop.
        if let Some(channel) = test.every(Kind::Receive).next().map(|receive| receive.kid(0)) {
            // A timer that is made in the `select` starts again in each round.
            let is_renewed = channel.is(Kind::Call)
                && channel.callee().text == "time.After"
                && !module.reaches(channel.kid(1), &["deadline", "until", "since", "now"]);
            return !held && !is_renewed;
        }
        if test.is(Kind::Binary) && module.comparison(test).is_some() {
            return false;
        }
        // `i < retries` with `retries++` moves the limit away from the count.
        let recedes = |change: &Change| {
            change.is_of(test.kid(1)) && matches!(change.how, How::By(stride) if stride > 0.0)
        };
        if held
            && matches!(test.name, "<" | "<=")
            && self.changes.iter().any(recedes)
            && module.never_changes(test.kid(0))
        {
            return false;
        }
        self.by_its_change(test, held)
            .unwrap_or_else(|| test.all().any(|call| self.asks(call)) || self.counts(test))
    }

    /// The answer for a plain test of a variable whose change is known.
    fn by_its_change(&self, test: Ref<'a>, held: bool) -> Option<bool> {
        let module = self.cycle.module;
        let is_comparison = test.is(Kind::Binary);
        let variable = if is_comparison { test.kid(0) } else { test };
        let of_it = || self.changes.iter().filter(|change| change.is_of(variable));
        let stride = of_it().find(|change| matches!(change.how, How::By(_)));
        let moves = of_it().find(|change| change.how == How::Somehow);
        match (stride.or(moves).or(of_it().next_back())?.how, test.name) {
            (How::By(stride), "<" | "<=") if is_comparison => Some(held == (stride > 0.0)),
            (How::By(stride), ">" | ">=") if is_comparison => Some(held == (stride < 0.0)),
            (How::By(_) | How::Somehow, _) => Some(true),
            (How::To(value) | How::Default(value), _) if !is_comparison => {
                Some((value != 0.0) != held)
            }
            (how @ (How::To(value) | How::Default(value)), operator) => {
                let next =
                    module.constant(test.kid(1)).and_then(|limit| compare(value, operator, limit));
                next.map(|next| next != held).or(matches!(how, How::To(_)).then_some(true))
            }
        }
    }

    /// Whether a call in a condition is to code that may keep a count of its own.
    fn asks(&self, call: Ref<'a>) -> bool {
        let module = self.cycle.module;
        let keeps_state = |helper: Ref<'a>| {
            let changes = |node: Ref| {
                node.is(Kind::Assign) && !node.kid(0).kids.is_empty() || takes_the_next(node)
            };
            module.spend(helper.text.len() / 8)
                && !module.calls_out(helper)
                && helper.all().any(changes)
        };
        call.is(Kind::Call)
            && (module.is_foreign(call) || module.helper(call).is_some_and(keeps_state))
            && !inspects_the_failure(call)
            && !self.is_stateless(call)
            && !has(call.callee().name, SIGNING_IN)
            && !self.cycle.is_attempt(call)
    }

    /// Whether a value depends on something that moves from one round to the next.
    fn counts(&self, value: Ref<'a>) -> bool {
        let (module, sources) = (self.cycle.module, self.sources(value));
        if !module.spend(sources.len() * self.changes.len() / 8) {
            return true;
        }
        let named = |words| sources.iter().any(|node| node.is(Kind::Name) && has(node.name, words));
        let compares = sources.iter().any(|node| match node.kind {
            Kind::Binary => node.name.starts_with(['<', '>']),
            Kind::Call => has(node.callee().name, &["after", "before", "expired"]),
            _ => false,
        });
        let reads_the_clock = named(CLOCKS)
            || sources.iter().any(|node| {
                node.is(Kind::Call) && matches!(node.callee().name, "time" | "getTime")
            });
        let moves = |change: &&Change| matches!(change.how, How::By(_) | How::Somehow);
        let is_flag = |change: &Change| matches!(change.how, How::To(_));
        compares
            && (named(DEADLINES) || reads_the_clock && !named(OTHER_TIMES))
            && !self.cycle.times_one_round(value, &sources)
            || value.is(Kind::Name) && named(DEADLINES)
            || sources.iter().any(|node| match node.kind {
                _ if self
                    .changes
                    .iter()
                    .any(|change| (moves(&change) || is_flag(change)) && change.is_of(node)) =>
                {
                    true
                }
                Kind::Update => {
                    !self.cycle.node.encloses(node)
                        && node.scope != 0
                        && module.outlives_its_call(node)
                }
                // A callback that says whether to retry can count.
                Kind::Name if node.kids.is_empty() && has(node.name, &["retry"]) => {
                    let is_unseen = |made: Ref<'a>| {
                        made.is(Kind::Call)
                            && !made.callee().kids.is_empty()
                            && module.is_own(made.callee().kid(0))
                            && module.helper(made).is_none()
                    };
                    module.values(node).any(is_unseen)
                }
                Kind::Call => {
                    self.is_limiter(node)
                        || module.is_parameter(node.callee()) && node.callee().mentions(LIMITERS)
                }
                _ => false,
            })
    }

    /// What a value is made from, through variables and helpers, up to the call that is retried.
    fn sources(&self, value: Ref<'a>) -> Vec<Ref<'a>> {
        let module = self.cycle.module;
        let (mut found, mut followed) = (Vec::new(), Vec::new());
        let mut queue = VecDeque::from([(value, 0)]);
        while let Some((node, hops)) = queue.pop_front() {
            if found.len() >= MAX_SOURCES || !module.spend(2) {
                break;
            }
            if is_error(node) && !self.is_a_refusal(node) || self.cycle.is_attempt(node) {
                continue;
            }
            found.push(node);
            // One field of an object does not depend on the others.
            let inner =
                if node.is(Kind::Name) && node.kid(0).is(Kind::Name) { MAX_HOPS } else { hops };
            queue.extend(node.kids.iter().map(|kid| (kid, inner)));
            if node.is(Kind::Name)
                && hops < MAX_HOPS
                && !followed.contains(&(node.scope, node.text))
            {
                followed.push((node.scope, node.text));
                let made = module.definitions(node).iter();
                let made = made.filter(|made| made.start <= node.start || !is_error(node));
                let values =
                    made.map(|made| if made.is(Kind::Assign) { made.kid(1) } else { made });
                let helper =
                    module.helper(node).filter(|helper| !helper.encloses(self.cycle.body()));
                let answers = helper
                    .filter(|helper| module.spend(helper.text.len() / 16))
                    .into_iter()
                    .flat_map(deciding_parts);
                queue.extend(values.chain(answers).map(|source| (source, hops + 1)));
            }
        }
        found
    }

    /// Whether an error that is tested was last set by a policy or a helper, as Go's way to stop.
    fn is_a_refusal(&self, error: Ref<'a>) -> bool {
        let made =
            self.cycle.module.definitions(error).iter().rfind(|made| made.start < error.start);
        made.is_some_and(|made| self.is_limiter(made.kid(1)) && made.kid(1).is(Kind::Call))
    }
}
