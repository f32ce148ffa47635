//! Finds how a function comes to run again: by a call, a timer, a queue or another function.

use foldhash::{HashMap, HashMapExt};

use super::module::{Module, Ref};
use super::syntax::Kind;
use crate::text::has;

/// How many other functions a way back may pass through.
const MAX_DETOUR: usize = 2;
const MAX_LINKS: usize = 64;
/// Each is compared with every other, so a call or a function with more is read only this far.
pub const MAX_ARGUMENTS: usize = 64;
/// Methods of a function or a task that run it.
const INVOKERS: &[&str] = &["call", "apply", "bind", "delay", "apply_async"];
/// These run the function that they are given, once.
const SCHEDULERS: &[&str] = &[
    "setTimeout",
    "setImmediate",
    "nextTick",
    "$timeout",
    "delay",
    "AfterFunc",
    "Timer",
    "call_later",
    "callLater",
    "then",
    "catch",
];

const SCHEDULING: &[&str] = &["later", "after", "schedule", "enqueue", "defer"];

/// A call that runs a function of this file, now or later.
#[derive(Debug, Clone, Copy)]
pub struct Link<'a> {
    pub call: Ref<'a>,
    /// The function's name, in the callee or among the arguments.
    pub name: Ref<'a>,
    pub target: Ref<'a>,
}

impl Link<'_> {
    /// Whether the function is an argument of the call.
    pub fn is_callback(&self) -> bool {
        !self.call.callee().encloses(self.name)
    }
}

/// Every link of a file, by where its target starts.
pub struct CallGraph<'a>(HashMap<usize, Vec<Link<'a>>>);

impl<'a> CallGraph<'a> {
    pub fn new(module: &Module<'a>) -> Self {
        let mut links: HashMap<usize, Vec<Link>> = HashMap::new();
        for &call in &module.calls {
            let callee = call.callee();
            let invoked = INVOKERS.contains(&callee.name).then(|| callee.kid(0));
            let given = call.arguments().iter();
            let given = given.map(|node| if node.is(Kind::Pair) { node.kid(0) } else { node });
            for name in [callee].into_iter().chain(invoked).chain(given) {
                if let Some(target) = module.function_named(name) {
                    links.entry(target.start).or_default().push(Link { call, name, target });
                }
            }
        }
        Self(links)
    }

    fn links_to(&self, function: Ref<'a>) -> impl Iterator<Item = Link<'a>> {
        self.0.get(&function.start).into_iter().flatten().copied()
    }

    /// The links on every way from a function back to itself.
    pub fn ways_back(&self, module: &Module<'a>, function: Ref<'a>) -> Vec<Link<'a>> {
        let runs = |link: &Link| {
            let name = link.call.callee().name;
            !link.is_callback() || SCHEDULERS.contains(&name) || has(name, SCHEDULING)
        };
        let mut links: Vec<_> = self.links_to(function).filter(runs).take(MAX_LINKS).collect();
        let (mut seen, mut from) = (vec![function.start], 0);
        for _ in 0..MAX_DETOUR {
            let known = links.len();
            for index in from..known {
                let callers = module.functions_around(links[index].call);
                for caller in callers.take_while(|caller| !caller.encloses(function)) {
                    if links.len() < 4 * MAX_LINKS && !seen.contains(&caller.start) {
                        seen.push(caller.start);
                        links.extend(self.links_to(caller).take(MAX_LINKS));
                    }
                }
            }
            from = known;
        }
        let returns =
            module.spend(links.len()) && links.iter().any(|it| function.encloses(it.call));
        if returns { links } else { Vec::new() }
    }
}

/// The calls with which an axios interceptor sends the failed request through itself again.
pub fn replays<'a>(module: &Module<'a>, instance: Ref<'a>, handler: Ref<'a>) -> Vec<Link<'a>> {
    let is_config = |name: Ref<'a>| {
        let taken = |made: &Ref| {
            made.is(Kind::Assign) && made.text.len() < 200 && made.mentions(&["config"])
        };
        name.name == "config" || module.definitions(name).iter().any(taken)
    };
    let replays = |call: &Ref<'a>| {
        let callee = call.callee();
        let sender = if callee.name == "request" && !callee.kids.is_empty() {
            callee.kid(0)
        } else {
            callee
        };
        sender.name == instance.name && call.kid(1).every(Kind::Name).take(16).any(is_config)
    };
    let calls = handler.every(Kind::Call).filter(replays).take(MAX_LINKS);
    calls.map(|call| Link { call, name: call.callee(), target: handler }).collect()
}

/// The values that a link gives to its target's parameters, and to keys of an object among them.
pub fn arguments<'a>(module: &Module<'a>, link: &Link<'a>) -> Vec<(&'a str, Ref<'a>)> {
    let (call, callee) = (link.call, link.call.callee());
    let given = call.arguments();
    let listed = |list: Option<Ref<'a>>| list.map_or(&[][..], |list| &list.kids[..]);
    let invoked = !std::ptr::eq(callee, link.name);
    let placed = match callee.name {
        "Timer" if invoked => listed(call.option("args").or(call.positional(2))),
        "apply_async" if invoked => listed(call.option("args").or(call.positional(0))),
        "apply" if invoked => listed(call.positional(1)),
        "call" | "bind" if invoked => given.get(1..).unwrap_or_default(),
        _ if link.is_callback() => given.get(2..).unwrap_or_default(),
        _ => given,
    };
    let parameters = parameters(link.target).map(|parameter| parameter.name);
    let by_place = parameters.zip(placed).filter(|(_, value)| !value.is(Kind::Pair));
    let object = |node| {
        Some(module.resolve(node)).filter(|value| value.is(Kind::Collection)).unwrap_or(node)
    };
    let pairs = given.iter().map(object).flat_map(|node| node.every(Kind::Pair));
    let pairs = pairs.filter(|pair| !matches!(pair.name, "args" | "kwargs" | "countdown" | "eta"));
    by_place.chain(pairs.map(|pair| (pair.name, pair.kid(0)))).take(MAX_ARGUMENTS).collect()
}

/// The parameters that a caller supplies, which leaves out `self`.
pub fn parameters<'a>(function: Ref<'a>) -> impl Iterator<Item = Ref<'a>> {
    let all = function.kid(0).kids.iter().flat_map(|node| match node.name {
        // Go's `method, path string`.
        "," => &node.kids[..],
        _ => std::slice::from_ref(node),
    });
    all.filter(|node| !matches!(node.text, "self" | "cls")).take(MAX_ARGUMENTS)
}
