//! The third phase: connecting, and sending the request once.

use herdguard_core::policy::CallPolicy;
use herdguard_core::{Fault, Outcome};
use tokio::time::Instant;

use super::body::{ByteStream, Reply, Upload};
use super::failure::{AttemptError, CallError, Cause, Failure};
use crate::driver::{Call, Departs};

/// What puts one call's request on the wire. It holds the request's head.
pub trait Transport {
    type RequestBody: ByteStream;
    type Connection;
    type ResponseBody: ByteStream;
    /// What it notes of a response, to have it back if that response is the caller's.
    type Extra;

    /// Is asked just before the call begins, and can stop it. Says whether a request could be
    /// written now, without connecting first.
    fn ready(&self, now: Instant) -> Result<Departs, Cause>;

    fn connect(
        &mut self,
        attempt: &Attempt<'_>,
    ) -> impl Future<Output = Result<Self::Connection, Failure>>;

    /// Sends the request, and waits for the head of its response until the attempt's deadline.
    fn send(
        &mut self,
        connection: Self::Connection,
        attempt: &Attempt<'_>,
        upload: &mut Upload<Self::RequestBody>,
    ) -> impl Future<Output = Result<Reply<Self::ResponseBody, Self::Extra>, AttemptError>>;
}

pub struct Attempt<'a> {
    /// The first is 1.
    pub number: u8,
    pub start: Instant,
    pub deadline: Instant,
    pub policy: &'a CallPolicy,
}

impl Attempt<'_> {
    /// The failure of an attempt that has had no response in time.
    pub fn timed_out(&self) -> Failure {
        Failure::timed_out(Fault::Timeout, format!("timed out after {:.1?}", self.start.elapsed()))
    }
}

pub(super) async fn attempt<T: Transport>(
    transport: &mut T,
    call: &mut Call,
    attempt: &Attempt<'_>,
    upload: &mut Upload<T::RequestBody>,
) -> Result<Reply<T::ResponseBody, T::Extra>, AttemptError> {
    let connection = transport.connect(attempt).await?;
    if !call.departure(attempt.deadline).await {
        return Err(Failure::timed_out(Fault::ConnectTimeout, "no time was left to send").into());
    }
    match transport.send(connection, attempt, upload).await {
        // The request's own body is what failed, which says nothing of the upstream.
        Err(AttemptError::Upstream(failure)) if upload.is_broken() => {
            Err(AttemptError::Caller(Cause::BadRequest(failure.error)))
        }
        result => result,
    }
}

/// What a call's attempts have come to so far.
pub(super) struct History<S, X> {
    /// The latest response. It is the caller's if no later attempt gets one.
    reply: Option<Reply<S, X>>,
    failure: Option<Failure>,
    /// An earlier failure that may have reached the upstream, if the latest did not.
    earlier_sent: Option<Failure>,
}

impl<S, X> Default for History<S, X> {
    fn default() -> Self {
        Self { reply: None, failure: None, earlier_sent: None }
    }
}

impl<S: ByteStream, X> History<S, X> {
    pub fn note_reply(&mut self, reply: Reply<S, X>) {
        self.reply = Some(reply);
    }

    pub fn note_failure(&mut self, failure: Failure) -> Outcome {
        let fault = failure.fault;
        let before = self.failure.replace(failure);
        if !fault.is_unsent() {
            self.earlier_sent = None;
        } else if let Some(before) = before.filter(|before| !before.fault.is_unsent()) {
            self.earlier_sent = Some(before);
        }
        Outcome::Failed(fault)
    }

    /// Frees the latest response's connection for the time of the backoff.
    pub fn release_connection(&mut self) {
        if let Some(reply) = &mut self.reply {
            reply.release_connection();
        }
    }

    /// Whether any attempt may have reached the upstream.
    fn was_sent(&self) -> bool {
        let last_was_sent = self.failure.as_ref().is_some_and(|last| !last.fault.is_unsent());
        self.reply.is_some() || self.earlier_sent.is_some() || last_was_sent
    }

    pub fn error(&self, call: &Call, cause: Cause) -> CallError {
        CallError { cause, attempts: call.attempts(), sent: self.was_sent() }
    }

    pub fn into_reply(self, call: &Call) -> Result<Reply<S, X>, CallError> {
        let sent = self.was_sent();
        let Self { reply, failure, earlier_sent } = self;
        reply.ok_or_else(|| {
            let last =
                failure.unwrap_or_else(|| Failure::timed_out(Fault::Timeout, "no time left"));
            CallError {
                cause: Cause::Failed { last, earlier_sent },
                attempts: call.attempts(),
                sent,
            }
        })
    }
}
