//! The admin API.

mod client;
mod connection;
mod each;
mod money;
mod observed;
mod pause;
mod problem;
mod status;
mod steer;
mod top;
pub mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use herdguard_proxy::{Denied, Listener, OwnAnswer, Stage};
use http::header::{CONNECTION, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode, Uri};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub use self::client::{Client, ClientError, ClientTls};
use self::connection::{OverTls, Routers};
pub use self::status::{as_proxy, status};
use self::steer::Action;
use crate::dashboard::is_page_visit;
use crate::json::json;
use crate::shared::Shared;

const MAX_CONNECTIONS: u32 = 1024;

/// How long a guard that has been replaced waits for the admin API's connections to end.
const LAST_REQUESTS: Duration = Duration::from_secs(1);

pub struct Admin {
    /// With the task that accepts on it. `None` once it is closed.
    open: Option<(Arc<Listener>, JoinHandle<()>)>,
    room: Arc<Semaphore>,
}

impl Admin {
    /// `reports` are further routes, which need the same token.
    pub fn start(
        listener: Listener,
        calls: SocketAddr,
        shared: Arc<Shared>,
        reports: Router,
    ) -> Self {
        listener.announce(shared.settings.load().tls.is_some());
        let routers = Routers::new(router(calls, Arc::clone(&shared), reports));
        let serve = move |socket, permit| {
            let connection = routers.clone().serve(socket, shared.settings.load().tls.clone());
            tokio::spawn(async { (connection.await, permit) });
        };
        let listener = Arc::new(listener);
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        let task = tokio::spawn(Arc::clone(&listener).accept(Arc::clone(&room), serve));
        Self { open: Some((listener, task)), room }
    }

    pub fn listener(&self) -> Option<&Listener> {
        self.open.as_ref().map(|(listener, _)| &**listener)
    }

    /// Stops accepting. Open connections are still served.
    pub async fn close(&mut self) {
        if let Some((_, task)) = self.open.take() {
            task.abort();
            let _ = task.await;
        }
    }

    /// If the listener has been closed, gives the requests that came before a moment to finish.
    pub async fn finish(&self) {
        if self.open.is_none() {
            let _ = timeout(LAST_REQUESTS, self.room.acquire_many(MAX_CONNECTIONS)).await;
        }
    }
}

fn router(calls: SocketAddr, shared: Arc<Shared>, reports: Router) -> Router {
    Router::new()
        .route("/api/status", get(report))
        .route("/api/top", get(report_top))
        .route("/api/suggest", get(suggest))
        .route("/api/proxy", get(move |state| report_proxy(state, calls)))
        .route("/api/pause", post(|state, body| set_pause(state, body, true)))
        .route("/api/resume", post(|state, body| set_pause(state, body, false)))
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
        .route(
            "/api/upstreams/{name}/spend",
            post(|state, request| act(state, request, Action::SetSpent)),
        )
        .merge(reports.with_state(()))
        .fallback(async || (StatusCode::NOT_FOUND, "not found\n"))
        .layer(middleware::from_fn_with_state(Arc::clone(&shared), authorise))
        // Probes cannot always send a token, and these tell nothing.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .layer(middleware::map_response_with_state(Arc::clone(&shared), redirect))
        .with_state(shared)
}

/// A scraper that keeps its connection would otherwise go on reading a guard that was replaced.
async fn redirect(State(shared): State<Arc<Shared>>, mut response: Response) -> Response {
    if shared.is_replaced.load(Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn authorise(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    // This also meets a connection that was opened before a reload turned TLS on.
    if shared.settings.load().tls.is_some() && request.extensions().get::<OverTls>().is_none() {
        let message = "herdguard speaks TLS on this port (listen_tls); use https:// in its URL";
        return problem::answer("", Err((StatusCode::BAD_REQUEST, "needs-tls", message.into())));
    }
    let checked = shared.settings.load().access.check_admin(request.headers());
    let Err(denied) = checked else { return next.run(request).await };
    // The token, or the name in `Host`, has passed by then.
    if denied == Denied::WebPage && is_page_visit(&request) {
        return next.run(request).await;
    }
    let mut response = OwnAnswer::denied(denied).into_response();
    if denied.wants_token() {
        let challenge = HeaderValue::from_static("Basic realm=\"herdguard\"");
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    response
}

async fn report(State(shared): State<Arc<Shared>>) -> Response {
    json(StatusCode::OK, &status(&shared))
}

async fn suggest(State(shared): State<Arc<Shared>>) -> Response {
    json(StatusCode::OK, &observed::suggestions(&shared))
}

async fn report_top(State(shared): State<Arc<Shared>>, uri: Uri) -> Response {
    top::report(&shared.settings.load(), &shared.top, uri.query().unwrap_or_default())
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
    steer::act(&shared, name, action(body)).await
}

async fn set_pause(State(shared): State<Arc<Shared>>, body: Body, is_paused: bool) -> Response {
    pause::act(&shared.settings.load_full(), body, is_paused).await
}

async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    // Once it is replaced, its successor takes calls at the same address.
    if *shared.stage.borrow() != Stage::Serving && !shared.is_replaced.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}
