//! One attempt: connect, send, wait for the response, and say what it means.

use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use herdguard::driver::Call;
use herdguard_core::policy::CallPolicy;
use herdguard_core::{Answer, Fault, classify, classify_grpc, reads_body};
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode, Uri, request};
use tokio::time::{Instant, timeout_at};

use crate::body::{Outgoing, Reply, Upload};
use crate::upstream::{Connection, Endpoint, Failure, Pool};
use crate::{grpc, headers};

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
    /// The caller's own deadline, which a long upload does not move.
    pub caller_deadline: Option<Instant>,
    pub is_grpc: bool,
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
        let speak = self.endpoint.speak(self.head);
        let mut connection = self.pool.connection(self.endpoint, speak, connect_by).await?;
        if timeout_at(deadline, call.departure()).await.is_err() {
            return Err(Failure::new(Fault::ConnectTimeout, "no time was left to send").into());
        }
        let mut free_resends = 1..=1;
        let response = loop {
            let request = self.request(call.attempts(), &connection);
            let sent = self.within(start, deadline, connection.sender.try_send_request(request));
            let mut error = match sent.await {
                Ok(Ok(response)) => break response,
                Ok(Err(error)) => error,
                Err(stopped) => {
                    // A connection that has silently died would time out every call on it.
                    connection.retire();
                    return Err(stopped);
                }
            };
            if self.upload.progress().is_some_and(|progress| progress.broken) {
                return Err(Stopped::Caller);
            }
            connection.retire();
            // Neither what hyper never wrote, nor what HTTP/2 says was not processed, costs an
            // attempt: connections close in the ordinary course of things.
            if error.take_message().is_none() {
                let failure = Failure::in_exchange(&error.into_error());
                let refused = failure.fault == Fault::Connect && self.upload.is_replayable(true);
                if !refused || free_resends.next().is_none() {
                    return Err(failure.into());
                }
            } else if !connection.reused {
                return Err(Failure::new(Fault::Connect, "it closed the connection").into());
            }
            let connect_by = deadline.min(Instant::now() + self.policy.timeout.connect);
            connection = self.pool.connection(self.endpoint, speak, connect_by).await?;
        };
        Ok(self.read(response, connection, deadline).await?)
    }

    fn request(&self, attempt: u8, connection: &Connection) -> Request<Outgoing> {
        let mut request =
            self.endpoint.request(self.head, self.uri, self.upload.body(), connection);
        if self.is_grpc {
            let left = self.caller_deadline.map(|at| at.saturating_duration_since(Instant::now()));
            grpc::mark_attempt(request.headers_mut(), attempt.saturating_sub(1), left);
        }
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
            self.caller_deadline.map_or(moved, |deadline| moved.min(deadline))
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
        if let Some(answer) = classify_grpc(&self.policy.retry.grpc_codes, &reply.head.headers) {
            return Ok((reply, answer));
        }
        let for_rules = reads_body(rules, status.as_u16());
        // A failure's body is read too, so that its connection is free during the backoff.
        if (for_rules || status.is_server_error()) && !is_stream(&reply) {
            let until = deadline.min(Instant::now() + READ_AHEAD_TIME);
            reply.read_ahead(until).await.map_err(|error| Failure::in_exchange(&error))?;
        }
        let body = for_rules.then(|| reply.content()).flatten();
        let headers = &reply.head.headers;
        let answer = classify(rules, status.as_u16(), headers, body.as_deref(), SystemTime::now);
        Ok((reply, answer))
    }
}

fn is_stream(reply: &Reply) -> bool {
    let kind = reply.head.headers.get(CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
        || grpc::is_grpc(&reply.head.headers)
}
