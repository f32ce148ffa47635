//! The life of one HTTP call, for the tower layer and the reqwest middleware alike.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use herdguard_core::policy::CallPolicy;
use herdguard_core::{
    Answer, Ending, Fault, HttpRequest, Outcome, Request, RouteId, classify, reads_body,
};
use herdguard_runtime::driver::{Next, Subject, decode};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, Response, Uri};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};
use url::Position;

use super::body::{BoxError, timed_out};
use super::call::LONGEST;
use crate::{Body, Guard, Refusal};

/// How long a request's body may take to arrive before it is streamed.
const UPLOAD_TIME: Duration = Duration::from_millis(100);
/// Read at least this far, so that a small replay buffer does not blind the loop guard.
const LEAST_UPLOAD: u64 = 64 * 1024;
/// How long, and how far, a response's body is read for the rules.
const DOWNLOAD_TIME: Duration = Duration::from_secs(1);
const MOST_DOWNLOAD: usize = 256 * 1024;

pub(super) struct Head<'a> {
    pub(super) method: &'a Method,
    pub(super) uri: &'a Uri,
    pub(super) headers: &'a HeaderMap,
    pub(super) timeout: Option<Duration>,
}

/// What sends one attempt.
pub(super) trait Transport {
    fn send(&mut self, body: Body) -> impl Future<Output = Result<Response<Body>, Failure>> + Send;
}

pub(super) struct Failure {
    /// `None` if the error is the caller's own, and says nothing of the upstream.
    pub(super) fault: Option<Fault>,
    pub(super) error: BoxError,
}

impl Failure {
    /// Only an error that is known to come from connecting counts as unsent.
    pub(super) fn new(error: BoxError) -> Self {
        let kind = |kind| {
            causes(&*error).any(|each| each.downcast_ref().map(io::Error::kind) == Some(kind))
        };
        let connecting = causes(&*error).any(|each| {
            each.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
        });
        let fault = match (connecting, kind(ErrorKind::TimedOut)) {
            (true, true) => Fault::ConnectTimeout,
            // This is how rustls reports a bad certificate or handshake.
            (true, false) if kind(ErrorKind::InvalidData) => Fault::Tls,
            (true, false) => Fault::Connect,
            (false, true) => Fault::Timeout,
            (false, false) if kind(ErrorKind::ConnectionRefused) => Fault::Connect,
            (false, false) => Fault::Reset,
        };
        Self { fault: Refusal::find(&*error).is_none().then_some(fault), error }
    }

    fn late(fault: Fault) -> Self {
        Self { fault: Some(fault), error: timed_out("no response came in time").into() }
    }
}

