//! Loops that go round after a failed call and yet are not retries.

use super::bounds;
use super::loops::{Cycle, RETRY_NAMES};
use super::module::Ref;
use super::outcomes::{Split, is_a_kind_of_error, is_error};
use super::paths::{Path, Step};
use super::remote::is_about_an_outage;
use super::syntax::Kind;
use crate::text::{has, words};

pub const TRANSIENT: &[&str] = &[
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
    "throttl",
];
const AWAITED: &[&str] =
    &["to finish", "to complete", "to be ", "to start", "to come up", "to become", "not ready"];
const TOO_EARLY: &[&str] = &["notready", "not_ready", "not yet", "availableyet", "available yet"];
const TARGETS: &[&str] = &["port", "host", "node", "mirror", "server", "endpoint", "proxy"];
const HEALTH: &[&str] = &["health", "healthz", "healthy", "healthcheck"];
const OTHER_PROBES: &[&str] = &["ready", "readyz", "ping", "livez"];
const STATES: &[&str] = &["ready", "alive", "healthy"];
/// Beside a state, these make a name a question, as `is_ready` is and `mark_ready` is not.
const ASKING: &[&str] = &[
    "wait", "waiting", "await", "until", "till", "when", "ensure", "is", "are", "check", "poll",
    "probe", "assert", "verify", "test", "server", "service", "cluster", "db", "database",
];

/// Whether a whole segment of an address names a probe: `/health`, but not `/healthcare`.
fn is_a_probe(address: Ref) -> bool {
    address.text.split('/').skip(1).any(|rest| {
        let mut parts =
            rest.split(|letter: char| !(letter.is_alphanumeric() || "-_".contains(letter)));
        let segment = words(parts.next().unwrap_or_default()).concat();
        HEALTH.contains(&&*segment) || OTHER_PROBES.contains(&&*segment)
    })
}

impl<'a> Cycle<'_, 'a> {
    /// Waiting for a server to come up is polling, in which a failure is the expected answer.
    pub fn awaits_readiness(&self) -> bool {
        let function =
            self.module.function_around(self.body()).map_or("", |function| function.name);
        let announces = |text: Ref| {
            text.mentions(&["waiting"]) && text.mentions(AWAITED) || text.mentions(TOO_EARLY)
        };
        let probes = |call: Ref| {
            call.arguments().is_empty()
                && words(call.callee().name).iter().any(|word| HEALTH.contains(&&**word))
        };
        // `while child.poll() is None` waits for a process that was just started.
        let watches_a_child =
            |call: Ref| call.callee().name == "poll" && call.arguments().is_empty();
        self.condition().every(Kind::Call).any(watches_a_child)
            || self.body().every(Kind::Text).any(announces)
            || self.body().every(Kind::Call).any(probes)
            || self
                .module
                .reach(self.body())
                .iter()
                .any(|node| node.is(Kind::Text) && is_a_probe(node))
            || has(
                function,
                &["wait_for", "waitfor", "wait_until", "waituntil", "block_until", "blockuntil"],
            )
            || self.is_named(STATES) && (self.is_named(ASKING) || words(function).len() == 1)
            || self.is_named(&["up", "started", "running"])
                && self.is_named(&["ensure", "wait", "await"])
    }

    /// Whether the name of the function holds one of these words.
    pub fn is_named(&self, wanted: &[&str]) -> bool {
        let function = self.module.function_around(self.body());
        function.is_some_and(|function| {
            words(function.name).iter().any(|word| wanted.contains(&&**word))
        })
    }

    /// Whether the path is for one particular error, and not for an upstream in trouble.
    pub fn is_special_case(&self, path: &Path<'a>) -> bool {
        let picks = |test: Ref<'a>, held: bool| {
            let examines = |name: Ref| is_error(name) || name.text == "e";
            let examines = test
                .every(Kind::Name)
                .any(|name| self.module.resolve(name).all().chain([name]).any(examines));
            // Whether a method is safe to repeat says nothing of the error.
            let is_safe =
                test.every(Kind::Text).any(|text| text.text.trim_matches(['"', '\'']) == "GET");
            (examines || held && !is_safe && !bounds::is_only_a_bound(self, test))
                && (self.module.split(test) == Split::UNKNOWN || test.all().any(is_a_kind_of_error))
                && !self.names_an_outage(test)
        };
        let after = path.steps.iter().skip(self.failure_at(path).unwrap_or(0));
        after.into_iter().any(|step| match *step {
            Step::Test(test, held) => picks(test, held),
            Step::Caught(types) => !is_about_an_outage(self.module, types),
            _ => false,
        })
    }

    fn names_an_outage(&self, test: Ref<'a>) -> bool {
        // The call that gave the error says nothing of which error is meant.
        let reached = self.module.reach_until(test, is_error);
        reached.iter().any(|node| match node.kind {
            Kind::Name | Kind::Pair => has(node.name, TRANSIENT),
            Kind::Text => node.mentions(TRANSIENT),
            _ => false,
        })
    }

    /// Whether the next attempt is another request: to another host, or with other arguments.
    pub fn changes_the_request(&self, path: &Path<'a>) -> bool {
        let moves_on = |node: Ref<'a>| {
            (node.is(Kind::Update)
                || node.is(Kind::Assign) && node.kid(1).mentions(&["rand", "next", "pop"]))
                && words(node.kid(0).name).last().is_some_and(|word| TARGETS.contains(&&**word))
        };
        let is_data = |(name, value): (&str, Ref<'a>)| {
            !(name.is_empty()
                || has(name, RETRY_NAMES)
                || value.uses(name) && !value.is(Kind::Call)
                || value.is(Kind::Spread)
                || value.truth().is_some())
        };
        let after = path.steps.iter().skip(self.failure_at(path).unwrap_or(usize::MAX));
        let is_redirect = |step: &Step| matches!(step, Step::Run(node) if node.is(Kind::Assign) && node.kid(0).mentions(&["url", "uri"]));
        after.into_iter().any(is_redirect)
            || path.nodes().any(|node| {
                moves_on(node)
                    || bounds::takes_the_next(node)
                    || bounds::new_arguments(self, node).into_iter().any(is_data)
            })
    }
}
