//! `GET /metrics`, for Prometheus. Label values come only from the configuration and from fixed
//! sets, so no caller can add a series, and every counter is there at zero from the start.

mod counters;
mod money;
mod names;
mod page;
mod scrape;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use herdguard_config::Config;
use herdguard_runtime::driver::Observer;
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;

use self::counters::Counters;
use crate::alerts::Alerts;
use crate::shared::Shared;

#[derive(Default)]
pub struct Metrics {
    /// Each guard owns its counters, so they last as long as it does, through any reload.
    upstreams: Mutex<HashMap<String, Weak<Counters>>>,
}

impl Metrics {
    pub fn watch(&self, upstream: &str) -> Arc<dyn Observer> {
        let counters = Arc::new(Counters::default());
        self.upstreams.lock().insert(upstream.to_owned(), Arc::downgrade(&counters));
        counters
    }

    pub fn configure(&self, config: &Config) {
        self.upstreams.lock().retain(|_, counters| counters.strong_count() > 0);
        for upstream in &config.upstreams {
            if let Some(counters) = self.counters(&upstream.name) {
                counters.configure(&upstream.policy);
            }
        }
    }

    pub fn counters(&self, upstream: &str) -> Option<Arc<Counters>> {
        self.upstreams.lock().get(upstream)?.upgrade()
    }

    pub fn routes(self: &Arc<Self>, shared: &Arc<Shared>, alerts: &Arc<Alerts>) -> axum::Router {
        let state = (Arc::clone(self), Arc::clone(shared), Arc::clone(alerts));
        axum::Router::new().route("/metrics", get(serve)).with_state(state)
    }
}

async fn serve(
    State((metrics, shared, alerts)): State<(Arc<Metrics>, Arc<Shared>, Arc<Alerts>)>,
) -> Response {
    let headers = [(CONTENT_TYPE, prometheus_text::CONTENT_TYPE), (CACHE_CONTROL, "no-store")];
    match scrape::read(&shared.settings.load(), &metrics, &shared.costs, &alerts).into_text() {
        Ok(text) => (headers, text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
