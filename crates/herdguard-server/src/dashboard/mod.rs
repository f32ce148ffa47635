//! The page at the admin address, and the recent history that it draws.

mod api;
mod assets;
mod burn;
mod failures;
mod history;
mod holds;
mod latency;
mod outages;
mod recent;
mod traffic;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use axum::Router;
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use herdguard_config::Config;
use herdguard_core::policy::Scope;
use herdguard_core::{LimitId, Usage};
use herdguard_proxy::Settings;
use herdguard_runtime::driver::Observer;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, Method, Request};
use jiff::Timestamp;
use parking_lot::Mutex;

use self::burn::Burns;
use self::history::History;
use crate::shared::Shared;

const SAMPLE_EVERY: Duration = Duration::from_secs(10);

/// Trusted Types make the browser itself refuse to parse a string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Default)]
pub struct Dashboard {
    /// Each guard owns its history, which so lasts through a reload and ends with the guard.
    histories: Mutex<HashMap<String, Weak<History>>>,
    /// Of the limits over all upstreams.
    totals: Mutex<Burns>,
    started: OnceLock<Timestamp>,
    /// The scheme and the address at which calls are taken.
    callers: Mutex<Option<(&'static str, SocketAddr)>>,
}

impl Dashboard {
    pub fn watch(&self, upstream: &str) -> Arc<dyn Observer> {
        let history = Arc::new(History::new());
        self.histories.lock().insert(upstream.to_owned(), Arc::downgrade(&history));
        history
    }

    pub fn configure(&self, config: &Config) {
        let scheme = if config.listen_tls.is_some() { "https" } else { "http" };
        *self.callers.lock() = Some((scheme, config.listen));
        self.histories.lock().retain(|_, history| history.strong_count() > 0);
    }

    /// Keeps the histories up to date while nobody has the page open.
    pub fn start(self: &Arc<Self>, shared: &Arc<Shared>) {
        self.started.get_or_init(Timestamp::now);
        tokio::spawn(sample(Arc::downgrade(self), Arc::downgrade(shared)));
    }

    pub fn routes(self: &Arc<Self>, shared: &Arc<Shared>) -> Router {
        assets::routes()
            .route("/api/dashboard/overview", get(api::overview))
            .route("/api/dashboard/upstreams/{name}", get(api::upstream))
            .route_layer(map_response(protect))
            .with_state((Arc::clone(self), Arc::clone(shared)))
    }

    /// Gives the limits over all upstreams, as they were sampled.
    fn sample_totals(&self, settings: &Settings) -> Vec<(LimitId, Usage)> {
        let limits = settings.totals.iter().flat_map(|guard| guard.status().state.quotas);
        let limits: Vec<_> = limits.collect();
        self.totals.lock().sample(&limits);
        limits
    }

    fn restart_corrected(&self, shared: &Shared) {
        let corrected = std::mem::take(&mut *shared.corrected.lock());
        for (name, limit) in corrected {
            match self.history(&name).filter(|_| limit.scope != Scope::Total) {
                Some(history) => history.records.lock().burns.restart(limit),
                None => self.totals.lock().restart(limit),
            }
        }
    }

    fn history(&self, upstream: &str) -> Option<Arc<History>> {
        self.histories.lock().get(upstream)?.upgrade()
    }
}

async fn sample(dashboard: Weak<Dashboard>, shared: Weak<Shared>) {
    while let Some((dashboard, shared)) = dashboard.upgrade().zip(shared.upgrade()) {
        dashboard.restart_corrected(&shared);
        for (name, target) in shared.settings.load().targets() {
            if let Some(history) = dashboard.history(name) {
                history.refresh(target.guard());
            }
        }
        dashboard.sample_totals(&shared.settings.load());
        drop((dashboard, shared));
        tokio::time::sleep(SAMPLE_EVERY).await;
    }
}

/// Whether a browser is opening the page in a tab, as a link on any site may ask it to. The page
/// holds no data and changes nothing by being opened, and the other site cannot read it.
pub fn is_page_visit<B>(request: &Request<B>) -> bool {
    let is = |name, value| request.headers().get(name).is_some_and(|given| given == value);
    request.method() == Method::GET
        && request.uri().path() == "/"
        && is("sec-fetch-mode", "navigate")
        && is("sec-fetch-dest", "document")
}

/// Nothing is cached, so an upgraded guard never runs the old one's scripts.
async fn protect(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        // A site that has opened the page keeps no handle with which to change what it shows.
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ];
    (headers, response)
}
