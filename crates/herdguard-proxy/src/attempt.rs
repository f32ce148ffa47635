//! One attempt: connect, send, wait for the response, and say what it means.

use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use herdguard::driver::Call;
use herdguard_core::policy::CallPolicy;
use herdguard_core::{Answer, Fault, classify, reads_body};
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode, Uri, request};
use hyper::body::Body;
use tokio::time::{Instant, timeout_at};

use crate::body::{Outgoing, Reply, Upload};
use crate::headers;
use crate::upstream::{Connection, Endpoint, Failure, Pool};

/// How long a response is kept from the caller so that its body can be read first.
const READ_AHEAD_TIME: Duration = Duration::from_secs(1);

/// All that the attempts of one call have in common.
pub struct Attempts<'a> {
    pub head: &'a request::Parts,
    pub uri: &'a Uri,
    pub upload: &'a Upload,
    pub endpoint: &'a Endpoint,
    pub pool: Rc<Pool>,
    pub policy: &'a CallPolicy,
    /// The caller set the deadline, so a long upload does not move it.
    pub strict: bool,
}

pub enum Stopped {
    Upstream(Failure),
    /// The caller's body broke off or stalled.
    Caller,
    /// The caller's own deadline passed while it was still sending its body.
    SlowCaller,
}

impl From<Failure> for Stopped {
    fn from(failure: Failure) -> Self {
        Self::Upstream(failure)
    }
}

impl Attempts<'_> {
    pub async fn send(
        &self,
        call: &mut Call,
        deadline: Instant,
    ) -> Result<(Reply, Answer), Stopped> {
        let start = Instant::now();
        let connect_by = deadline.min(start + self.policy.timeout.connect);
        let mut connection = self.pool.connection(self.endpoint, connect_by).await?;
        if timeout_at(deadline, call.departure()).await.is_err() {
            return Err(Failure::new(Fault::ConnectTimeout, "no time was left to send").into());
        }
        let mut request = self.request();
        let response = loop {
            let sent = connection.sender.try_send_request(request);
            let mut error = match self.within(start, deadline, sent).await? {
                Ok(response) => break response,
                Err(error) => error,
            };
            // hyper hands a request back only if it wrote none of it, so this costs no attempt.
            match error.take_message() {
                Some(unsent) if connection.reused => request = unsent,
                Some(_) => {
                    return Err(Failure::new(Fault::Connect, "it closed the connection").into());
                }
                None if self.upload.progress().is_some_and(|progress| progress.broken) => {
                    return Err(Stopped::Caller);
                }
                None => return Err(Failure::in_exchange(&error.into_error()).into()),
            }
            connection = self.pool.connection(self.endpoint, connect_by).await?;
        };
        Ok(self.read(response, connection, deadline).await?)
    }

    fn request(&self) -> Request<Outgoing> {
        let head = self.head;
        let mut request = Request::new(self.upload.body());
        *request.method_mut() = head.method.clone();
        *request.uri_mut() = self.uri.clone();
        // These carry the letter case of the header names.
        *request.extensions_mut() = head.extensions.clone();
        let length = request.body().size_hint().exact();
        *request.headers_mut() =
            headers::for_upstream(&head.headers, head.version, &self.endpoint.host, length);
        request
    }

    /// Waits for the response until the deadline, which a streamed upload moves as it goes.
    async fn within<T>(
        &self,
        start: Instant,
        deadline: Instant,
        response: impl Future<Output = T>,
    ) -> Result<T, Stopped> {
        let (allowed, idle) = (deadline.saturating_duration_since(start), self.policy.timeout.idle);
        let limit = || {
            let moved = match self.upload.progress() {
                None => return deadline,
                Some(progress) if progress.finished => progress.at + allowed,
                Some(progress) if progress.starved => progress.at + idle,
                Some(progress) => progress.at + allowed.min(idle),
            };
            if self.strict { moved.min(deadline) } else { moved }
        };
        let mut response = pin!(response);
        loop {
            // The upload may finish meanwhile, after which `allowed` applies and not `idle`.
            let look_again = limit().min(Instant::now() + allowed.max(Duration::from_millis(1)));
            if let Ok(response) = timeout_at(look_again, &mut response).await {
                return Ok(response);
            }
            if limit() <= Instant::now() {
                let detail = format!("timed out after {:.1?}", start.elapsed());
                return Err(match self.upload.progress().filter(|progress| progress.starved) {
                    Some(progress) if progress.at.elapsed() >= idle => Stopped::Caller,
                    Some(_) => Stopped::SlowCaller,
                    None => Failure::new(Fault::Timeout, detail).into(),
                });
            }
        }
    }

    async fn read(
        &self,
        response: http::Response<hyper::body::Incoming>,
        connection: Connection,
        deadline: Instant,
    ) -> Result<(Reply, Answer), Failure> {
        let (status, rules) = (response.status(), &self.policy.classify);
        if status == StatusCode::SWITCHING_PROTOCOLS && !headers::is_websocket(&self.head.headers) {
            return Err(Failure::new(Fault::Reset, "it switched protocols without being asked"));
        }
        let mut reply = Reply::new(response, connection);
        let for_rules = reads_body(rules, status.as_u16());
        // A failure's body is read too, so that its connection is free during the backoff.
        if (for_rules || status.is_server_error()) && !is_event_stream(&reply) {
            let until = deadline.min(Instant::now() + READ_AHEAD_TIME);
            reply.read_ahead(until).await.map_err(|error| Failure::in_exchange(&error))?;
        }
        let body = for_rules.then(|| reply.content()).flatten();
        let headers = &reply.head.headers;
        let answer = classify(rules, status.as_u16(), headers, body.as_deref(), SystemTime::now);
        Ok((reply, answer))
    }
}

fn is_event_stream(reply: &Reply) -> bool {
    let kind = reply.head.headers.get(CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}
