//! Follows a path into callbacks, promises and helpers, as far as they lead back to its function.

use super::module::Ref;
use super::outcomes::{ANY, BAD_STATUS, NETWORK};
use super::paths::{End, Path, Step};
use super::recursion::MAX_ARGUMENTS;
use super::syntax::{EMPTY, Kind};
use super::walker::Walker;
use crate::text::{has, words};

const MAX_DEPTH: usize = 8;
const FAILURE_EVENTS: &[&str] = &["catch", "error", "fail", "timeout", "errback", "reject"];
const GESTURES: &[&str] = &["click", "press", "tap", "submit", "confirm", "keydown", "keyup"];

/// Whether an event, such as `click`, `onclick` or `onPress`, waits for a person.
fn is_a_gesture(event: &str) -> bool {
    let words = words(event).concat();
    GESTURES.contains(&words.strip_prefix("on").unwrap_or(&words))
}

/// Whether an argument of a call is run only when a person acts.
fn awaits_a_person(call: Ref, argument: Ref) -> bool {
    match call.callee().name {
        _ if argument.is(Kind::Pair) => is_a_gesture(argument.name),
        "on" | "once" | "one" | "addEventListener" => is_a_gesture(call.kid(1).text),
        // An executor's `submit` runs its argument unasked.
        name => name != "submit" && is_a_gesture(name),
    }
}

fn names_a_failure(name: &str) -> bool {
    has(name, FAILURE_EVENTS) && !has(name, &["settimeout", "$timeout", "withtimeout", "_timeout"])
}

/// Whether an argument of a call is run only if the call fails.
fn handles_failure(call: Ref, place: usize, argument: Ref) -> bool {
    match call.callee().name {
        _ if argument.is(Kind::Pair) => names_a_failure(argument.name),
        "then" => place == 1,
        "on" | "once" | "addEventListener" => names_a_failure(call.kid(1).text),
        name => matches!(name, "catch" | "fail" | "error" | "addErrback"),
    }
}

