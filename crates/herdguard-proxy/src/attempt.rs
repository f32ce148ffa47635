//! One attempt: connect, send, wait for the response, and say what it means.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use herdguard_core::policy::CallPolicy;
use herdguard_core::{Answer, Fault, classify, classify_grpc, reads_body};
use herdguard_runtime::driver::Call;
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode, Uri, request};
use hyper::client::conn::TrySendError;
use tokio::time::{Instant, timeout_at};

use crate::body::{Outgoing, Reply, Upload};
use crate::grpc;
use crate::headers::Marks;
use crate::upstream::{Connection, Endpoint, Failure, Pool, Sent, Speak};

/// How long a response is kept from the caller so that its body can be read first.
const READ_AHEAD_TIME: Duration = Duration::from_secs(1);

/// All that the attempts of one call have in common.
pub struct Attempts<'a> {
    pub head: &'a request::Parts,
    /// The upstream's path and query. The first attempt takes one that is made already.
    pub uri: (Cell<Option<Uri>>, &'a dyn Fn() -> Uri),
    pub upload: &'a Upload,
    pub endpoint: &'a Endpoint,
    pub pool: Rc<Pool>,
    pub policy: &'a CallPolicy,
    /// The caller's own deadline, which a long upload does not move.
    pub caller_deadline: Option<Instant>,
    pub marks: Marks,
    pub speak: Speak,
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
    /// What only some calls need is boxed, to keep the future of every call small.
    pub async fn send(
        &self,
        call: &mut Call,
        (start, deadline): (Instant, Instant),
        last_reply: &mut Option<Reply>,
    ) -> Result<Answer, Stopped> {
        let mut connection = match self.pool.take_ready(self.speak, start) {
            Some(connection) => connection,
            None => self.connect(deadline).await?,
        };
        if !call.departure(deadline).await {
            return Err(Failure::new(Fault::ConnectTimeout, "no time was left to send").into());
        }
        let mut resent = false;
        let mut reply = loop {
            let is_http2 = connection.sender.is_http2();
            let request = || self.request(call.attempts(), is_http2);
            let sent: Result<Sent, Stopped> = if let Upload::Whole { .. } = self.upload {
                let sent = connection.sender.try_send_by(deadline, request).await;
                sent.ok_or_else(|| timed_out(start))
            } else {
                Box::pin(self.within(
                    start,
                    deadline,
                    connection.sender.try_send_request(request()),
                ))
                .await
            };
            match sent {
                Ok(Ok(response)) => break Reply::new(response, connection),
                Ok(Err(error)) => self.may_resend(error, &connection, &mut resent)?,
                Err(stopped) => {
                    // A connection that has silently died would time out every call on it.
                    connection.retire();
                    return Err(stopped);
                }
            }
            connection = self.connect(deadline).await?;
        };
        let answer = match self.classify_at_once(&reply)? {
            Some(answer) => answer,
            None => Box::pin(self.read(&mut reply, deadline)).await?,
        };
        *last_reply = Some(reply);
        Ok(answer)
    }

    fn connect(&self, deadline: Instant) -> impl Future<Output = Result<Box<Connection>, Failure>> {
        let connect_by = deadline.min(Instant::now() + self.policy.timeout.connect);
        Box::pin(self.pool.connection(self.endpoint, self.speak, connect_by))
    }

    /// Neither what hyper never wrote, nor what HTTP/2 says was not processed, costs an attempt:
    /// connections close in the ordinary course of things.
    fn may_resend(
        &self,
        mut error: TrySendError<Request<Outgoing>>,
        connection: &Connection,
        resent: &mut bool,
    ) -> Result<(), Stopped> {
        if self.upload.progress().is_some_and(|progress| progress.broken) {
            return Err(Stopped::Caller);
        }
        connection.retire();
        if error.take_message().is_none() {
            let failure = Failure::in_exchange(&error.into_error());
            let refused = failure.fault == Fault::Connect && self.upload.is_replayable(true);
            if !refused || *resent {
                return Err(failure.into());
            }
            *resent = true;
        } else if !connection.reused {
            return Err(Failure::new(Fault::Connect, "it closed the connection").into());
        }
        Ok(())
    }

    fn request(&self, attempt: u8, is_http2: bool) -> Request<Outgoing> {
        let uri = self.uri.0.take().unwrap_or_else(self.uri.1);
        let mut request =
            self.endpoint.request(self.head, self.marks, uri, self.upload.body(), is_http2);
        if self.marks.grpc {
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
                return Err(match self.upload.progress().filter(|progress| progress.starved) {
                    Some(progress) if progress.at.elapsed() >= idle => Stopped::Caller,
                    Some(_) => Stopped::SlowCaller,
                    None => timed_out(start),
                });
            }
        }
    }

    /// `None` if the body has to be read first.
    fn classify_at_once(&self, reply: &Reply) -> Result<Option<Answer>, Failure> {
        let status = reply.head.status;
        if status == StatusCode::SWITCHING_PROTOCOLS && !self.marks.websocket {
            return Err(Failure::new(Fault::Reset, "it switched protocols without being asked"));
        }
        if reply.marks.grpc_status {
            return Ok(classify_grpc(&self.policy.retry.grpc_codes, &reply.head.headers));
        }
        let for_rules = reads_body(&self.policy.classify, status.as_u16());
        // A failure's body is read too, so that its connection is free during the backoff.
        let waits =
            (for_rules || status.is_server_error()) && !reply.is_whole() && !is_stream(reply);
        Ok((!waits).then(|| self.classify(reply, for_rules)))
    }

    async fn read(&self, reply: &mut Reply, deadline: Instant) -> Result<Answer, Failure> {
        let until = deadline.min(Instant::now() + READ_AHEAD_TIME);
        reply.read_ahead(until).await.map_err(|error| Failure::in_exchange(&error))?;
        Ok(self.classify(reply, reads_body(&self.policy.classify, reply.head.status.as_u16())))
    }

    fn classify(&self, reply: &Reply, with_body: bool) -> Answer {
        let (head, body) = (&reply.head, with_body.then(|| reply.content()).flatten());
        let rules = &self.policy.classify;
        classify(rules, head.status.as_u16(), &head.headers, body.as_deref(), SystemTime::now)
    }
}

fn timed_out(start: Instant) -> Stopped {
    Failure::new(Fault::Timeout, format!("timed out after {:.1?}", start.elapsed())).into()
}

fn is_stream(reply: &Reply) -> bool {
    let kind = reply.head.headers.get(CONTENT_TYPE);
    reply.marks.grpc || kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}
