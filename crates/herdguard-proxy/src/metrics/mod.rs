//! Metrics.

use std::sync::Arc;

use herdguard::config::Config;
use herdguard::driver::{Context, Observer};
use herdguard_core::Event;

use crate::server::Shared;

#[derive(Default)]
pub struct Metrics;

impl Metrics {
    pub fn watch(&self, _upstream: &str) -> Arc<dyn Observer> {
        Arc::new(Self)
    }

    pub fn configure(&self, _config: &Config) {}
}

pub fn routes() -> axum::Router<Arc<Shared>> {
    axum::Router::new()
}

impl Observer for Metrics {
    fn observe(&self, _: &Event, _: &Context<'_>) {}
}
