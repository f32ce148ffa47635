//! How the pipeline's attempts go out over a worker's pool of connections.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use herdguard_core::{Fault, Outcome};
use herdguard_runtime::deadline::Grace;
use herdguard_runtime::driver::Departs;
use herdguard_runtime::pipeline::{
    Attempt, AttemptError, Cause, Failure, Reply, Transport, Upload, UploadProgress, grpc,
};
use http::{HeaderMap, Request, StatusCode};
use hyper::client::conn::TrySendError;
use tokio::time::{Instant, timeout_at};

use super::body::{Received, UpstreamBody, is_compressed, reply, reply_to_encoded_error};
use super::sender::Sent;
use super::{
    Connection, Endpoint, HttpVersion, Outgoing, Pool, RequestHead, Reuse, barred_by, in_exchange,
};
use crate::message::CallerBody;

/// All that the attempts of one call have in common. What only some calls need is boxed, to keep
/// the future of every call small.
pub struct PoolTransport<'a> {
    pub head: RequestHead<'a>,
    pub endpoint: &'a Endpoint,
    /// The path of the upstream's URL.
    pub base: &'a str,
    pub pool: Rc<Pool>,
    pub version: HttpVersion,
    pub reuse: Reuse,
    /// The caller's own deadline, which a long upload does not move.
    pub caller_deadline: Option<Instant>,
}

impl Transport for PoolTransport<'_> {
    type Connection = Box<Connection>;
    type RequestBody = CallerBody;
    type ResponseBody = UpstreamBody;
    type Extra = Received;

    fn headers(&self) -> Option<&HeaderMap> {
        self.head.headers()
    }

    fn ask_for_body(&self) {
        self.head.ask_for_body();
    }

    fn set_body_length(&mut self, length: usize) {
        self.head.set_body_length(length);
    }

    fn ready(&self, now: Instant) -> Result<Departs, Cause> {
        Ok(if self.pool.has_ready(self.version, self.reuse, now) {
            Departs::AtOnce
        } else {
            Departs::Later
        })
    }

    async fn connect(&mut self, attempt: &Attempt<'_>) -> Result<Box<Connection>, AttemptError> {
        if let Some(connection) = self.pool.take_ready(self.version, self.reuse, attempt.start) {
            return Ok(connection);
        }
        self.wait_for_connection(attempt).await.map_err(|failure| match barred_by(&failure) {
            // It ends the call with no retry, and says nothing of the host.
            Some(barred) => AttemptError::Caller(Cause::BadRequest(barred.into())),
            None => failure.into(),
        })
    }

    async fn check_health(&mut self, path: &str, deadline: Instant) -> Option<Outcome> {
        // The GET is in HTTP/1.1, and a server that does not speak that would always seem down.
        if self.version == HttpVersion::Http2 {
            return None;
        }
        let mut request = Request::new(Bytes::new());
        *request.uri_mut() = [self.base.trim_end_matches('/'), path].concat().try_into().ok()?;
        if let Some(added) = self.head.added {
            added.set_on(request.headers_mut());
        }
        Some(match self.endpoint.fetch(request, deadline).await {
            Ok(response) => Outcome::status(response.status().as_u16()),
            Err(failure) => Outcome::Failed(failure.fault),
        })
    }

    async fn send(
        &mut self,
        mut connection: Box<Connection>,
        attempt: &Attempt<'_>,
        upload: &mut Upload<CallerBody>,
    ) -> Result<Reply<UpstreamBody, Received>, AttemptError> {
        let mut was_refused = false;
        let response = loop {
            let sent = self.send_on(&mut connection, attempt, upload).await;
            if !matches!(sent, Ok(Ok(_))) {
                // The next idle connection could fail in the same way.
                self.reuse = Reuse::Never;
            }
            match sent {
                Ok(Ok(response)) => break response,
                Ok(Err(error)) => check_resend(error, &connection, upload, &mut was_refused)?,
                Err(error) => {
                    // A connection that has silently died would time out every call on it.
                    connection.retire();
                    return Err(error);
                }
            }
            connection = self.wait_for_connection(attempt).await?;
        };
        self.head.on_response(response.status());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS && !self.head.flags.websocket {
            let problem = "it switched protocols without being asked";
            return Err(Failure::new(Fault::Reset, problem).into());
        }
        let (keys, upload) = (self.head.added.and_then(|it| it.keys.as_ref()), upload.progress());
        if let Some(keys) = keys
            && response.status().as_u16() >= 400
            && is_compressed(response.headers())
        {
            let reading =
                reply_to_encoded_error(response, connection, upload, keys, attempt.deadline);
            return Ok(Box::pin(reading).await);
        }
        Ok(reply(response, connection, upload, keys))
    }
}

