//! Deadlines that are set around a retry, and those that each round sets anew.

use crate::code::Language;
use crate::code::loops::Cycle;
use crate::code::module::Ref;
use crate::code::syntax::Kind;

const TIMED_BLOCKS: &[&str] = &["timeout", "timeout_at", "fail_after", "move_on_after"];
const READINGS: &[&str] = &["time", "monotonic", "perf_counter", "now", "Now", "Since"];

/// The node that holds `inner` at each level, from `outer` down.
fn way_down<'a>(outer: Ref<'a>, inner: Ref<'a>) -> impl Iterator<Item = Ref<'a>> {
    std::iter::successors(Some(outer), |node| node.kids.iter().find(|kid| kid.encloses(inner)))
}

impl<'a> Cycle<'_, 'a> {
    /// A promise that was made before the loop, and that each attempt races, is a deadline.
    pub(super) fn races_a_deadline(&self) -> bool {
        let earlier =
            |name| self.module.definitions(name).iter().any(|made| !self.node.encloses(made));
        let races = |call: Ref<'a>| {
            call.callee().text == "Promise.race" && call.kid(1).kids.iter().any(earlier)
        };
        self.module.says("promise.race") && self.body().every(Kind::Call).any(races)
    }

    /// Whether a loop is inside a block such as Python's `async with asyncio.timeout(30)`.
    pub(super) fn is_in_a_timed_block(&self) -> bool {
        let is_timed = |node: Ref| {
            (node.text.starts_with("with ") || node.text.starts_with("async with "))
                && node
                    .kid(0)
                    .every(Kind::Call)
                    .any(|call| TIMED_BLOCKS.contains(&call.callee().name))
        };
        self.module.language == Language::Python
            && !self.node.is(Kind::Function)
            && self.module.function_around(self.node).is_some_and(|function| {
                self.module.spend(function.text.len() / 64)
                    && way_down(function, self.node).any(is_timed)
            })
    }

    /// Whether a test compares the clock with a reading that each round takes anew.
    pub(super) fn times_one_round(&self, test: Ref<'a>, sources: &[Ref<'a>]) -> bool {
        let (module, body) = (self.module, self.body());
        let is_renewed = |reading: Ref<'a>| {
            let statement = way_down(body, reading).find(|node| !node.is(Kind::Block));
            statement.filter(|made| made.is(Kind::Assign)).is_some_and(|made| {
                let name = made.kid(0);
                let is_shared = |function| module.is_declared_outside(function, name.text);
                made.kid(1).start == reading.start
                    && name.kids.is_empty()
                    && module.definitions(name).len() == 1
                    && !module.function_around(made).is_some_and(is_shared)
            })
        };
        let reads = |node: &Ref| node.is(Kind::Call) && READINGS.contains(&node.callee().name);
        let mut readings: Vec<_> = sources.iter().copied().filter(reads).collect();
        readings.sort_by_key(|reading| reading.start);
        readings.dedup_by_key(|reading| reading.start);
        readings.len() == 2
            && module.spend(body.text.len() / 16)
            && readings.iter().any(|reading| !test.encloses(reading))
            && readings.iter().all(|reading| test.encloses(reading) || is_renewed(reading))
    }
}
