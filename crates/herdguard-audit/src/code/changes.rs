//! What one round of a retry changes for the next: the counters that it moves and the flags it sets.

use super::bounds::only_reports;
use super::loops::{Cycle, RETRY_NAMES};
use super::module::{Module, Ref};
use super::paths::{Path, Step};
use super::recursion::{MAX_ARGUMENTS, arguments, parameters};
use super::syntax::Kind;
use crate::text::has;
use crate::text::words;

pub const COUNTERS: &[&str] = &["retr", "tries", "attempt", "count", "fail", "error", "left"];
const MUTATORS: &[&str] =
    &["append", "push", "pop", "shift", "add", "set", "Add", "remove", "increment"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum How {
    /// Moves by this much in each round.
    By(f64),
    /// Has this value in the next round, with true as 1, and false and null as 0.
    To(f64),
    /// A parameter that is left out, and so has this default in the next round.
    Default(f64),
    Somehow,
}

#[derive(Debug, Clone, Copy)]
pub struct Change<'a> {
    pub variable: &'a str,
    pub how: How,
}

impl Change<'_> {
    /// A key that is passed as `{ retries: 1 }` is read as `options.retries`.
    pub fn is_of(&self, node: Ref) -> bool {
        // One that is set as `copy["retries"]` may be read as `options.get("retries")`.
        let key = self.variable.rsplit(['"', '\'']).nth(1).unwrap_or(self.variable);
        matches!(node.kind, Kind::Name | Kind::Other | Kind::Call)
            && (node.text == self.variable
                || node.is(Kind::Name)
                    && node.name == self.variable.rsplit('.').next().unwrap_or_default()
                || key_of(node) == Some(key))
    }
}

impl<'a> Module<'a> {
    pub fn constant(&self, node: Ref<'a>) -> Option<f64> {
        node.truth()
            .map(f64::from)
            .or_else(|| self.number(node).filter(|_| !self.is_parameter(node)))
    }

    /// Whether an update or an assignment outlives the call of the function that makes it.
    pub fn outlives_its_call(&self, change: Ref<'a>) -> bool {
        let target = change.kid(0);
        let Some(function) = self.function_around(change) else { return true };
        let declares = |node: &Ref| {
            !node.is(Kind::Update) && node.scope == change.scope && !std::ptr::eq(*node, change)
        };
        !target.kids.is_empty()
            || !self.definitions(target).iter().any(declares)
            || self.is_declared_outside(function, target.text)
    }

    /// Whether a local variable is given a number, and nothing else in its function sets it.
    pub fn never_changes(&self, variable: Ref<'a>) -> bool {
        let [only] = self.definitions(variable) else { return false };
        let Some(function) = self.function_around(variable) else { return false };
        let sets = |node: Ref| {
            matches!(node.kind, Kind::Update | Kind::Assign)
                && !std::ptr::eq(node, *only)
                && node.kid(0).uses(variable.text)
        };
        variable.kids.is_empty()
            && only.scope == variable.scope
            && only.kid(1).is(Kind::Number)
            && self.spend(function.text.len() / 8)
            && !function.all().any(sets)
    }

    /// How far an update moves its counter, if that is a number.
    pub fn stride(&self, update: Ref<'a>) -> Option<f64> {
        let size = match update.name {
            "++" | "--" => 1.0,
            "+=" | "-=" => self.number(update.kid(1))?,
            "+" | "-" => self.number(update.kid(1).kid(1))?,
            _ => return None,
        };
        Some(if update.name.starts_with('-') { -size } else { size })
    }
}

pub fn names_a_count_of_attempts(node: Ref) -> bool {
    let counts =
        |word: &String| matches!(&**word, "retry" | "retries" | "tries" | "attempt" | "attempts");
    node.is(Kind::Name) && words(node.name).iter().any(counts)
}

/// Whether a test asks if a member, such as a token, is still missing.
fn lacks(test: Ref, member: Ref) -> bool {
    let asks = |node: Ref| {
        (node.is(Kind::Not) || node.kid(1).is_null()) && node.kid(0).text == member.text
    };
    !member.kids.is_empty() && test.all().any(asks)
}

/// The key of `options["retries"]` or `options.get("retries")`.
fn key_of<'a>(element: Ref<'a>) -> Option<&'a str> {
    let key = element.kid(1);
    key.is(Kind::Text).then(|| key.text.trim_matches(['"', '\'']))
}

/// Whether the first use of a key is a statement that throws it away: `options.pop("retried")`.
fn is_dropped_unread(path: &Path, key: &str) -> bool {
    let first = path.code().find(|code| code.text.contains(key));
    first.is_some_and(|code| code.callee().name == "pop" && key_of(code) == Some(key))
}

