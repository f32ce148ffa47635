//! Tells an agent that is stuck from one that is polling, by where its cycle's time goes.

use std::time::Duration;

use crate::call::ToolCycle;
use crate::collections::FingerprintTable;
use crate::time::Time;

/// A cycle is reported once it has been repeated this often.
pub const REPEATS_TO_REPORT: u32 = 5;

/// A shorter gap between two calls is the agent's own work, however quick the model is.
const LEAST_POLL: Duration = Duration::from_millis(200);

const MEMORY: Duration = Duration::from_secs(60 * 60);

/// It holds no memory until it has seen a cycle.
#[derive(Debug, Default)]
pub(crate) struct Agents(Option<FingerprintTable<Timing>>);

#[derive(Debug, Default)]
struct Timing {
    /// How long the run was in the latest request.
    steps: u32,
    /// When the latest answer ended, and how long it had taken.
    answered: Option<(Time, Duration)>,
    seen_at: Time,
    timed_steps: u32,
    in_tools: Duration,
    in_model: Duration,
}

impl Agents {
    fn timing(&mut self, cycle: &ToolCycle, now: Time) -> &mut Timing {
        let worth = |it: &Timing| (now < it.seen_at + MEMORY).then_some(it.seen_at);
        let table = self.0.get_or_insert_with(FingerprintTable::new);
        let timing = table.entry(cycle.conversation, worth, Timing::default);
        timing.seen_at = now;
        timing
    }

    /// Returns whether the agent is polling.
    pub fn on_request(&mut self, cycle: &ToolCycle, now: Time) -> bool {
        let timing = self.timing(cycle, now);
        // A request that is sent again adds no step, and the wait before it was not a tool's. In a
        // fleet several steps may have passed, with their answers given by other instances.
        let steps = cycle.steps.saturating_sub(timing.steps);
        timing.steps = cycle.steps;
        if let Some((ended, took)) = timing.answered.take().filter(|_| steps > 0) {
            let in_tools = now.since(ended).saturating_sub(took.saturating_mul(steps - 1));
            timing.timed_steps = timing.timed_steps.saturating_add(steps);
            timing.in_tools = timing.in_tools.saturating_add(in_tools);
            timing.in_model = timing.in_model.saturating_add(took.saturating_mul(steps));
        }
        timing.in_tools > timing.in_model.max(LEAST_POLL.saturating_mul(timing.timed_steps))
    }

    pub fn on_answer(&mut self, cycle: &ToolCycle, took: Duration, now: Time) {
        self.timing(cycle, now).answered = Some((now, took));
    }
}
