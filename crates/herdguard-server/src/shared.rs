//! What every thread sees.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use herdguard_core::LimitId;
use herdguard_proxy::{Settings, Stage};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::costs::Costs;
use crate::counters::Counts;
use crate::learned::LaneLabels;
use crate::top::Top;
use crate::traffic::Traffics;
use crate::unguarded::Unguarded;

pub struct Shared {
    pub counts: Arc<Counts>,
    pub costs: Arc<Costs>,
    pub traffic: Traffics,
    pub unguarded: Arc<Unguarded>,
    pub top: Arc<Top>,
    pub lanes: Arc<LaneLabels>,
    pub settings: Arc<ArcSwap<Settings>>,
    pub stage: watch::Sender<Stage>,
    /// Another guard has taken over the listeners.
    pub is_replaced: AtomicBool,
    /// The limits whose count an operator has set, by upstream, until the dashboard takes note.
    pub corrected: Mutex<Vec<(String, LimitId)>>,
}

impl Shared {
    pub fn put_in_force(&self, settings: Settings) {
        self.settings.store(Arc::new(settings.reporting_to(Arc::clone(&self.unguarded) as _)));
    }

    pub fn sample_traffic(&self) {
        self.traffic.sample(&self.settings.load(), &self.counts, &self.costs);
    }
}
