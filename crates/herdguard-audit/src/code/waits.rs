//! Finds where a hand-written retry waits.

use super::bounds::{self, inspects_the_failure};
use super::delays::WAITS;
use super::loops::Cycle;
use super::module::{Module, Ref};
use super::outcomes::{NETWORK, SERVER, THROTTLED, is_error};
use super::paths::{Path, Step};
use super::syntax::Kind;
use crate::policy::{Delay, Policy};
use crate::text::has;

/// Calls that tidy up or tell someone, and so are not where a retry waits.
const CHORES: &[&str] = &[
    "close", "clear", "clean", "reset", "remove", "notify", "report", "capture", "record", "emit",
    "seek", "append", "push",
];

/// What a path runs to its end, which leaves out the cases of a `select` that were not chosen.
fn completed<'a>(path: &Path<'a>) -> impl Iterator<Item = Ref<'a>> {
    let code = path.steps.iter().filter_map(|step| match *step {
        Step::Test(test, false) if test.every(Kind::Receive).next().is_some() => None,
        Step::Test(node, _) | Step::Run(node) => Some(node),
        _ => None,
    });
    code.flat_map(|node| node.all()).chain(path.entered())
}

/// The Go channels that a path waits for.
fn awaited<'a>(path: &Path<'a>) -> impl Iterator<Item = Ref<'a>> {
    completed(path).filter(|node| node.is(Kind::Receive)).map(|node| node.kid(0))
}

impl<'a> Module<'a> {
    /// The call that sets the time, if a Go channel is a timer's or a ticker's.
    pub fn timer(&self, channel: Ref<'a>, within: Ref<'a>) -> Option<Ref<'a>> {
        let holder = if channel.name == "C" { channel.kid(0) } else { channel };
        let made = self.values(holder).chain([holder]).find(|made| {
            matches!(
                made.callee().text,
                "time.After" | "time.Tick" | "time.NewTimer" | "time.NewTicker"
            )
        })?;
        let resets =
            |call: &Ref| call.callee().name == "Reset" && call.callee().kid(0).text == holder.text;
        within.every(Kind::Call).take_while(|_| self.spend(4)).find(resets).or(Some(made))
    }
}

