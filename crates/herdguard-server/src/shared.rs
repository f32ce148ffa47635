//! What every thread sees.

use std::sync::Arc;

use arc_swap::ArcSwap;
use herdguard_proxy::Settings;
use tokio::sync::watch;

pub struct Shared {
    pub settings: Arc<ArcSwap<Settings>>,
    pub stopping: watch::Sender<bool>,
}
