//! The rules for source code.

mod bounds;
mod callbacks;
mod calls;
mod changes;
mod delays;
mod fixes;
mod go;
mod handoffs;
mod idle_limits;
mod limits;
mod lookalikes;
mod loops;
mod lower;
mod module;
mod outcomes;
mod parse;
mod paths;
mod python;
mod recursion;
mod remote;
mod resets;
mod runaways;
mod script;
mod stacks;
mod syntax;
mod verdicts;
mod waits;
mod walker;

use self::module::{Module, Ref};
use self::stacks::{Client, Layer, Stacks};
use self::syntax::Kind;
use crate::finding::{Flaw, Refusal, Rule};
use crate::policy::Policy;

/// In a function with these words, a POST most likely asks a question and changes nothing.
const ASKING_BY_POST: &[&str] = &[
    "prompt",
    "messages\"",
    "messages'",
    "max_tokens",
    "temperature",
    "embedding",
    "translat",
    "markdown",
    "jsonrpc",
    "graphql",
    "sparql",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Python,
    JavaScript,
    TypeScript,
    Tsx,
    Go,
}

/// One use of a retry library.
struct Usage<'a> {
    policy: Policy,
    /// The library, set up well.
    fix: &'static str,
    /// The code that it retries.
    code: Option<Ref<'a>>,
    /// The variables through which every call is retried.
    clients: Vec<&'a str>,
}

impl Usage<'_> {
    fn new(policy: Policy, fix: &'static str) -> Self {
        Self { policy, fix, code: None, clients: Vec::new() }
    }
}

/// Whether the function that is at a line, or is decorated there, seems to change nothing, or
/// leaves it to its callers what is sent where.
fn may_be_harmless(module: &Module, line: usize) -> bool {
    let functions = module.root.every(Kind::Function).filter(|function| !function.name.is_empty());
    let begun = |function: &Ref| function.line <= line || function.kid(2).line == line;
    let holds = |function: &Ref| line < function.lines().end;
    functions.filter(begun).find(holds).is_some_and(|function| {
        function.mentions(ASKING_BY_POST) || module.lets_callers_choose(function)
    })
}

/// The flaws, and why a part of the file was not judged.
pub fn audit(source: &str, language: Language) -> Result<(Vec<Flaw>, Option<String>), Refusal> {
    let parse::Parsed { root, comments, errors } = parse::parse(source, language)?;
    // The limit of a retry may be in the part that was lost.
    let is_whole = |node: &Ref| {
        let next = errors.get(errors.partition_point(|error| error.end_byte < node.start));
        next.is_none_or(|error| error.start_byte > node.start + node.text.len())
    };
    let module = Module::new(&root, &comments, language);
    let mut flaws = Vec::new();
    let mut stacks = Stacks { module: &module, layers: Vec::new(), clients: Vec::new() };
    let usages = match language {
        Language::Python => python::usages(&module),
        Language::Go => go::usages(&module),
        _ => script::usages(&module),
    };
    for Usage { policy, fix, code, clients } in usages {
        flaws.extend(policy.judge(|rule| match rule {
            Rule::UnsafeRetry if code.is_some() => fixes::hand_written(language, rule).to_owned(),
            _ => fix.to_owned(),
        }));
        let Policy { subject, line, attempts, .. } = policy;
        let layer = Layer { subject, line, attempts, code: code.unwrap_or(&syntax::EMPTY) };
        stacks.layers.extend(code.map(|_| layer));
        stacks.clients.extend(clients.into_iter().map(|variable| Client { variable, layer }));
    }
    stacks.layers.extend(loops::audit(&module, root.all().filter(is_whole), &mut flaws));
    let idle_limits = idle_limits::flaws(&module, root.all().filter(is_whole));
    let handoffs = handoffs::flaws(&module, module.calls.iter().copied().filter(is_whole));
    for (function, flaw) in idle_limits.into_iter().chain(handoffs) {
        let lines = function.lines();
        if !flaws.iter().any(|known| known.rule.runs_away() && lines.contains(&known.line)) {
            flaws.push(flaw);
        }
    }
    stacks.layers.retain(|layer| layer.attempts.retry());
    flaws.extend(stacks.flaws());
    for call in module
        .calls
        .iter()
        .copied()
        .filter(is_whole)
        .take_while(|_| module.spend(stacks.layers.len() / 8))
    {
        let retried = stacks.layers.iter().any(|layer| layer.code.encloses(call));
        flaws.extend(module.missing_timeout(call, retried));
    }
    for flaw in flaws.iter_mut().filter(|flaw| flaw.rule == Rule::UnsafeRetry) {
        flaw.doubtful = module.spend(source.len() / 32) && may_be_harmless(&module, flaw.line);
    }
    let broken =
        errors.first().map(|error| format!("syntax error at line {}", error.start_point.row + 1));
    let tangled = |line| format!("the code at line {line} has too many paths to judge");
    let gap = broken.or(module.unjudged.get().map(tangled));
    if module.spend(0) { Ok((flaws, gap)) } else { Err(Refusal::TooComplex) }
}