impl<'a> Walker<'_, 'a> {
    pub fn leads_back(&self, node: Ref<'a>) -> bool {
        self.links.iter().any(|link| node.encloses(link.name))
    }

    /// Walks an expression or a simple statement that leads back.
    pub fn expression(&self, node: Ref<'a>, open: Vec<Path<'a>>) -> Option<Vec<Path<'a>>> {
        match node.kind {
            // `{ onload(response) { ... } }`.
            Kind::Collection => node.kids.iter().try_fold(open, |open, kid| {
                if !(kid.is(Kind::Function) && kid.name.starts_with("on")) || is_a_gesture(kid.name)
                {
                    return self.walk(kid, open);
                }
                let entered = self.enter(kid, kid, names_a_failure(kid.name), &open)?;
                Some(entered.into_iter().chain(open).collect())
            }),
            // A declaration runs nothing. A link leads to it if it is called.
            Kind::Function => Some(open),
            Kind::Assign | Kind::Pair
                if node.kid(node.kids.len().saturating_sub(1)).is(Kind::Function) =>
            {
                let function = node.kid(node.kids.len().saturating_sub(1));
                let event = if node.is(Kind::Pair) { node.name } else { node.kid(0).name };
                let is_handler =
                    node.is(Kind::Pair) || event.starts_with("on") && !node.kid(0).kids.is_empty();
                if !is_handler || is_a_gesture(event) {
                    return Some(open);
                }
                let mut paths = self.enter(function, node, names_a_failure(event), &open)?;
                paths.extend(open);
                Some(paths)
            }
            Kind::Binary
                if matches!(node.name, "&&" | "and" | "||" | "or")
                    && !self.leads_back(node.kid(0)) =>
            {
                let held = matches!(node.name, "&&" | "and");
                let mut paths = self.walk(node.kid(1), self.fork(&open, node.kid(0), held))?;
                paths.extend(self.fork(&open, node.kid(0), !held));
                Some(paths)
            }
            Kind::Call => self.call(node, open),
            _ => node.kids.iter().try_fold(open, |paths, kid| self.walk(kid, paths)),
        }
    }

    fn call(&self, call: Ref<'a>, open: Vec<Path<'a>>) -> Option<Vec<Path<'a>>> {
        let own = |name: Ref<'a>| {
            self.links.iter().find(|link| std::ptr::eq(link.call, call) && name.encloses(link.name))
        };
        let callee = call.callee();
        let mut paths = match own(callee) {
            None if callee.is(Kind::Function) => {
                self.enter(callee, call, false, &open)?.into_iter().chain(open).collect()
            }
            None => self.walk(callee, open)?,
            Some(_) => open,
        };
        let plain = call
            .arguments()
            .iter()
            .filter(|node| !self.leads_back(node) && !node.is(Kind::Function))
            .take(MAX_ARGUMENTS);
        for path in paths.iter_mut().filter(|path| path.end == End::Open) {
            path.steps.push(Step::Call(call));
            path.steps.extend(plain.clone().map(Step::Run));
        }
        for (place, argument) in call.arguments().iter().enumerate() {
            if !self.leads_back(argument) || awaits_a_person(call, argument) {
                continue;
            }
            let value = if argument.is(Kind::Pair) { argument.kid(0) } else { argument };
            match own(argument)
                .map(|link| link.target)
                .or(value.is(Kind::Function).then_some(value))
            {
                Some(function) => {
                    let entered =
                        self.enter(function, call, handles_failure(call, place, argument), &paths)?;
                    paths.extend(entered);
                }
                // Such as `.catch(retry.bind(this))`.
                None if handles_failure(call, place, argument) => {
                    let entered = self.walk(argument, self.fail(call, &paths))?;
                    paths.extend(entered.into_iter().filter(|path| path.end == End::Again));
                }
                None => paths = self.walk(argument, paths)?,
            }
        }
        if let Some(link) = own(callee) {
            let entered = self.enter(link.target, call, false, &paths)?;
            if self.is_start(link.target) {
                paths.retain(|path| path.end != End::Open);
            }
            paths.extend(entered);
        }
        Some(paths)
    }

    fn is_start(&self, function: Ref<'a>) -> bool {
        std::ptr::eq(function, self.start)
    }

    /// The open paths, once the call has failed.
    fn fail(&self, call: Ref<'a>, paths: &[Path<'a>]) -> Vec<Path<'a>> {
        let (module, before) = (self.module, call.callee());
        let plain = |call: Ref<'a>| module.is_http(call) && !module.raises_for_status(call);
        let visible =
            before.every(Kind::Call).any(plain) && before.every(Kind::Throw).next().is_none();
        let outcomes = if visible { NETWORK } else { NETWORK | BAD_STATUS };
        let open = paths.iter().filter(|path| path.end == End::Open);
        let failed = open.filter_map(|path| path.then(Step::Caught(&EMPTY), outcomes, End::Open));
        let raises = before.every(Kind::Call).any(|call| module.raises_for_status(call));
        failed.map(|path| Path { assumed: path.assumed || !visible && !raises, ..path }).collect()
    }

    /// The paths through a function that come back to the start.
    fn enter(
        &self,
        function: Ref<'a>,
        call: Ref<'a>,
        on_failure: bool,
        paths: &[Path<'a>],
    ) -> Option<Vec<Path<'a>>> {
        let open = match on_failure {
            true => self.fail(call, paths),
            false => paths.iter().filter(|path| path.end == End::Open).cloned().collect(),
        };
        if self.is_start(function) {
            return Some(
                open.iter()
                    .filter_map(|path| path.then(Step::Again(call), ANY, End::Again))
                    .collect(),
            );
        }
        let mut entered = self.entered.borrow_mut();
        if entered.len() >= MAX_DEPTH || entered.contains(&function.start) {
            return Some(Vec::new());
        }
        entered.push(function.start);
        drop(entered);
        let paths = self.walk(function.kid(1), open);
        self.entered.borrow_mut().pop();
        Some(paths?.into_iter().filter(|path| path.end == End::Again).collect())
    }
}
