//! The detectors: they read one upstream's events, and say when trouble starts and when it ends.

mod alert;
pub mod thresholds;

pub use self::alert::{Alert, Change, Cost, Evidence, Rule};
pub use self::thresholds::Thresholds;
use crate::event::Event;
use crate::policy::UpstreamPolicy;
use crate::quota::usage::Usage;
use crate::route::RouteId;
use crate::time::Time;

#[derive(Debug)]
pub struct Detectors {
    thresholds: Thresholds,
    firing: Vec<Alert>,
}

impl Detectors {
    /// Call [`Detectors::reconfigure`] next, unless the upstream has the default policy.
    pub fn new(thresholds: &Thresholds) -> Self {
        Self { thresholds: thresholds.clone(), firing: Vec::new() }
    }

    pub fn reconfigure(&mut self, thresholds: &Thresholds, _policy: &UpstreamPolicy) {
        self.thresholds.clone_from(thresholds);
    }

    /// `label` names the call that set the event off. `detail` is the store's error, if any.
    pub fn observe(&mut self, _event: &Event, _label: &dyn Fn() -> String, _detail: Option<&str>) {}

    /// Call it about once a second, with the quotas of [`Snapshot`](crate::Snapshot).
    pub fn tick(&mut self, _now: Time, _quotas: &[(RouteId, Usage)]) -> Vec<Change> {
        Vec::new()
    }

    /// As of the last tick, oldest first.
    pub fn firing(&self) -> &[Alert] {
        &self.firing
    }
}
