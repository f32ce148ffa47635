//! Alerts.

mod report;

use std::sync::Arc;

use axum::extract::State;
use herdguard::config::Config;
use herdguard::driver::{Context, Observer};
use herdguard_core::Event;

pub use self::report::{DeliveryCounts, Report, Status};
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

    /// Oldest first.
    pub fn firing(&self) -> Vec<Report> {
        Vec::new()
    }

    /// The latest firings and resolutions, newest first.
    pub fn recent(&self) -> Vec<Report> {
        Vec::new()
    }

    /// One for each channel that is set.
    pub fn delivery_counts(&self) -> Vec<DeliveryCounts> {
        Vec::new()
    }

    pub async fn stop(&self) {}
}

pub(crate) fn routes() -> axum::Router<Arc<Shared>> {
    let list = async |State(shared): State<Arc<Shared>>| {
        let alerts = &shared.reporters.alerts;
        let body = serde_json::json!({"firing": alerts.firing(), "recent": alerts.recent()});
        crate::admin::json(http::StatusCode::OK, &body)
    };
    axum::Router::new().route("/api/alerts", axum::routing::get(list))
}

impl Observer for Alerts {
    fn observe(&self, _: &Event, _: &Context<'_>) {}
}
