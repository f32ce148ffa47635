//! Reports the ways round a loop or a recursion that nothing limits.

use super::bounds;
use super::fixes;
use super::loops::Cycle;
use super::module::Ref;
use super::outcomes::{
    CLIENT, DENIED, NETWORK, NOT_FOUND, OTHER_STATUS, Outcomes, SERVER, THROTTLED,
};
use super::paths::{Path, Step};
use super::syntax::Kind;
use crate::finding::{Flaw, Rule};
use crate::text::{has, words};

const MODEL_VERBS: &[&str] = &["create", "parse", "stream", "generate", "new", "completion"];
const MODEL_CALLS: &[&str] = &[
    "completions.create",
    "completions.parse",
    "chatcompletion.create",
    "messages.create",
    "messages.stream",
    "responses.create",
    "generate_content",
    "generatecontent",
    "createchatcompletion",
    "completions.new",
    "messages.new",
    "litellm.completion",
];
/// Functions with these names are meant to go on for as long as the program does.
const WATCHERS: &[&str] =
    &["poll", "watch", "listen", "heartbeat", "keepalive", "reconnect", "monitor"];
const TOOL_WORDS: &[&str] =
    &["tool_call", "toolcall", "tool_use", "tooluse", "function_call", "functioncall"];

pub fn is_model_call(call: Ref) -> bool {
    call.is(Kind::Call)
        && has(call.callee().name, MODEL_VERBS)
        && call.callee().mentions(MODEL_CALLS)
}

/// Names the answers that are retried, unless any error is.
fn cause(outcomes: Outcomes) -> String {
    let names = [(DENIED, "401 or 403"), (THROTTLED, "429"), (SERVER, "5xx")];
    let named: Vec<_> =
        names.iter().filter(|name| outcomes & name.0 != 0).map(|name| name.1).collect();
    let is_partial = outcomes & OTHER_STATUS != 0 && outcomes & SERVER == 0;
    if named.is_empty() || is_partial || outcomes & (NETWORK | CLIENT) != 0 {
        return String::new();
    }
    format!(" on {}", named.join(", or on "))
}

