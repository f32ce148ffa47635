//! The admin API.

mod client;
mod status;
mod steer;
pub mod wire;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use herdguard_proxy::{Alarms, Denied, Listener, OwnAnswer};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;

pub use self::client::{Client, ClientError};
pub use self::status::as_proxy;
use self::steer::Action;
use crate::json::json;
use crate::shared::Shared;

const MAX_CONNECTIONS: usize = 1024;

/// `reports` are further routes, which need the same token.
pub async fn serve(listener: Listener, calls: SocketAddr, shared: Arc<Shared>, reports: Router) {
    let router = Router::new()
        .route("/api/status", get(report))
        .route("/api/proxy", get(move |state| report_proxy(state, calls)))
        .route(
            "/api/upstreams/{name}/pause",
            post(|state, request| act(state, request, |_| Action::Pause)),
        )
        .route(
            "/api/upstreams/{name}/resume",
            post(|state, request| act(state, request, |_| Action::Resume)),
        )
        .route(
            "/api/upstreams/{name}/quota",
            post(|state, request| act(state, request, Action::SetUsed)),
        )
        .merge(reports.with_state(()))
        .fallback(async || (StatusCode::NOT_FOUND, "not found\n"))
        .layer(middleware::from_fn_with_state(Arc::clone(&shared), authorise))
        // Probes cannot always send a token, and these tell nothing.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(shared);
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let serve = |socket, permit| {
        let service = TowerToHyperService::new(router.clone());
        let connection = herdguard_proxy::http1(Alarms::default())
            .serve_connection(TokioIo::new(socket), service);
        tokio::spawn(async { (connection.await, permit) });
    };
    listener.accept(room, serve).await;
}

async fn authorise(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let checked = shared.settings.load().access.check_admin(request.headers());
    let Err(denied) = checked else { return next.run(request).await };
    let mut response = OwnAnswer::denied(denied).into_response();
    if denied == Denied::Token {
        let challenge = HeaderValue::from_static("Basic realm=\"herdguard\"");
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    response
}

async fn report(State(shared): State<Arc<Shared>>) -> Response {
    json(StatusCode::OK, &status::status(&shared.settings.load()))
}

async fn report_proxy(State(shared): State<Arc<Shared>>, calls: SocketAddr) -> Response {
    json(StatusCode::OK, &as_proxy(&shared.settings.load(), calls))
}

async fn act(
    State(shared): State<Arc<Shared>>,
    request: Request,
    action: fn(Body) -> Action,
) -> Response {
    let (head, body) = request.into_parts();
    let name = head.uri.path().split('/').nth(3).unwrap_or_default();
    steer::act(&shared.settings.load_full(), name, action(body)).await
}

async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    if *shared.stopping.borrow() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}
