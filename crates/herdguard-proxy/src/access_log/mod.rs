//! The access log.

use std::sync::Arc;

use herdguard::config::Config;
use herdguard::driver::{Context, Observer};
use herdguard_core::Event;

pub struct AccessLog;

impl AccessLog {
    pub fn open(_config: &Config) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self))
    }

    pub fn configure(&self, _config: &Config) {}

    pub fn stop(&self) {}
}

impl Observer for AccessLog {
    fn observe(&self, _: &Event, _: &Context<'_>) {}
}