impl<'a> Cycle<'_, 'a> {
    /// One flaw for a loop, and one for each call by which a function starts itself again.
    pub fn runaways(&self, doubtful: bool) -> Vec<Flaw> {
        let line_of = |path: &Path| path.site().map_or(self.node.line, |site| site.line);
        let mut lines: Vec<_> = self.again.iter().map(line_of).collect();
        lines.sort_unstable();
        lines.dedup();
        let doubtful = doubtful || self.is_named(WATCHERS) && !self.is_named(&["retry"]);
        let flaw = |&line: &usize| {
            let paths = || {
                self.again
                    .iter()
                    .filter(|path| line_of(path) == line && !self.is_a_correction(path))
            };
            let limits: Vec<_> = paths().map(|path| (path, self.limit(path))).collect();
            let endless = limits.iter().fold(0, |all, (_, limit)| all | limit.endless);
            let cancelled = limits.iter().fold(0, |all, (_, limit)| all | limit.until_cancelled);
            let what = match (endless, cancelled) {
                (0, 0) => return None,
                (0, _) => format!(
                    "retries{} until it is cancelled, with no limit of its own",
                    cause(cancelled)
                ),
                _ => format!("can retry forever{}", cause(endless)),
            };
            let sure = limits
                .iter()
                .any(|(path, limit)| limit.endless != 0 && !self.may_make_progress(path));
            let line = if lines.len() > 1 { line } else { self.node.line };
            let message = format!("{} {what}", self.subject());
            let flaw = fixes::unbounded(self.module.language, line, message);
            Some(Flaw { head: self.node.line, doubtful: doubtful || !sure, ..flaw })
        };
        lines.iter().filter_map(flaw).collect()
    }

    /// Sending again at once after one particular error is a correction, such as a fallback.
    pub fn is_a_correction(&self, path: &Path<'a>) -> bool {
        let is_refusal =
            path.outcomes & (DENIED | THROTTLED) != 0 && path.outcomes & (NETWORK | NOT_FOUND) == 0;
        !is_refusal
            && self.waits(path).is_empty()
            && (self.is_special_case(path) || self.changes_the_request(path))
    }

    /// Whether the next call may be another request than the one that failed, or only a poll.
    fn may_make_progress(&self, path: &Path<'a>) -> bool {
        let detours = self.links_on(path).count().saturating_sub(1);
        // After signing out, or asking a person, the next call has other credentials.
        let changes_identity = |call: Ref| {
            call.is(Kind::Call)
                && (has(call.callee().name, &["logout", "signout", "sign_out"])
                    || !self.is_attempt(call)
                        && words(call.callee().name)
                            .first()
                            .is_some_and(|verb| verb == "input" || verb == "prompt")
                    || [call.callee(), call.kid(1)]
                        .iter()
                        .any(|part| part.mentions(&["modal", "dialog"])))
        };
        detours > 1
            || path.nodes().any(changes_identity)
            || detours == 1 && self.changes_the_request(path)
            || path.outcomes == OTHER_STATUS && (path.assumed || self.waits(path).is_empty())
    }

    /// Whether a path makes the call, or may have.
    pub fn attempts_on(&self, path: &Path<'a>) -> bool {
        path.nodes().any(|call| self.is_attempt(call) && !self.recurses(call))
    }

    /// Whether a path changes what the next call asks for, as moving to the next page does.
    pub fn advances(&self, path: &Path<'a>) -> bool {
        let module = self.module;
        if let Some(site) = path.site() {
            return !bounds::new_arguments(self, site).is_empty();
        }
        let calls = self.body().all().filter(|call| self.is_attempt(call));
        let inputs = calls
            .flat_map(|call| call.arguments())
            .take(16)
            .flat_map(|argument| module.reach_until(argument, |node| self.is_attempt(node)));
        let inputs: Vec<_> =
            inputs.filter(|node| node.is(Kind::Name)).map(|name| name.text).take(256).collect();
        let first = path.steps.iter().position(|step| match *step {
            Step::Run(node) | Step::Test(node, _) => node.all().any(|call| self.is_attempt(call)),
            Step::Caught(_) => true,
            _ => false,
        });
        let after = path.steps.iter().skip(first.map_or(0, |place| place + 1));
        let statements =
            after.filter_map(|step| if let Step::Run(node) = *step { Some(node) } else { None });
        let moved = |target: Ref<'a>| {
            let holder = if target.is(Kind::Name) { target } else { target.kid(0) };
            inputs.contains(&holder.text)
                || inputs.contains(&target.root().text) && !module.is_own(target.root())
        };
        let update = self.node.kid(2);
        let undone = |node: Ref| {
            self.changes_on(path).iter().all(|change| change.variable != node.kid(0).text)
        };
        statements.chain([update]).flat_map(|node| node.all()).any(|node| match node.kind {
            Kind::Assign => {
                moved(node.kid(0))
                    && !node.kid(0).mentions(&["header", "token\"]", "delay", "wait"])
            }
            Kind::Update => moved(node.kid(0)) && !undone(node),
            _ => false,
        })
    }

    /// A loop that calls a model for as long as the model asks for tools.
    pub fn endless_agent(&self) -> Option<Flaw> {
        let body = self.body();
        let is_step = |path: &&Path<'a>| {
            !path.failed()
                && path.code().any(|code| {
                    !matches!(code.kind, Kind::While | Kind::Each) && code.all().any(is_model_call)
                })
        };
        let decides = |path: &Path<'a>| {
            path.tests().any(|test| {
                self.module.reaches(test, TOOL_WORDS) || test.mentions(&["_reason", "stopreason"])
            })
        };
        let endless = self.node.is(Kind::While)
            && body.mentions(TOOL_WORDS)
            && self
                .again
                .iter()
                .filter(is_step)
                .any(|path| decides(path) && self.limit(path).endless != 0);
        let message = "this agent loop calls the model with no bound on its steps".to_owned();
        let fix = fixes::bound_steps(self.module.language);
        endless.then(|| Flaw::new(Rule::UnboundedRetry, self.node.line, message, fix))
    }
}
