//! The admin API.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;

use crate::access::Denied;
use crate::answer::OwnAnswer;
use crate::listener::{self, Listener};
use crate::server::Shared;

const MOST_CONNECTIONS: usize = 1024;

pub async fn serve(listener: Listener, shared: Arc<Shared>) {
    let router = Router::new()
        .fallback(async || (StatusCode::NOT_FOUND, "not found\n"))
        .layer(middleware::from_fn_with_state(Arc::clone(&shared), authorise))
        // Probes cannot always send a token, and these tell nothing.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(shared);
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let serve = |socket, permit| {
        let service = TowerToHyperService::new(router.clone());
        let connection = listener::http1().serve_connection(TokioIo::new(socket), service);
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

async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    if *shared.stopping.borrow() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}
