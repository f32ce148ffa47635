//! `agent-loop`: an agent keeps making the same tool calls, and getting the same results.

use super::thresholds::AgentLoop;
use super::{Alert, Board, Evidence, Names, Suspect};
use crate::call::ToolCycle;
use crate::policy::RouteId;
use crate::time::Time;

/// On one route. Any more wait for a place.
const MAX_INCIDENTS: usize = 16;

/// An incident for each set of tools, however many agents are stuck on it.
#[derive(Debug, Default)]
pub(super) struct Detector(Vec<Incident>);

#[derive(Debug)]
struct Incident {
    key: u64,
    since: Time,
    last: Time,
    request: Suspect,
    tools: String,
    repeats: u32,
    calls: u64,
    refused: u64,
    is_polling: bool,
}

impl Detector {
    pub fn on_call(&mut self, at: Time, cycle: ToolCycle, is_polling: bool, names: &dyn Names) {
        let place = self.0.iter().position(|incident| incident.key == cycle.tools);
        let mut incident = match place {
            Some(place) => self.0.remove(place),
            None if self.0.len() >= MAX_INCIDENTS => return,
            None => Incident {
                key: cycle.tools,
                since: at,
                last: at,
                request: Suspect::of(names),
                tools: names.tools().unwrap_or("a tool").to_owned(),
                repeats: 0,
                calls: 0,
                refused: 0,
                is_polling,
            },
        };
        incident.last = at;
        incident.repeats = incident.repeats.max(cycle.repeats);
        incident.calls += 1;
        incident.is_polling &= is_polling;
        self.0.push(incident);
    }

    /// A refusal follows its call's own event at once, so it belongs to the latest incident.
    pub fn on_refusal(&mut self) {
        if let Some(incident) = self.0.last_mut() {
            incident.refused += 1;
        }
    }

    pub fn tick(
        &mut self,
        now: Time,
        (id, limit): (RouteId, Option<u32>),
        rule: &AgentLoop,
        board: &mut Board,
    ) {
        self.0.retain(|incident| {
            let &Incident { key, since, repeats, calls, refused, is_polling, .. } = incident;
            let tools = incident.tools.clone();
            let evidence =
                Evidence::AgentLoop { tools, repeats, calls, refused, is_polling, limit };
            let over = now.since(incident.last) >= rule.clear_after;
            board.post(
                Alert { key, ..Alert::new(id, since, evidence).about(&incident.request) },
                over,
            );
            !over
        });
    }
}
