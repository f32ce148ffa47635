//! The guard's own answers. They are shaped like an API's errors, so that SDKs show the message.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use herdguard_config::CallerConfig;
use herdguard_core::{Fault, Refusal};
use herdguard_runtime::pipeline::{Failure, forbid_retries, grpc, set_attempts};
use http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_TYPE, PROXY_AUTHENTICATE, RETRY_AFTER,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::json;

use crate::net::Origin;
use crate::net::reach::Barred;
use crate::outbound::is_bad_certificate;
use crate::settings::{Access, Denied};

pub struct OwnAnswer<'a> {
    status: StatusCode,
    code: &'static str,
    /// An error type of RFC 9209.
    proxy_error: &'static str,
    message: String,
    upstream: Option<&'a str>,
    wait: Option<Duration>,
    retry_after: Option<u64>,
    attempts: u8,
    sent: bool,
    /// Whether SDKs are told not to retry.
    is_final: bool,
    /// Whether the caller's connection ends with it.
    closes: bool,
}

impl<'a> OwnAnswer<'a> {
    fn new(status: StatusCode, code: &'static str, message: String) -> Self {
        Self {
            status,
            code,
            proxy_error: "http_request_error",
            message,
            upstream: None,
            wait: None,
            retry_after: None,
            attempts: 0,
            sent: false,
            is_final: true,
            closes: false,
        }
    }

    pub fn refusal(upstream: &'a str, refusal: Refusal) -> Self {
        let Refusal { reason, wait, retry_after, .. } = refusal;
        let status = StatusCode::from_u16(reason.status()).unwrap_or(StatusCode::TOO_MANY_REQUESTS);
        let proxy_error = match reason.code() {
            "breaker" => "destination_unavailable",
            "concurrency" => "connection_limit_reached",
            _ if status.is_server_error() => "proxy_internal_response",
            _ => "http_request_error",
        };
        let message = format!("herdguard refused this call to {upstream}: {refusal}");
        let upstream = Some(upstream);
        Self {
            proxy_error,
            upstream,
            wait,
            retry_after,
            is_final: reason.is_final(),
            ..Self::new(status, reason.code(), message)
        }
    }

    pub fn fault(upstream: &'a str, failure: &Failure) -> Self {
        let (fault, detail) = (failure.fault, failure.detail());
        use StatusCode as Status;
        let (status, proxy_error, what) = match fault {
            Fault::Connect => (Status::BAD_GATEWAY, "connection_refused", "could not connect to"),
            Fault::Local => (
                Status::SERVICE_UNAVAILABLE,
                "proxy_internal_error",
                "lacks the resources to connect to",
            ),
            Fault::ConnectTimeout => {
                (Status::GATEWAY_TIMEOUT, "connection_timeout", "could not connect to")
            }
            Fault::Tls if is_bad_certificate(failure) => {
                (Status::BAD_GATEWAY, "tls_certificate_error", "could not set up TLS with")
            }
            Fault::Tls => (Status::BAD_GATEWAY, "tls_protocol_error", "could not set up TLS with"),
            Fault::Reset => {
                (Status::BAD_GATEWAY, "connection_terminated", "lost its connection to")
            }
            Fault::Timeout => {
                (Status::GATEWAY_TIMEOUT, "http_response_timeout", "got no response from")
            }
        };
        let message = format!("herdguard {what} {upstream}: {detail}");
        Self {
            proxy_error,
            upstream: Some(upstream),
            is_final: false,
            // As the reset would have done without the guard. The caller's retry is then the first
            // request on a connection, and is given a new one to the upstream.
            closes: fault == Fault::Reset,
            ..Self::new(status, fault.code(), message)
        }
    }

    pub fn unknown_upstream(names: &str) -> Self {
        // The path is not repeated, as it may hold a key.
        let message = format!(
            "herdguard has no upstream by that name; the path must start with one of: {names}"
        );
        let answer = Self::new(StatusCode::NOT_FOUND, "unknown-upstream", message);
        Self { proxy_error: "destination_not_found", ..answer }
    }

    pub fn unknown_host(origin: &Origin) -> Self {
        let message = format!(
            "herdguard has no upstream at {origin}; add one, or set `unknown_hosts: tunnel`"
        );
        let answer = Self::new(StatusCode::NOT_FOUND, "unknown-upstream", message);
        Self { proxy_error: "destination_not_found", ..answer }
    }

    pub(super) fn unmatched_host(upstream: &'a str, origin: &Origin) -> Self {
        let host = &origin.host;
        let message =
            format!("herdguard does not call {host} for {upstream}; it is not in its `hosts`");
        Self::forbidden(Some(upstream), message)
    }

    pub(super) fn for_upstream(self, upstream: &'a str) -> Self {
        Self { upstream: Some(upstream), ..self }
    }

    pub fn barred(barred: Barred) -> Self {
        let answer = Self::new(StatusCode::FORBIDDEN, "forbidden", barred.to_string());
        Self { proxy_error: "destination_ip_prohibited", ..answer }
    }

    pub fn about(mut self, part: Option<String>) -> Self {
        self.message.extend(part.map(|part| format!(" ({part})")));
        self
    }

    pub fn closing(self) -> Self {
        Self { closes: true, ..self }
    }

