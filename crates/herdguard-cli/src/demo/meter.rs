//! The stuck agent as the guard saw it, to set beside the API's ledger.

use herdguard_core::detect::Rule;
use herdguard_drill::incident::Cost;
use herdguard_server::Embedded;
use serde::Serialize;

#[derive(Serialize)]
pub struct Metered {
    /// What the guard has counted against its `spend` limit.
    pub metered: Option<Cost>,
    /// The summary of `agent-loop`, if that is firing.
    pub alert: Option<String>,
}

impl Metered {
    pub fn read(guard: &Embedded, upstream: &str) -> Self {
        let status = guard.status().upstreams.into_iter().find(|it| it.name == upstream);
        let limit = status.and_then(|status| status.spend.into_iter().next());
        let mut alerts = guard.firing_alerts().into_iter();
        Self {
            metered: limit.and_then(|it| Some(Cost { amount: it.used?, currency: it.currency })),
            alert: alerts.find(|it| it.rule == Rule::AgentLoop.name()).map(|it| it.summary),
        }
    }
}
