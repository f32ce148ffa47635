//! The third phase: connecting, and sending the request once.

use std::pin::pin;
use std::time::Duration;

use herdguard_core::policy::CallPolicy;
use herdguard_core::{Fault, Outcome, TimeLimit};
use http::{HeaderMap, Method, StatusCode};
use tokio::time::{Instant, timeout};

use super::body::{Arrival, ByteStream, Reply, Upload};
use super::failure::{AttemptError, CallError, Cause, Failure};
use crate::driver::{Call, Departs};

/// How often a streamed upload is looked at, to count its attempt as sent once it has ended.
const UPLOAD_CHECK: Duration = Duration::from_millis(250);

/// An upload that the API has not read from for this many checks counts as sent too. Otherwise a hung
/// API could gather any number of them.
const STALLED_CHECKS: u8 = 4;

/// What puts one call's request on the wire. It holds the request's head.
pub trait Transport {
    type RequestBody: ByteStream;
    type Connection;
    type ResponseBody: ByteStream;
    /// What it notes of a response, to have it back if that response is the caller's.
    type Extra;

    /// The request's headers, until the first attempt.
    fn headers(&self) -> Option<&HeaderMap>;

    /// Tells a caller that is waiting for `100 Continue` to send its body.
    fn ask_for_body(&self) {}

    /// The body has been changed, and any `Content-Length` must say so.
    fn set_body_length(&mut self, length: usize);

    /// Is asked just before the call begins, and can stop it. Says whether a request could be
    /// written now, without connecting first.
    fn ready(&self, now: Instant) -> Result<Departs, Cause>;

    fn connect(
        &mut self,
        attempt: &Attempt<'_>,
    ) -> impl Future<Output = Result<Self::Connection, AttemptError>>;

    /// GETs this path under the upstream's URL, with nothing of the caller's. `None` if it cannot.
    fn check_health(
        &mut self,
        _path: &str,
        _deadline: Instant,
    ) -> impl Future<Output = Option<Outcome>> {
        std::future::ready(None)
    }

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
    pub time_limit: TimeLimit,
    /// The longest that its upload may stand still.
    pub idle: Duration,
    pub policy: &'a CallPolicy,
}

impl Attempt<'_> {
    /// Adds the setting that ended it to a failure to connect in time.
    fn explain(&self, failure: Failure) -> Failure {
        if failure.fault != Fault::ConnectTimeout {
            return failure;
        }
        let is_first = self.start + self.policy.timeouts().connect < self.deadline;
        let setting = if is_first { "timeout.connect" } else { self.time_limit.name() };
        Failure::timed_out(failure.fault, format!("{} ({setting})", failure.detail()))
    }

    /// The failure of an attempt that has had no response in time.
    pub fn timed_out(&self) -> Failure {
        Failure::timed_out(
            Fault::Timeout,
            format!("timed out after {:.1?} ({})", self.start.elapsed(), self.time_limit.name()),
        )
    }
}

pub(super) async fn attempt<T: Transport>(
    transport: &mut T,
    call: &mut Call,
    attempt: &Attempt<'_>,
    upload: &mut Upload<T::RequestBody>,
) -> Result<Reply<T::ResponseBody, T::Extra>, AttemptError> {
    call.begin_connecting();
    let connection = transport.connect(attempt).await.map_err(|error| match error {
        AttemptError::Upstream(failure) => attempt.explain(failure).into(),
        own => own,
    })?;
    if !call.departure(attempt.deadline).await {
        let problem = format!("rate.limit left no time to send ({})", attempt.time_limit.name());
        return Err(Failure::timed_out(Fault::ConnectTimeout, problem).into());
    }
    let result = match upload.arrival() {
        None => transport.send(connection, attempt, upload).await,
        Some(arrival) => {
            let sending = transport.send(connection, attempt, upload);
            // Boxed, to keep the future of every other call small.
            Box::pin(while_uploading(sending, arrival, call)).await
        }
    };
    match result {
        // The request's own body is what failed, which says nothing of the upstream.
        Err(AttemptError::Upstream(failure)) if upload.is_broken() => {
            Err(AttemptError::Caller(Cause::BadRequest(failure.error)))
        }
        result => result,
    }
}

async fn while_uploading<T>(
    sending: impl Future<Output = T>,
    arrival: impl Fn() -> Arrival,
    call: &mut Call,
) -> T {
    let mut sending = pin!(sending);
    let (mut seen, mut stalled) = (arrival(), 0);
    while seen != Arrival::Complete && stalled < STALLED_CHECKS {
        if let Ok(result) = timeout(UPLOAD_CHECK, &mut sending).await {
            return result;
        }
        let before = std::mem::replace(&mut seen, arrival());
        stalled = if seen == before && seen != Arrival::AwaitsCaller { stalled + 1 } else { 0 };
    }
    call.on_uploaded();
    sending.await
}

/// Whether a write that was carried out could get this status when it is sent again, as when a DELETE
/// finds nothing left.
pub fn may_be_own_doing(method: &Method, status: StatusCode) -> bool {
    match status {
        StatusCode::NOT_FOUND | StatusCode::GONE => method == Method::DELETE,
        StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED => {
            method == Method::DELETE || method == Method::PUT
        }
        _ => false,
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
    /// An answer that an earlier attempt may have caused would be false, so the earlier result stands.
    pub fn note_reply(&mut self, reply: Reply<S, X>, method: &Method) {
        if !(may_be_own_doing(method, reply.head.status) && self.may_have_acted()) {
            self.reply = Some(reply);
        }
    }

    fn may_have_acted(&self) -> bool {
        self.was_lost() || self.reply.as_ref().is_some_and(|it| it.head.status.is_server_error())
    }

    /// Whether an attempt may have reached the upstream, and got no response.
    fn was_lost(&self) -> bool {
        let last_was_sent = self.failure.as_ref().is_some_and(|last| !last.fault.is_unsent());
        self.earlier_sent.is_some() || last_was_sent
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
        self.reply.is_some() || self.was_lost()
    }

    pub fn error(&self, call: &Call, cause: Cause) -> CallError {
        CallError { attempts: call.attempts(), sent: self.was_sent(), ..cause.into() }
    }

    pub fn into_reply(self, call: &Call, is_final: bool) -> Result<Reply<S, X>, CallError> {
        let sent = self.was_sent();
        let Self { reply, failure, earlier_sent } = self;
        reply.ok_or_else(|| {
            let last =
                failure.unwrap_or_else(|| Failure::timed_out(Fault::Timeout, "no time left"));
            CallError {
                cause: Cause::Failed { last, earlier_sent },
                attempts: call.attempts(),
                sent,
                is_final,
            }
        })
    }
}