    pub fn for_no_upstream(self) -> Self {
        Self { upstream: None, ..self }
    }

    pub fn bad_request(upstream: Option<&'a str>, problem: &str) -> Self {
        let message = format!("herdguard cannot pass this request on: {problem}");
        Self { upstream, ..Self::new(StatusCode::BAD_REQUEST, "bad-request", message) }
    }

    /// An error of the admin API, about `upstream`.
    pub fn admin(
        status: StatusCode,
        code: &'static str,
        upstream: &'a str,
        message: String,
    ) -> Self {
        Self { upstream: Some(upstream), ..Self::new(status, code, message) }
    }

    pub fn denied(denied: Denied) -> Self {
        let (status, code) = match denied {
            Denied::ProxyToken => (StatusCode::PROXY_AUTHENTICATION_REQUIRED, "unauthorized"),
            _ if denied.wants_token() => (StatusCode::UNAUTHORIZED, "unauthorized"),
            _ => (StatusCode::FORBIDDEN, "forbidden"),
        };
        Self { proxy_error: "http_request_denied", ..Self::new(status, code, denied.to_string()) }
    }

    fn forbidden(upstream: Option<&'a str>, message: String) -> Self {
        let answer = Self::new(StatusCode::FORBIDDEN, "forbidden", message);
        Self { proxy_error: "http_request_denied", upstream, ..answer }
    }

    /// `upstream` is `None` for a host that is not one.
    pub(super) fn not_allowed(caller: &CallerConfig, upstream: Option<&'a str>) -> Self {
        let entry = if caller.name.is_empty() { "default" } else { &caller.name };
        let what = upstream.unwrap_or("a host that is not an upstream");
        let message = format!(
            "herdguard does not let this caller reach {what}; it is not in callers.{entry}.upstreams"
        );
        Self::forbidden(upstream, message)
    }

    pub(super) fn echo(upstream: &'a str) -> Self {
        let message = format!(
            "herdguard does not pass TRACE on to {upstream}, as the response would show its `headers`"
        );
        Self::forbidden(Some(upstream), message)
    }

    pub(super) fn misplaced_token(place: &str) -> Self {
        let problem = format!(
            "{place} holds a token of the guard, which would reach the API; send it as \
             Herdguard-Token, or in place of a key that the upstream's `headers` set for this URL"
        );
        Self::bad_request(None, &problem)
    }

    /// Writes it to the debug log. Its message is fit for a caller, and so holds no secret.
    pub(super) fn explain(&self) {
        let Self { status, code, message, .. } = self;
        tracing::debug!("the guard itself answered {} ({code}): {message}", status.as_u16());
    }

    /// A 407 is left out, as many clients send a proxy's password only after one.
    pub(super) fn log_if_denied(&self, access: &Access, caller: impl FnOnce() -> Option<String>) {
        if matches!(self.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            access.denials.log(caller(), &self.message);
        }
    }

    /// `sent` says that the upstream may have seen one of the attempts.
    pub fn after(self, attempts: u8, sent: bool) -> Self {
        Self { attempts, sent, ..self }
    }

    pub(super) fn was_sent(&self) -> bool {
        self.sent
    }

    /// Forbids retries of a fault, which by itself leaves them to the caller.
    pub fn final_if(self, is_final: bool) -> Self {
        Self { is_final: self.is_final || is_final, ..self }
    }

    /// Trailers only, with the wait as pushback. A negative one stops the client's own retries.
    pub fn into_grpc<B: From<Bytes>>(self) -> Response<B> {
        let mut response = Response::new(Bytes::new().into());
        let map = response.headers_mut();
        map.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        grpc::set_status(map, self.status, &self.message);
        let pushback = self.retry_after.and_then(|seconds| i64::try_from(seconds * 1000).ok());
        if let Some(pushback) = pushback.or(self.is_final.then_some(-1)) {
            map.insert(grpc::PUSHBACK, pushback.into());
        }
        self.mark(map);
        response
    }

    fn mark(&self, map: &mut HeaderMap) {
        if let Ok(value) = format!("herdguard; error={}", self.proxy_error).try_into() {
            map.insert("proxy-status", value);
        }
        if !self.sent {
            map.insert("herdguard-refused", HeaderValue::from_static(self.code));
        }
        set_attempts(map, self.attempts);
        if self.is_final {
            forbid_retries(map);
        }
    }

    pub fn into_response<B: From<Bytes>>(self) -> Response<B> {
        let retry_at = self
            .wait
            .and_then(|wait| SystemTime::now().checked_add(wait))
            .and_then(|at| jiff::Timestamp::try_from(at).ok())
            .map(|at| format!("{at:.3}"));
        let body = json!({"error": {
            "type": "herdguard",
            "code": self.code,
            "message": self.message,
            "upstream": self.upstream,
            "retry_at": retry_at,
        }});
        let mut response = Response::new(Bytes::from(format!("{body}\n")).into());
        *response.status_mut() = self.status;
        let map = response.headers_mut();
        map.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        map.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        map.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if self.status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            map.insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"herdguard\""));
        }
        if let Some(seconds) = self.retry_after {
            map.insert(RETRY_AFTER, seconds.into());
        }
        if self.closes {
            map.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.mark(map);
        response
    }
}
