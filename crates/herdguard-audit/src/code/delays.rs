//! Reads the shape of a delay from the expression that computes it.

use super::module::{Module, Ref};
use super::syntax::Kind;
use crate::policy::Delay;
use crate::text::has;

pub const WAITS: &[&str] = &["sleep", "delay", "backoff", "back_off", "pause", "wait", "snooze"];
/// These wait for exactly as long as they are told.
const TIMERS: &[&str] =
    &["sleep", "Sleep", "delay", "wait", "setTimeout", "After", "NewTimer", "Tick", "NewTicker"];
const ARITHMETIC: &[&str] = &[
    "min",
    "max",
    "pow",
    "int",
    "float",
    "float64",
    "int64",
    "uint",
    "round",
    "floor",
    "ceil",
    "abs",
    "duration",
    "number",
    "parseint",
    "parsefloat",
    "promise",
    "resolve",
    "len",
    "str",
    "debug",
    "info",
    "warn",
    "warning",
    "log",
    "print",
    "getenv",
    "get",
    "range",
    "done",
    "err",
    "stop",
    "timedelta",
    "total_seconds",
    "reset",
];
pub const SERVER_HINTS: &[&str] =
    &["retry-after", "retry_after", "retryafter", "limit-reset", "limit_reset", "limitreset"];

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub delay: Delay,
    pub jitter: bool,
    /// Whether part of it is computed somewhere that cannot be seen.
    pub hidden: bool,
}

impl<'a> Module<'a> {
    pub fn is_wait(&self, call: Ref<'a>) -> bool {
        let is_timer = |call: Ref| call.is(Kind::Call) && TIMERS.contains(&call.callee().name);
        call.is(Kind::Call)
            && (is_timer(call)
                || match self.helper(call) {
                    Some(helper) => {
                        !helper.encloses(call)
                            && self.spend(helper.text.len() / 8)
                            && helper.all().any(|node| {
                                is_timer(node)
                                    || node.is(Kind::Call) && has(node.callee().name, &["sleep"])
                            })
                            && !self.calls_out(helper)
                    }
                    None => has(call.callee().name, WAITS),
                })
    }

    /// Whether a comparison decides if a variable grows further, or sets it back to a cap.
    fn is_clamped(&self, name: Ref<'a>) -> bool {
        self.definitions(name).iter().any(|change| {
            let scope = self.function_around(change).unwrap_or(self.root);
            let guards = |branch: Ref<'a>| {
                let orders = |test: Ref| {
                    test.name.starts_with(['<', '>']) && test.name != "<<" && test.uses(name.text)
                };
                let mut tests = branch.kids.iter().flat_map(|arm| arm.kid(0).every(Kind::Binary));
                // A branch that holds the retry is a limit on attempts, unless the delay is tested.
                let only_adjusts =
                    || branch.encloses(change) && !branch.all().any(|node| self.is_wait(node));
                tests.any(orders) && (only_adjusts() || matches!(change.name, "*=" | "*" | "<<="))
            };
            self.spend(scope.text.len() / 32) && scope.every(Kind::Branch).any(guards)
        })
    }

    /// `changing` says whether a name has a new value at each attempt.
    pub fn shape(&self, delay: Ref<'a>, changing: impl Fn(Ref<'a>) -> bool) -> Shape {
        // What a response holds is not the work of the call that fetched it.
        let recursion = |node: Ref<'a>| {
            node.is(Kind::Call) && self.helper(node).is_some_and(|own| own.encloses(delay))
        };
        let reached = self.reach_until(delay, |node| {
            self.is_http(node)
                || recursion(node)
                || node.is(Kind::Function) && node.encloses(delay) && !std::ptr::eq(node, delay)
        });
        let named = |words: &[&str]| {
            reached.iter().any(|node| match node.kind {
                Kind::Name => has(node.name, words),
                Kind::Text => node.mentions(words),
                _ => false,
            })
        };
        let jitter = named(&["rand", "jitter", "uniform"]);
        let hidden = reached.iter().any(|node| {
            let name = node.callee().name;
            node.is(Kind::Call)
                && self.helper(node).is_none()
                && (!TIMERS.contains(&name) || node.positional(0).is_none())
                && !ARITHMETIC.contains(&&*name.to_ascii_lowercase())
                && !has(node.callee().text, &["rand", "uniform"])
        });
        let grows = reached.iter().any(|node| node.is(Kind::Name) && changing(node));
        let multiplies = reached.iter().any(|node| match node.kind {
            Kind::Binary => matches!(node.name, "**" | "<<"),
            Kind::Update => matches!(node.name, "*=" | "*" | "<<="),
            Kind::Call => node.callee().name.eq_ignore_ascii_case("pow"),
            _ => false,
        });
        let clamped = |name: &Ref<'a>| multiplies && self.is_clamped(name);
        let capped = reached.iter().any(|node| {
            node.is(Kind::Call) && node.callee().name.eq_ignore_ascii_case("min")
                || node.is(Kind::Binary) && matches!(node.name, "<" | ">" | "<=" | ">=")
        }) || reached.iter().any(clamped) && !named(SERVER_HINTS);
        let supplied = reached.iter().any(|node| {
            let unset = self
                .definitions(node)
                .iter()
                .all(|known| !known.is(Kind::Assign) && known.kid(0).is(Kind::Empty));
            node.is(Kind::Name)
                && node.kids.len() == 1
                && unset
                && self.helper(node).is_none()
                && matches!(node.root().text, "e" | "err" | "error" | "exc")
        });
        let delay = match () {
            () if hidden || supplied => Delay::Unknown,
            () if grows => Delay::exponential(capped || !multiplies),
            () if named(SERVER_HINTS) || named(&["header"]) => Delay::Unknown,
            () => Delay::Fixed,
        };
        Shape { delay, jitter, hidden }
    }

    /// The shape of a function that is given the attempt and returns the delay.
    pub fn shape_of_function(&self, function: Ref<'a>) -> Shape {
        let function = self.helper(function).unwrap_or_else(|| self.resolve(function));
        if !function.is(Kind::Function) {
            return Shape { delay: Delay::Unknown, jitter: false, hidden: true };
        }
        // An arrow function's one parameter, without brackets, has no definition.
        let given = |name: Ref<'a>| {
            self.is_parameter(name) || name.kids.is_empty() && function.text.starts_with(name.text)
        };
        self.shape(function, |name| function.kid(1).encloses(name) && given(name))
    }
}
