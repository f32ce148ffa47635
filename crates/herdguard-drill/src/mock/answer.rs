//! Answering one call, in the way that the mock's mode says.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use herdguard_core::{HeaderFacts, HttpRequest, Idempotency, RouteId, label};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Channel, Full, Limited};
use hyper::body::Incoming;

use super::content::{self, MAX_READ};
use super::record::Pending;
use super::{Mode, Shared};
use crate::fault;
use crate::success::Success;
use crate::trace::{Call, Ending};

pub type Body = UnsyncBoxBody<Bytes, Box<dyn Error + Send + Sync>>;

const MAX_BODY: usize = 16 << 20;

/// A cold API's latency, which falls to nothing as it warms.
const COLD_LATENCY: f64 = 1.0;

/// Tells the connection to end with a TCP reset.
#[derive(Debug, thiserror::Error)]
#[error("reset")]
pub struct Reset;

pub async fn answer(
    shared: Arc<Shared>,
    copy: usize,
    request: Request<Incoming>,
) -> Result<Response<Body>, Reset> {
    let (head, body) = request.into_parts();
    let Ok(body) = Limited::new(body, MAX_BODY).collect().await.map(|all| all.to_bytes()) else {
        return Ok(failure(413));
    };
    let mode = *shared.mode.borrow();
    let call = describe(&shared, copy, &head, &body, mode);
    let supplied = shared.successes.find(&head, &body);
    if supplied.is_none() && shared.staging.is_none() && !shared.successes.is_empty() {
        shared.unmatched.get_or_init(|| Arc::clone(&call.label));
    }
    let success = || supplied.cloned().unwrap_or_else(Success::built_in);
    let pending = shared.recorder.begin(call);
    let fail = |pending: Pending, status| {
        pending.end(Ending::Status(status));
        Ok(failure(status))
    };
    match mode {
        Mode::Healthy => {}
        Mode::Status(status) => return fail(pending, status),
        Mode::Reset | Mode::Closed => {
            pending.end(Ending::Reset);
            return Err(Reset);
        }
        Mode::Hang => shared.recovery().await,
        // With no body to hold back, the head is held back.
        Mode::SlowBody if head.method == Method::HEAD || success().body.is_empty() => {
            shared.recovery().await;
        }
        Mode::SlowBody => return Ok(slow_body(Arc::clone(&shared), pending, success())),
        Mode::Cold { from, until } => {
            let Ok(_slot) = shared.cold_slots.try_acquire() else { return fail(pending, 503) };
            let cold = (until - shared.recorder.now()) / (until - from);
            let latency = Duration::try_from_secs_f64(COLD_LATENCY * cold.min(1.0));
            tokio::time::sleep(latency.unwrap_or_default()).await;
        }
    }
    let Some(staging) = shared.staging.as_ref().filter(|_| supplied.is_none()) else {
        pending.end(Ending::Served);
        return Ok(whole(success()));
    };
    match staging.send(head, body).await {
        Ok(response) => {
            let status = response.status().as_u16();
            let failed = status == 429 || status >= 500;
            pending.end(if failed { Ending::Status(status) } else { Ending::Served });
            Ok(response)
        }
        Err(problem) => {
            *shared.staging_problem.lock() = Some(problem);
            fail(pending, 502)
        }
    }
}

fn describe(shared: &Shared, copy: usize, head: &Parts, body: &[u8], mode: Mode) -> Call {
    let (method, path, query) = (&head.method, head.uri.path(), head.uri.query().unwrap_or(""));
    let headers = &HeaderFacts::of(&head.headers);
    let at = shared.recorder.now();
    let identify = |query: &str, body: &[u8]| {
        let request = HttpRequest { method, path, query, headers, body: Some(body) };
        request.describe(RouteId::default(), &shared.policy)
    };
    let request = identify(query, body);
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let bare_query = content::without_clocks(query.as_bytes(), now);
    let bare_body = (body.len() <= MAX_READ).then(|| content::without_clocks(body, now));
    let timeless =
        identify(&String::from_utf8_lossy(&bare_query), bare_body.as_deref().unwrap_or(body));
    let key = headers.idempotency_key();
    // A program's own retry is signed anew, so a nonce makes it no safer and no less safe.
    let idempotency = match request.idempotency {
        Idempotency::SingleUse | Idempotency::Conditional if method.is_idempotent() => {
            Idempotency::Idempotent
        }
        Idempotency::SingleUse | Idempotency::Conditional if key.is_some() => Idempotency::Keyed,
        Idempotency::SingleUse | Idempotency::Conditional => Idempotency::Unsafe,
        other => other,
    };
    Call {
        process: shared.processes.get(copy).map_or(0, |process| process.load(Ordering::Relaxed)),
        request: request.fingerprint.map_or(0, |fingerprint| fingerprint.0),
        timeless: timeless.fingerprint.map_or(0, |fingerprint| fingerprint.0),
        parts: content::parts(path, &bare_query, &bare_body.unwrap_or_default()).into(),
        label: label(method, path, query).into(),
        idempotency,
        key,
        at,
        faulted: mode != Mode::Healthy,
        end: None,
    }
}

fn json(status: u16, body: Bytes) -> Response<Body> {
    let mut response = Response::new(Full::new(body).map_err(Into::into).boxed_unsync());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn failure(status: u16) -> Response<Body> {
    let body = format!(r#"{{"error":{{"message":"herdguard drill answers {status}"}}}}"#);
    let mut response = json(status, body.into());
    if status == 429 {
        response.headers_mut().insert(RETRY_AFTER, u16::from(fault::RETRY_AFTER).into());
    }
    response
}

fn whole(success: Success) -> Response<Body> {
    let body = Full::new(success.body.clone()).map_err(Into::into).boxed_unsync();
    respond(success, body)
}

fn slow_body(shared: Arc<Shared>, pending: Pending, mut success: Success) -> Response<Body> {
    let length = success.body.len();
    let mut rest = success.body.clone();
    let start = rest.split_to(length / 2);
    let (mut sender, body) = Channel::<Bytes>::new(2);
    tokio::spawn(async move {
        // A send fails only if the caller has gone, and dropping the body has recorded that.
        let _ = sender.send_data(start).await;
        shared.recovery().await;
        let _ = sender.send_data(rest).await;
    });
    let (mut pending, mut left) = (Some(pending), length);
    let body = body.map_frame(move |frame| {
        left = left.saturating_sub(frame.data_ref().map_or(0, Bytes::len));
        if let Some(pending) = pending.take_if(|_| left == 0) {
            pending.end(Ending::Served);
        }
        frame
    });
    // A real stream that stalls has not announced its length.
    if !success.is_event_stream() {
        success.headers.insert(CONTENT_LENGTH, length.into());
    }
    respond(success, body.map_err(Into::into).boxed_unsync())
}

fn respond(success: Success, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = success.status;
    *response.headers_mut() = success.headers;
    response
}