/// `count + 1`, as against `2 ** count` or `url + path`.
fn steps(node: Ref) -> bool {
    node.is(Kind::Binary) && matches!(node.name, "+" | "-") && node.kid(1).is(Kind::Number)
}

impl<'a> Cycle<'_, 'a> {
    /// The count of attempts that the loop's condition compares.
    pub fn counter(&self) -> Option<Ref<'a>> {
        let comparisons = self
            .condition()
            .every(Kind::Binary)
            .filter(|test| matches!(test.name, "<" | "<=" | ">"));
        let counts = |test: &Ref| {
            names_a_count_of_attempts(test.kid(0))
                || test.kid(0).name.len() == 1 && names_a_count_of_attempts(test.kid(1))
        };
        comparisons.filter(counts).map(|test| test.kid(0)).next()
    }

    /// The sum of a counter's moves, if each of them is a number and is sure to be made.
    fn net_stride(&self, path: &Path<'a>, counter: &str) -> Option<f64> {
        let moves = |node: Ref| node.is(Kind::Update) && node.kid(0).text == counter;
        let code = path.code().chain([self.node.kid(2)]);
        code.filter(|node| self.module.spend(node.text.len() / 32) && node.all().any(moves))
            .map(|node| self.module.stride(node).filter(|_| moves(node)))
            .sum()
    }

    /// Whether a variable is a parameter whose new value the next call does not get.
    pub fn is_left_behind(&self, path: &Path<'a>, variable: Ref<'a>) -> bool {
        // `f(n++)` passes the value from before.
        let passes = |node: Ref<'a>| {
            node.is(Kind::Name) && (node.text == variable.text || node.text == "arguments")
                || node.is(Kind::Name)
                    && self.module.values(node).any(|value| value.uses(variable.text))
        };
        let is_stale = |node: &Ref| node.is(Kind::Update) && node.text.ends_with(['+', '-']);
        let mut given = self.links_on(path).flat_map(|link| link.call.arguments());
        self.node.is(Kind::Function)
            && !self.intercepts
            && variable.kids.is_empty()
            && parameters(self.node).any(|parameter| parameter.name == variable.text)
            && !given.any(|node| !is_stale(&node) && node.all().any(passes))
    }

    /// Go's `n := n + 1` moves a new variable, and leaves the loop's own as it is.
    fn shadows(&self, update: Ref<'a>) -> bool {
        let rest = update.text.get(update.kid(0).text.len()..).unwrap_or_default();
        rest.trim_start().starts_with(":=") && self.condition().uses(update.kid(0).text)
    }

    /// Whether a call is to an inherited method, after the failure.
    fn may_move_members(&self, path: &Path<'a>, call: Ref<'a>) -> bool {
        let (module, callee) = (self.module, call.callee());
        let follows = |failure: &Step| failure.start() < call.start;
        !callee.kids.is_empty()
            && module.is_own(callee.kid(0))
            && module.is_foreign(call)
            && !module.is_wait(call)
            && module.spend(path.steps.len())
            && self.failure_at(path).and_then(|place| path.steps.get(place)).is_some_and(follows)
    }

    /// A flag that each round makes anew says nothing of the next round.
    fn is_read_next_round(&self, path: &Path<'a>, flag: Ref<'a>) -> bool {
        let Some(first) = self.module.definitions(flag).first() else { return true };
        !flag.kids.is_empty()
            || !self.body().encloses(first)
            || path.tests().any(|test| test.start < first.start && test.uses(flag.text))
    }

    pub fn changes_on(&self, path: &Path<'a>) -> Vec<Change<'a>> {
        let module = self.module;
        let mut changes = self.passed_on(path);
        let mut note = |variable: &'a str, how| changes.push(Change { variable, how });
        let update = (!self.node.is(Kind::Function)).then(|| self.node.kid(2));
        for node in path.nodes().chain(update.into_iter().flat_map(|node| node.all())) {
            let (target, value) = (node.kid(0), node.kid(1));
            match node.kind {
                Kind::Update if self.is_left_behind(path, target) || self.shadows(node) => {}
                Kind::Update => match self.net_stride(path, target.text) {
                    Some(0.0)
                        if path.code().chain(update).any(|step| {
                            step.is(Kind::Update) && step.kid(0).text == target.text
                        }) => {}
                    Some(stride) if stride != 0.0 => note(target.text, How::By(stride)),
                    _ => note(target.text, How::Somehow),
                },
                Kind::Assign => {
                    let targets = if target.is(Kind::Collection) || target.text.contains(',') {
                        &target.kids[..]
                    } else {
                        std::slice::from_ref(target)
                    };
                    for target in targets.iter().take(8) {
                        let is_fed = value.all().any(|part| part.text == target.text)
                            && (target.mentions(RETRY_NAMES) || !self.is_attempt(value));
                        if is_fed || steps(module.resolve(value)) {
                            note(target.text, How::Somehow);
                        } else if let Some(key) = key_of(target)
                            && let Some(constant) = module.constant(value)
                        {
                            if !is_dropped_unread(path, key) {
                                note(target.text, How::To(constant));
                            }
                        } else if let Some(truth) =
                            value.truth().filter(|_| self.is_read_next_round(path, target))
                        {
                            note(target.text, How::To(truth.into()));
                        } else if value.is(Kind::Call)
                            && target.is(Kind::Name)
                            && path.tests().any(|test| {
                                self.body().encloses(test)
                                    && test.start < node.start
                                    && lacks(test, target)
                            })
                        {
                            note(target.text, How::To(1.0));
                        }
                    }
                }
                Kind::Name if self.node.is(Kind::Each) && self.node.kid(2).encloses(node) => {
                    note(node.text, How::Somehow)
                }
                Kind::Call
                    if MUTATORS.contains(&node.callee().name)
                        && !only_reports(node)
                        && !(node.callee().name == "pop" && node.kid(1).is(Kind::Text)) =>
                {
                    note(node.callee().kid(0).text, How::Somehow);
                }
                Kind::Call if self.may_move_members(path, node) => {
                    let compared =
                        path.tests().filter(|test| test.is(Kind::Binary)).map(|test| test.kid(0));
                    for member in compared.filter(|it| {
                        it.kids.len() == 1 && module.is_own(it.kid(0)) && has(it.name, COUNTERS)
                    }) {
                        note(member.text, How::Somehow);
                    }
                }
                Kind::Call => {
                    let helper = module.helper(node).filter(|helper| {
                        !helper.encloses(node)
                            && !std::ptr::eq(*helper, self.node)
                            && module.spend(helper.text.len() / 8)
                    });
                    let updates = helper.into_iter().flat_map(|helper| helper.every(Kind::Update));
                    for update in updates.filter(|update| module.outlives_its_call(update)) {
                        note(update.kid(0).text, How::Somehow);
                    }
                    let sets = helper.into_iter().flat_map(|helper| helper.every(Kind::Assign));
                    for set in sets.filter(|set| {
                        set.kid(1).is(Kind::Constant)
                            && module.outlives_its_call(set)
                            && !set.kid(1).is_null()
                    }) {
                        note(set.kid(0).text, How::To((set.kid(1).truth() == Some(true)).into()));
                    }
                }
                _ => {}
            }
        }
        changes
    }

    /// What the calls on the way back give to parameters.
    fn passed_on(&self, path: &Path<'a>) -> Vec<Change<'a>> {
        let mut changes = Vec::new();
        for link in self.links_on(path) {
            let given = arguments(self.module, link);
            let is_last = std::ptr::eq(link.target, self.node);
            for &(variable, value) in &given {
                let is_copy = self.module.resolve(value).is(Kind::Collection)
                    || value.is(Kind::Spread)
                    || value.is(Kind::Update) && value.text.ends_with(['+', '-']);
                let how = match self.module.constant(value) {
                    _ if value.text == variable || is_copy => continue,
                    Some(constant) => How::To(constant),
                    None if steps(value) && value.kid(0).text == variable => {
                        How::By(if value.name == "+" { 1.0 } else { -1.0 })
                    }
                    None if !is_last && !value.all().any(steps) => continue,
                    None => How::Somehow,
                };
                changes.push(Change { variable, how });
            }
            let stepped = link
                .call
                .arguments()
                .iter()
                .flat_map(|node| node.all())
                .filter(|node| steps(node))
                .take(MAX_ARGUMENTS);
            changes.extend(
                stepped.map(|node| Change { variable: node.kid(0).text, how: How::Somehow }),
            );
            if is_last
                && !self.intercepts
                && !link.call.has_spread()
                && !link.call.uses("arguments")
            {
                let omitted = parameters(self.node)
                    .filter(|it| given.iter().all(|(name, _)| *name != it.name));
                changes.extend(omitted.filter_map(|parameter| {
                    let default = parameter.kid(0);
                    let value = if default.is(Kind::Empty) {
                        Some(0.0)
                    } else {
                        self.module.constant(default)
                    };
                    Some(Change { variable: parameter.name, how: How::Default(value?) })
                }));
            }
        }
        changes
    }
}
