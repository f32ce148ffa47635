//! What every thread sees.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use herdguard_proxy::{Settings, Stage};
use tokio::sync::watch;

use crate::costs::Costs;
use crate::learned::LaneLabels;
use crate::top::Top;

pub struct Shared {
    pub costs: Arc<Costs>,
    pub top: Arc<Top>,
    pub lanes: Arc<LaneLabels>,
    pub settings: Arc<ArcSwap<Settings>>,
    pub stage: watch::Sender<Stage>,
    /// Another guard has taken over the listeners.
    pub is_replaced: AtomicBool,
}