impl<'a> Cycle<'_, 'a> {
    pub fn waits(&self, path: &Path<'a>) -> Vec<Ref<'a>> {
        let module = self.module;
        let calls = completed(path).chain(self.node.kid(2).all()).filter(|call| {
            let deferred = self.link_back(call).map(|link| {
                link.is_callback() && !matches!(call.callee().name, "then" | "catch")
                    || call.option("countdown").or(call.option("eta")).is_some()
            });
            deferred.unwrap_or_else(|| module.is_wait(call))
                // Making a timer is no wait until its channel is read.
                && !matches!(call.callee().name, "NewTimer" | "NewTicker")
        });
        let ranged = self.node.is(Kind::Each).then(|| self.node.kid(0));
        let timers =
            awaited(path).chain(ranged).filter_map(|channel| module.timer(channel, self.node));
        calls.chain(timers).collect()
    }

    /// Whether a failure is followed by a call to another file, which may be there to wait.
    fn hands_over(&self, path: &Path<'a>) -> bool {
        let after = path.steps.iter().skip(self.failure_at(path).unwrap_or(0));
        let called = |step: &Step<'a>| match *step {
            Step::Run(node) if node.is(Kind::Assign) && is_error(node.kid(0)) => vec![node.kid(1)],
            Step::Run(node) => vec![node],
            Step::Test(node, _) => {
                node.every(Kind::Call).filter(|call| !inspects_the_failure(call)).collect()
            }
            _ => Vec::new(),
        };
        let mut calls = after.flat_map(called);
        let module = self.module;
        let unseen = |call: Ref<'a>| {
            let (name, root) = (call.callee().name, call.root());
            let hook = call.is(Kind::Call)
                && module.is_parameter(root)
                && !is_error(root)
                && !module.is_own(root)
                && !bounds::only_reports(call)
                && !module.is_http(call);
            (hook || module.is_foreign(call))
                && !has(name, CHORES)
                && !matches!(name, "debug" | "info" | "error" | "trace")
        };
        let through = |helper: Ref<'a>| {
            let waits = |node: &Ref<'a>| {
                node.is(Kind::Receive)
                    || unseen(node)
                    || node.is(Kind::Call) && has(node.callee().name, WAITS)
            };
            !helper.encloses(self.node)
                && module.spend(helper.text.len() / 4)
                && !module.calls_out(helper)
                && (helper.mentions(&["await "]) || module.reach(helper).iter().any(waits))
        };
        calls.any(|call| {
            unseen(call) || call.is(Kind::Call) && module.helper(call).is_some_and(through)
        }) || self.iterates()
            || path.nodes().any(|call| call.is(Kind::Call) && call.callee().text == "next")
            || self.condition().all().any(unseen)
    }

    /// Whether a variable has a new value at each attempt.
    fn changes(&self, name: Ref<'a>) -> bool {
        let is_target = |node: Ref<'a>| node.kid(0).text == name.text;
        let feeds_itself = |node: Ref<'a>| node.is(Kind::Assign) && node.kid(1).uses(name.text);
        self.node.is(Kind::Each) && self.node.kid(2).uses(name.text)
            || self.module.definitions(name).iter().any(|node| {
                self.node.encloses(node)
                    && is_target(node)
                    && (node.is(Kind::Update) || feeds_itself(node))
            })
            || self.node.is(Kind::Function)
                && self
                    .body()
                    .all()
                    .any(|call| bounds::passed_anew(self, call).contains(&name.text))
    }

    /// Fills in the delay, and says whether any of it is decided out of sight.
    pub fn read_delay(&self, policy: &mut Policy) -> bool {
        let module = self.module;
        let waits_of = |path: &Path<'a>| self.waits(path);
        // A helper that is named for retries, or is handed the count, may do the waiting.
        let may_wait = |path: &Path<'a>| {
            path.nodes().any(|call| {
                call.is(Kind::Call)
                    && !self.recurses(call)
                    && module.helper(call).is_none()
                    && !bounds::only_reports(call)
                    && has(
                        call.callee().text,
                        &["retry", "backoff", "limiter", "throttl", "acquire", "handle"],
                    )
            }) || awaited(path).any(|channel| {
                module.timer(channel, self.node).is_none() && channel.callee().name != "Done"
            })
        };
        // A helper that makes the call may keep a pace of its own.
        let paces = |call: Ref<'a>| {
            let helper = module.helper(call).filter(|helper| !helper.encloses(call));
            helper.is_some_and(|helper| {
                module.spend(helper.text.len() / 8)
                    && module.calls_out(helper)
                    && helper.every(Kind::Call).any(|call| has(call.callee().name, &["sleep"]))
            })
        };
        let hurried = [NETWORK, SERVER, THROTTLED].into_iter().any(|outcomes| {
            let mut paths =
                self.again.iter().filter(|path| path.outcomes & outcomes != 0).peekable();
            paths.peek().is_some()
                && paths.all(|path| {
                    waits_of(path).is_empty() && !may_wait(path) && !self.hands_over(path)
                })
        });
        let mut waits: Vec<_> = self.again.iter().flat_map(waits_of).collect();
        waits.sort_by_key(|wait| wait.start);
        waits.dedup_by_key(|wait| wait.start);
        let shapes: Vec<_> = waits
            .iter()
            .map(|wait| (wait.line, module.shape(wait, |name| self.changes(name))))
            .collect();
        let hidden =
            shapes.iter().any(|(_, shape)| shape.hidden) || self.again.iter().any(may_wait);
        if hurried {
            let paced = self.body().every(Kind::Call).any(paces);
            policy.delay = if paced { Delay::Unknown } else { Delay::None };
        } else if !hidden {
            let worst = [Delay::Uncapped, Delay::Growing, Delay::Fixed]
                .into_iter()
                .find_map(|delay| shapes.iter().find(|(_, shape)| shape.delay == delay));
            if let Some((line, shape)) = worst {
                policy.delay = shape.delay;
                policy.delay_line = Some(*line);
                policy.jitter = shapes.iter().any(|(_, shape)| shape.jitter);
            }
        }
        hidden
    }
}