impl PoolTransport<'_> {
    fn wait_for_connection(
        &self,
        attempt: &Attempt<'_>,
    ) -> impl Future<Output = Result<Box<Connection>, Failure>> {
        let deadline = attempt.deadline.min(Instant::now() + attempt.policy.timeouts().connect);
        Box::pin(self.pool.connection(self.endpoint, self.version, self.reuse, deadline))
    }

    /// Fails if no response has begun in time.
    async fn send_on(
        &mut self,
        connection: &mut Connection,
        attempt: &Attempt<'_>,
        upload: &mut Upload<CallerBody>,
    ) -> Result<Sent, AttemptError> {
        let sending = pin!({
            let request = self.request(attempt, upload.body(), connection.sender.is_http2());
            connection.sender.try_send_request(request)
        });
        match upload.progress() {
            None => {
                let sent = connection.alarm.timeout_at(attempt.deadline, sending).await;
                sent.ok_or_else(|| attempt.timed_out().into())
            }
            Some(progress) => Box::pin(self.while_uploading(sending, attempt, progress)).await,
        }
    }

    fn request(
        &mut self,
        attempt: &Attempt<'_>,
        body: Outgoing,
        is_http2: bool,
    ) -> Request<Outgoing> {
        let mut request = self.head.request(self.endpoint, body, is_http2);
        if self.head.flags.grpc {
            let left = self.caller_deadline.map(|at| at.saturating_duration_since(Instant::now()));
            grpc::mark_attempt(request.headers_mut(), attempt.number.saturating_sub(1), left);
        }
        request
    }

    /// Waits for the response until a deadline that a streamed upload moves as it goes.
    async fn while_uploading<T>(
        &self,
        response: impl Future<Output = T>,
        attempt: &Attempt<'_>,
        upload: UploadProgress,
    ) -> Result<T, AttemptError> {
        let allowed = attempt.deadline.saturating_duration_since(attempt.start);
        let idle = attempt.idle;
        let deadline = || {
            let moved = match upload.get() {
                progress if progress.finished => progress.at + allowed,
                progress if progress.starved => progress.at + idle,
                progress => progress.at + allowed.min(idle),
            };
            self.caller_deadline.map_or(moved, |deadline| moved.min(deadline))
        };
        let (mut response, mut grace) = (pin!(response), Grace::default());
        loop {
            // The upload may finish meanwhile, after which `allowed` applies and not `idle`.
            let soon = Instant::now() + allowed.max(Duration::from_millis(1));
            let look_again = grace.until(deadline()).min(soon);
            if let Ok(response) = timeout_at(look_again, &mut response).await {
                return Ok(response);
            }
            if grace.has_expired(deadline()) {
                return Err(match upload.get() {
                    progress if !progress.starved => attempt.timed_out().into(),
                    progress if progress.at.elapsed() >= idle => {
                        AttemptError::Caller(Cause::BadRequest("the body stalled".into()))
                    }
                    _ => AttemptError::Caller(Cause::SlowCaller),
                });
            }
        }
    }
}

/// Passes if the request may go out on another connection within the same attempt. Neither what
/// hyper never wrote, nor what HTTP/2 says was not processed, costs an attempt: connections close in
/// the ordinary course of things.
fn check_resend(
    mut error: TrySendError<Request<Outgoing>>,
    connection: &Connection,
    upload: &Upload<CallerBody>,
    was_refused: &mut bool,
) -> Result<(), Failure> {
    if upload.is_broken() {
        return Err(in_exchange(error.into_error()));
    }
    connection.retire();
    if error.take_message().is_none() {
        let failure = in_exchange(error.into_error());
        let is_refused = failure.fault == Fault::Connect && upload.is_replayable(true);
        if !is_refused || *was_refused {
            return Err(failure);
        }
        *was_refused = true;
    } else if !connection.is_reused() {
        return Err(Failure::new(Fault::Connect, "it closed the connection"));
    }
    Ok(())
}