/// An error and its sources, with those that an `io::Error` wraps and its `source` skips.
fn causes<'e>(error: &'e (dyn Error + 'static)) -> impl Iterator<Item = &'e (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

impl Guard {
    pub(super) async fn exchange(
        &self,
        head: Head<'_>,
        mut body: Body,
        mut transport: impl Transport,
    ) -> Result<Response<Body>, BoxError> {
        let policy = &self.upstream.config.policy;
        let (prefix, path) = self.split_path(head.uri.path());
        let route = self.route.unwrap_or_else(|| policy.route_for(head.method, path));
        let policy = policy.calls_on(route);
        let request = self.describe(&head, route, &mut body).await?;
        let subject = Subject::new(head.method.clone(), head.uri, prefix.len());
        let mut call = self.begin(request, subject)?;

        let fits = body.start().len() as u64 <= policy.retry.replay_buffer;
        let (whole, broken) = (body.is_whole(), Arc::new(AtomicBool::new(false)));
        let (mut last_response, mut last_failure) = (None, None::<Failure>);
        let final_failure = loop {
            let deadline = match call.admitted().await {
                Next::Send { deadline } => deadline,
                Next::Refuse(why) => return Err(Refusal::new(self.name(), Some(why)).into()),
                Next::Done { final_failure } => break final_failure,
            };
            let asked_at = Instant::now();
            let copy = body.try_clone().unwrap_or_else(|| watch(&mut body, &broken));
            let result = if call.departure(deadline).await {
                attempt(transport.send(copy), policy, deadline).await
            } else {
                Err(Failure::late(Fault::ConnectTimeout))
            };
            let (outcome, unsent) = match result {
                Ok((response, answer)) => {
                    self.read_usage(response.headers(), asked_at);
                    last_response = Some(response);
                    (Outcome::Answered(answer), false)
                }
                Err(failure) => {
                    let Some(fault) = failure.fault.filter(|_| !broken.load(Relaxed)) else {
                        call.end(Ending::BadRequest);
                        return Err(failure.error);
                    };
                    // A failure to connect must not hide that an earlier attempt may have arrived.
                    let before = last_failure.as_ref().and_then(|failure| failure.fault);
                    if !fault.is_unsent() || before.is_none_or(Fault::is_unsent) {
                        last_failure = Some(failure);
                    }
                    (Outcome::Failed(fault), fault.is_unsent())
                }
            };
            call.report(outcome, whole && (fits || unsent));
        };

        let Some(mut response) = last_response else {
            return Err(last_failure.unwrap_or_else(|| Failure::late(Fault::Timeout)).error);
        };
        let headers = response.headers_mut();
        headers.insert("herdguard-attempts", u16::from(call.attempts()).into());
        if final_failure {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
            headers.insert("stripe-should-retry", HeaderValue::from_static("false"));
        }
        response.body_mut().hold(call, policy.timeout.idle);
        Ok(response)
    }

    /// The path of the upstream's URL, and the rest, which is all that a proxy's caller would write.
    fn split_path<'p>(&self, path: &'p str) -> (&'p str, &'p str) {
        let base = herdguard_core::base_length(self.upstream.config.url.path(), path);
        base.and_then(|length| path.split_at_checked(length)).unwrap_or(("", path))
    }

    /// Reads ahead in the body, as the loop guard has to see it before it is sent.
    async fn describe(
        &self,
        head: &Head<'_>,
        route: RouteId,
        body: &mut Body,
    ) -> Result<Request, BoxError> {
        let config = &self.upstream.config;
        let policy = config.policy.calls_on(route);
        let most = policy.retry.replay_buffer.max(LEAST_UPLOAD) as usize;
        let length = body.size_hint().exact().unwrap_or(0);
        body.read_ahead(most, Instant::now() + UPLOAD_TIME).await?;
        let start = body.start();
        let long = (start.len() > most).then(|| [&start[..most], &length.to_le_bytes()].concat());

        // One path on two hosts is two requests.
        let own = &config.url[Position::BeforeHost..Position::BeforePath];
        let host = head.uri.authority().map(|host| host.as_str()).filter(|&host| host != own);
        let request = HttpRequest {
            method: head.method,
            path: &[host.unwrap_or_default(), self.split_path(head.uri.path()).1].concat(),
            query: head.uri.query().unwrap_or_default(),
            headers: head.headers,
            body: long.as_deref().or(body.is_whole().then_some(start)),
        };
        let timeout = head.timeout.map(|timeout| timeout.min(LONGEST));
        Ok(Request { timeout, ..request.describe(route, policy) })
    }

    fn read_usage(&self, headers: &HeaderMap, asked_at: Instant) {
        let config = &self.upstream.config;
        for usage in &config.usage {
            let used = usage.header.as_ref().and_then(|(figure, name)| {
                let quota =
                    config.policy.limits.quotas.iter().find(|each| each.per == usage.per)?;
                Some(figure.used(figure.count(headers.get(name)?.to_str().ok()?)?, quota.limit))
            });
            if let Some(used) = used {
                self.upstream.driver.observe_usage(usage.per, used, asked_at);
            }
        }
    }
}

/// Takes a body that can be sent only once, and notes if it is the one that fails.
fn watch(body: &mut Body, broken: &Arc<AtomicBool>) -> Body {
    let broken = Arc::clone(broken);
    Body::new(std::mem::take(body).map_err(move |error| {
        broken.store(true, Relaxed);
        error
    }))
}

async fn attempt(
    sending: impl Future<Output = Result<Response<Body>, Failure>>,
    policy: &CallPolicy,
    deadline: Instant,
) -> Result<(Response<Body>, Answer), Failure> {
    let response = timeout_at(deadline, sending).await.map_err(|_| Failure::late(Fault::Timeout));
    let (head, mut body) = response??.into_parts();
    let (status, rules) = (head.status.as_u16(), &policy.classify);
    let for_rules = reads_body(rules, status);
    let kind = head.headers.get(CONTENT_TYPE);
    let events = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    // A failure's body is read too, so that its connection is free during the backoff.
    if (for_rules || head.status.is_server_error()) && !events {
        let read = body.read_ahead(MOST_DOWNLOAD, deadline.min(Instant::now() + DOWNLOAD_TIME));
        read.await.map_err(|error| Failure { fault: Some(Fault::Reset), error })?;
    }
    let content = (for_rules && body.is_whole()).then(|| body.start());
    let content = content.and_then(|bytes| decode(&head.headers, bytes, MOST_DOWNLOAD));
    let answer = classify(rules, status, &head.headers, content.as_deref(), SystemTime::now);
    Ok((Response::from_parts(head, body), answer))
}
