//! `GET /metrics`, for Prometheus. Label values come only from the configuration and from fixed
//! sets, so no caller can add a series, and every counter is there at zero from the start.

mod money;
mod names;
mod page;
mod scrape;

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use prometheus_client::encoding::prometheus_text;

use crate::alerts::Alerts;
use crate::shared::Shared;

pub fn routes(shared: &Arc<Shared>, alerts: &Arc<Alerts>) -> axum::Router {
    let state = (Arc::clone(shared), Arc::clone(alerts));
    axum::Router::new().route("/metrics", get(serve)).with_state(state)
}

async fn serve(State((shared, alerts)): State<(Arc<Shared>, Arc<Alerts>)>) -> Response {
    let headers = [(CONTENT_TYPE, prometheus_text::CONTENT_TYPE), (CACHE_CONTROL, "no-store")];
    match scrape::read(&shared, &alerts).into_text() {
        Ok(text) => (headers, text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
