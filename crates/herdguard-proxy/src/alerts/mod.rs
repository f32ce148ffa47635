//! Alerts.

use std::sync::Arc;

use herdguard::config::Config;
use herdguard::driver::{Context, Observer};
use herdguard_core::Event;

use crate::server::Shared;

pub struct Alerts;

impl Alerts {
    pub fn open(_config: &Config) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self))
    }

    pub fn watch(&self, _upstream: &str) -> Arc<dyn Observer> {
        Arc::new(Self)
    }

    pub fn configure(&self, _config: &Config) {}

    pub(crate) fn start(self: &Arc<Self>, _shared: &Arc<Shared>) {}

    pub async fn stop(&self) {}
}

pub(crate) fn routes() -> axum::Router<Arc<Shared>> {
    axum::Router::new()
}

impl Observer for Alerts {
    fn observe(&self, _: &Event, _: &Context<'_>) {}
}
